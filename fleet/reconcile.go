package fleet

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"paddock/fleet/internal/queries"
)

const (
	// ReconcilePeriod is how often Reconcile should run.
	ReconcilePeriod = 500 * time.Millisecond
	// OperationRetention is how long an ended operation can be read.
	OperationRetention = 7 * 24 * time.Hour

	reconcileBatch = 200
	pruneBatch     = 1000
	// A gap this long in which no server reached the database is an outage.
	minOutage = 10 * time.Second
	// The timers that fell in one are put off by its length, up to this.
	maxGrace = 5 * time.Minute
)

// Reconcile takes up the operations that nobody has finished, fires the timers that are
// due, suspends the sandboxes of tenants on hold, and takes sandboxes off nodes that are
// lost or draining. It starts that work and does not wait for it.
func (s *Service) Reconcile(ctx context.Context) error {
	s.agents.sweep(time.Now().Add(-agentIdleTime))
	if err := s.allowForOutage(ctx); err != nil {
		return err
	}
	return errors.Join(s.resumeOperations(ctx), s.fireTimers(ctx), s.suspendHeld(ctx), s.recoverLost(ctx), s.drain(ctx))
}

func (s *Service) resumeOperations(ctx context.Context) error {
	rows, err := s.system.ClaimOperations(ctx, queries.ClaimOperationsParams{RetrySeconds: retryPeriod.Seconds(), Batch: reconcileBatch})
	for _, row := range rows {
		s.spawn(string(row.ID), func(ctx context.Context) error {
			op, err := decodeOperation(row, nil)
			if err != nil {
				return err
			}
			var j job
			err = s.transact(ctx, op.Caller, func(t *txn) (err error) {
				j, err = t.lockJob(op)
				return err
			})
			if err == nil && j.op.EndedAt == nil {
				_, err = s.carryOut(ctx, j)
			}
			return err
		})
	}
	return err
}

// allowForOutage gives more time to the sandboxes whose timers fell due while
// Paddock was down, since their owners could not extend them.
func (s *Service) allowForOutage(ctx context.Context) error {
	return s.db.AsSystem(ctx, func(tx pgx.Tx) error {
		q := queries.New(tx)
		clock, err := q.TickClock(ctx, minOutage.Seconds())
		outage := clock.Now.Sub(clock.Previous)
		if err != nil || outage < minOutage {
			return err
		}
		until := clock.Now.Add(min(outage, maxGrace))
		count, err := q.GrantGrace(ctx, queries.GrantGraceParams{OutageStart: clock.Previous, OutageEnd: clock.Now, Until: until})
		if count > 0 {
			s.log.Info("timers that fell in an outage were put off", "sandboxes", count, "until", until)
		}
		return err
	})
}

// Prune deletes the operations that ended more than OperationRetention ago.
func (s *Service) Prune(ctx context.Context) error {
	for {
		count, err := s.system.PruneOperations(ctx, queries.PruneOperationsParams{Before: s.now().Add(-OperationRetention), Batch: pruneBatch})
		if err != nil || count < pruneBatch {
			return err
		}
	}
}
