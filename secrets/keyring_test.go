package secrets_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"strings"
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
