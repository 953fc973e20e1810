package kvmlab

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"time"
)

// suiteTimeout is the -test.timeout of each suite.
const suiteTimeout = 15 * time.Minute

// execute runs the kit's suites on this machine, which has KVM.
func (k kit) execute(ctx context.Context, imageCache string, out io.Writer) (code int, err error) {
	p, err := k.plan()
	if err != nil {
		return 0, err
	}
	started := time.Now()
	var results tally
	for _, name := range p.Suites {
		fmt.Fprintf(out, "kvmlab: suite %s\n", name)
		cmd := k.suiteCommand(ctx, name, p.Pattern, imageCache)
		err := streamLines(cmd, func(line string) {
			fmt.Fprintln(out, line)
			results.observe(name, line)
		})
		if ctx.Err() != nil {
			return 0, ctx.Err()
		}
		if exit, ok := errors.AsType[*exec.ExitError](err); ok {
			code = cmp.Or(code, max(exit.ExitCode(), 1))
		} else if err != nil {
			return 0, fmt.Errorf("run the suite %s: %w", name, err)
		}
	}
	summary, ok := results.summary()
	fmt.Fprintf(out, "kvmlab: %s in %s\n", summary, since(started))
	if !ok {
		code = cmp.Or(code, 1)
	}
	return code, nil
}

// suiteCommand runs a suite in PID and mount namespaces of its own. VMMs are made
// to outlive whatever started them, but none outlives the shell that is the
// first process there, and no mount does.
func (k kit) suiteCommand(ctx context.Context, name, pattern, imageCache string) *exec.Cmd {
	cmd := command(ctx, "sh", "-c", `mount -t proc proc /proc && "$@"; exit`, "sh",
		k.suiteProgram(name), "-test.v", "-test.run="+pattern, "-test.timeout="+suiteTimeout.String())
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
