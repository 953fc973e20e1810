package worker

import (
	"context"
	"sync"
	"time"

	"paddock/fleet/workerpb"
	"paddock/vm"
	"paddock/vm/guestpb"
	"paddock/vm/snapshot"
)

const (
	// A refill waits until no start has been in progress for refillQuiet, so that
	// it competes with neither the start nor the first command. Under steady load
	// it goes ahead after refillPatience.
	refillQuiet    = 150 * time.Millisecond
	refillPatience = 2 * time.Second
	// A machine warms at the lowest CPU priority for this long. On a host that is
	// never idle it would not finish there, so it then gets the usual share.
	refillYield   = 3 * time.Second
	refillBackoff = 5 * time.Second // after a failure

	// poolWarmUp faults in, and under emulation translates, the code that a first command needs.
	poolWarmUp = "echo ready"
)

// pool keeps machines of the base snapshot restored and running. Each serves
// one sandbox, once. The pool uses only memory that no sandbox needs.
type pool struct {
	w     *Worker
	poked chan struct{}

	mu          sync.Mutex
	base        *workerpb.SnapshotRef
	ready       []*vm.Machine
	stale       []*vm.Machine // of an earlier base
	startingMiB int64         // the memory of the starts in progress
	lastStart   time.Time
}

func newPool(w *Worker) *pool { return &pool{w: w, poked: make(chan struct{}, 1)} }

// poke has the pool look at whether it should grow.
func (p *pool) poke() {
	select {
	case p.poked <- struct{}{}:
	default:
	}
}

func (p *pool) setBase(base *workerpb.SnapshotRef) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if base.GetId() != p.base.GetId() {
		p.base, p.ready, p.stale = base, nil, append(p.stale, p.ready...)
	}
	p.poke()
}

func (p *pool) size() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.ready)
}

// take removes the oldest machine of a snapshot from the pool, or returns nil.
func (p *pool) take(snapshotID string) *vm.Machine {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.ready) == 0 || snapshotID != p.base.GetId() {
		return nil
	}
	machine := p.ready[0]
	p.ready = p.ready[1:]
	return machine
}

// yield holds refills back, and sets memory aside, until the returned function is called.
func (p *pool) yield(size vm.Size) func() {
	add := func(mib int64) {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.startingMiB, p.lastStart = p.startingMiB+mib, time.Now()
	}
	add(footprintMiB(size))
	return func() {
		add(-footprintMiB(size))
		p.poke()
	}
}

func footprintMiB(size vm.Size) int64 { return int64(size.MemoryMiB + vm.OverheadMiB) }

// target is how many machines the pool may hold now.
func (p *pool) target() int {
	free := p.w.config.MemoryMiB
	for _, sb := range p.w.all() {
		if machine := sb.view().machine; machine != nil {
			free -= footprintMiB(machine.Size())
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return min(p.w.config.PoolSize, int(max(free-p.startingMiB, 0)/footprintMiB(workerpb.BaseSize)))
}

// trim gives up the machines whose memory sandboxes need.
func (p *pool) trim() { p.shrinkTo(p.target()) }

func (p *pool) drain() { p.shrinkTo(0) }

func (p *pool) shrinkTo(size int) {
	p.mu.Lock()
	keep := min(size, len(p.ready))
	surplus := append(p.stale, p.ready[keep:]...) //nolint:gocritic // stale is given up here
	p.ready, p.stale = p.ready[:keep], nil
	p.mu.Unlock()
	for _, machine := range surplus {
		p.w.discard(machine)
	}
}

// refill adds one machine at a time.
func (p *pool) refill(ctx context.Context) {
	var pinned *snapshot.Entry // keeps the base in the cache, even for a pool of none
	defer func() { release(pinned) }()
	for {
		select {
		case <-ctx.Done():
			return
		case <-p.poked:
		}
		base := p.awaitQuiet(ctx)
		p.trim()
		if base == nil || p.w.disk.low.Load() {
			continue
		}
		entry, err := p.w.fetch(ctx, base)
		release(pinned)
		if pinned = entry; err == nil && p.size() < p.target() {
			err = p.add(ctx, base, entry)
			p.poke()
		}
		if err != nil && ctx.Err() == nil {
			p.w.log.Warn("the pool could not be refilled", "error", err)
			sleep(ctx, refillBackoff)
		}
	}
}

func release(entry *snapshot.Entry) {
	if entry != nil {
		entry.Release()
	}
}

// awaitQuiet waits for a lull in starts, and returns the snapshot to pool.
func (p *pool) awaitQuiet(ctx context.Context) *workerpb.SnapshotRef {
	for patience := time.Now().Add(refillPatience); ; sleep(ctx, refillQuiet/3) {
		p.mu.Lock()
		base, quiet := p.base, p.startingMiB == 0 && time.Since(p.lastStart) >= refillQuiet
		p.mu.Unlock()
		if quiet || time.Now().After(patience) || ctx.Err() != nil {
			return base
		}
	}
}

func (p *pool) add(ctx context.Context, base *workerpb.SnapshotRef, entry *snapshot.Entry) error {
	machine, err := p.w.host.Restore(ctx, newMachineID(), entry.Dir())
	if err != nil {
		return err
	}
	defer time.AfterFunc(refillYield, func() { _ = machine.SetBackground(false) }).Stop() // the last step checks that
	for _, step := range []func() error{
		func() error { return machine.SetBackground(true) },
		func() error { return machine.Resume(ctx) },
		func() error { return warmUp(ctx, machine, &guestpb.StartRequest{Command: poolWarmUp}) },
		func() error { return machine.SetBackground(false) },
	} {
		if err := step(); err != nil {
			p.w.discard(machine)
			return err
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if base.GetId() == p.base.GetId() {
		p.ready = append(p.ready, machine)
	} else {
		p.stale = append(p.stale, machine)
	}
	return nil
}

// sleep waits for a time, and reports whether ctx is still alive.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
