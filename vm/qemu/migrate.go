package qemu

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"paddock/vm"
	"paddock/vm/volume"
)

const (
	maxStateBytes = 16 << 20
	settleTimeout = time.Minute
	// Events end a wait for a migration at once, but not every change sends one.
	migrationPoll = 50 * time.Millisecond
	statusPoll    = 500 * time.Microsecond

	// With x-ignore-shared, a migration leaves out memory that is mapped shared.
	capabilities = `{"capabilities":[{"capability":"x-ignore-shared","state":true},{"capability":"events","state":true}]}`
)

func (i *instance) Snapshot(ctx context.Context, dir string) error {
	if i.saved == nil {
		if err := i.rearm(ctx); err != nil {
			return err
		}
	}
	var steps errgroup.Group
	// Pause has drained the devices, so nothing writes to memory any more.
	steps.Go(func() error {
		return volume.Clone(filepath.Join(dir, vm.MemoryFile), filepath.Join(i.spec.Dir, vm.MemoryFile))
	})
	steps.Go(func() error {
		if err := i.save(ctx); err != nil {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), settleTimeout)
			defer cancel()
			return errors.Join(err, i.settle(ctx))
		}
		return os.WriteFile(filepath.Join(dir, vm.StateFile), i.saved, 0o600)
	})
	return steps.Wait()
}

// save sets i.saved. QEMU will not migrate twice unless the guest has run in
// between, so the state is kept.
func (i *instance) save(ctx context.Context) error {
	if i.saved != nil {
		return nil
	}
	var state []byte
	err := i.migrate(ctx, "migrate", func(stream *os.File) (err error) {
		if state, err = io.ReadAll(io.LimitReader(stream, maxStateBytes)); len(state) == maxStateBytes {
			return fmt.Errorf("QEMU's device state is over %d bytes", maxStateBytes)
		}
		return err
	})
	if err != nil {
		return err
	}
	i.saved = state
	return nil
}

// rearm lets QEMU migrate again when the state that it last gave has been lost,
// as to an adoption. The guest has to run for an instant.
func (i *instance) rearm(ctx context.Context) error {
	if s, err := i.query(ctx, "query-status"); err != nil || s.Status != "postmigrate" {
		return err
	}
	// Once the guest runs, it must be stopped again.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), settleTimeout)
	defer cancel()
	return errors.Join(i.Resume(ctx), i.Pause(ctx))
}

func (i *instance) load(ctx context.Context, path string) error {
	state, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	i.saved = state
	return i.migrate(ctx, "migrate-incoming", func(stream *os.File) error {
		_, err := stream.Write(state)
		return err
	})
}

// migrate runs a migration through a socket, whose other end transfer gets.
func (i *instance) migrate(ctx context.Context, command string, transfer func(stream *os.File) error) error {
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC|syscall.SOCK_NONBLOCK, 0)
	if err != nil {
		return err
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), "migration"), os.NewFile(uintptr(pair[1]), "migration")
	defer ours.Close()
	defer context.AfterFunc(ctx, func() { ours.Close() })()
	err = i.run(ctx, "getfd", `{"fdname":"state"}`, theirs)
	theirs.Close()
	if err == nil {
		err = i.run(ctx, "migrate-set-capabilities", capabilities, nil)
	}
	if err == nil {
		err = i.run(ctx, command, `{"uri":"fd:state"}`, nil)
	}
	if err != nil {
		return err
	}
	transferErr := transfer(ours)
	ours.Close()
	// A broken transfer is usually only the sign of what QEMU has to say.
	end, err := i.awaitMigration(ctx, false)
	if err != nil {
		return err
	} else if end.Status != "completed" {
		return errors.Join(fmt.Errorf("QEMU's %s %s: %s", command, end.Status, end.ErrorDesc), transferErr)
	}
	return errors.Join(transferErr, i.leaveMigration(ctx))
}

// awaitMigration waits until a migration has ended, or if orNone is set, until
// none is in progress.
func (i *instance) awaitMigration(ctx context.Context, orNone bool) (status, error) {
	for {
		s, err := i.query(ctx, "query-migrate")
		if err != nil || s.Status == "completed" || s.Status == "failed" || s.Status == "cancelled" || orNone && s.Status == "" {
			return s, err
		}
		select {
		case <-i.monitor.events:
		case <-time.After(migrationPoll):
		}
	}
}

// settle ends a migration that was abandoned.
func (i *instance) settle(ctx context.Context) error {
	if err := i.run(ctx, "migrate_cancel", "", nil); err != nil {
		return err
	}
	if _, err := i.awaitMigration(ctx, true); err != nil {
		return err
	}
	return i.leaveMigration(ctx)
}

// leaveMigration waits out the moment in which a migration has been reported as
// ended, but the guest cannot yet be resumed.
func (i *instance) leaveMigration(ctx context.Context) error {
	for {
		if s, err := i.query(ctx, "query-status"); err != nil || s.Status != "finish-migrate" && s.Status != "inmigrate" {
			return err
		}
		time.Sleep(statusPoll)
	}
}
