package secrets_test

import (
	"bytes"
	"crypto/rand"
	"errors"
	"strings"
	"sync"
	"testing"

	"paddock/secrets"
	"paddock/secrets/ca"
	"paddock/secrets/local"
	"paddock/secrets/vault"
	"paddock/secrets/vault/vaulttest"
	"paddock/tenants/id"
)

// opener opens one and the same store again, as another server would.
type opener func(t *testing.T) secrets.Store

// The paths are of the forms that Paddock uses, since Vault's policy allows no others.
const area = "tenants/a/values/"

func TestLocalStore(t *testing.T) {
	dir := t.TempDir()
	contract(t, func(t *testing.T) secrets.Store {
		store, err := local.Open(dir)
		must(t, err)
		return store
	})
}

func TestVaultStore(t *testing.T) {
	server := vaulttest.Start(t)
	contract(t, func(t *testing.T) secrets.Store {
		store, err := vault.Open(t.Context(), server.Config())
		must(t, err)
		t.Cleanup(store.Close)
		return store
	})
}

func contract(t *testing.T, open opener) {
	for name, test := range map[string]func(*testing.T, opener){
		"values last until deleted":  valuesLastUntilDeleted,
		"any bytes come back":        anyBytesComeBack,
		"one create of many wins":    oneCreateWins,
		"bad paths are refused":      badPathsAreRefused,
		"keys are distinct and last": keysAreDistinctAndLast,
		"authorities are made once":  authoritiesAreMadeOnce,
	} {
		t.Run(name, func(t *testing.T) { test(t, open) })
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func valuesLastUntilDeleted(t *testing.T, open opener) {
	const path = area + "a/b"
	ctx, store, other := t.Context(), open(t), open(t)
	expect := func(want string, wantErr error) {
		t.Helper()
		if got, err := other.Get(ctx, path); string(got) != want || !errors.Is(err, wantErr) {
			t.Errorf("Get = %q, %v; want %q, %v", got, err, want, wantErr)
		}
	}
	expect("", secrets.ErrNotFound)
	must(t, store.Create(ctx, path, []byte("first")))
	if err := store.Create(ctx, path, []byte("second")); !errors.Is(err, secrets.ErrExists) {
		t.Errorf("a second Create: %v", err)
	}
	expect("first", nil)
	must(t, store.Put(ctx, path, []byte("third")))
	must(t, store.Put(ctx, area+"a", []byte("parent")))
	must(t, store.Delete(ctx, area+"a"))
	expect("third", nil)
	must(t, store.Delete(ctx, path))
	must(t, store.Delete(ctx, path))
	expect("", secrets.ErrNotFound)
	must(t, store.Create(ctx, path, []byte("fourth")))
	expect("fourth", nil)
}

func anyBytesComeBack(t *testing.T, open opener) {
	ctx, store := t.Context(), open(t)
	longest := secrets.Path(area + strings.Repeat("a", secrets.MaxPathBytes-len(area)))
	largest := make([]byte, secrets.MaxValueBytes)
	rand.Read(largest)
	for _, value := range [][]byte{nil, []byte("\x00\xff\"\n"), largest} {
		must(t, store.Put(ctx, longest, value))
		if got, err := store.Get(ctx, longest); err != nil || !bytes.Equal(got, value) {
			t.Errorf("%d bytes came back as %d, %v", len(value), len(got), err)
		}
	}
	if store.Put(ctx, longest, append(largest, 0)) == nil {
		t.Error("an oversized value was stored")
	}
}

func oneCreateWins(t *testing.T, open opener) {
	store := open(t)
	for _, path := range []secrets.Path{area + "race", "platform/race", "tenants/a/keys/race"} {
		var errs [8]error
		var wg sync.WaitGroup
		for i := range errs {
			wg.Go(func() { errs[i] = store.Create(t.Context(), path, []byte{byte(i)}) })
		}
		wg.Wait()
		stored, err := store.Get(t.Context(), path)
		must(t, err)
		for i, err := range errs {
			if won := int(stored[0]) == i; won && err != nil || !won && !errors.Is(err, secrets.ErrExists) {
				t.Errorf("%s holds %d, and create %d got %v", path, stored[0], i, err)
			}
		}
	}
}

func badPathsAreRefused(t *testing.T, open opener) {
	ctx, store := t.Context(), open(t)
	tooLong := secrets.Path(strings.Repeat("a", secrets.MaxPathBytes+1))
	for _, path := range []secrets.Path{"", "..", area + "../b", "/a", "a/", "a//b", "a.b", "A", "a\n", "a\x00", tooLong} {
		_, getErr := store.Get(ctx, path)
		for _, err := range []error{getErr, store.Put(ctx, path, nil), store.Create(ctx, path, nil), store.Delete(ctx, path)} {
			if err == nil || !strings.Contains(err.Error(), "not a secret's path") {
				t.Errorf("%q: %v", path, err)
			}
		}
	}
}

func authoritiesAreMadeOnce(t *testing.T, open opener) {
	var roots [2]string
	for i := range roots {
		store := open(t)
		internal, err := ca.Open(t.Context(), store)
		must(t, err)
		interception, err := ca.OpenInterception(t.Context(), store)
		must(t, err)
		roots[i] = internal.Fingerprint() + string(interception.RootPEM())
	}
	if roots[0] != roots[1] {
		t.Error("a second server made authorities of its own")
	}
}

func keysAreDistinctAndLast(t *testing.T, open opener) {
	store, a, b := open(t), id.New[id.Tenant](), id.New[id.Tenant]()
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
