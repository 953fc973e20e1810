package vm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"

	"paddock/vm/cgroup"
	"paddock/vm/guestpb"
	"paddock/vm/network"
	"paddock/vm/volume"
)

const (
	// startTimeout bounds a Boot or Restore. It suits emulation on a busy host.
	startTimeout = 5 * time.Minute
	// A guest that is booting ignores packets, so each try at its agent is cut
	// short, rather than left to TCP's ever slower repeats.
	bootDialTimeout = 250 * time.Millisecond
	bootDialPause   = 20 * time.Millisecond

	// What a VMM may use beyond its guest's vCPUs.
	overheadMilliCPUs = 500
	overheadTasks     = 128
)

// BootConfig says what a machine boots.
type BootConfig struct {
	Kernel    string // an ELF file
	Initramfs string // with the agent as /init
	// Disk is an ext4 image, which is not changed. It is reflinked if it is on the
	// Host's file system, and otherwise copied.
	Disk string
	Size Size
}

// Boot starts a machine from a kernel, with its disk extended to its size, and
// returns once the agent answers. If the guest does not get that far, the error
// quotes the end of its console. A failure or a cancellation leaves nothing.
func (h *Host) Boot(ctx context.Context, id string, c BootConfig) (*Machine, error) {
	if err := c.Size.Validate(); err != nil {
		return nil, err
	}
	disk, err := os.Stat(c.Disk)
	if err != nil {
		return nil, err
	}
	if disk.Size() > c.Size.DiskBytes() {
		return nil, fmt.Errorf("%w: the image needs a disk of %d MiB or more, not %d", ErrInvalid, (disk.Size()+mib-1)/mib, c.Size.DiskMiB)
	}
	return h.start(ctx, id, c.Size, c.Disk, func(ctx context.Context, spec Spec) (*Machine, error) {
		vm, err := h.config.Driver.Boot(ctx, spec, c.Kernel, c.Initramfs)
		if err != nil {
			return nil, err
		}
		m := newMachine(spec, h.Compat(), vm)
		if err := m.awaitAgent(ctx); err != nil {
			return m, h.bootFailure(ctx, m, err)
		}
		return m, nil
	})
}

// Restore starts a machine from a snapshot on the Host's file system, and returns
// it paused. The snapshot is not changed, and may be deleted afterwards. Resume
// the machine and Prepare it before it runs anything. The error is
// ErrIncompatible or ErrCorrupt if the snapshot is at fault. A failure or a
// cancellation leaves nothing.
func (h *Host) Restore(ctx context.Context, id, snapshotDir string) (*Machine, error) {
	driver := h.driverFor(snapshotDir)
	size, err := checkSnapshot(snapshotDir, driver.Compat())
	if err != nil {
		return nil, err
	}
	return h.start(ctx, id, size, filepath.Join(snapshotDir, DiskFile), func(ctx context.Context, spec Spec) (*Machine, error) {
		vm, err := driver.Restore(ctx, spec, snapshotDir)
		if err != nil {
			return nil, err
		}
		return newMachine(spec, driver.Compat(), vm), nil
	})
}

// start makes a machine's surroundings and calls launch in them. The record comes
// last: without one, Adopt takes the machine for half made.
func (h *Host) start(ctx context.Context, id string, size Size, disk string, launch func(context.Context, Spec) (*Machine, error)) (*Machine, error) {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	var m *Machine
	err := h.hold(ctx, id, false, func(ctx context.Context, s *slot) error {
		spec := h.spec(id)
		spec.Size = size
		if err := os.Mkdir(spec.RunDir, 0o700); errors.Is(err, os.ErrExist) {
			return ErrExists
		} else if err != nil {
			return err
		}
		err := furnish(ctx, &spec, disk)
		if err == nil {
			m, err = launch(ctx, spec)
		}
		if err == nil {
			err = writeRecord(m)
		}
		if cause := context.Cause(ctx); cause != nil && !errors.Is(err, cause) {
			err = errors.Join(cause, err)
		}
		if err != nil {
			return errors.Join(err, h.destroy(ctx, id, m))
		}
		s.machine = m
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("start machine %.80s: %w", id, err)
	}
	return m, nil
}

// furnish gives spec its uid, disk, namespace and cgroup.
func furnish(ctx context.Context, spec *Spec, disk string) (err error) {
	if spec.UID, err = claimUID(spec.RunDir); err != nil {
		return err
	}
	var steps errgroup.Group
	steps.Go(func() error { return makeDisk(ctx, *spec, disk) })
	steps.Go(func() error { return network.At(spec.Netns).Create(spec.UID) })
	steps.Go(func() error {
		return spec.Cgroup.Create(cgroup.Limits{
			MemoryBytes: spec.Size.MemoryBytes() + OverheadMiB*mib,
			MilliCPUs:   spec.Size.VCPUs*1000 + overheadMilliCPUs,
			Tasks:       spec.Size.VCPUs + overheadTasks,
		})
	})
	return steps.Wait()
}

func makeDisk(ctx context.Context, spec Spec, from string) error {
	// A folder without its RunDir is from before the host's last boot.
	if err := os.RemoveAll(spec.Dir); err != nil {
		return err
	}
	if err := os.Mkdir(spec.Dir, 0o700); err != nil {
		return err
	}
	disk := filepath.Join(spec.Dir, DiskFile)
	if err := volume.Copy(ctx, disk, from); err != nil {
		return err
	}
	return errors.Join(os.Truncate(disk, spec.Size.DiskBytes()), os.Chown(disk, spec.UID, spec.UID))
}

func (m *Machine) awaitAgent(ctx context.Context) error {
	for {
		try, cancel := context.WithTimeout(ctx, bootDialTimeout)
		conn, err := m.Dial(try, guestpb.AgentPort)
		cancel()
		if err == nil {
			conn.Close()
			_, err := m.agent.Status(ctx, &guestpb.StatusRequest{})
			return err
		}
		select {
		case <-time.After(bootDialPause):
		case <-ctx.Done():
			return ctx.Err()
		case <-m.life.Done():
			return context.Cause(m.life)
		}
	}
}

// bootFailure adds the console to err. It is written only when the VMM ends.
func (h *Host) bootFailure(ctx context.Context, m *Machine, err error) error {
	if m.life.Err() != nil {
		return fmt.Errorf("the guest's agent never answered: %w", context.Cause(m.life))
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), destroyTimeout)
	defer cancel()
	if destroyErr := h.config.Driver.Destroy(ctx, m.spec); destroyErr != nil {
		return errors.Join(err, destroyErr)
	}
	return fmt.Errorf("the guest's agent never answered (%w), so %w", err, m.Wait(ctx))
}
