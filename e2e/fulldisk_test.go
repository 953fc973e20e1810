package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"paddock/api/client"
	"paddock/api/wire"
	"paddock/e2e/stack"
)

const smallVolumeFloorMiB = 1024

// mountSmallVolume gives an instance the volume that --volume-gib 4 would, even on
// a host whose own disk can reflink, so that filling it never fills that disk.
func mountSmallVolume(t *testing.T, dev *stack.Dev) {
	cmd := exec.Command("sh", "-ec", `mkdir -p "$0"; truncate -s 4G "$0.img"; mkfs.btrfs -q -m single "$0.img"; mount -o loop "$0.img" "$0"`,
		filepath.Join(dev.WorkerData(), "volume"))
	wantCommand(t, cmd, 0, "")
}

// testFullHostDisk takes an instance with a small volume and no pool.
func testFullHostDisk(t *testing.T, dev *stack.Dev) {
	ctx, tenant := t.Context(), dev.Tenant(t)
	sandbox := tenant.NewSandbox(t, wire.CreateSandbox{})
	filler := stack.Must(os.Create(filepath.Join(dev.WorkerData(), "volume", "filler")))(t)
	defer filler.Close()

	// Under the floor nothing starts, and what runs can still write and be suspended.
	awaitCreatesRefused(t, tenant, func() { fillVolume(t, filler, smallVolumeFloorMiB*3/4<<20) })
	tenant.Sh(t, sandbox, "echo kept >file; sync")
	stack.Must(tenant.Suspend(ctx, sandbox))(t)

	awaitCreatesRefused(t, tenant, func() { fillVolume(t, filler, 0) })
	if _, err := tenant.Wake(ctx, sandbox, wire.Wake{}); !client.HasCode(err, "host_disk_full") {
		t.Errorf("a wake gave %v", err)
	}
	tenant.AwaitState(t, sandbox, wire.Suspended)
	if creating := stack.All(t, tenant.Sandboxes(ctx, client.SandboxFilter{State: wire.Creating})); len(creating)+len(stack.Machines(dev.WorkerData())) > 0 {
		t.Errorf("something is half made: %+v, %q", creating, stack.Machines(dev.WorkerData()))
	}

	if err := errors.Join(stack.Leaks(dev.WorkerData()), filler.Close(), os.Remove(filler.Name())); err != nil {
		t.Fatal(err)
	}
	stack.Eventually(t, "there is room to wake", func() error {
		_, err := tenant.Wake(ctx, sandbox, wire.Wake{})
		return err
	})
	if got := tenant.Sh(t, sandbox, "cat file"); got != "kept" {
		t.Errorf("the sandbox's file holds %q", got)
	}
	stack.Must(tenant.Delete(ctx, sandbox))(t)
}

// fillVolume grows a file until its volume has no more than the given bytes free.
func fillVolume(t *testing.T, filler *os.File, leave int64) {
	for step := int64(64 << 20); step >= 4096; {
		var volume unix.Statfs_t
		// btrfs counts new extents only after a commit.
		if err := errors.Join(unix.Syncfs(int(filler.Fd())), unix.Fstatfs(int(filler.Fd()), &volume)); err != nil {
			t.Fatal(err)
		}
		if leave > 0 && int64(volume.Bavail)*volume.Bsize <= leave {
			return
		}
		if err := unix.Fallocate(int(filler.Fd()), 0, stack.Must(filler.Stat())(t).Size(), step); errors.Is(err, unix.ENOSPC) {
			step /= 4
		} else if err != nil {
			t.Fatal(err)
		}
	}
}

// awaitCreatesRefused fills again after each try, since the worker makes room by emptying its cache.
func awaitCreatesRefused(t *testing.T, tenant *stack.Tenant, fill func()) {
	stack.Eventually(t, "a create is refused outright", func() error {
		fill()
		time.Sleep(time.Second) // for a heartbeat
		reply := tenant.Do(t, http.MethodPost, "/v1/sandboxes", "", "Prefer", "wait=240")
		if reply.Status != http.StatusOK {
			wantProblemReply(t, "a create", reply, http.StatusInsufficientStorage, "host_disk_full")
			return nil
		}
		op := stack.Decode[wire.Operation](t, reply)
		if op.Error != nil && op.Error.Code != "host_disk_full" {
			t.Errorf("a create that was begun gave %v", op.Error)
		}
		stack.Must(tenant.Delete(t.Context(), *op.SandboxID))(t)
		return fmt.Errorf("it was begun, and %s", op.State)
	})
}
