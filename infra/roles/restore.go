package roles

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"paddock/fleet"
	"paddock/tenants/billing"
	"paddock/tenants/db"
)

// BeginRestore tells each part that the database is a backup.
func BeginRestore(ctx context.Context, database *db.DB) error {
	return database.AsSystem(ctx, func(tx pgx.Tx) error {
		if err := fleet.BeginRestore(ctx, tx); err != nil {
			return err
		}
		return billing.BeginRestore(ctx, tx, time.Now())
	})
}

// FinishRestore ends what BeginRestore began.
func FinishRestore(ctx context.Context, database *db.DB, discardUnknown bool) error {
	return database.AsSystem(ctx, func(tx pgx.Tx) error { return fleet.FinishRestore(ctx, tx, discardUnknown) })
}
