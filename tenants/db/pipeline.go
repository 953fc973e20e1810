package db

import (
	"cmp"
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// pipeline is a transaction that saves round trips. Its start, and the statements
// given to Later, travel with the next statement whose answer is needed, or with the commit.
type pipeline struct {
	conn   *pgx.Conn
	begun  pgx.Tx // nil until something has been sent
	queued *pgx.Batch
	failed error // of a statement whose caller was not told, after which nothing may commit
}

func newPipeline(conn *pgx.Conn, scope Scope) *pipeline {
	p := &pipeline{conn: conn, queued: &pgx.Batch{}}
	p.queued.BeginTx(pgx.TxOptions{})
	p.queued.Queue(`SELECT set_config('paddock.tenant', $1, true), set_config('paddock.subject', $2, true)`, string(scope.Tenant), scope.Subject)
	return p
}

// Later returns tx, except that its Exec may only queue a statement, and reports no rows.
// The order of statements, and so of locks, stays. A failure shows at a later statement, or at the commit.
func Later(tx pgx.Tx) pgx.Tx {
	if p, ok := tx.(*pipeline); ok {
		return later{p}
	}
	return tx
}

type later struct{ *pipeline }

func (l later) Exec(_ context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	l.queued.Queue(sql, args...)
	return pgconn.CommandTag{}, nil
}

// send sends what is queued, and returns the results with all but the last unread ones read.
func (p *pipeline) send(ctx context.Context, unread int) pgx.BatchResults {
	batch := p.queued
	p.queued = &pgx.Batch{}
	if p.failed != nil {
		return pgx.FailedBatchResults(batch, p.failed)
	}
	results := p.conn.SendBatch(ctx, batch)
	for range batch.Len() - unread {
		_, p.failed = results.Exec() // every later result repeats an error
	}
	if p.begun == nil {
		p.begun = results.Tx()
	}
	return results
}

func (p *pipeline) direct() bool { return p.queued.Len() == 0 && p.failed == nil }

func (p *pipeline) flush(ctx context.Context) error { return p.send(ctx, 0).Close() }

func (p *pipeline) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	if p.direct() {
		return p.begun.Exec(ctx, sql, args...)
	}
	p.queued.Queue(sql, args...)
	results := p.send(ctx, 1)
	tag, err := results.Exec()
	return tag, cmp.Or(err, results.Close())
}

func (p *pipeline) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	if p.direct() {
		return p.begun.Query(ctx, sql, args...)
	}
	p.queued.Queue(sql, args...)
	results := p.send(ctx, 1)
	inner, err := results.Query()
	if err != nil {
		_ = results.Close() // it repeats err
	}
	return &batchRows{Rows: inner, results: results}, err
}

func (p *pipeline) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	if p.direct() {
		return p.begun.QueryRow(ctx, sql, args...)
	}
	p.queued.Queue(sql, args...)
	return batchRow{p.send(ctx, 1)}
}

// batchRows frees the connection as soon as they are read or closed, as a query's own do.
type batchRows struct {
	pgx.Rows
	results pgx.BatchResults
	err     error
}

func (r *batchRows) Next() bool {
	more := r.Rows.Next()
	if !more {
		r.Close()
	}
	return more
}

func (r *batchRows) Close() {
	r.Rows.Close()
	r.err = r.results.Close()
}

func (r *batchRows) Err() error { return cmp.Or(r.Rows.Err(), r.err) }

type batchRow struct{ results pgx.BatchResults }

func (r batchRow) Scan(dest ...any) error {
	err := r.results.QueryRow().Scan(dest...)
	return cmp.Or(r.results.Close(), err)
}

func (p *pipeline) Commit(ctx context.Context) error {
	tag, err := p.Exec(ctx, "COMMIT")
	if err == nil && tag.String() == "ROLLBACK" {
		return pgx.ErrTxCommitRollback
	}
	return err
}

// Rollback drops what is queued. After a commit it does nothing.
func (p *pipeline) Rollback(ctx context.Context) error {
	if p.queued = (&pgx.Batch{}); p.conn.PgConn().TxStatus() == 'I' {
		return nil
	}
	return p.begun.Rollback(ctx)
}

func (p *pipeline) Begin(ctx context.Context) (pgx.Tx, error) {
	if err := p.flush(ctx); err != nil {
		return nil, err
	}
	return p.begun.Begin(ctx)
}

func (p *pipeline) SendBatch(ctx context.Context, batch *pgx.Batch) pgx.BatchResults {
	if err := p.flush(ctx); err != nil {
		return pgx.FailedBatchResults(batch, err)
	}
	return p.begun.SendBatch(ctx, batch)
}

func (p *pipeline) CopyFrom(ctx context.Context, table pgx.Identifier, columns []string, source pgx.CopyFromSource) (int64, error) {
	if err := p.flush(ctx); err != nil {
		return 0, err
	}
	return p.begun.CopyFrom(ctx, table, columns, source)
}

func (p *pipeline) Prepare(ctx context.Context, name, sql string) (*pgconn.StatementDescription, error) {
	return p.conn.Prepare(ctx, name, sql)
}

// LargeObjects is of no use: the roles have no right to any.
func (p *pipeline) LargeObjects() pgx.LargeObjects { return pgx.LargeObjects{} }

// Conn bypasses the queue, and so may be outside the transaction, where it reaches no tenant's rows.
func (p *pipeline) Conn() *pgx.Conn { return p.conn }
