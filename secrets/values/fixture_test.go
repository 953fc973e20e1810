package values_test

import (
	"context"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"

	"paddock/infra/postgres/pgtest"
	"paddock/secrets"
	"paddock/secrets/local"
	"paddock/secrets/values"
	"paddock/tenants"
	"paddock/tenants/audit"
	"paddock/tenants/directory"
	"paddock/tenants/fault"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func errOf[T any](_ T, err error) error { return err }

var errStore = errors.New("the store failed")

// hookedStore is a real store with a hook round each call, for faults and races.
type hookedStore struct {
	secrets.Store
	hook atomic.Pointer[func(verb string, call func() error) error]
}

// on runs hook in place of each call of one verb, until the next on or heal.
func (s *hookedStore) on(verb string, hook func(call func() error) error) {
	s.hook.Store(new(func(called string, call func() error) error {
		if called != verb {
			return call()
		}
		return hook(call)
	}))
}

func (s *hookedStore) fail(verb string) { s.on(verb, func(func() error) error { return errStore }) }
func (s *hookedStore) heal()            { s.hook.Store(nil) }

func (s *hookedStore) run(verb string, call func() error) error {
	if hook := s.hook.Load(); hook != nil {
		return (*hook)(verb, call)
	}
	return call()
}

func (s *hookedStore) Get(ctx context.Context, path secrets.Path) (value []byte, err error) {
	err = s.run("get", func() (err error) {
		value, err = s.Store.Get(ctx, path)
		return err
	})
	return value, err
}

func (s *hookedStore) Create(ctx context.Context, path secrets.Path, value []byte) error {
	return s.run("create", func() error { return s.Store.Create(ctx, path, value) })
}

func (s *hookedStore) Put(ctx context.Context, path secrets.Path, value []byte) error {
	return s.run("put", func() error { return s.Store.Put(ctx, path, value) })
}

func (s *hookedStore) Delete(ctx context.Context, path secrets.Path) error {
	return s.run("delete", func() error { return s.Store.Delete(ctx, path) })
}

type fixture struct {
	*values.Service
	t      *testing.T
	config values.Config
	store  *hookedStore
	dir    string
	admin  tenants.Caller
}

func setUp(t *testing.T) *fixture {
	database := pgtest.New(t)
	f := &fixture{t: t, dir: t.TempDir()}
	f.store = &hookedStore{Store: must(local.Open(f.dir))}
	f.config = values.Config{
		DB: database, Audit: audit.New(database), Store: f.store, Sealer: must(secrets.NewKey().AEAD()), Client: new(http.Client),
		CheckHost: func(pattern string) (string, error) {
			if strings.Contains(pattern, "/") {
				return "", errors.New("no path")
			}
			return strings.ToLower(pattern), nil
		},
	}
	f.Service, f.admin = values.New(f.config), f.newTenant("acme")
	return f
}

func (f *fixture) newTenant(name string) tenants.Caller {
	return tenants.Operator(must(directory.New(f.config.DB).Ensure(f.t.Context(), name, "")).ID)
}

func (f *fixture) boundTo(subject string) tenants.Caller {
	caller := f.admin
	caller.Subject = subject
	return caller
}

func (f *fixture) put(scope values.Scope, value string) values.Secret {
	return must(f.Put(f.t.Context(), f.admin, "token", values.Spec{Scope: scope, Value: values.NewValue(value)}))
}

// gets returns the value that holder resolves, or the fault's code.
func (f *fixture) gets(holder values.Holder, subjectOnly bool) string {
	holder.Tenant = f.admin.Tenant
	resolved, err := f.Resolve(f.t.Context(), holder, "token", subjectOnly)
	if err != nil {
		return fault.From(err).Code
	}
	return resolved.Value.Reveal()
}

func (f *fixture) expectGets(holder values.Holder, want string) {
	f.t.Helper()
	if got := f.gets(holder, false); got != want {
		f.t.Errorf("%+v gets %q, want %q", holder, got, want)
	}
}

func (f *fixture) expect(what string, err error, code string) {
	f.t.Helper()
	if err == nil || fault.From(err).Code != code {
		f.t.Errorf("%s: got %v, want %s", what, err, code)
	}
}

func (f *fixture) exec(sql string, args ...any) {
	must(f.config.DB.System().Exec(f.t.Context(), sql, args...))
}

func (f *fixture) text(sql string) (text string) {
	check(f.config.DB.System().QueryRow(f.t.Context(), sql).Scan(&text))
	return text
}

// dump returns the tables that could leak a value, with bytes spelled as text too.
func (f *fixture) dump() string {
	return f.text(`SELECT concat((SELECT string_agg(t::text, '') FROM secrets t), (SELECT string_agg(t::text, '') FROM audit_log t),
		(SELECT string_agg(concat(t, encode(parked, 'escape')), '') FROM secret_values t))`)
}

func (f *fixture) inTenant(fn func(tx pgx.Tx) error) {
	check(f.config.DB.InTenant(f.t.Context(), f.admin.Scope(), fn))
}

func (f *fixture) endHolds() { f.exec("UPDATE secret_values SET held_until = now()") }

// swept sweeps, and returns how many values are left in the store.
func (f *fixture) swept() int {
	must(f.Sweep(f.t.Context()))
	return len(must(filepath.Glob(filepath.Join(f.dir, "tenants.*"))))
}
