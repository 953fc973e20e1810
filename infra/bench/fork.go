package bench

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"paddock/api/wire"
	"paddock/infra/bench/report"
	"paddock/infra/bench/rig"
	"paddock/vm"
)

// ageCommand writes every other 4 KiB block of a file, so that each becomes an
// extent of the disk's image on the host, as after long use by a database.
const ageCommand = `python3 -c '
import os
blocks = 16384
file = os.open("aged", os.O_WRONLY | os.O_CREAT)
os.posix_fallocate(file, 0, blocks * 8192)
for block in range(blocks):
    os.pwrite(file, b"aged" * 1024, block * 8192)
os.fsync(file)'`

var forkCounts = []int{1, 8}

func forkFresh(ctx context.Context, l *lab) ([]report.Comparison, error) {
	return forkPause(ctx, l, "fork", echoCommand)
}

func forkAged(ctx context.Context, l *lab) ([]report.Comparison, error) {
	return forkPause(ctx, l, "fork-aged", ageCommand)
}

// forkPause compares two VMs of one snapshot, which is taken after a command.
func forkPause(ctx context.Context, l *lab, name, command string) ([]report.Comparison, error) {
	if err := l.usePaddock(ctx, rig.WorkerSetup{}); err != nil {
		return nil, err
	}
	parent, err := l.create(ctx, wire.CreateSandbox{})
	if err != nil {
		return nil, err
	}
	if _, err := l.run(ctx, parent, command); err != nil {
		return nil, err
	}
	twin, extents, err := l.twin(ctx, parent)
	if err != nil {
		return nil, err
	}
	arms := []arm{func() (float64, error) {
		if err := echoBare(ctx, twin); err != nil {
			return 0, err
		}
		stopped, err := l.paddock.Bare.Snapshot(ctx, twin)
		return milliseconds(stopped), err
	}}
	for _, count := range forkCounts {
		arms = append(arms, func() (float64, error) { return l.forkOnce(ctx, parent, count) })
	}
	series, err := interleave(ctx, plan{rounds: l.share(6), warmUp: true, rest: settleTime}, arms...)
	if err != nil {
		return nil, err
	}
	var comparisons []report.Comparison
	for i, count := range forkCounts {
		comparisons = append(comparisons, report.Comparison{
			Name: fmt.Sprintf("%s-%d", name, count), Unit: report.Milliseconds, Target: report.AtMost(1.5),
			Measured: report.Series{What: fmt.Sprintf("the parent's stop in a fork of %d, with a disk in %d extents", count, extents), Samples: series[1+i]},
			Baseline: report.Series{What: "the stop in the bare driver's snapshot", Samples: series[0]},
		})
	}
	return comparisons, nil
}

// twin suspends a sandbox, and starts both it and a bare machine from that
// snapshot. It also counts the extents of their disk.
func (l *lab) twin(ctx context.Context, sandbox string) (twin *vm.Machine, extents int, err error) {
	if _, err := l.suspend(ctx, sandbox); err != nil {
		return nil, 0, err
	}
	dir, err := l.paddock.SnapshotDir(ctx, sandbox)
	if err != nil {
		return nil, 0, err
	}
	if extents, err = rig.Extents(filepath.Join(dir, vm.DiskFile)); err != nil {
		return nil, 0, err
	}
	if twin, err = l.paddock.Bare.Start(ctx, dir); err != nil {
		return nil, 0, err
	}
	l.after.Add(func() error { return l.paddock.Bare.Destroy(twin) })
	return twin, extents, l.wake(ctx, sandbox)
}

// forkOnce returns how long a fork stopped a parent that has just run a command.
func (l *lab) forkOnce(ctx context.Context, parent string, count int) (float64, error) {
	if err := l.echo(ctx, parent); err != nil {
		return 0, err
	}
	forked, err := l.fork(ctx, parent, count)
	if err != nil {
		return 0, err
	}
	if forked.StoppedMS <= 0 {
		err = errors.New("a fork did not say how long it stopped its parent")
	}
	return forked.StoppedMS, errors.Join(err, l.remove(ctx, forked.SandboxIDs...))
}
