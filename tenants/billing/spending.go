package billing

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"paddock/tenants"
	"paddock/tenants/audit"
	"paddock/tenants/billing/internal/queries"
	"paddock/tenants/fault"
	"paddock/tenants/id"
	"paddock/tenants/quota"
	"paddock/tenants/usage"
)

const (
	// WatchPeriod is how often to call Watch.
	WatchPeriod = 5 * time.Second
	// MaxCap is the highest spending cap.
	MaxCap = 100_000_000 * quota.Dollar

	// watchBack reaches past a pass that failed or ran long.
	watchBack = 6 * WatchPeriod
)

// SetCap limits what the caller's tenant is charged for usage in a period; nil lifts the limit. It takes effect at once.
func (s *Service) SetCap(ctx context.Context, caller tenants.Caller, limit *quota.Money) (status Status, err error) {
	const action = "billing.cap"
	if err := s.allow(ctx, caller, tenants.BillingWrite, action); err != nil {
		return status, err
	}
	change, target := queries.SetCapParams{TenantID: caller.Tenant}, "none"
	if limit != nil {
		if *limit < 0 || *limit > MaxCap || *limit%quota.Cent != 0 {
			return status, s.config.Audit.Refused(ctx, caller, action, "", fault.Invalidf("the cap must be whole cents, from $0 to %s", MaxCap))
		}
		change.CapCents, target = new(int64(*limit/quota.Cent)), limit.String()
	}
	err = s.config.DB.AsSystem(ctx, func(tx pgx.Tx) error {
		q := queries.New(tx)
		if _, err := q.LockSpending(ctx, caller.Tenant); err != nil {
			return err
		}
		if err := q.SetCap(ctx, change); err != nil {
			return err
		}
		if err := s.review(ctx, tx, caller.Tenant); err != nil {
			return err
		}
		if status, err = s.fullStatus(ctx, tx, caller.Tenant); err != nil {
			return err
		}
		return audit.Append(ctx, tx, caller, audit.Entry{Action: action, Target: target})
	})
	return status, err
}

// Watch reviews the tenants whose usage has just grown, and those that time alone may hold or release.
func (s *Service) Watch(ctx context.Context) error {
	changed, err := usage.Changed(ctx, s.config.DB.System(), watchBack)
	if err != nil {
		return err
	}
	watched, err := s.system().Watched(ctx)
	for _, tenant := range slices.Compact(slices.Sorted(slices.Values(append(changed, watched...)))) {
		if failure := s.Review(ctx, tenant); failure != nil && !fault.Is(failure, fault.NotFound) {
			err = errors.Join(err, fmt.Errorf("tenant %s: %w", tenant, failure))
		}
	}
	return err
}

// Review warns a tenant, and places or releases its holds, as its spending and payments call for.
func (s *Service) Review(ctx context.Context, tenant id.Tenant) error {
	spending, err := orZero(s.system().GetSpending(ctx, tenant))
	if err != nil || (s.config.Stripe == nil && spending.CapCents == nil && len(spending.Holds) == 0) {
		return err
	}
	status, err := s.status(ctx, s.config.DB.System(), tenant, spending)
	if err != nil || (slices.Equal(spending.Holds, s.holdsFor(status)) && !owesWarning(spending, status)) {
		return err
	}
	return s.config.DB.AsSystem(ctx, func(tx pgx.Tx) error { return s.review(ctx, tx, tenant) })
}

func (s *Service) review(ctx context.Context, tx pgx.Tx, tenant id.Tenant) error {
	q := queries.New(tx)
	spending, err := q.LockSpending(ctx, tenant)
	if err != nil {
		return err
	}
	status, err := s.status(ctx, tx, tenant, spending)
	if err != nil {
		return err
	}
	saved := queries.SaveSpendingParams{
		TenantID: tenant, Holds: s.holdsFor(status), Warned: spending.Warned, WarnedPeriod: spending.WarnedPeriod, WarnedLimit: spending.WarnedLimit,
	}
	entries, err := moveHolds(ctx, tx, tenant, saved.Holds)
	if err != nil {
		return err
	}
	if owesWarning(spending, status) {
		saved.Warned, saved.WarnedPeriod, saved.WarnedLimit = int32(status.Budget.Warning()), &status.From, int64(status.Budget.Limit)
		subject, body := budgetMessage(status)
		if err := s.notify(ctx, tx, tenant, audit.Entry{Action: "billing.warn", Target: fmt.Sprintf("%d%%", saved.Warned)}, subject, body); err != nil {
			return err
		}
	}
	for _, entry := range entries {
		if err := audit.Append(ctx, tx, tenants.System(tenant), entry); err != nil {
			return err
		}
	}
	return q.SaveSpending(ctx, saved)
}

func (s *Service) holdsFor(status Status) []string {
	holds := []string{}
	// While Stripe is down an invoice can be neither paid nor seen to be, so no new hold rests on it.
	if status.SuspendAt != nil && !s.now().Before(*status.SuspendAt) && (!status.outOfStep || status.Holds.Has(quota.PaymentFailed)) {
		holds = append(holds, string(quota.PaymentFailed))
	}
	if status.Budget.Warning() == wholly {
		holds = append(holds, string(status.Budget.Reason))
	}
	return holds
}

// moveHolds makes wanted the only holds of billing's, and returns the changes to audit.
func moveHolds(ctx context.Context, tx pgx.Tx, tenant id.Tenant, wanted []string) (entries []audit.Entry, err error) {
	for _, reason := range []quota.Reason{quota.PaymentFailed, quota.SpendingCap, quota.CreditSpent} {
		move, action := quota.Release, "tenant.release"
		if slices.Contains(wanted, string(reason)) {
			move, action = quota.Hold, "tenant.hold"
		}
		changed, err := move(ctx, tx, tenant, reason)
		if err != nil {
			return nil, err
		} else if changed {
			entries = append(entries, audit.Entry{Action: action, Target: string(reason)})
		}
	}
	return entries, nil
}

// owesWarning gives each warning once for a period and a limit.
func owesWarning(last queries.Spending, status Status) bool {
	level := status.Budget.Warning()
	return level > 0 && (level > int(last.Warned) || int64(status.Budget.Limit) != last.WarnedLimit || !last.WarnedPeriod.Equal(status.From))
}

func budgetMessage(status Status) (subject, body string) {
	budget, remedy := "spending cap", "raise the cap"
	if status.Budget.Reason == quota.CreditSpent {
		budget, remedy = "free credit", "subscribe to a plan"
	}
	spent := fmt.Sprintf("Your team has spent %s of %s in the period that ends on %s.",
		status.Budget.Spent/quota.Cent*quota.Cent, status.Budget.Limit, status.To.Format(time.DateOnly))
	if status.Budget.Warning() == nearly {
		return fmt.Sprintf("You have used %d%% of your %s", nearly, budget),
			fmt.Sprintf("%s\n\nAt %d%% its sandboxes are suspended. To keep them running, %s on the console's billing page.", spent, wholly, remedy)
	}
	return fmt.Sprintf("You have used all of your %s", budget),
		fmt.Sprintf("%s\n\nIts sandboxes are being suspended; none is deleted. To wake them before the period ends, %s on the console's billing page.", spent, remedy)
}
