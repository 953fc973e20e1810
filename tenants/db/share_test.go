package db

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"paddock/tenants/fault"
	"paddock/tenants/id"
)

// load has clients of a tenant make requests of 2 ms each until ctx ends, and counts those.
func load(ctx context.Context, s *shares, group *sync.WaitGroup, clients int, rest time.Duration) *atomic.Int64 {
	tenant, served := id.New[id.Tenant](), new(atomic.Int64)
	for range clients {
		group.Go(func() {
			for ; ctx.Err() == nil && s.pace(ctx, tenant) == nil; time.Sleep(rest) {
				if done, err := s.turn(ctx, tenant); err == nil {
					time.Sleep(2 * time.Millisecond)
					done()
					served.Add(1)
				}
			}
		})
	}
	return served
}

func TestAFloodIsPacedOnlyWhileAQuietTenantCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newShares(16, 2)
		var group sync.WaitGroup
		defer group.Wait()
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		expect := func(what string, served *atomic.Int64, least, most int64) {
			t.Helper()
			time.Sleep(2 * quietFor)
			before := served.Load()
			time.Sleep(time.Second)
			if got := served.Load() - before; got < least || got > most {
				t.Errorf("%s: %d requests a second, want %d to %d", what, got, least, most)
			}
		}
		flood := load(ctx, s, &group, 20, 0)
		time.Sleep(time.Second)
		if got := flood.Load(); got < 2490 {
			t.Errorf("a flood that began as a quiet tenant held itself back, to %d requests", got)
		}
		expect("five connections' worth", flood, 2490, 2510)
		quietCtx, leave := context.WithCancel(ctx)
		quiet := load(quietCtx, s, &group, 1, 48*time.Millisecond)
		expect("a quarter of a second's worth", flood, 95, 115)
		expect("the quiet tenant", quiet, 19, 21)
		leave()
		expect("the flood alone again", flood, 2490, 2510)
	})
}

func TestTooManyWaitingRequestsAreRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, loud := newShares(16, 2), id.New[id.Tenant]()
		s.spend(s.of(loud), time.Hour)
		if err := s.pace(t.Context(), id.New[id.Tenant]()); err != nil {
			t.Fatal(err)
		}
		start := time.Now()
		var group sync.WaitGroup
		for range maxPaced {
			group.Go(func() {
				if err := s.pace(t.Context(), loud); err != nil {
					t.Error(err)
				}
			})
		}
		synctest.Wait()
		if err := s.pace(t.Context(), loud); !fault.Is(err, fault.Limited) || !fault.From(err).Retryable {
			t.Errorf("one more got %v", err)
		}
		if group.Wait(); time.Since(start) > 3*time.Second {
			t.Errorf("one long stall held the tenant back for %s", time.Since(start))
		}
	})
}
