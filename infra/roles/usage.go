package roles

import (
	"context"
	"fmt"
	"time"

	"paddock/fleet/control"
	"paddock/tenants/quota"
	"paddock/tenants/usage"
)

// PlanOptions say what tenants may have.
type PlanOptions struct {
	File string // empty is the built-in plans
}

func (s *Server) openQuota(ctx context.Context, o ServerOptions) error {
	plans, err := quota.ReadPlans(o.Plans.File)
	if err != nil {
		return fmt.Errorf("--plans: %w", err)
	}
	s.quota = quota.New(s.db, s.audit)
	return quota.StorePlans(ctx, s.db, plans)
}

func (s *Server) openUsage(context.Context, ServerOptions) error {
	s.usage = usage.New(s.db, s.audit)
	s.forWorkers.Handle(control.Usage{DB: s.db, Now: time.Now}.Handler())
	return nil
}

func (s *Server) startUsageJobs(o ServerOptions) {
	s.closers.every(usage.StoragePeriod, "meter storage", o.Log, func(ctx context.Context) error {
		return usage.MeterStorage(ctx, s.db, time.Now())
	})
}
