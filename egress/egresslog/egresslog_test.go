package egresslog_test

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/jackc/pgx/v5"

	"paddock/egress/egresslog"
	"paddock/egress/policy"
	"paddock/egress/spool"
	"paddock/infra/postgres/pgtest"
	"paddock/secrets/local"
	"paddock/secrets/values"
	"paddock/tenants"
	"paddock/tenants/audit"
	"paddock/tenants/db"
	"paddock/tenants/directory"
	"paddock/tenants/fault"
	"paddock/tenants/id"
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

type fixture struct {
	*egresslog.Log
	t       *testing.T
	db      *db.DB
	admin   tenants.Caller
	sandbox id.Sandbox
}

func setUp(t *testing.T) *fixture {
	f := &fixture{t: t, db: pgtest.New(t), sandbox: id.New[id.Sandbox]()}
	f.Log, f.admin = egresslog.New(f.db, audit.New(f.db)), f.newTenant("acme")
	return f
}

func (f *fixture) newTenant(name string) tenants.Caller {
	return tenants.Operator(must(directory.New(f.db).Ensure(f.t.Context(), name, "")).ID)
}

func (f *fixture) entry(host string) egresslog.Entry {
	return egresslog.Entry{Tenant: f.admin.Tenant, Subject: "ann", Entry: spool.Entry{
		ID: rand.Text(), Time: time.Now().Add(-time.Minute).Truncate(time.Microsecond), Sandbox: f.sandbox, Kind: spool.HTTP, Host: host, Port: 443,
		Method: "GET", Path: "/", Decision: spool.Allow, Rule: "allow[0]", Reason: "allowed", Profile: "ci", Secrets: []string{},
	}}
}

func (f *fixture) append(entries ...egresslog.Entry) { check(f.Append(f.t.Context(), entries)) }

func (f *fixture) list(caller tenants.Caller, filter egresslog.Filter) []egresslog.Entry {
	return must(f.List(f.t.Context(), caller, filter, tenants.PageRequest{})).Items
}

func (f *fixture) expectHosts(caller tenants.Caller, filter egresslog.Filter, want ...string) {
	f.t.Helper()
	var got []string
	for _, entry := range f.list(caller, filter) {
		got = append(got, entry.Host)
	}
	if !slices.Equal(got, want) {
		f.t.Errorf("%+v: got %v, want %v", filter, got, want)
	}
}

func TestAFinishedCopyWinsInAnyOrder(t *testing.T) {
	f := setUp(t)
	var want []egresslog.Entry
	for _, order := range []string{"p f", "f p", "p p f f p", "pf", "fp"} {
		pending := f.entry("a.test")
		pending.Pending, pending.Secrets = true, []string{"token"}
		finished := pending
		finished.Pending, finished.Status, finished.BytesSent, finished.BytesReceived, finished.Dropped = false, 200, 1, 2, 3
		for batch := range strings.FieldsSeq(order) {
			var entries []egresslog.Entry
			for _, letter := range batch {
				entries = append(entries, map[rune]egresslog.Entry{'p': pending, 'f': finished}[letter])
			}
			f.append(entries...)
		}
		want = append(want, finished)
	}
	if diff := cmp.Diff(want, f.list(f.admin, egresslog.Filter{})); diff != "" {
		t.Error(diff)
	}
}

func TestAWorkersTextIsCutAndCleaned(t *testing.T) {
	f := setUp(t)
	bad := f.entry("a\x00\xff\x1b[2J\u202e")
	bad.ID, bad.Path, bad.Reason, bad.Secrets = strings.Repeat("\x00", 9000), "/a?token=1", strings.Repeat("é", 9000), slices.Repeat([]string{"\x00"}, 500)
	bad.Port, bad.Status, bad.BytesSent, bad.Time = 1<<40, -1, -1, time.Unix(1<<50, 0)
	f.append(bad)
	got := f.list(f.admin, egresslog.Filter{})[0]
	if got.Host != "a___[2J_" || got.Path != "/a" || len(got.Reason) > spool.MaxTextBytes || len(got.Secrets) != policy.MaxSecrets ||
		got.Port != 65535 || got.Status != 0 || got.BytesSent != 0 || got.Time.After(time.Now()) {
		t.Errorf("stored %+v", got)
	}
}

func TestFiltersTenancyAndRemoval(t *testing.T) {
	ctx, f := t.Context(), setUp(t)
	other, bob := f.newTenant("other"), f.admin
	bob.Subject = "bob"
	old, denied, bobs, others := f.entry("old.test"), f.entry("x.a.test"), f.entry("192.0.2.1"), f.entry("other.test")
	old.Time, old.Subject, denied.Decision = time.Now().Add(-48*time.Hour), "", spool.Deny
	bobs.Subject, bobs.Sandbox, others.Tenant = "bob", id.New[id.Sandbox](), other.Tenant
	f.append(old, f.entry("a.test"), others, denied, bobs)

	f.expectHosts(f.admin, egresslog.Filter{Sandbox: f.sandbox}, "old.test", "a.test", "x.a.test")
	f.expectHosts(f.admin, egresslog.Filter{Subject: "bob"}, "192.0.2.1")
	f.expectHosts(f.admin, egresslog.Filter{Host: "A.test."}, "a.test")
	f.expectHosts(f.admin, egresslog.Filter{Host: "*.a.test"}, "x.a.test")
	f.expectHosts(f.admin, egresslog.Filter{Host: "192.0.2.1"}, "192.0.2.1")
	f.expectHosts(f.admin, egresslog.Filter{Decision: spool.Allow, Since: time.Now().Add(-time.Hour)}, "a.test", "192.0.2.1")
	f.expectHosts(bob, egresslog.Filter{}, "192.0.2.1")
	f.expectHosts(bob, egresslog.Filter{Sandbox: f.sandbox})
	none := tenants.PageRequest{}
	for i, c := range []struct {
		err  error
		code string
	}{
		{errOf(f.List(ctx, bob, egresslog.Filter{Subject: "ann"}, none)), "wrong_subject"},
		{errOf(f.List(ctx, tenants.Caller{Tenant: bob.Tenant}, egresslog.Filter{}, none)), "missing_scope"},
		{errOf(f.List(ctx, bob, egresslog.Filter{Sandbox: "\x00"}, none)), "sandbox_not_found"},
		{errOf(f.List(ctx, bob, egresslog.Filter{Host: "a/b"}, none)), "invalid_request"},
		{errOf(f.List(ctx, bob, egresslog.Filter{Decision: "denied"}, none)), "invalid_request"},
		{errOf(f.List(ctx, bob, egresslog.Filter{}, tenants.PageRequest{Cursor: "-1"})), "invalid_cursor"},
		{errOf(f.List(ctx, bob, egresslog.Filter{}, tenants.PageRequest{Cursor: "99"})), "invalid_cursor"},
		{errOf(f.Prune(ctx, 0)), "invalid_request"},
	} {
		if c.err == nil || fault.From(c.err).Code != c.code {
			t.Errorf("case %d: got %v, want %s", i, c.err, c.code)
		}
	}

	for _, subject := range []string{"", "ann"} {
		check(f.db.InTenant(ctx, f.admin.Scope(), func(tx pgx.Tx) error { return egresslog.ForgetSubject(ctx, tx, subject) }))
	}
	if pruned := must(f.Prune(ctx, 24*time.Hour)); pruned != 1 {
		t.Errorf("pruned %d", pruned)
	}
	f.expectHosts(f.admin, egresslog.Filter{}, "192.0.2.1")
	f.expectHosts(other, egresslog.Filter{}, "other.test")
}

func TestAFollowerSeesEachEntryOnce(t *testing.T) {
	const workers, batches, size = 4, 15, 5
	f := setUp(t)
	var wg sync.WaitGroup
	for range workers {
		wg.Go(func() {
			for range batches {
				batch := []egresslog.Entry{f.entry("other.test")}
				for range size {
					batch = append(batch, f.entry("a.test"))
				}
				f.append(batch...)
				f.append(batch...)
			}
		})
	}
	written := make(chan struct{}, 1)
	go func() { wg.Wait(); written <- struct{}{} }()
	seen, request := map[string]bool{}, tenants.PageRequest{Limit: 7}
	for done := false; !done; {
		last := len(written) > 0
		page := must(f.List(t.Context(), f.admin, egresslog.Filter{Host: "a.test"}, request))
		for _, entry := range page.Items {
			if seen[entry.ID] {
				t.Errorf("%s came twice", entry.ID)
			}
			seen[entry.ID] = true
		}
		request.Cursor, done = page.Resume, last && page.Next == ""
	}
	if len(seen) != workers*batches*size {
		t.Errorf("saw %d of %d", len(seen), workers*batches*size)
	}
}

func TestOnlyTheSecretThatWasUsedIsMarked(t *testing.T) {
	ctx, f := t.Context(), setUp(t)
	secrets := values.New(values.Config{DB: f.db, Audit: audit.New(f.db), Store: must(local.Open(t.TempDir())), Client: new(http.Client)})
	for _, scope := range []values.Scope{{}, {Subject: "ann"}, {Subject: "bob"}} {
		must(secrets.Put(ctx, f.admin, "token", values.Spec{Scope: scope, Value: values.NewValue("value")}))
	}
	recent, late := f.entry("a.test"), f.entry("a.test")
	recent.Secrets, late.Secrets, late.Time = []string{"token", "deleted"}, []string{"token"}, recent.Time.Add(-time.Hour)
	f.append(recent)
	f.append(late)
	for _, secret := range must(secrets.List(ctx, f.admin, values.Scope{}, tenants.PageRequest{})).Items {
		if used := secret.LastUsedAt; (used != nil) != (secret.Scope.Subject == "ann") || used != nil && !used.Equal(recent.Time) {
			t.Errorf("%+v was last used at %v", secret.Scope, used)
		}
	}
}

func TestObservedIsWhatWentThroughAndIsBounded(t *testing.T) {
	ctx, f := t.Context(), setUp(t)
	denied, reported, lookup := f.entry("denied.test"), f.entry("z.test"), f.entry("lookup.test")
	denied.Decision, reported.Decision, reported.ReportOnly, lookup.Kind = spool.Deny, spool.Deny, true, spool.DNS
	f.append(f.entry("a.test"), f.entry("a.test"), denied, reported, lookup)
	want := []policy.Observation{
		{Kind: "http", Host: "a.test", Port: 443, Method: "GET", Path: "/"}, {Kind: "http", Host: "z.test", Port: 443, Method: "GET", Path: "/"},
	}
	if got, partial, err := f.Observed(ctx, f.admin, f.sandbox); !slices.Equal(got, want) || partial || err != nil {
		t.Errorf("got %v, %t, %v", got, partial, err)
	}
	if got, _, err := f.Observed(ctx, f.newTenant("other"), f.sandbox); got != nil || err != nil {
		t.Errorf("another tenant got %v, %v", got, err)
	}
	flood := make([]egresslog.Entry, egresslog.MaxObservations)
	for i := range flood {
		flood[i] = f.entry("a.test")
		flood[i].Path = fmt.Sprint("/", i)
	}
	f.append(flood...)
	if got, partial, err := f.Observed(ctx, f.admin, f.sandbox); len(got) != egresslog.MaxObservations || !partial || !slices.Contains(got, want[1]) {
		t.Errorf("after a flood: %d, %t, %v", len(got), partial, err)
	}
}
