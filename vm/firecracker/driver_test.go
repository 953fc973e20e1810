package firecracker

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"paddock/vm"
	"paddock/vm/firecracker/fcapi"
	"paddock/vm/firecracker/release/releasetest"
	"paddock/vm/vmtest"
)

func TestFirecrackerContract(t *testing.T) {
	driver := realDriver(t, false)
	// The guest's own defences are slow in the lab, and are no part of the
	// contract. Every other test boots with the command line of production.
	driver.kernelArgs += " norandmaps mitigations=off init_on_alloc=0"
	vmtest.Contract(t, driver)
}

// TestFirecrackerDriver covers what is peculiar to this driver.
func TestFirecrackerDriver(t *testing.T) {
	realDriver(t, false)
	volume := vmtest.Volume(t)
	for _, c := range []struct {
		name string
		test func(*rig)
	}{
		{"VMM sees only its jail", testJail},
		{"delete leaves nothing", testDelete},
		{"VMM is held to its memory limit", testMemoryLimit},
		{"rate limits are the host's", testRateLimits},
		{"log is bounded", testBoundedLog},
		{"errors are in Firecracker's words", testErrorWords},
		{"half-started VMM is not adopted", testHalfStarted},
		{"diff equals full and shares with its parent", testDiffAndFull},
		{"lost diff is followed by a full snapshot", testLostDiff},
		{"full snapshots only", testFullOnly},
	} {
		t.Run(c.name, func(t *testing.T) { c.test(newRig(t, volume)) })
	}
}

func (r *rig) wantLimits(m *vm.Machine, want vm.Limits) {
	r.Helper()
	config, err := r.under(m).api.Config(r.ctx)
	r.must(err)
	drive, nic := config.Drives[0].Limit, config.Interfaces[0]
	got := []fcapi.TokenBucket{drive.Bytes, drive.Operations, nic.Receive.Bytes, nic.Transmit.Bytes}
	var buckets []fcapi.TokenBucket
	for _, rate := range []int64{want.DiskBytesPerSecond, want.DiskOpsPerSecond, want.NetworkBytesPerSecond, want.NetworkBytesPerSecond} {
		buckets = append(buckets, fcapi.PerSecond(rate))
	}
	if diff := cmp.Diff(buckets, got); diff != "" {
		r.Errorf("the limits that Firecracker reports (-want +got):\n%s", diff)
	}
}

// The contract shows that limits slow a guest. This shows that a restore replaces the snapshot's.
func testRateLimits(r *rig) {
	r.wantLimits(r.restore("unlimited", r.template), vm.Limits{})
	r.config.Limits = vm.Limits{DiskBytesPerSecond: 3 << 20, DiskOpsPerSecond: 200, NetworkBytesPerSecond: 1 << 20}
	r.reopen()
	r.wantLimits(r.restore("limited", r.template), r.config.Limits)
}

func testBoundedLog(r *rig) {
	const logged, kept = 256 << 10, 64 << 10
	m := r.restore("a", r.template)
	v := r.under(m)
	// Firecracker logs each refusal, and this one quotes the name.
	name := strings.Repeat("x", 8<<10)
	for range logged / len(name) {
		r.wantError(v.api.LoadSnapshot(r.ctx, fcapi.LoadSnapshot{Memory: fcapi.MemoryBackend{Type: name}}), nil, "unknown variant")
	}
	r.must(syscall.Kill(v.process.PID(), syscall.SIGKILL))
	exit, ok := errors.AsType[*vm.ExitError](m.Wait(r.ctx))
	if !ok || !strings.Contains(exit.Console, name) || len(exit.Console) > kept {
		r.Fatalf("the end of the log was not kept, or far more was: %v", m.Wait(r.ctx))
	}
	large := []string{vm.DiskFile, vm.MemoryFile, exactParentFile, "firecracker"}
	for _, dir := range []string{v.spec.Dir, v.spec.RunDir} {
		r.must(filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
			if err == nil && info.Size() > kept && !slices.Contains(large, info.Name()) {
				r.Errorf("%s has grown to %d bytes", path, info.Size())
			}
			return err
		}))
	}
}

func testErrorWords(r *rig) {
	boot := vmtest.BootConfig(r.T, vmtest.Small)
	boot.Kernel = filepath.Join(r.TempDir(), "kernel")
	r.must(os.WriteFile(boot.Kernel, make([]byte, 4096), 0o600))
	_, err := r.host.Boot(r.ctx, "junk", boot)
	r.wantError(err, nil, "Invalid Elf magic number")

	m := r.restore("a", r.template)
	r.must(syscall.Kill(r.under(m).process.PID(), syscall.SIGHUP))
	r.wantError(m.Wait(r.ctx), vm.ErrNotRunning, "Shutting down VM after intercepting signal 1")
	r.wantError(r.under(m).Resume(r.ctx), vm.ErrNotRunning, "intercepting signal 1")

	r.config.Driver = interrupted{r.spy, func(ctx context.Context, v *microVM) error {
		r.must(os.Truncate(v.jail.path(vm.StateFile), 100))
		return v.load(ctx)
	}}
	r.reopen()
	_, err = r.host.Restore(r.ctx, "cut", r.template)
	r.wantError(err, vm.ErrCorrupt, badStateWords)

	r.spy.binaries.Firecracker = filepath.Join(r.TempDir(), "removed")
	_, err = r.host.Restore(r.ctx, "unjailed", r.template)
	r.wantError(err, vm.ErrNotRunning, "Canonicalize")
}

func testHalfStarted(r *rig) {
	r.config.Driver = interrupted{r.spy, func(ctx context.Context, v *microVM) error {
		_, err := r.spy.Adopt(ctx, v.spec)
		r.wantError(err, vm.ErrNotRunning, "cut short")
		return v.Wait(ctx)
	}}
	r.reopen()
	_, err := r.host.Restore(r.ctx, "a", r.template)
	r.wantError(err, vm.ErrNotRunning, "the VMM ended")
}

// interrupted is a driver whose Restore, once Firecracker is up, does something else that fails.
type interrupted struct {
	*spy
	instead func(context.Context, *microVM) error
}

func (d interrupted) Restore(ctx context.Context, spec vm.Spec, dir string) (vm.VM, error) {
	j, err := makeJail(spec, d.binaries)
	if err != nil {
		return nil, err
	}
	if err := j.placeSnapshot(ctx, dir); err != nil {
		return nil, err
	}
	v, err := d.start(ctx, j)
	if err != nil {
		return nil, err
	}
	return nil, errors.Join(d.instead(ctx, v), errors.ErrUnsupported)
}

func TestCompatFollowsTheSnapshotFormat(t *testing.T) {
	driver, err := New(Options{Dir: releasetest.Binaries(t, t.TempDir(), "1.16.1")})
	if err != nil {
		t.Fatal(err)
	}
	driver.binaries.SnapshotFormat = "10.0.0"
	if got, want := driver.Compat().Key(), "firecracker/10.0.0/"+vm.HostCPU(); got != want {
		t.Errorf("Key = %q, want %q", got, want)
	}
}

func TestAFullVolumeIsENOSPC(t *testing.T) {
	for message, full := range map[string]bool{
		"Cannot perform sync_all on the memory backing file: No space left on device (os error 28)": true,
		"Cannot perform open on the memory backing file: Too many open files (os error 24)":         false,
	} {
		err := new(microVM).explain(t.Context(), &fcapi.Error{Message: message})
		if errors.Is(err, syscall.ENOSPC) != full || !strings.Contains(err.Error(), message) {
			t.Errorf("%q became %v", message, err)
		}
	}
}
