package deploy

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"paddock/e2e/stack"
	"paddock/infra/postgres/pgtest"
	"paddock/vm/vmtest"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

// repo returns the absolute path of a file in the checkout.
func repo(t *testing.T, path string) string {
	return stack.Must(filepath.Abs(filepath.Join("../..", path)))(t)
}

func read(t *testing.T, path string) string {
	t.Helper()
	return string(stack.Must(os.ReadFile(path))(t))
}

func write(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// tool returns a run of a program, by preference one that install.sh has pinned.
// It has a home of its own, and so knows no cluster of the user's.
func tool(t *testing.T, name string, args ...string) *exec.Cmd {
	t.Helper()
	for _, candidate := range []string{repo(t, ".tools/kubernetes/bin/"+name), repo(t, ".tools/bin/"+name), name} {
		if path, err := exec.LookPath(candidate); err == nil {
			cmd := exec.CommandContext(t.Context(), path, args...)
			cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir(), "LC_ALL=C"}
			return cmd
		}
	}
	vmtest.Missing(t, "this test needs "+name)
	return nil
}

// succeed returns the standard output of a command that must succeed.
func succeed(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd, err, output, &stderr)
	}
	return string(output)
}

// refuse runs a command that must fail with the given words.
func refuse(t *testing.T, cmd *exec.Cmd, words string) {
	t.Helper()
	if output, err := cmd.CombinedOutput(); err == nil || !strings.Contains(string(output), words) {
		t.Errorf("%s gave %v, want a failure with %q:\n%s", cmd, err, words, output)
	}
}

// daemon is a process that runs until it is stopped, or the test ends.
type daemon struct {
	cmd  *exec.Cmd
	log  string
	done chan struct{}
}

func start(t *testing.T, cmd *exec.Cmd) *daemon {
	t.Helper()
	d := &daemon{cmd: cmd, log: filepath.Join(t.TempDir(), "log"), done: make(chan struct{})}
	log := stack.Must(os.Create(d.log))(t)
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	must(t, cmd.Start())
	go func() {
		_ = cmd.Wait() // stop reads its state
		close(d.done)
	}()
	t.Cleanup(func() {
		<-d.done // the test's context has ended it
		if text := read(t, d.log); t.Failed() {
			t.Logf("the end of the log of %s:\n%s", cmd.Path, text[max(0, len(text)-3000):])
		}
	})
	return d
}

// await waits until check passes, but not beyond the process's end.
func (d *daemon) await(t *testing.T, what string, check func() error) {
	t.Helper()
	stack.Eventually(t, what, func() error {
		select {
		case <-d.done:
			t.Fatalf("waiting until %s, the process ended with %v", what, d.cmd.ProcessState)
		default:
		}
		return check()
	})
}
