package fleet

import (
	"context"

	"github.com/jackc/pgx/v5"

	"paddock/fleet/internal/queries"
	"paddock/tenants/fault"
)

// sequenceLeap takes a restored sandbox's numbers past any that its worker has seen since the backup.
const sequenceLeap = 1 << 24

// BeginRestore marks a database as restored from a backup. Call it before any server has started on it.
func BeginRestore(ctx context.Context, tx pgx.Tx) error {
	q := queries.New(tx)
	if begun, err := q.BeginRestore(ctx); err != nil || begun == 0 {
		return err
	}
	return q.LeapSequences(ctx, sequenceLeap)
}

// FinishRestore lets collection and recovery run again. With discard, the VMs that the database
// does not know are deleted; otherwise they stay paused, and take room that placement counts as free.
func FinishRestore(ctx context.Context, tx pgx.Tx, discard bool) error {
	q := queries.New(tx)
	finished, err := q.FinishRestore(ctx)
	switch {
	case err != nil:
		return err
	case discard:
		return q.DiscardUnknown(ctx)
	case finished == 0:
		return fault.New(fault.Conflict, "not_restoring", "no restore has begun")
	}
	return nil
}
