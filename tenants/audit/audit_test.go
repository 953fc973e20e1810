package audit_test

import (
	"bytes"
	"context"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"
	"github.com/jackc/pgx/v5"

	"paddock/infra/postgres/pgtest"
	"paddock/tenants"
	"paddock/tenants/audit"
	"paddock/tenants/db"
	"paddock/tenants/fault"
	"paddock/tenants/id"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newTenant returns the operator of a tenant whose log is empty.
func newTenant(t *testing.T, database *db.DB) tenants.Caller {
	t.Helper()
	tenant := id.New[id.Tenant]()
	_, err := database.System().Exec(t.Context(), "INSERT INTO tenants VALUES ($1, $1, 'free')", tenant)
	must(t, err)
	return tenants.Operator(tenant)
}

func setUp(t *testing.T) (*db.DB, *audit.Log, tenants.Caller) {
	database := pgtest.New(t)
	return database, audit.New(database), newTenant(t, database)
}

func list(t *testing.T, log *audit.Log, caller tenants.Caller, filter audit.Filter) []audit.Event {
	t.Helper()
	page, err := log.List(t.Context(), caller, filter, 0)
	must(t, err)
	return page.Items
}

// fill gives a tenant whose log is empty many entries of one age.
func fill(t *testing.T, database *db.DB, caller tenants.Caller, count int, age time.Duration) {
	t.Helper()
	_, err := database.System().Exec(t.Context(), `
		WITH head AS (INSERT INTO audit_heads VALUES ($1, $2))
		INSERT INTO audit_log SELECT $1, n, $3, 'system', '', 'old', '', 'succeeded', '', '' FROM generate_series(1, $2::bigint) n`,
		caller.Tenant, count, time.Now().Add(-age))
	must(t, err)
}

func TestAFollowerSkipsNothing(t *testing.T) {
	database, log, caller := setUp(t)
	const writers, each = 8, 20
	abort := errors.New("abort")
	var wg sync.WaitGroup
	defer wg.Wait()
	for writer := range writers {
		wg.Go(func() {
			for i := range 2 * each {
				var want error
				if i%2 == 1 {
					want = abort
				}
				change := func(tx pgx.Tx) error {
					return errors.Join(audit.Append(t.Context(), tx, caller, audit.Entry{Action: fmt.Sprint(want)}), want)
				}
				var err error
				if writer%2 == 0 {
					err = database.AsSystem(t.Context(), change)
				} else {
					err = database.InTenant(t.Context(), caller.Scope(), change)
				}
				if !errors.Is(err, want) {
					t.Error(err)
				}
			}
		})
	}
	var last int64
	for deadline := time.Now().Add(2 * time.Minute); last < writers*each; {
		for _, event := range list(t, log, caller, audit.Filter{After: last}) {
			if last++; event.Seq != last || event.Action == abort.Error() {
				t.Errorf("in place %d: %+v", last, event)
			}
		}
		if t.Failed() || time.Now().After(deadline) {
			t.Errorf("stopped at entry %d", last)
			return
		}
	}
}

func TestListFiltersAndConfines(t *testing.T) {
	database, log, caller := setUp(t)
	ann := caller
	ann.Subject = "ann"
	must(t, log.Record(t.Context(), caller, audit.Entry{Action: "a", Target: "x"}))
	must(t, log.Record(t.Context(), caller, audit.Entry{Action: "b", Target: "x", Subject: "ann"}))
	must(t, log.Record(t.Context(), ann, audit.Entry{Action: "a", Target: "y", Subject: "bob"}))
	for _, c := range []struct {
		caller tenants.Caller
		filter audit.Filter
		want   string
	}{
		{caller, audit.Filter{}, "123"},
		{caller, audit.Filter{After: 2}, "3"},
		{caller, audit.Filter{Action: "a"}, "13"},
		{caller, audit.Filter{Target: "x"}, "12"},
		{caller, audit.Filter{Subject: "ann"}, "23"},
		{ann, audit.Filter{}, "23"},
		{newTenant(t, database), audit.Filter{}, ""},
	} {
		var got string
		for _, event := range list(t, log, c.caller, c.filter) {
			got += fmt.Sprint(event.Seq)
		}
		if got != c.want {
			t.Errorf("%+v: got entries %s", c, got)
		}
	}
	for limit, next := range map[int]string{2: "2", 3: ""} {
		if page, err := log.List(t.Context(), caller, audit.Filter{}, limit); err != nil || len(page.Items) != limit || page.Next != next {
			t.Errorf("limit %d: %+v, %v", limit, page, err)
		}
	}
	for filter, kind := range map[audit.Filter]fault.Kind{{Subject: "bob"}: fault.Forbidden, {After: -1}: fault.Invalid, {Target: "\x00"}: fault.Invalid} {
		if _, err := log.List(t.Context(), ann, filter, 0); !fault.Is(err, kind) {
			t.Errorf("%+v: %v", filter, err)
		}
	}
}

func TestRefusalsAreRecordedOnce(t *testing.T) {
	_, log, operator := setUp(t)
	caller := tenants.Caller{Tenant: operator.Tenant, Actor: "key:k", Subject: "ann", IP: "127.0.0.1", Request: id.New[id.Request]()}
	gone, cancel := context.WithCancel(t.Context())
	cancel()

	must(t, log.Require(gone, operator, tenants.KeysWrite, "allowed", ""))
	err := log.Refused(gone, caller, "outer", "", log.Require(gone, caller, tenants.KeysWrite, "key.create", "name"))
	if !fault.Is(err, fault.Forbidden) || !strings.Contains(err.Error(), "keys:write") {
		t.Errorf("Require: %v", err)
	}
	for _, cause := range []error{nil, errors.New("ours"), fault.New(fault.Unavailable, "down", "down"), fault.Missing("sandbox")} {
		if err := log.Refused(gone, caller, "sandbox.get", "a\x00\n\xff"+strings.Repeat("é", 1<<16), cause); !errors.Is(err, cause) {
			t.Errorf("Refused(%v) = %v", cause, err)
		}
	}

	events := list(t, log, operator, audit.Filter{})
	if len(events) != 2 {
		t.Fatalf("got %+v", events)
	}
	want := audit.Event{
		Seq: 1, Time: events[0].Time, Actor: "key:k", Subject: "ann", Action: "key.create", Target: "name",
		Outcome: audit.Refused, Code: "missing_scope", IP: caller.IP, Request: caller.Request,
	}
	if diff := cmp.Diff(want, events[0]); diff != "" {
		t.Error(diff)
	}
	if target := events[1].Target; !strings.HasPrefix(target, "a\uFFFD\uFFFD\uFFFDé") || len(target) > audit.MaxFieldBytes || !utf8.ValidString(target) {
		t.Errorf("the target was stored as %q", target)
	}
}

func TestExport(t *testing.T) {
	database, log, caller := setUp(t)
	const old = 2100 // several batches
	fill(t, database, caller, old, time.Hour)
	targets := []string{"=1+1", " +1", "-1", "@a", `a,"b"`}
	for _, target := range targets {
		must(t, log.Record(t.Context(), caller, audit.Entry{Action: "new", Target: target}))
	}

	var out bytes.Buffer
	must(t, log.Export(t.Context(), caller, audit.Filter{}, audit.CSV, &out))
	records, err := csv.NewReader(&out).ReadAll()
	if err != nil || len(records) != 1+old+len(targets) || records[0][5] != "target" {
		t.Fatalf("%d records, %v", len(records), err)
	}
	for i, want := range []string{"'=1+1", "' +1", "'-1", "'@a", `a,"b"`} {
		if got := records[1+old+i][5]; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}

	want := list(t, log, caller, audit.Filter{After: old})
	must(t, log.Export(t.Context(), caller, audit.Filter{After: old}, audit.JSONLines, &out))
	var got []audit.Event
	for line := range bytes.Lines(out.Bytes()) {
		got = append(got, audit.Event{})
		must(t, json.Unmarshal(line, &got[len(got)-1]))
	}
	if diff := cmp.Diff(want, got); diff != "" || got[len(got)-1].Action != "audit.export" {
		t.Errorf("got %+v\n%s", got, diff)
	}

	out.Reset()
	if err := log.Export(t.Context(), caller, audit.Filter{}, "xml", &out); !fault.Is(err, fault.Invalid) || out.Len() > 0 {
		t.Errorf("an unknown format: %v", err)
	}
	caller.Scopes = nil
	if err := log.Export(t.Context(), caller, audit.Filter{}, audit.CSV, &out); !fault.Is(err, fault.Forbidden) || out.Len() > 0 {
		t.Errorf("without the scope: %v", err)
	}
}

func TestPruneKeepsRecentEntriesAndTheNumbering(t *testing.T) {
	database, log, caller := setUp(t)
	recent := newTenant(t, database)
	const old = 5100 // more than a batch
	fill(t, database, caller, old, 48*time.Hour)
	fill(t, database, recent, 3, time.Hour)
	if _, err := log.Prune(t.Context(), 0); err == nil {
		t.Error("a retention of zero was accepted")
	}
	if deleted, err := log.Prune(t.Context(), 24*time.Hour); deleted != old || err != nil {
		t.Errorf("Prune = %d, %v", deleted, err)
	}
	must(t, log.Record(t.Context(), caller, audit.Entry{Action: "next"}))
	if events := list(t, log, caller, audit.Filter{}); len(events) != 1 || events[0].Seq != old+1 {
		t.Errorf("got %+v", events)
	}
	if events := list(t, log, recent, audit.Filter{}); len(events) != 3 {
		t.Errorf("got %+v", events)
	}
}
