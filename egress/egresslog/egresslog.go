// Package egresslog keeps the gateway's decisions, for each tenant to read and follow.
package egresslog

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"paddock/egress/egresslog/internal/queries"
	"paddock/egress/spool"
	"paddock/tenants/audit"
	"paddock/tenants/db"
	"paddock/tenants/fault"
	"paddock/tenants/id"
)

const pruneBatch = 5000

// Entry is a worker's entry with what the server knows of its sandbox.
type Entry struct {
	spool.Entry
	Tenant  id.Tenant
	Subject string
	// Template lets Append note the use of a template's secret. It is not kept.
	Template string
}

// Log is the egress log. Each method runs transactions of its own, so none may
// be called from inside one. Reading needs sandboxes:read.
type Log struct {
	db    *db.DB
	audit *audit.Log
}

// New returns the log kept in database.
func New(database *db.DB, log *audit.Log) *Log { return &Log{db: database, audit: log} }

// ForgetSubject deletes a subject's entries. tx must come from db.InTenant.
func ForgetSubject(ctx context.Context, tx pgx.Tx, subject string) error {
	return queries.New(tx).ForgetSubject(ctx, subject)
}

// Prune deletes every tenant's entries that are older than retention, in short
// transactions, and returns how many.
func (l *Log) Prune(ctx context.Context, retention time.Duration) (int64, error) {
	if retention <= 0 {
		return 0, fault.Invalidf("the egress log's retention must be positive, not %s", retention)
	}
	var total int64
	for {
		var deleted int64
		err := l.db.AsSystem(ctx, func(tx pgx.Tx) (err error) {
			deleted, err = queries.New(tx).Prune(ctx, queries.PruneParams{Seconds: retention.Seconds(), Size: pruneBatch})
			return err
		})
		total += deleted
		if err != nil || deleted < pruneBatch {
			return total, err
		}
	}
}
