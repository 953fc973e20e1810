package local_test

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"paddock/secrets"
	"paddock/secrets/local"
)

func open(t *testing.T, dir string) *local.Store {
	t.Helper()
	store, err := local.Open(dir)
	must(t, err)
	return store
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestFilesArePrivateAndEncrypted(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new", "store")
	must(t, open(t, dir).Put(t.Context(), "a", []byte("plain text")))
	entries, err := os.ReadDir(dir)
	if err != nil || len(entries) != 3 {
		t.Fatalf("want the key, its check and one value; got %v, %v", entries, err)
	}
	for _, entry := range entries {
		info, err := entry.Info()
		must(t, err)
		data, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		must(t, err)
		if info.Mode() != 0o600 || bytes.Contains(data, []byte("plain text")) {
			t.Errorf("%s has mode %s and holds %q", entry.Name(), info.Mode(), data)
		}
	}
}

func TestConcurrentFirstUsesAgree(t *testing.T) {
	dir := t.TempDir()
	var values [8][]byte
	var wg sync.WaitGroup
	for i := range values {
		wg.Go(func() {
			store, err := local.Open(dir)
			if err == nil {
				values[i], err = secrets.GetOrCreate(t.Context(), store, "a", func() ([]byte, error) { return []byte{byte(i)}, nil })
			}
			if err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	for _, value := range values {
		if len(value) != 1 || !bytes.Equal(value, values[0]) {
			t.Fatalf("values differ: %v", values)
		}
	}
}

func TestABadMasterKeyIsExplainedAndNeverReplaced(t *testing.T) {
	dir := t.TempDir()
	must(t, open(t, dir).Put(t.Context(), "a", []byte("kept")))
	keyFile := filepath.Join(dir, "master.key")
	right, err := os.ReadFile(keyFile)
	must(t, err)
	expect := func(want string) {
		t.Helper()
		if _, err := local.Open(dir); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), keyFile) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	must(t, os.WriteFile(keyFile, secrets.NewKey().Encode(), 0o600))
	expect("the master key is wrong")
	must(t, os.WriteFile(keyFile, right[:10], 0o600))
	expect("not a key")
	must(t, os.Remove(keyFile))
	expect("no such file")
	must(t, os.WriteFile(keyFile, right, 0o600))
	if got, err := open(t, dir).Get(t.Context(), "a"); string(got) != "kept" {
		t.Errorf("with the right key again: %q, %v", got, err)
	}
}

func TestADamagedOrMovedValueIsNotTakenForAbsent(t *testing.T) {
	dir := t.TempDir()
	store := open(t, dir)
	must(t, store.Put(t.Context(), "a", []byte("value")))
	sealed, err := os.ReadFile(filepath.Join(dir, "a.sealed"))
	must(t, err)
	for path, data := range map[secrets.Path][]byte{"moved": sealed, "empty": nil, "a": sealed[:len(sealed)-1], "newer": {2, 0}} {
		must(t, os.WriteFile(filepath.Join(dir, string(path)+".sealed"), data, 0o600))
		if _, err := store.Get(t.Context(), path); err == nil || !strings.Contains(err.Error(), "damaged") {
			t.Errorf("%s: %v", path, err)
		}
	}
}
