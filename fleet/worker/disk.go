package worker

import (
	"context"
	"sync/atomic"
	"time"
)

const (
	diskWatchPeriod = 250 * time.Millisecond
	// heavyWriteBytes is the least that a sandbox writes in a period to be paused for it.
	heavyWriteBytes = 1 << 20
	evictStepBytes  = 256 << 20
)

// diskWatch keeps guests from filling the volume. Under the floor of free space
// the worker evicts cached snapshots, then refuses starts. Under half the floor
// it pauses the heaviest writer, so that the rest can still write and suspend.
type diskWatch struct {
	low, critical atomic.Bool
	written       map[*sandbox]int64 // at the last look; nil while there is room
}

func (w *Worker) watchDisk(ctx context.Context) {
	for ok := true; ok; ok = sleep(ctx, diskWatchPeriod) {
		free, err := w.config.Volume.Free()
		if err != nil {
			w.log.Error("the volume's free space could not be read", "error", err)
			continue
		}
		floor := w.config.DiskFloorMiB << 20
		low := free < floor && w.cache.Evict(evictStepBytes) == 0
		if low != w.disk.low.Swap(low) {
			w.log.Warn("the volume's free space has crossed its floor", "low", low, "free_mib", free>>20, "floor_mib", w.config.DiskFloorMiB)
		}
		w.disk.critical.Store(free < floor/2)
		if free >= floor {
			w.disk.written = nil
		} else if heaviest := w.heaviestWriter(); heaviest != nil && free < floor/2 {
			w.pauseForDisk(ctx, heaviest)
		}
	}
}

// heaviestWriter returns the running sandbox that has written most since the last call, if any has.
func (w *Worker) heaviestWriter() *sandbox {
	var heaviest *sandbox
	most, written := int64(heavyWriteBytes), map[*sandbox]int64{}
	for _, sb := range w.all() {
		s := sb.view()
		if s.machine == nil || s.Paused {
			continue
		}
		usage, err := s.machine.Usage()
		if err != nil {
			continue
		}
		written[sb] = usage.WrittenBytes
		if before, seen := w.disk.written[sb]; seen && usage.WrittenBytes-before > most {
			heaviest, most = sb, usage.WrittenBytes-before
		}
	}
	w.disk.written = written
	return heaviest
}

// pauseForDisk does not wait for a server, which learns of it by heartbeat.
func (w *Worker) pauseForDisk(ctx context.Context, sb *sandbox) {
	turnCtx, cancel := context.WithTimeout(ctx, diskWatchPeriod)
	defer cancel()
	err := sb.inTurn(turnCtx, func() error {
		if sb.state.machine == nil || sb.state.Paused {
			return nil
		}
		defer w.saveOrLog(sb)
		err := w.pause(ctx, sb)
		sb.state.PausedForDisk = err == nil
		return err
	})
	w.log.Warn("pausing the heaviest writer to a nearly full volume", "sandbox", sb.id, "error", err)
}
