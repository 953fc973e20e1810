package snapshot

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// slotSize is the size of a transfer's buffer, and so of a pack.
const slotSize = 4 << 20

// slot is the right to have one request in flight, with a buffer for it.
type slot struct {
	buf   []byte
	taken time.Time
}

// slotPool bounds the transfers and buffers of a whole cache, first come first
// served. Nobody waits for a slot while holding one.
type slotPool struct {
	free chan *slot

	mu          sync.Mutex
	lastSuccess time.Time
	nextOutage  *outage
}

// outage tells those who wait for a slot that the bucket is dead, so that a
// queue of transfers fails once rather than each in its turn.
type outage struct {
	seen chan struct{}
	err  error
}

func newSlotPool(slots int) (*slotPool, error) {
	// Off the Go heap, where the collector would let as much garbage again build up.
	memory, err := unix.Mmap(-1, 0, slots*slotSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return nil, fmt.Errorf("map the snapshot buffers: %w", err)
	}
	p := &slotPool{free: make(chan *slot, slots), nextOutage: &outage{seen: make(chan struct{})}}
	runtime.AddCleanup(p, func(memory []byte) { _ = unix.Munmap(memory) }, memory)
	for start := 0; start < len(memory); start += slotSize {
		p.free <- &slot{buf: memory[start : start+slotSize : start+slotSize]}
	}
	return p, nil
}

func (p *slotPool) acquire(ctx context.Context) (*slot, error) {
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	p.mu.Lock()
	next := p.nextOutage
	p.mu.Unlock()
	select {
	case s := <-p.free:
		s.taken = time.Now()
		return s, nil
	case <-next.seen:
		return nil, next.err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// release returns a slot, with the outcome of its request.
func (p *slotPool) release(s *slot, err error) {
	p.mu.Lock()
	var dead *deadBucketError
	if err == nil {
		p.lastSuccess = time.Now()
	} else if errors.As(err, &dead) && p.lastSuccess.Before(s.taken) {
		p.nextOutage.err = dead // without err's object name, which may be another tenant's
		close(p.nextOutage.seen)
		p.nextOutage = &outage{seen: make(chan struct{})}
	}
	p.mu.Unlock()
	p.free <- s
}

// with runs a request in a slot.
func (p *slotPool) with(ctx context.Context, request func(buf []byte) error) error {
	s, err := p.acquire(ctx)
	if err != nil {
		return err
	}
	err = request(s.buf)
	p.release(s, err)
	return err
}
