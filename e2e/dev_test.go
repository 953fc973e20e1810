package e2e

import (
	"bytes"
	"encoding/json"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"paddock/api/client"
	"paddock/e2e/stack"
	"paddock/infra/doctor"
	"paddock/vm/vmtest"
)

// This is not parallel, since a pool refills only when a CPU is free.
func TestDev(t *testing.T) {
	dev := stack.NewDev(t, "", "--pool", "1")
	dev.Start(t)
	t.Run("a second on the same folder or port", func(t *testing.T) { testDevClash(t, dev) })
	t.Run("the command line", func(t *testing.T) { testDevCommands(t, dev) })
	t.Run("operators' commands", func(t *testing.T) { testDevOperator(t, dev) })
	t.Run("its keys elsewhere", func(t *testing.T) { testDevKeysAreRefused(t, dev) })
	t.Run("beside another whose disk fills", func(t *testing.T) {
		vmtest.OnlyLong(t)
		small := stack.NewDev(t, "", "--pool", "0", "--disk-floor-mib", strconv.Itoa(smallVolumeFloorMiB))
		mountSmallVolume(t, small)
		small.Start(t)
		wantProblemReply(t, "the other instance's key", small.Tenant(t).As(dev.Tenant(t).APIKey).Do(t, http.MethodGet, "/v1/sandboxes", ""),
			http.StatusUnauthorized, "not known")
		testFullHostDisk(t, small)
		stopDevCleanly(t, small)
	})
	runDevJourney(t, dev, "qemu")
}

// wantCommand runs a command, checks its exit code and that it printed the given words, and returns its standard output.
func wantCommand(t *testing.T, cmd *exec.Cmd, code int, words string) string {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState.ExitCode() != code || !strings.Contains(stdout.String()+stderr.String(), words) {
		t.Fatalf("%q gave %v, want code %d and %q:\n%s%s", cmd.Args[1:], err, code, words, &stdout, &stderr)
	}
	return strings.TrimSpace(stdout.String())
}

func testDevClash(t *testing.T, dev *stack.Dev) {
	wantCommand(t, stack.Command(t.Context(), t, "dev", "--data", dev.Data, "--listen", stack.FreeAddress(t)), 1, "another Paddock is using")
	wantCommand(t, stack.Command(t.Context(), t, "dev", "--data", t.TempDir(), "--listen", strings.TrimPrefix(dev.URL, "http://")), 1, "--listen")
	if info := stack.Must(os.Stat(filepath.Join(dev.Data, "env")))(t); info.Mode().Perm() != 0o600 {
		t.Errorf("the env file has the mode %v", info.Mode())
	}
}

func testDevCommands(t *testing.T, dev *stack.Dev) {
	tenant := dev.Tenant(t)
	paddock := func(code int, words string, args ...string) string {
		t.Helper()
		return wantCommand(t, tenant.CLI(t, args...), code, words)
	}
	awaitDevPool(t, tenant)
	// As the welcome says to.
	first := stack.Command(t.Context(), t)
	first.Args = []string{"sh", "-c", `. "$1/env" && "$0" run -- python3 -c 'print(6*7)'`, first.Path, dev.Data}
	first.Path = "/bin/sh"
	pooled := stack.Machines(dev.WorkerData())
	if got := wantCommand(t, first, 0, ""); got != "42" {
		t.Errorf("got %q", got)
	}
	if len(pooled) != 1 || slices.Contains(stack.Machines(dev.WorkerData()), pooled[0]) {
		t.Errorf("the pooled VMs %q did not serve it, once", pooled)
	}
	paddock(7, "oops", "run", "--", "echo oops >&2; exit 7")
	paddock(125, "template", "run", "--template", "nope", "--", "true")
	if left := stack.All(t, tenant.Sandboxes(t.Context(), client.SandboxFilter{})); len(left) != 0 {
		t.Errorf("run left %+v", left)
	}

	id := paddock(0, "sb", "sandbox", "create", "--timeout", "1h", "--label", "team=red", "--env", "WHO=ada")
	paddock(0, id, "sandbox", "ls", "--label", "team=red")
	paddock(0, `"running"`, "sandbox", "show", id, "--json")
	local := filepath.Join(t.TempDir(), "a file")
	if err := os.WriteFile(local, []byte("b\na\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	paddock(0, "", "sandbox", "cp", local, id+":")
	paddock(0, "ada", "sandbox", "exec", id, "--", `sort "a file" >sorted; echo $WHO`)
	paddock(127, "nope", "sandbox", "exec", id, "--", "nope")
	piped := tenant.CLI(t, "sandbox", "exec", id, "--", "tr", "a", "b")
	piped.Stdin = strings.NewReader("aaa")
	wantCommand(t, piped, 0, "bbb")
	paddock(0, "cp", "sandbox", "checkpoint", id, "--name", "clean")
	paddock(0, "", "sandbox", "exec", id, "--", "rm sorted")
	paddock(0, "", "sandbox", "rollback", id, "clean")
	paddock(0, "", "sandbox", "pause", id)
	paddock(0, "", "sandbox", "suspend", id)
	paddock(0, "suspended", "sandbox", "ls")
	paddock(0, "", "sandbox", "wake", id)
	child := paddock(0, "sb", "sandbox", "fork", id)
	paddock(0, "a\nb\n", "sandbox", "cp", child+":sorted", "-")
	paddock(0, "", "sandbox", "rm", id, child)
	paddock(0, child, "sandbox", "ls", "--state", "deleted")
	paddock(0, "clean", "checkpoint", "ls")

	reader := paddock(0, "pdk_", "key", "create", "--name", "reader", "--scope", "sandboxes:read")
	paddock(0, "reader", "key", "ls")
	paddock(1, "sandboxes:write", "sandbox", "create", "--api-key", reader)
	paddock(0, "refused", "audit")
}

func testDevOperator(t *testing.T, dev *stack.Dev) {
	var made map[string]string
	if err := json.Unmarshal(stack.Output(t, "admin", "tenant", "create", "acme", "--data", dev.Data, "--json"), &made); err != nil {
		t.Fatal(err)
	}
	if reply := dev.Tenant(t).As(made["api_key"]).Do(t, http.MethodGet, "/v1/audit", ""); !bytes.Contains(reply.Body, []byte(`"actor":"operator"`)) {
		t.Errorf("the new tenant's audit log is %d %s", reply.Status, reply.Body)
	}
	wantCommand(t, stack.Command(t.Context(), t, "admin", "tenant", "ls", "--data", dev.Data), 0, made["id"])
	wantCommand(t, stack.Command(t.Context(), t, "admin", "tenant", "create", "acme", "--data", dev.Data), 1, "acme")
	wantCommand(t, stack.Command(t.Context(), t, "admin", "tenant", "create", "acme", "--data", t.TempDir()), 1, "not running")

	var report doctor.Report
	if err := json.Unmarshal(stack.Output(t, "doctor", "--data", dev.Data, "--json"), &report); err != nil || len(report.Checks) == 0 || !report.OK() {
		t.Errorf("on a host where dev runs, doctor gave %+v, %v", report, err)
	}
	bare := stack.Command(t.Context(), t, "doctor", "--data", dev.Data, "--firecracker-dir", t.TempDir())
	bare.Env = append(bare.Env, "PATH="+t.TempDir())
	wantCommand(t, bare, 1, "fix: ")
}
