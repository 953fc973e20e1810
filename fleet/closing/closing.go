// Package closing deletes tenants. A closure is a row that any server takes a step
// further, so it ends even if Stripe, the secret store or a server is down for a while.
package closing

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"paddock/fleet"
	"paddock/fleet/closing/internal/queries"
	"paddock/secrets"
	"paddock/secrets/values"
	"paddock/tenants"
	"paddock/tenants/audit"
	"paddock/tenants/billing"
	"paddock/tenants/db"
	"paddock/tenants/fault"
	"paddock/tenants/id"
	"paddock/tenants/quota"
)

// Step is how far a closure has come. The values are stored, so they never change.
type Step string

// The steps, in order.
const (
	Emptying  Step = "deleting_sandboxes"
	Billing   Step = "sending_usage"
	Invoicing Step = "invoicing"
	Erasing   Step = "erasing"
	Done      Step = "done"
)

// Closure is all that remains of a deleted tenant.
type Closure struct {
	Tenant     id.Tenant  `json:"id"`
	AskedBy    string     `json:"asked_by"`
	AskedAt    time.Time  `json:"asked_at"`
	Step       Step       `json:"step"`
	Failure    string     `json:"failure"` // of the last attempt at Step
	FinishedAt *time.Time `json:"finished_at"`
}

// Service closes tenants. Close and Status need only DB.
type Service struct {
	DB      *db.DB
	Fleet   *fleet.Service
	Billing *billing.Service
	Secrets *values.Service
	Keyring *secrets.Keyring
}

// Close shuts out the caller's tenant for good, and has it deleted. A repeat changes nothing.
// Whoever calls it has checked that the caller is an owner or an operator.
func (s *Service) Close(ctx context.Context, caller tenants.Caller) error {
	return s.DB.AsSystem(ctx, func(tx pgx.Tx) error {
		if _, err := quota.TermsOf(ctx, tx, caller.Tenant); err != nil {
			return err
		}
		if changed, err := quota.Hold(ctx, tx, caller.Tenant, quota.Closing); err != nil || !changed {
			return err
		}
		if err := queries.New(tx).Begin(ctx, queries.BeginParams{Tenant: string(caller.Tenant), AskedBy: caller.Actor, Step: string(Emptying)}); err != nil {
			return err
		}
		return audit.Append(ctx, tx, caller, audit.Entry{Action: "tenant.delete", Target: string(caller.Tenant)})
	})
}

// Status returns a tenant's closure.
func (s *Service) Status(ctx context.Context, tenant id.Tenant) (Closure, error) {
	row, err := queries.New(s.DB.System()).Get(ctx, string(tenant))
	if errors.Is(err, pgx.ErrNoRows) {
		err = fault.Missing("closure")
	}
	return Closure{id.Tenant(row.Tenant), row.AskedBy, row.AskedAt, Step(row.Step), row.Failure, row.FinishedAt}, err
}
