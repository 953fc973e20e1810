package directory

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"paddock/tenants"
	"paddock/tenants/audit"
	"paddock/tenants/directory/internal/queries"
	"paddock/tenants/fault"
	"paddock/tenants/id"
	"paddock/tenants/quota"
)

// Find returns the tenant with that ID or, failing that, that name.
func (d *Directory) Find(ctx context.Context, idOrName string) (tenants.Tenant, error) {
	row, err := queries.New(d.db.System()).Find(ctx, idOrName)
	if errors.Is(err, pgx.ErrNoRows) {
		err = fault.Missing("tenant")
	}
	return fromRow(row), err
}

// Status returns a tenant's plan, limits, holds and present use.
func (d *Directory) Status(ctx context.Context, tenant id.Tenant) (quota.Status, error) {
	return quota.StatusOf(ctx, d.db.System(), tenant)
}

// Plans returns the plans that a tenant can be put on.
func (d *Directory) Plans(ctx context.Context) ([]quota.Plan, error) {
	return quota.Plans(ctx, d.db.System())
}

// Freeze shuts out a tenant's keys and members, and has its sandboxes suspended.
// Like the next three, it acts on by.Tenant, and audits by: see tenants.Operator.
func (d *Directory) Freeze(ctx context.Context, by tenants.Caller) error {
	return d.govern(ctx, by, "tenant.freeze", string(by.Tenant), func(tx pgx.Tx) error {
		_, err := quota.Hold(ctx, tx, by.Tenant, quota.Frozen)
		return err
	})
}

// Thaw undoes Freeze. The tenant wakes its sandboxes itself.
func (d *Directory) Thaw(ctx context.Context, by tenants.Caller) error {
	return d.govern(ctx, by, "tenant.thaw", string(by.Tenant), func(tx pgx.Tx) error {
		_, err := quota.Release(ctx, tx, by.Tenant, quota.Frozen)
		return err
	})
}

// SetPlan moves a tenant to a plan.
func (d *Directory) SetPlan(ctx context.Context, by tenants.Caller, plan tenants.Plan) error {
	return d.govern(ctx, by, "tenant.plan", string(plan), func(tx pgx.Tx) error {
		return quota.SetPlan(ctx, tx, by.Tenant, plan)
	})
}

// SetLimits gives a tenant limits of its own, and returns those in reset to its plan's.
func (d *Directory) SetLimits(ctx context.Context, by tenants.Caller, set quota.Limits, reset []quota.Limit) error {
	var changes []string
	for _, limit := range slices.Sorted(maps.Keys(set)) {
		changes = append(changes, fmt.Sprintf("%s=%s", limit, set.Text(limit)))
	}
	for _, limit := range reset {
		changes = append(changes, fmt.Sprintf("%s=plan", limit))
	}
	return d.govern(ctx, by, "tenant.limits", strings.Join(changes, " "), func(tx pgx.Tx) error {
		return quota.Override(ctx, tx, by.Tenant, set, reset)
	})
}

func (d *Directory) govern(ctx context.Context, by tenants.Caller, action, target string, change func(pgx.Tx) error) error {
	return d.db.AsSystem(ctx, func(tx pgx.Tx) error {
		if _, err := quota.TermsOf(ctx, tx, by.Tenant); fault.Is(err, fault.NotFound) {
			return err
		}
		if err := change(tx); err != nil {
			return err
		}
		return audit.Append(ctx, tx, by, audit.Entry{Action: action, Target: target})
	})
}
