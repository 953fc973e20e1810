// Package billing turns the ledger into money. It holds tenants to their credit and their
// spending cap, and keeps Stripe's customers, subscriptions and meters in step with Paddock.
// Nothing that a sandbox does waits for it.
package billing

import (
	"context"
	"crypto/cipher"
	"errors"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"

	"paddock/tenants"
	"paddock/tenants/audit"
	"paddock/tenants/billing/internal/queries"
	"paddock/tenants/billing/stripeapi"
	"paddock/tenants/db"
	"paddock/tenants/fault"
	"paddock/tenants/id"
	"paddock/tenants/jobs"
)

// DefaultGrace is how long a payment may be overdue before sandboxes are suspended.
const DefaultGrace = 7 * 24 * time.Hour

// Config is what the service stands on.
type Config struct {
	DB    *db.DB
	Audit *audit.Log
	Log   *slog.Logger
	// Stripe is nil where nobody is charged. Costs and caps work without it.
	Stripe        *stripeapi.Client
	WebhookSecret string
	Grace         time.Duration
	// Jobs runs Sync. Without it, only callers do.
	Jobs   *jobs.Queue
	Sealer cipher.AEAD
	// MailOwners, if set, has a message sent to a tenant's owners once tx commits.
	MailOwners func(ctx context.Context, tx pgx.Tx, tenant id.Tenant, subject, body string) error
	Now        func() time.Time // nil is the real clock
}

// Service is the way in. It is safe for concurrent use, on any number of servers.
type Service struct{ config Config }

// New returns the service, and adds its job to the queue.
func New(config Config) *Service {
	s := &Service{config}
	if config.Stripe != nil && config.Jobs != nil {
		jobs.Handle(config.Jobs, jobs.Limits{AtOnce: syncsAtOnce, Timeout: syncTimeout, Attempts: 1}, s.work)
	}
	return s
}

// now is in PostgreSQL's precision, so that a stored time compares equal.
func (s *Service) now() time.Time {
	if s.config.Now != nil {
		return s.config.Now().UTC().Truncate(time.Microsecond)
	}
	return time.Now().UTC().Truncate(time.Microsecond)
}

func (s *Service) system() *queries.Queries { return queries.New(s.config.DB.System()) }

// allow refuses a key that is bound to a subject, since money is the whole tenant's.
func (s *Service) allow(ctx context.Context, caller tenants.Caller, scope tenants.Scope, action string) error {
	if err := s.config.Audit.Require(ctx, caller, scope, action, ""); err != nil || caller.Subject == "" {
		return err
	}
	return s.config.Audit.Refused(ctx, caller, action, "",
		fault.New(fault.Forbidden, "wrong_subject", "billing is the whole tenant's, and this key is bound to a subject"))
}

// notify tells a tenant's owners, and its audit log.
func (s *Service) notify(ctx context.Context, tx pgx.Tx, tenant id.Tenant, entry audit.Entry, subject, body string) error {
	if s.config.MailOwners != nil {
		if err := s.config.MailOwners(ctx, tx, tenant, subject, body); err != nil {
			return err
		}
	}
	return audit.Append(ctx, tx, tenants.System(tenant), entry)
}

// orZero takes a missing row for an empty one.
func orZero[Row any](row Row, err error) (Row, error) {
	if errors.Is(err, pgx.ErrNoRows) {
		return *new(Row), nil
	}
	return row, err
}

func monthOf(t time.Time) (from, to time.Time) {
	from = time.Date(t.Year(), t.Month(), 1, 0, 0, 0, 0, time.UTC)
	return from, from.AddDate(0, 1, 0)
}
