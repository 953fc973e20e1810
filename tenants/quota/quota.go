// Package quota holds tenants to their plans. What a tenant has in use is kept
// in one row, which each admission locks, so a limit binds every server.
package quota

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"paddock/tenants"
	"paddock/tenants/audit"
	"paddock/tenants/db"
	"paddock/tenants/fault"
	"paddock/tenants/id"
	"paddock/tenants/quota/internal/queries"
)

// Conn is a transaction under either role, or db.System().
type Conn = queries.DBTX

// Terms are what binds a tenant now.
type Terms struct {
	Plan      Plan
	Overrides Limits
	Limits    Limits // the plan's, with the overrides
	Holds     Holds
	// ReleasedAt is when a hold was last released, or the zero time.
	ReleasedAt time.Time
}

// TermsOf reads a tenant's terms, and locks nothing.
func TermsOf(ctx context.Context, conn Conn, tenant id.Tenant) (Terms, error) {
	return newTerms(queries.New(conn).Get(ctx, tenant))
}

func newTerms(row queries.GetRow, err error) (Terms, error) {
	if errors.Is(err, pgx.ErrNoRows) {
		return Terms{}, fault.Missing("tenant")
	} else if err != nil {
		return Terms{}, err
	}
	terms := Terms{Limits: Limits{}, Holds: NewHolds(row.Holds)}
	if row.ReleasedAt != nil {
		terms.ReleasedAt = *row.ReleasedAt
	}
	terms.Plan, err = decodePlan(row.Plan, row.Document)
	err = errors.Join(err, json.Unmarshal(row.Overrides, &terms.Overrides))
	maps.Copy(terms.Limits, terms.Plan.Limits)
	maps.Copy(terms.Limits, terms.Overrides)
	return terms, err
}

// Status is a tenant's terms, and how much of them it uses.
type Status struct {
	Terms
	// Used has no entry for a limit on one sandbox. Requests are counted in batches, as servers lease them.
	Used map[Limit]int64
}

// StatusOf reads a tenant's status.
func StatusOf(ctx context.Context, conn Conn, tenant id.Tenant) (Status, error) {
	q := queries.New(conn)
	row, err := q.Get(ctx, tenant)
	terms, err := newTerms(row, err)
	if err != nil {
		return Status{}, err
	}
	use, err := q.Use(ctx, tenant)
	return Status{Terms: terms, Used: map[Limit]int64{
		Sandboxes: row.Sandboxes, VCPUs: row.Vcpus, MemoryMiB: row.MemoryMib,
		StoredBytes: use.StoredBytes, Builds: use.Builds, CreatesPerMinute: use.Creates, RequestsPerMinute: use.Requests,
	}}, err
}

// Service answers tenants, and counts their requests.
type Service struct {
	db    *db.DB
	audit *audit.Log

	leases sync.Map // id.Tenant to *lease
}

// New returns the service for the tenants in database.
func New(database *db.DB, log *audit.Log) *Service { return &Service{db: database, audit: log} }

// Status returns the status of the caller's tenant. A key that is bound to a
// subject may not see it, since it tells of the other subjects.
func (s *Service) Status(ctx context.Context, caller tenants.Caller) (status Status, err error) {
	const action = "quota.read"
	if err := s.audit.Require(ctx, caller, tenants.UsageRead, action, ""); err != nil {
		return status, err
	}
	if caller.Subject != "" {
		return status, s.audit.Refused(ctx, caller, action, "",
			fault.New(fault.Forbidden, "wrong_subject", "the quota is the whole tenant's, and this key is bound to a subject"))
	}
	err = s.db.InTenant(ctx, caller.Scope(), func(tx pgx.Tx) (err error) {
		status, err = StatusOf(ctx, tx, caller.Tenant)
		return err
	})
	return status, err
}
