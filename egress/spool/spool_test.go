package spool

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"paddock/tenants/fault"
	"paddock/tenants/id"
)

func open(t testing.TB, dir string, maxBytes int64) *Spool {
	t.Helper()
	s, err := Open(Config{Dir: dir, MaxBytes: maxBytes, Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func use(entryID string) Entry {
	return Entry{
		ID: entryID, Time: time.Unix(1700000000, 5), Sandbox: "sba", Kind: HTTP, Host: "api.test", Port: 443, Method: "GET", Path: "/v1",
		Decision: Allow, Rule: "allow[0]", Reason: "allowed", Profile: "team", Secrets: []string{"a", "b"},
	}
}

func drain(t testing.TB, s *Spool) (all []Entry) {
	t.Helper()
	for range 2 { // a backlog, and then what is newer
		if err := s.ship(t.Context(), func(_ context.Context, batch []Entry) error { all = append(all, batch...); return nil }); err != nil {
			t.Fatal(err)
		}
	}
	return all
}

func TestAUseSurvivesAKill(t *testing.T) {
	if dir := os.Getenv("SPOOL_TO_CRASH"); dir != "" {
		if open(t, dir, 0).Begin(use("one")) == nil {
			_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
		}
		t.Fatal("still alive")
	}
	dir := t.TempDir()
	child := exec.Command(os.Args[0], "-test.run=^TestAUseSurvivesAKill$")
	child.Env = append(os.Environ(), "SPOOL_TO_CRASH="+dir)
	if err := child.Run(); err == nil || !strings.Contains(err.Error(), "killed") {
		t.Fatalf("the child ended with %v", err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var got []Entry
	open(t, dir, 0).Run(ctx, func(_ context.Context, batch []Entry) error { got = append(got, batch...); cancel(); return nil })
	want := use("one")
	want.Pending = true
	if diff := cmp.Diff([]Entry{want}, got); diff != "" {
		t.Error(diff)
	}
	if left, _ := os.ReadDir(dir); len(left) > 0 {
		t.Errorf("left %v", left)
	}
}

func TestNoUseIsLost(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		dir := t.TempDir()
		s := open(t, dir, 0)
		stored, wantStatus := map[string]Entry{}, map[string]int{}
		var inFlight []Entry
		store := func(_ context.Context, batch []Entry) error { //nolint:unparam // the shape that ship takes
			seen := map[string]bool{}
			for _, e := range batch {
				if old, ok := stored[e.ID]; !ok || old.Pending {
					stored[e.ID] = e
				}
				if seen[e.ID] {
					rt.Fatalf("%s is twice in a batch", e.ID)
				}
				seen[e.ID] = true
			}
			return nil
		}
		rt.Repeat(map[string]func(*rapid.T){
			"begin": func(rt *rapid.T) {
				e := use(NewID())
				if err := s.Begin(e); err != nil {
					rt.Fatal(err)
				}
				inFlight, wantStatus[e.ID] = append(inFlight, e), 0
			},
			"finish": func(*rapid.T) {
				for _, e := range inFlight {
					e.Status, wantStatus[e.ID] = 200, 200
					s.Finish(e)
				}
				inFlight = nil
			},
			"ship": func(*rapid.T) { _ = s.ship(t.Context(), store) },
			"outage": func(*rapid.T) {
				_ = s.ship(t.Context(), func(context.Context, []Entry) error { return errors.New("down") })
			},
			"restart": func(*rapid.T) { _, s, inFlight = s.journal.close(), open(t, dir, 0), nil },
		})
		_, _ = s.ship(t.Context(), store), s.ship(t.Context(), store)
		for entryID, status := range wantStatus {
			if e, ok := stored[entryID]; !ok || e.Status != status || e.Pending != (status == 0) {
				rt.Fatalf("stored %+v, want status %d", e, status)
			}
		}
		if s.journal.size != 0 || len(s.journal.bySandbox) != 0 {
			rt.Fatalf("an empty spool counts %d bytes, %v", s.journal.size, s.journal.bySandbox)
		}
	})
}

func TestAFullOrBrokenSpoolRefuses(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir, 16<<10)
	fill := func(sandbox id.Sandbox) (n int) {
		for ; ; n++ {
			e := use("")
			e.Sandbox = sandbox
			if err := s.Begin(e); err != nil {
				if fault.From(err).Code != "egress_spool_full" {
					t.Fatal(err)
				}
				return n
			}
		}
	}
	total := fill("first")
	if second := fill("other"); second != total || total == 0 {
		t.Errorf("one sandbox wrote %d, and left %d for the next", total, second)
	}
	total *= 2
	for range sandboxShare {
		total += fill(id.New[id.Sandbox]())
	}
	if n := fill("late"); n != 0 {
		t.Errorf("a full spool took %d", n)
	}
	if got := len(drain(t, s)); got != total {
		t.Errorf("shipped %d of %d", got, total)
	}
	if err := errors.Join(os.Remove(dir), s.Begin(use(""))); !fault.Is(err, fault.Unavailable) {
		t.Errorf("without its folder: %v", err)
	}
	if err := errors.Join(os.Mkdir(dir, 0o700), s.Begin(use(""))); err != nil || len(drain(t, s)) != 1 {
		t.Errorf("once mended: %v", err)
	}
}

func TestDamageCostsOnlyItsRecord(t *testing.T) {
	dir := t.TempDir()
	record := func(entryID string) string { return string(appendRecord(nil, new(use(entryID)))) }
	for name, text := range map[string]string{
		"01.spool": fileHeader + record("a") + strings.Replace(record("b"), "team", "torn", 1) + record("c") + record("d")[:30],
		"02.spool": "", "03.spool": "paddock egress spool 2\n" + record("e"),
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if diff := cmp.Diff([]Entry{use("a"), use("c")}, drain(t, open(t, dir, 0))); diff != "" {
		t.Error(diff)
	}
	if left, _ := os.ReadDir(dir); len(left) != 1 || left[0].Name() != "03.spool" {
		t.Errorf("left %v, want the file of another version", left)
	}
}

func TestAFloodIsCounted(t *testing.T) {
	s := open(t, t.TempDir(), 0)
	const flood = 3 * MaxQueued
	for range flood {
		s.Record(Entry{Sandbox: "loud"})
	}
	s.Record(Entry{Sandbox: "quiet", Host: "a\x00\x1b\xff", Path: "/" + strings.Repeat("p", 2000), Reason: "r"})
	s.Record(Entry{Sandbox: "query", Path: "/a?key=1"})
	entries, counted := drain(t, s), map[id.Sandbox]int64{}
	for _, e := range entries {
		counted[e.Sandbox] += 1 + e.Dropped
		if e.Sandbox == "quiet" && (e.Host != "a___" || len(e.Path) != MaxTextBytes) || e.Sandbox == "query" && e.Path != "/a" {
			t.Errorf("not cleaned: %+v", e)
		}
	}
	if diff := cmp.Diff(map[id.Sandbox]int64{"loud": flood, "quiet": 1, "query": 1}, counted); diff != "" || len(entries) >= MaxQueued {
		t.Errorf("kept %d: %s", len(entries), diff)
	}
}

func FuzzRecords(f *testing.F) {
	f.Add(appendRecord(nil, new(use("a"))))
	f.Add(make([]byte, 20))
	f.Fuzz(func(t *testing.T, data []byte) {
		entries, _ := readRecords(data)
		for _, e := range entries {
			if again, _ := readRecords(appendRecord(nil, &e)); !cmp.Equal(again, []Entry{e}) {
				t.Fatalf("%+v became %+v", e, again)
			}
		}
	})
}
