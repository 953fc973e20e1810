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
	// Time in the database becomes debt by parts, with each request. Otherwise all that
	// wait would go at once, before the cost of the first was known.
	parts, maxUnbilled = 8, 100 * time.Millisecond
	// maxPaced is how many of a tenant's requests may wait. More are refused.
	maxPaced = 1000
)

// shares keeps one tenant from taking all of a server's connections or CPU.
type shares struct {
	turns int     // the connections that a tenant may have at once
	rate  float64 // the time in the database that a paced tenant gets for each second

	all       sync.Map // of *share, by tenant
	lastQuiet atomic.Pointer[call]
}

// call is a request of a tenant's that was quiet then.
type call struct {
	by *share
	at time.Time
}

// share is what one tenant takes.
type share struct {
	turns   chan struct{} // holds a token for each transaction
	head    chan struct{} // held by the first request that is being paced
	waiting atomic.Int32

	mu       sync.Mutex
	debt     time.Duration // as of at; it shrinks at the rate
	at       time.Time
	unbilled time.Duration
}

func newShares(connections, cores int) *shares {
	return &shares{turns: max(1, connections/3), rate: float64(max(2, cores)) / 8}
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

// update brings a tenant's debt up to date, lets change add to it, and returns it. change may be nil.
func (s *shares) update(own *share, change func()) time.Duration {
	own.mu.Lock()
	defer own.mu.Unlock()
	now := time.Now()
	own.debt, own.at = max(0, own.debt-time.Duration(float64(now.Sub(own.at))*s.rate)), now
	if change != nil {
		change()
	}
	own.debt = min(own.debt, maxDebt)
	return own.debt
}

// spend counts time in the database.
func (s *shares) spend(own *share, took time.Duration) {
	s.update(own, func() {
		excess := max(0, own.unbilled+took-maxUnbilled)
		own.unbilled, own.debt = own.unbilled+took-excess, own.debt+excess
	})
}

// admit counts a request.
func (s *shares) admit(own *share) {
	s.update(own, func() {
		part := own.unbilled / parts
		own.unbilled, own.debt = own.unbilled-part, own.debt+part+requestCost
	})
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
		s.spend(own, time.Since(start))
		<-own.turns
	}, nil
}

// Pace delays the request of a tenant that has lately taken more than its share of this
// server, for as long as a quiet tenant is calling too. Otherwise it returns at once.
func (d *DB) Pace(ctx context.Context, tenant id.Tenant) error { return d.shares.pace(ctx, tenant) }

func (s *shares) pace(ctx context.Context, tenant id.Tenant) error {
	own := s.of(tenant)
	debt := s.update(own, nil)
	if debt < quietDebt {
		s.lastQuiet.Store(&call{own, time.Now()})
	}
	if s.delay(debt) > 0 || own.waiting.Load() > 0 {
		return s.queue(ctx, own)
	}
	s.admit(own)
	return nil
}

func (s *shares) delay(debt time.Duration) time.Duration {
	last := s.lastQuiet.Load()
	if debt <= burst || last == nil || time.Since(last.at) > quietFor || s.update(last.by, nil) >= quietDebt {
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
		delay := s.delay(s.update(own, nil))
		if delay == 0 {
			break
		}
		select {
		case <-time.After(delay):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	s.admit(own)
	return nil
}
