package db

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// poolTimeout bounds one statement on a Pool, with its wait for a connection.
const poolTimeout = acquireTimeout + statementTimeout

// Pool runs each statement in a transaction of its own, and reports failures as
// InTenant does. Generated queries accept it in place of a transaction.
type Pool struct{ pool *pgxpool.Pool }

// Exec runs a statement that returns no rows.
func (p Pool) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	bounded, cancel := context.WithTimeout(ctx, poolTimeout)
	defer cancel()
	tag, err := p.pool.Exec(bounded, sql, args...)
	return tag, translate(ctx, err)
}

// Query runs a statement that returns rows, which the caller must close.
func (p Pool) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	bounded, cancel := context.WithTimeout(ctx, poolTimeout)
	inner, err := p.pool.Query(bounded, sql, args...)
	if err != nil {
		cancel()
	}
	return rows{Rows: inner, ctx: ctx, cancel: cancel}, translate(ctx, err)
}

// QueryRow runs a statement that returns at most one row, which the caller
// must scan.
func (p Pool) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	bounded, cancel := context.WithTimeout(ctx, poolTimeout)
	return row{Row: p.pool.QueryRow(bounded, sql, args...), ctx: ctx, cancel: cancel}
}

type rows struct {
	pgx.Rows
	ctx    context.Context
	cancel context.CancelFunc
}

func (r rows) Err() error { return translate(r.ctx, r.Rows.Err()) }

func (r rows) Close() {
	r.Rows.Close()
	r.cancel()
}

type row struct {
	pgx.Row
	ctx    context.Context
	cancel context.CancelFunc
}

func (r row) Scan(dest ...any) error {
	defer r.cancel()
	return translate(r.ctx, r.Row.Scan(dest...))
}
