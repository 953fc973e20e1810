package db_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"paddock/infra/postgres/pgtest"
	"paddock/tenants/db"
	"paddock/tenants/id"
)

func TestQueuedStatementsCommitInOrderOrNotAtAll(t *testing.T) {
	database, ctx := open(t, pgtest.URL(t)+"&pool_max_conns=1"), t.Context()
	scope := db.Scope{Tenant: id.New[id.Tenant]()}
	_, err := database.System().Exec(ctx, "INSERT INTO egress_revisions VALUES ($1, 1)", scope.Tenant)
	must(t, err)
	queue := func(tx pgx.Tx, change string) {
		_, err := db.Later(tx).Exec(ctx, "UPDATE egress_revisions SET revision = "+change)
		must(t, err)
	}
	const read = "SELECT revision::text FROM egress_revisions"
	gone, cancel := context.WithCancel(ctx)
	cancel()
	//nolint:unparam // the cases share one signature
	for name, fn := range map[string]func(pgx.Tx) error{
		"a refusal":               func(pgx.Tx) error { return errors.New("no") },
		"a failure at the commit": func(tx pgx.Tx) error { queue(tx, "revision / 0"); return nil },
		"a failure that is ignored": func(tx pgx.Tx) error {
			queue(tx, "no_such_column")
			_, _ = texts(ctx, tx, read)
			queue(tx, "8")
			return nil
		},
		"statements that were never sent": func(tx pgx.Tx) error {
			_, _ = texts(gone, tx, read)
			queue(tx, "8")
			return nil
		},
	} {
		err := database.InTenant(ctx, scope, func(tx pgx.Tx) error {
			if _, err := texts(ctx, tx, read); err != nil {
				return err
			}
			queue(tx, "7")
			return fn(tx)
		})
		if got, readErr := inTenant(t, database, scope, read); err == nil || got != "1" {
			t.Errorf("after %s (%v) the value is %q, %v", name, err, got, readErr)
		}
	}
	must(t, database.InTenant(ctx, scope, func(tx pgx.Tx) error {
		queue(tx, "revision + 1")
		queue(tx, "revision * 10")
		if got, err := texts(ctx, tx, read); got != "20" {
			t.Errorf("a read after two writes gave %q, %v", got, err)
		}
		queue(tx, "revision + 3")
		return nil
	}))
	if got, err := inTenant(t, database, scope, read); got != "23" {
		t.Errorf("committed: %q, %v", got, err)
	}
}

func TestOneTenantCannotTakeEveryConnection(t *testing.T) {
	database, loud := open(t, pgtest.URL(t)+"&pool_max_conns=3"), db.Scope{Tenant: id.New[id.Tenant]()}
	entered, release := make(chan struct{}, 3), make(chan struct{})
	var group sync.WaitGroup
	defer group.Wait()
	defer close(release)
	for range cap(entered) {
		group.Go(func() {
			_ = database.InTenant(t.Context(), loud, func(pgx.Tx) error { entered <- struct{}{}; <-release; return nil })
		})
	}
	<-entered
	time.Sleep(100 * time.Millisecond) // for the others to enter, if they could
	if _, err := inTenant(t, database, db.Scope{Tenant: id.New[id.Tenant]()}, "SELECT ''"); err != nil || len(entered) > 0 {
		t.Errorf("another tenant got %v, and the first has %d more connections", err, len(entered))
	}
}
