package kvmlab

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// suiteTimeout is the -test.timeout of each suite.
	suiteTimeout = 15 * time.Minute
	// maxAtOnce is how many suites run side by side, given a CPU for each.
	maxAtOnce = 2
)

// A runner runs one suite somewhere, passes on its lines, and returns its exit code.
type runner func(ctx context.Context, suite string, each func(line string)) (code int, err error)

// execute runs the plan's suites, and sums them up.
func (p plan) execute(ctx context.Context, run runner, out io.Writer) (code int, err error) {
	started := time.Now()
	var mu sync.Mutex // guards out, results and code
	var results tally
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(min(maxAtOnce, runtime.NumCPU()))
	for _, name := range p.Suites {
		group.Go(func() error {
			suiteCode, err := run(ctx, name, func(line string) {
				mu.Lock()
				defer mu.Unlock()
				fmt.Fprintf(out, "%-8s | %s\n", name, line)
				results.observe(name, line)
			})
			if err != nil {
				return fmt.Errorf("the suite %s: %w", name, err)
			}
			mu.Lock()
			defer mu.Unlock()
			code = cmp.Or(code, suiteCode)
			if p.Pattern == "" && !results.has(name) {
				fmt.Fprintf(out, "kvmlab: the suite %s ran no test, which is a failure\n", name)
				code = cmp.Or(code, 1)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return 0, err
	}
	summary, ok := results.summary()
	fmt.Fprintf(out, "kvmlab: %s in %s\n", summary, since(started))
	if !ok {
		code = cmp.Or(code, 1)
	}
	return code, nil
}

// here runs suites on this machine, which has KVM.
func (k kit) here(pattern, imageCache string) runner {
	return func(ctx context.Context, name string, each func(string)) (int, error) {
		err := streamLines(k.suiteCommand(ctx, name, pattern, imageCache), each)
		if ctx.Err() != nil {
			return 0, ctx.Err()
		}
		if exit, ok := errors.AsType[*exec.ExitError](err); ok {
			return max(exit.ExitCode(), 1), nil
		}
		return 0, err
	}
}

// suiteCommand runs a suite in PID and mount namespaces of its own. VMMs are made
// to outlive whatever started them, but none outlives the shell that is the
// first process there, and no mount does.
func (k kit) suiteCommand(ctx context.Context, name, pattern, imageCache string) *exec.Cmd {
	cmd := command(ctx, "sh", "-c", `mount -t proc proc /proc && "$@"; exit`, "sh",
		k.suiteProgram(name), "-test.v", "-test.timeout="+suiteTimeout.String(),
		"-test.run="+cmp.Or(pattern, suites[name].pattern), "-test.skip="+suites[name].skip)
	cmd.SysProcAttr.Cloneflags = syscall.CLONE_NEWPID
	cmd.SysProcAttr.Unshareflags = syscall.CLONE_NEWNS
	cmd.SysProcAttr.Pdeathsig = 0 // Go takes a parent outside the PID namespace for a dead one
	cmd.Cancel = func() error { return cmd.Process.Kill() }
	cmd.Dir = k.path(tmpDir)
	cmd.Env = append(os.Environ(),
		"CI=true", // a missing part is a failure
		"TMPDIR="+k.path(tmpDir),
		"FIRECRACKER_DIR="+k.path(binDir),
		"PADDOCK_TEST_BIN="+k.path(binDir),
		"PADDOCK_IMAGE_CACHE="+imageCache)
	return cmd
}
