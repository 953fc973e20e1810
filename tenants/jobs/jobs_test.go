package jobs_test

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"paddock/infra/postgres/pgtest"
	"paddock/tenants/db"
	"paddock/tenants/id"
	"paddock/tenants/jobs"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

type greet struct {
	Tenant id.Tenant `json:"tenant"`
	Word   string    `json:"word"`
}

func (greet) Kind() string { return "greet" }

func TestAJobRunsOnlyIfItsTransactionCommits(t *testing.T) {
	database, ctx := pgtest.New(t), t.Context()
	queue, err := jobs.New(database, slog.New(slog.NewTextHandler(t.Output(), nil)))
	if err != nil {
		t.Fatal(err)
	}
	done := make(chan string, 3)
	var attempts atomic.Int32
	jobs.Handle(queue, jobs.Limits{AtOnce: 1, Timeout: time.Minute, Attempts: 3}, func(_ context.Context, g greet) error {
		if attempts.Add(1) == 1 {
			return errors.New("the first attempt fails")
		}
		done <- g.Word
		return nil
	})
	if err := queue.Start(ctx); err != nil {
		t.Fatal(err)
	}
	defer queue.Close()

	tenant, errUndo := id.New[id.Tenant](), errors.New("undo")
	add := func(g greet, then error) error {
		return database.InTenant(ctx, db.Scope{Tenant: tenant}, func(tx pgx.Tx) error {
			return errors.Join(queue.Add(ctx, tx, g), then)
		})
	}
	if err := add(greet{tenant, "undone"}, errUndo); !errors.Is(err, errUndo) {
		t.Fatal(err)
	}
	if err := add(greet{id.New[id.Tenant](), "foreign"}, nil); err == nil {
		t.Error("a tenant added a job for another")
	}
	if err := add(greet{tenant, "kept"}, nil); err != nil {
		t.Fatal(err)
	}
	select {
	case word := <-done:
		if word != "kept" {
			t.Errorf("the job %q ran", word)
		}
	case <-time.After(time.Minute):
		t.Fatal("the job did not run")
	}
}
