package values

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"paddock/secrets"
	"paddock/secrets/values/internal/queries"
	"paddock/tenants/id"
)

const (
	sweepBatch = 100
	sweepHold  = 10 * time.Minute // after which another server takes a batch over
)

// CopyToSandbox gives a fork's child the secrets that its parent has now. They
// share the values, and so one OAuth grant, until either sets its own. Like the
// two that follow it touches only the database, and comes before audit.Append.
func CopyToSandbox(ctx context.Context, tx pgx.Tx, from, to id.Sandbox) error {
	return queries.New(tx).Copy(ctx, queries.CopyParams{Parent: string(from), Child: string(to)})
}

// DropSandbox deletes a sandbox's own secrets.
func DropSandbox(ctx context.Context, tx pgx.Tx, sandbox id.Sandbox) error {
	return queries.New(tx).DropSandbox(ctx, string(sandbox))
}

// DropSubject deletes a subject's secrets, and its sandboxes'. tx must come from db.InTenant.
func DropSubject(ctx context.Context, tx pgx.Tx, subject string) error {
	return queries.New(tx).DropSubject(ctx, subject)
}

// Sweep removes from the Store every tenant's values that no secret uses any
// longer, or never came to use, and returns how many. Several servers may run it at once.
func (s *Service) Sweep(ctx context.Context) (int, error) {
	q := queries.New(s.config.DB.System())
	removed := 0
	for {
		holder := newID()
		if err := q.HoldUnused(ctx, queries.HoldUnusedParams{Holder: holder, Seconds: sweepHold.Seconds(), Size: sweepBatch}); err != nil {
			return removed, err
		}
		batch, err := s.removeHeld(ctx, q, holder)
		removed += batch
		if err := errors.Join(err, q.LetGo(context.WithoutCancel(ctx), holder)); err != nil || batch < sweepBatch {
			return removed, err
		}
	}
}

func (s *Service) removeHeld(ctx context.Context, q *queries.Queries, holder string) (int, error) {
	unused, err := q.HeldUnused(ctx, holder)
	for i, row := range unused {
		if err := s.config.Store.Delete(ctx, slot{row.TenantID, row.ID}.path()); err != nil {
			return i, secrets.Fault(err)
		}
		if err := q.ForgetValue(ctx, row.ID); err != nil {
			return i, err
		}
	}
	return len(unused), err
}
