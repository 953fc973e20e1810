// Package pgtest gives each test a database of its own, in one real PostgreSQL
// that the whole test binary shares:
//
//	func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }
//
//	func TestSomething(t *testing.T) { database := pgtest.New(t) }
//
// Without root or PostgreSQL a test is skipped, or fails if CI is "true".
package pgtest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"

	"paddock/infra/postgres"
	"paddock/tenants/db"
)

const migratedTemplate = "migrated"

// The cluster starts when a test first needs it.
var (
	inMain    bool
	dir       string
	server    *postgres.Server
	start     = sync.OnceValue(startCluster)
	databases atomic.Int64
)

// Main runs the tests, removes the cluster, and returns the exit code.
func Main(m *testing.M) int {
	inMain = true
	code := m.Run()
	var err error
	if server != nil {
		err = server.Stop()
	}
	if err := errors.Join(err, os.RemoveAll(dir)); err != nil {
		fmt.Fprintln(os.Stderr, "pgtest:", err)
		return 1
	}
	return code
}

// New returns a fresh, migrated database that is closed when the test ends.
func New(t testing.TB) *db.DB {
	t.Helper()
	database, err := db.Open(t.Context(), URL(t))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(database.Close)
	return database
}

// URL returns the superuser's address for a fresh, migrated database that is
// dropped when the test ends.
func URL(t testing.TB) string {
	t.Helper()
	return create(t, migratedTemplate)
}

// EmptyURL is like URL, for a database that has no schema yet.
func EmptyURL(t testing.TB) string {
	t.Helper()
	return create(t, "template0")
}

// Require skips a test that cannot start PostgreSQL here, or fails it in CI.
func Require(t testing.TB) {
	t.Helper()
	_, err := postgres.Find()
	if err == nil && os.Geteuid() != 0 {
		err = errors.New("starting PostgreSQL needs root: run `make test`")
	}
	if err != nil && os.Getenv("CI") == "true" {
		t.Fatal(err)
	}
	if err != nil {
		t.Skip(err)
	}
}

func create(t testing.TB, template string) string {
	t.Helper()
	if !inMain {
		t.Fatal("this package's TestMain must call pgtest.Main, which stops the cluster")
	}
	Require(t)
	if err := start(); err != nil {
		t.Fatal(err)
	}
	name := fmt.Sprintf("test%d", databases.Add(1))
	if err := execute("CREATE DATABASE " + name + " TEMPLATE " + template); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := execute("DROP DATABASE " + name + " WITH (FORCE)"); err != nil {
			t.Error(err)
		}
	})
	return urlFor(name)
}

func startCluster() (err error) {
	ctx := context.Background()
	if dir, err = os.MkdirTemp("", "paddock-pgtest-"); err != nil {
		return err
	}
	if server, err = postgres.Start(ctx, dir); err != nil {
		return err
	}
	// The data is thrown away, so it need not survive a power cut.
	if err := execute("ALTER SYSTEM SET fsync = off", "SELECT pg_reload_conf()", "CREATE DATABASE "+migratedTemplate); err != nil {
		return err
	}
	database, err := db.Open(ctx, urlFor(migratedTemplate))
	if err != nil {
		return err
	}
	database.Close()
	return nil
}

func urlFor(database string) string {
	return strings.Replace(server.URL(), "/postgres?", "/"+database+"?", 1)
}

func execute(statements ...string) error {
	ctx := context.Background()
	conn, err := pgx.Connect(ctx, server.URL())
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	for _, statement := range statements {
		if _, err := conn.Exec(ctx, statement); err != nil {
			return fmt.Errorf("%s: %w", statement, err)
		}
	}
	return nil
}
