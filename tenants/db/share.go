package db

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"paddock/tenants/fault"
	"paddock/tenants/id"
)

const (
	// burst is how much time in the database a tenant may take beyond its share before it is paced.
	burst = time.Second
	// maxDebt keeps a stall of the database from being held against a tenant for long.
	maxDebt = burst + 100*time.Millisecond
	// quietDebt is the most that a quiet tenant has, and quietFor how long its request keeps the others paced.
	quietDebt = burst / 4
	quietFor  = 2 * time.Second
	// requestCost stands for what a request takes outside its transactions.
	requestCost = 400 * time.Microsecond
	// maxPaced is how many of a tenant's requests may wait. More are refused.
	maxPaced = 1000
)

// shares keeps one tenant from taking all of a server's connections or CPU.
type shares struct {
	turns int     // the connections that a tenant may have at once
	rate  float64 // the time in the database that a paced tenant gets for each second

	all       sync.Map // of *share, by tenant
	lastQuiet atomic.Pointer[time.Time]
}

// share is what one tenant takes.
type share struct {
	turns   chan struct{} // holds a token for each transaction
	head    chan struct{} // held by the first request that is being paced
	waiting atomic.Int32

	mu   sync.Mutex
	debt time.Duration // as of at; it shrinks at the rate
	at   time.Time
}

func newShares(connections, cores int) *shares {
	s := &shares{turns: max(1, connections/3), rate: float64(max(2, cores)) / 8}
	s.lastQuiet.Store(&time.Time{})
	return s
}

func defaultShares(connections int32) *shares {
	return newShares(int(connections), runtime.GOMAXPROCS(0))
}

func (s *shares) of(tenant id.Tenant) *share {
	found, known := s.all.Load(tenant)
	if !known {
		found, _ = s.all.LoadOrStore(tenant, &share{turns: make(chan struct{}, s.turns), head: make(chan struct{}, 1), at: time.Now()})
	}
	return found.(*share)
}

// charge adds to a tenant's debt, and returns it.
func (s *shares) charge(own *share, cost time.Duration) time.Duration {
	own.mu.Lock()
	defer own.mu.Unlock()
	now := time.Now()
	repaid := time.Duration(float64(now.Sub(own.at)) * s.rate)
	own.debt, own.at = min(max(0, own.debt-repaid)+cost, maxDebt), now
	return own.debt
}

// turn waits until a tenant may have one more connection. The time until done is charged to it.
func (s *shares) turn(ctx context.Context, tenant id.Tenant) (done func(), err error) {
	own := s.of(tenant)
	select {
	case own.turns <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	start := time.Now()
	return func() {
		s.charge(own, time.Since(start))
		<-own.turns
	}, nil
}

// Pace delays the request of a tenant that has lately taken more than its share of this
// server, for as long as a quiet tenant is calling too. Otherwise it returns at once.
func (d *DB) Pace(ctx context.Context, tenant id.Tenant) error { return d.shares.pace(ctx, tenant) }

func (s *shares) pace(ctx context.Context, tenant id.Tenant) error {
	own := s.of(tenant)
	debt := s.charge(own, 0)
	if debt < quietDebt {
		s.lastQuiet.Store(new(time.Now()))
	}
	if s.delay(debt) > 0 || own.waiting.Load() > 0 {
		return s.queue(ctx, own)
	}
	s.charge(own, requestCost)
	return nil
}

func (s *shares) delay(debt time.Duration) time.Duration {
	if debt <= burst || time.Since(*s.lastQuiet.Load()) > quietFor {
		return 0
	}
	return time.Duration(float64(debt-burst) / s.rate)
}

// queue lets a tenant's requests go one by one, in order, each when its debt is down to the burst.
func (s *shares) queue(ctx context.Context, own *share) error {
	defer own.waiting.Add(-1)
	if own.waiting.Add(1) > maxPaced {
		return fault.New(fault.Limited, "rate_limited", "%d of your requests are waiting on this server; send fewer at once", maxPaced).RetryAfter(time.Second)
	}
	select {
	case own.head <- struct{}{}:
		defer func() { <-own.head }()
	case <-ctx.Done():
		return ctx.Err()
	}
	// Transactions that end meanwhile add to the debt, so the wait is renewed, but only so often.
	for range 4 {
		delay := s.delay(s.charge(own, 0))
		if delay == 0 {
			break
		}
		select {
		case <-time.After(delay):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	s.charge(own, requestCost)
	return nil
}
