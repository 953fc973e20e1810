// Package audit keeps each tenant's log of who did what, and of what was refused.
package audit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"
	"unicode"

	"github.com/jackc/pgx/v5"

	"paddock/tenants"
	"paddock/tenants/audit/internal/queries"
	"paddock/tenants/db"
	"paddock/tenants/fault"
)

const (
	// MaxFieldBytes is where each text of an entry is cut.
	MaxFieldBytes = 1024

	refusalTimeout = 10 * time.Second
	pruneBatch     = 5000
)

// Outcome is how an action ended.
type Outcome string

// The outcomes.
const (
	Succeeded Outcome = "succeeded"
	Refused   Outcome = "refused" // through the caller's doing
	Failed    Outcome = "failed"  // through ours, or the guest's
)

// Entry is one action to record. Who did it comes from the caller.
type Entry struct {
	Action  string  // noun.verb, as in "sandbox.create"
	Target  string  // the object's ID or name
	Subject string  // the object's subject; for a bound caller, always its own
	Outcome Outcome // Succeeded if empty
	Code    string  // the fault's code, unless it succeeded
}

// Append records an entry within the transaction that makes the change, under
// either role. It locks the tenant's log until tx ends, which keeps the numbers
// gapless and in commit order. So take every other lock first, and commit soon.
func Append(ctx context.Context, tx pgx.Tx, caller tenants.Caller, entry Entry) error {
	err := queries.New(tx).Insert(ctx, queries.InsertParams{
		TenantID:  caller.Tenant,
		Actor:     caller.Actor,
		Subject:   clean(cmp.Or(caller.Subject, entry.Subject)),
		Action:    clean(entry.Action),
		Target:    clean(entry.Target),
		Outcome:   string(cmp.Or(entry.Outcome, Succeeded)),
		Code:      clean(entry.Code),
		Ip:        clean(caller.IP),
		RequestID: caller.Request,
	})
	if err != nil {
		return fmt.Errorf("auditing %s: %w", entry.Action, err)
	}
	return nil
}

// clean makes any bytes into one line of valid UTF-8, of at most MaxFieldBytes.
func clean(text string) string {
	text = strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return unicode.ReplacementChar
		}
		return r
	}, text[:min(len(text), 2*MaxFieldBytes)])
	if len(text) <= MaxFieldBytes {
		return text
	}
	const mark = "…"
	return strings.ToValidUTF8(text[:MaxFieldBytes-len(mark)], "") + mark
}

// Log reads and writes the audit log. Each method runs transactions of its own,
// so none may be called from inside one.
type Log struct{ db *db.DB }

// New returns the log kept in database.
func New(database *db.DB) *Log { return &Log{db: database} }

// Record records an action that changes nothing in the database.
func (l *Log) Record(ctx context.Context, caller tenants.Caller, entry Entry) error {
	return l.db.InTenant(ctx, caller.Scope(), func(tx pgx.Tx) error {
		return Append(ctx, tx, caller, entry)
	})
}

// Require returns nil, at no cost, if the caller holds scope. Otherwise it
// records the refusal and returns a Forbidden fault.
func (l *Log) Require(ctx context.Context, caller tenants.Caller, scope tenants.Scope, action, target string) error {
	if caller.Has(scope) {
		return nil
	}
	return l.Refused(ctx, caller, action, target,
		fault.New(fault.Forbidden, "missing_scope", "this key lacks the scope %s", scope))
}

// Refused returns err, having recorded it if it is a fault of the caller's
// making. An error that passes through twice is recorded once. Hanging up does
// not keep a caller out of the log.
func (l *Log) Refused(ctx context.Context, caller tenants.Caller, action, target string, err error) error {
	failure, ok := errors.AsType[*fault.Error](err)
	if !ok || !callersDoing(failure.Kind) {
		return err
	}
	if _, done := errors.AsType[recordedError](err); done {
		return err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), refusalTimeout)
	defer cancel()
	entry := Entry{Action: action, Target: target, Outcome: Refused, Code: failure.Code}
	if lost := l.Record(ctx, caller, entry); lost != nil {
		slog.ErrorContext(ctx, "a refusal could not be audited", "tenant", caller.Tenant, "actor", caller.Actor,
			"action", action, "code", failure.Code, "request_id", caller.Request, "error", lost)
	}
	return recordedError{err}
}

func callersDoing(kind fault.Kind) bool {
	switch kind {
	case fault.Invalid, fault.Unauthenticated, fault.Forbidden, fault.NotFound, fault.Conflict, fault.TooLarge, fault.Limited:
		return true
	default:
		return false
	}
}

// recordedError marks a refusal that is already in the log.
type recordedError struct{ error }

func (e recordedError) Unwrap() error { return e.error }

// Prune deletes every tenant's entries that are older than retention, in short
// transactions, and returns how many. Their numbers are never used again.
func (l *Log) Prune(ctx context.Context, retention time.Duration) (int64, error) {
	if retention <= 0 {
		return 0, fault.Invalidf("the audit retention must be positive, not %s", retention)
	}
	var total int64
	for {
		deleted, err := queries.New(l.db.System()).Prune(ctx, queries.PruneParams{Seconds: retention.Seconds(), Size: pruneBatch})
		total += deleted
		if err != nil || deleted < pruneBatch {
			return total, err
		}
	}
}
