package billing

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"paddock/tenants"
	"paddock/tenants/billing/internal/queries"
	"paddock/tenants/billing/stripeapi"
	"paddock/tenants/id"
	"paddock/tenants/quota"
	"paddock/tenants/usage"
)

// The percentages of a budget at which a tenant is warned.
const (
	nearly = 80
	wholly = 100
)

// Status is what a tenant has spent in the present period, and what follows from it.
type Status struct {
	// Plan has, for a subscriber, the fee, credit and prices of its subscription.
	Plan quota.Plan
	// From and To are its subscription's period, or else the month in UTC.
	From, To time.Time
	Usage    usage.Totals
	// Cost is the price of Usage. Charge is what the plan's credit leaves of it; the plan's fee is in neither.
	Cost, Charge quota.Money
	Cap          *quota.Money // on Charge; nil for none
	// Budget is the nearest limit on spending, if there is one.
	Budget *Budget
	Holds  quota.Holds

	// Payments says that this installation takes them. The rest is empty without it.
	Payments   bool
	Subscribed bool
	Ending     bool // the subscription ends with this period
	// SuspendAt is when an overdue payment has the sandboxes suspended; nil if none is overdue.
	SuspendAt *time.Time
	// Offers are the plans that it can subscribe to now.
	Offers []quota.Plan

	outOfStep bool // the last turn with Stripe failed
}

// Budget is a limit on spending, and how much of it is gone.
type Budget struct {
	Spent, Limit quota.Money
	Reason       quota.Reason // of the hold that reaching it brings
}

// Warning is 100 once the budget is spent, 80 from four fifths of it, and otherwise 0.
func (b *Budget) Warning() int {
	switch {
	case b == nil:
		return 0
	case b.Spent >= b.Limit:
		return wholly
	case b.Spent >= b.Limit/wholly*nearly:
		return nearly
	default:
		return 0
	}
}

// Status returns the status of the caller's tenant. It never calls Stripe.
func (s *Service) Status(ctx context.Context, caller tenants.Caller) (status Status, err error) {
	if err := s.allow(ctx, caller, tenants.UsageRead, "billing.read"); err != nil {
		return status, err
	}
	err = s.config.DB.InTenant(ctx, caller.Scope(), func(tx pgx.Tx) (err error) {
		status, err = s.fullStatus(ctx, tx, caller.Tenant)
		return err
	})
	return status, err
}

func (s *Service) fullStatus(ctx context.Context, conn quota.Conn, tenant id.Tenant) (Status, error) {
	spending, err := orZero(queries.New(conn).GetSpending(ctx, tenant))
	if err != nil {
		return Status{}, err
	}
	status, err := s.status(ctx, conn, tenant, spending)
	if err != nil || !status.Payments || status.Subscribed {
		return status, err
	}
	plans, err := quota.Plans(ctx, conn)
	status.Offers = slices.DeleteFunc(plans, func(plan quota.Plan) bool { return !maySubscribe(status.Plan, plan) })
	return status, err
}

// status leaves out Offers.
func (s *Service) status(ctx context.Context, conn quota.Conn, tenant id.Tenant, spending queries.Spending) (Status, error) {
	terms, err := quota.TermsOf(ctx, conn, tenant)
	if err != nil {
		return Status{}, err
	}
	status := Status{Plan: terms.Plan, Holds: terms.Holds, Payments: s.config.Stripe != nil}
	status.From, status.To = monthOf(s.now())
	if status.Payments {
		if err := s.addSubscription(ctx, queries.New(conn), tenant, &status); err != nil {
			return Status{}, err
		}
		if spending.OverdueSince != nil {
			status.SuspendAt = new(spending.OverdueSince.UTC().Add(s.config.Grace))
		}
	}
	if status.Usage, err = usage.Between(ctx, conn, tenant, status.From, status.To); err != nil {
		return Status{}, err
	}
	credit := status.Plan.MonthlyCredit
	status.Cost = status.Usage.Cost(status.Plan)
	status.Charge = max(status.Cost-credit, 0)
	if spending.CapCents != nil {
		status.Cap = new(quota.Money(*spending.CapCents) * quota.Cent)
	}
	switch {
	case status.Payments && !status.Subscribed && isFree(status.Plan):
		status.Budget = &Budget{status.Cost, credit, quota.CreditSpent}
	case status.Cap == nil:
	case *status.Cap == 0:
		status.Budget = &Budget{status.Cost, credit, quota.SpendingCap}
	default:
		status.Budget = &Budget{status.Charge, *status.Cap, quota.SpendingCap}
	}
	return status, nil
}

func (s *Service) addSubscription(ctx context.Context, q *queries.Queries, tenant id.Tenant, status *Status) error {
	account, err := orZero(q.GetAccount(ctx, tenant))
	if status.outOfStep = account.Failure != ""; err != nil || account.SubscriptionID == "" {
		return err
	}
	var terms stripeapi.Terms
	if err := json.Unmarshal(account.Terms, &terms); err != nil {
		return err
	}
	status.Plan, status.Subscribed, status.Ending = onTerms(status.Plan, terms), true, account.Ending
	period, err := orZero(q.OpenPeriod(ctx, tenant))
	if s.now().Before(period.EndsAt) {
		status.From, status.To = period.StartsAt.UTC(), period.EndsAt.UTC()
	}
	return err
}

func isFree(plan quota.Plan) bool { return plan.Name == tenants.Free }

// maySubscribe also lets a tenant pay for the plan that an operator has put it on.
func maySubscribe(present, wanted quota.Plan) bool {
	return !isFree(wanted) && (wanted.SelfServe || wanted.Name == present.Name)
}
