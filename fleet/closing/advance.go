package closing

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"paddock/fleet"
	"paddock/fleet/closing/internal/queries"
	"paddock/tenants"
	"paddock/tenants/billing"
	"paddock/tenants/id"
	"paddock/tenants/usage"
)

const (
	// Period is how often to call Advance.
	Period = 2 * time.Second

	stepTimeout = 10 * time.Minute
	failureWait = 30 * time.Second
	// reportWait lets workers report the last usage of the sandboxes that have gone.
	reportWait  = 10 * time.Second
	deleteBatch = 200
)

// Advance takes each closure that is due one step further.
func (s *Service) Advance(ctx context.Context) error {
	q := queries.New(s.DB.System())
	finished, failures := q.LatelyFinished(ctx)
	for _, tenant := range finished {
		s.Keyring.ForgetTenant(id.Tenant(tenant))
	}
	for {
		row, err := q.Take(ctx, (stepTimeout + time.Minute).Seconds())
		if errors.Is(err, pgx.ErrNoRows) {
			return failures
		} else if err != nil {
			return errors.Join(failures, err)
		}
		saved := queries.SaveParams{Tenant: row.Tenant, DueAt: row.DueAt}
		next, wait, err := s.take(ctx, id.Tenant(row.Tenant), Step(row.Step))
		if errors.Is(err, billing.ErrBusy) {
			next, wait = Step(row.Step), Period
		} else if err != nil {
			next, wait, saved.Failure = Step(row.Step), failureWait, err.Error()
			failures = errors.Join(failures, fmt.Errorf("closing %s, %s: %w", row.Tenant, row.Step, err))
		}
		saved.Step, saved.Seconds = string(next), wait.Seconds()
		failures = errors.Join(failures, q.Save(context.WithoutCancel(ctx), saved))
	}
}

// take does a step, which is safe to repeat, and returns the next and the wait before it.
func (s *Service) take(ctx context.Context, tenant id.Tenant, step Step) (Step, time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	switch step {
	case Emptying:
		if empty, err := s.empty(ctx, tenant); !empty {
			return Emptying, Period, err
		}
		return Billing, reportWait, nil
	case Billing:
		// A closing tenant's storage counts as gone, so this enters the last of it.
		if err := usage.MeterStorage(ctx, s.DB, time.Now()); err != nil {
			return Billing, 0, err
		}
		subscribed, err := s.Billing.Flush(ctx, tenant)
		if subscribed {
			return Invoicing, billing.SettleTime, err
		}
		return Erasing, 0, err
	case Invoicing:
		return Erasing, 0, s.Billing.Cancel(ctx, tenant)
	default:
		return Done, 0, s.erase(ctx, tenant)
	}
}

// empty deletes a batch of sandboxes, and reports whether there was none, and no VM, left.
func (s *Service) empty(ctx context.Context, tenant id.Tenant) (bool, error) {
	left, err := queries.New(s.DB.System()).Occupying(ctx, queries.OccupyingParams{TenantID: tenant, Limit: deleteBatch})
	for _, sandbox := range left {
		if sandbox.State != string(fleet.Deleted) {
			_, failure := s.Fleet.Delete(ctx, tenants.System(tenant), sandbox.ID)
			err = errors.Join(err, failure)
		}
	}
	return len(left) == 0 && err == nil, err
}
