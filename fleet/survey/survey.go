// Package survey answers questions about many sandboxes at once: how many there are, how fast
// they start, and which was forked from which. It changes nothing.
package survey

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"paddock/fleet"
	"paddock/fleet/survey/internal/queries"
	"paddock/tenants"
	"paddock/tenants/audit"
	"paddock/tenants/db"
)

// Create latency is taken from the creates among so many of the newest sandboxes, that are at most so old.
const (
	LatencySample = 200
	LatencyWindow = 24 * time.Hour
)

// Service is the way in. A method that takes a caller needs sandboxes:read.
type Service struct {
	DB    *db.DB
	Audit *audit.Log
}

// Summary is a tenant's sandboxes at a glance.
type Summary struct {
	Ever   bool                // it has had one
	States map[fleet.State]int // but for the deleted
	// Creates is how many the two latencies are of. Those that failed are left out.
	Creates     int
	Median, P95 time.Duration
}

// Summary sums up the sandboxes that the caller may see.
func (s *Service) Summary(ctx context.Context, caller tenants.Caller) (Summary, error) {
	summary := Summary{States: map[fleet.State]int{}}
	err := s.read(ctx, caller, "sandbox.list", "", func(q *queries.Queries) (err error) {
		if summary.Ever, err = q.AnySandbox(ctx); err != nil || !summary.Ever {
			return err
		}
		states, err := q.CountStates(ctx)
		if err != nil {
			return err
		}
		for _, row := range states {
			summary.States[fleet.State(row.State)] = int(row.Count)
		}
		sorted, err := q.RecentCreates(ctx, queries.RecentCreatesParams{Seconds: LatencyWindow.Seconds(), Size: LatencySample, SkipLabel: fleet.BuildLabel})
		if summary.Creates = len(sorted); summary.Creates > 0 {
			summary.Median, summary.P95 = percentile(sorted, 50), percentile(sorted, 95)
		}
		return err
	})
	return summary, err
}

// percentile takes the nearest rank.
func percentile(sortedMicros []int64, percent int) time.Duration {
	return time.Duration(max(sortedMicros[(len(sortedMicros)*percent+99)/100-1], 0)) * time.Microsecond
}

func (s *Service) read(ctx context.Context, caller tenants.Caller, action, target string, fn func(*queries.Queries) error) error {
	if err := s.Audit.Require(ctx, caller, tenants.SandboxesRead, action, target); err != nil {
		return err
	}
	return s.Audit.Refused(ctx, caller, action, target, s.DB.InTenant(ctx, caller.Scope(), func(tx pgx.Tx) error {
		return fn(queries.New(tx))
	}))
}
