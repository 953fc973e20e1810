// Package kvmlab runs the tests that need Firecracker. On a host with usable KVM
// it runs them directly. Elsewhere it runs them in the lab: an emulated machine
// whose CPU has AMD's virtualization extensions, and which can therefore be a real KVM host.
package kvmlab

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"paddock/vm"
	"paddock/vm/firecracker/release"
)

// Options says what to test.
type Options struct {
	// FirecrackerDir holds `firecracker` and `jailer`.
	FirecrackerDir string
	// CacheDir is the cache of guests' images. The lab's own root is kept there too.
	CacheDir string
	// Suites picks suites by name. Empty means all of them.
	Suites []string
	// Pattern, if set, is given to the suites as -test.run.
	Pattern string
}

// Run compiles the suites, from the module that holds the current folder, and
// runs them. It streams their output, and returns the exit code of the first
// that failed. An error means that the tests could not be run to their end.
// Whatever the outcome, only the cache is left behind.
func Run(ctx context.Context, o Options, out io.Writer) (code int, err error) {
	started := time.Now()
	p, err := newPlan(o.Suites, o.Pattern)
	if err != nil {
		return 0, err
	}
	binaries, err := release.Inspect(ctx, o.FirecrackerDir)
	if err != nil {
		return 0, fmt.Errorf("there is no usable Firecracker in %q: %w", o.FirecrackerDir, err)
	}
	if os.Geteuid() != 0 {
		return 0, errors.New("the tests need root: run `make test-firecracker`, which asks for it")
	}
	if o.CacheDir, err = filepath.Abs(o.CacheDir); err != nil {
		return 0, err
	}
	// A run takes some GiB, and /tmp is often in memory.
	work, err := os.MkdirTemp(cmp.Or(os.Getenv("TMPDIR"), "/var/tmp"), "kvmlab-")
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(work)) }()

	fmt.Fprintln(out, "kvmlab: compiling")
	k, err := assemble(ctx, work, p, binaries)
	if err != nil {
		return 0, err
	}
	place, run := "on this host's KVM", k.here(p.Pattern, o.CacheDir)
	if noKVM := vm.KVMUsable(); noKVM != nil {
		fmt.Fprintf(out, "kvmlab: using the lab, because %v\n", noKVM)
		l, err := prepareLab(ctx, k, o.CacheDir, out)
		if err != nil {
			return 0, err
		}
		place, run = "in the lab", l.run
	}
	code, err = p.execute(ctx, run, out)
	if err == nil {
		fmt.Fprintf(out, "kvmlab: Firecracker %s was tested %s; %s in all\n", binaries.Version, place, since(started))
	}
	return code, err
}

// RunInside is the part of Run that a lab itself runs: one suite of the kit in dir.
func RunInside(ctx context.Context, dir, suite string, out io.Writer) (code int, err error) {
	if err := vm.KVMUsable(); err != nil {
		return 0, fmt.Errorf("the lab has no KVM: %w", err)
	}
	k := kit(dir)
	p, err := k.plan()
	if err != nil {
		return 0, err
	}
	return k.here(p.Pattern, k.path(imagesDir))(ctx, suite, func(line string) { fmt.Fprintln(out, line) })
}

func since(start time.Time) time.Duration { return time.Since(start).Round(time.Second) }
