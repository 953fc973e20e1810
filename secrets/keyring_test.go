package secrets_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"syscall"
	"testing"

	"paddock/secrets"
	"paddock/secrets/local"
	"paddock/tenants/fault"
	"paddock/tenants/id"
)

func openStore(t *testing.T) secrets.Store {
	t.Helper()
	store, err := local.Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	return store
}

func TestKeysAreDistinctAndLast(t *testing.T) {
	store, a, b := openStore(t), id.New[id.Tenant](), id.New[id.Tenant]()
	read := func() (keys [5]secrets.Key) {
		ring := secrets.NewKeyring(store)
		var errs [5]error
		keys[0], errs[0] = ring.SnapshotKey(t.Context(), a)
		keys[1], errs[1] = ring.SnapshotKey(t.Context(), b)
		keys[2], errs[2] = ring.SnapshotKey(t.Context(), "")
		keys[3], errs[3] = ring.Key(t.Context(), secrets.Sealing)
		keys[4], errs[4] = ring.Key(t.Context(), secrets.Signing)
		if errs != [5]error{} {
			t.Error(errs)
		}
		return keys
	}
	var servers [4][5]secrets.Key
	var wg sync.WaitGroup
	for i := range servers {
		wg.Go(func() { servers[i] = read() })
	}
	wg.Wait()
	later := read()
	for _, keys := range servers {
		if keys != later {
			t.Error("keyrings that started together disagree")
		}
	}
	seen := map[secrets.Key]bool{{}: true}
	for i, key := range later {
		if seen[key] {
			t.Errorf("key %d is zero or repeated", i)
		}
		seen[key] = true
	}
}

type failingStore struct {
	secrets.Store
	err error
}

func (s *failingStore) Get(ctx context.Context, path secrets.Path) ([]byte, error) {
	if s.err != nil {
		return nil, s.err
	}
	return s.Store.Get(ctx, path)
}

func TestAFailingStoreSparesKnownKeysAndInventsNone(t *testing.T) {
	store := &failingStore{Store: openStore(t)}
	ring := secrets.NewKeyring(store)
	known, err := ring.SnapshotKey(t.Context(), "")
	if err != nil {
		t.Fatal(err)
	}
	for cause, kind := range map[error]fault.Kind{syscall.EIO: fault.Unavailable, syscall.ENOSPC: fault.NoSpace} {
		store.err = cause
		if key, err := ring.SnapshotKey(t.Context(), ""); err != nil || key != known {
			t.Errorf("a known key was lost: %v", err)
		}
		if _, err := ring.SnapshotKey(t.Context(), id.New[id.Tenant]()); !fault.Is(err, kind) {
			t.Errorf("after %v: got %v, want %s", cause, err, kind)
		}
	}
}

func TestSnapshotKeyRefusesAMalformedTenant(t *testing.T) {
	if _, err := secrets.NewKeyring(openStore(t)).SnapshotKey(t.Context(), "a/b"); err == nil {
		t.Error("a path was accepted as a tenant")
	}
}

func TestKeyIsRedacted(t *testing.T) {
	key := secrets.Key(bytes.Repeat([]byte{'Q'}, 32))
	holder := struct{ Key secrets.Key }{key}
	var out bytes.Buffer
	fmt.Fprintf(&out, "%v %s %x %d %#v %+v", key, key, key, key, key, holder)
	slog.New(slog.NewJSONHandler(&out, nil)).Info("", "key", key, "holder", holder)
	if got := strings.Count(out.String(), "[redacted]"); got != 8 {
		t.Errorf("%d of 8 forms are redacted: %s", got, &out)
	}
}
