package closing

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"paddock/fleet/closing/internal/queries"
	"paddock/tenants/id"
	"paddock/tenants/jobs"
)

// tenantTables asks the catalog, so that a table added later cannot be forgotten.
const tenantTables = `
SELECT c.oid::regclass::text FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid
WHERE c.relnamespace = current_schema()::regnamespace AND c.relkind = 'r' AND a.attname = 'tenant_id' AND NOT a.attisdropped`

// erase removes a tenant's secrets, its snapshot key and its rows. Without the key its objects in
// the bucket are unreadable at once; collection then finds that nothing cites them.
func (s *Service) erase(ctx context.Context, tenant id.Tenant) error {
	q := queries.New(s.DB.System())
	if err := q.DropSecrets(ctx, tenant); err != nil {
		return err
	}
	if _, err := s.Secrets.Sweep(ctx); err != nil {
		return err
	}
	if left, err := q.CountValues(ctx, tenant); err != nil {
		return err
	} else if left > 0 {
		return fmt.Errorf("%d secret values are still held by a request or another server's sweep", left)
	}
	if err := s.Keyring.DestroyTenant(ctx, tenant); err != nil {
		return err
	}
	return s.DB.AsSystem(ctx, func(tx pgx.Tx) error {
		if err := deleteRows(ctx, tx, tenant); err != nil {
			return err
		}
		if err := jobs.DropTenant(ctx, tx, tenant); err != nil {
			return err
		}
		return queries.New(tx).Finish(ctx, queries.FinishParams{Tenant: string(tenant), Step: string(Done)})
	})
}

// deleteRows uses one statement, at whose end the foreign keys are checked, so the tables need
// no order. It runs twice, since triggers add rows as others go.
func deleteRows(ctx context.Context, tx pgx.Tx, tenant id.Tenant) error {
	rows, _ := tx.Query(ctx, tenantTables) // CollectRows returns the error
	tables, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if err != nil {
		return err
	}
	for i, table := range tables {
		tables[i] = fmt.Sprintf("t%d AS (DELETE FROM %s WHERE tenant_id = $1)", i, table)
	}
	if _, err := tx.Exec(ctx, fmt.Sprintf("SET CONSTRAINTS ALL IMMEDIATE; SET LOCAL statement_timeout = %d", stepTimeout.Milliseconds())); err != nil {
		return err
	}
	for range 2 {
		if _, err := tx.Exec(ctx, "WITH "+strings.Join(tables, ", ")+" DELETE FROM tenants WHERE id = $1", tenant); err != nil {
			return err
		}
	}
	return nil
}
