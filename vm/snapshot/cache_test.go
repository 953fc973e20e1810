package snapshot

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func requireIDs(t *testing.T, c *Cache, want ...string) {
	t.Helper()
	if got := c.IDs(); !slices.Equal(got, want) {
		t.Fatalf("the cache holds %v, want %v", got, want)
	}
}

var oneMiB = write("disk", 0, noise(1, mib))

func TestEvictionSparesPinnedAndRecentEntries(t *testing.T) {
	c, err := OpenCache(CacheConfig{Dir: t.TempDir(), MaxBytes: 3*mib + mib/2})
	check(t, err)
	pinned := create(t, c, "a", nil, oneMiB)
	create(t, c, "b", nil, oneMiB).Release()
	create(t, c, "c", nil, oneMiB).Release()
	used, _ := c.Open("b")
	used.Release()
	used.Release()
	create(t, c, "d", nil, oneMiB).Release()
	requireIDs(t, c, "a", "b", "d")
	requireWithin(t, "bytes held", c.Bytes(), 3*mib, 3*mib+chunkSize)

	requireWithin(t, "bytes evicted", c.Evict(1), mib, mib+chunkSize)
	requireIDs(t, c, "a", "d")
	c.Evict(100 * mib)
	requireIDs(t, c, "a")
	pinned.Release()
	c.Evict(1)
	requireEmpty(t, c)
}

func TestRemoveWaitsForTheLastPin(t *testing.T) {
	c := openCache(t, t.TempDir())
	old := create(t, c, "a", nil, write("state", 0, []byte("old")))
	c.Remove("a")
	c.Remove("never made")
	requireIDs(t, c)
	again := create(t, c, "a", nil, write("state", 0, []byte("new")))
	requireFiles(t, old, map[string][]byte{"state": []byte("old")})
	old.Release()
	requireFiles(t, again, map[string][]byte{"state": []byte("new")})
	c.Remove("a")
	again.Release()
	requireEmpty(t, c)
}

func TestOpenCacheKeepsOnlyWhatItCanTrust(t *testing.T) {
	dir := t.TempDir()
	c := openCache(t, dir)
	create(t, c, "whole", nil, oneMiB)
	create(t, c, "removed", nil, oneMiB)
	c.Remove("removed")
	check(t, os.Truncate(create(t, c, "short", nil, oneMiB).item.path("disk"), 1))
	check(t, os.Truncate(create(t, c, "torn", nil, oneMiB).item.contentsPath(), 9))
	check(t, os.MkdirAll(filepath.Join(c.dir, "half.1", "files"), 0o700))
	check(t, os.WriteFile(filepath.Join(dir, "not ours"), nil, 0o600))

	c, err := OpenCache(CacheConfig{Dir: dir, MaxBytes: 1})
	check(t, err)
	requireIDs(t, c, "whole")
	onlyName(t, c.dir)

	earlier := filepath.Join(dir, bootPrefix+"earlier")
	check(t, os.Rename(c.dir, earlier))
	requireEmpty(t, openCache(t, dir))
	if _, err := os.Stat(earlier); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the earlier boot's folder: %v", err)
	}
	_, err = os.Stat(filepath.Join(dir, "not ours"))
	check(t, err)
}

func TestWipeWhileRunning(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "cache")
	c, remote := openCache(t, dir), newMemoryRemote()
	old := create(t, c, "a", nil, oneMiB)
	ref, _ := store(t, old, tenantKeys, nil, remote)
	create(t, c, "b", nil, oneMiB).Release()
	check(t, os.RemoveAll(dir))

	again := fetch(t, c, ref, remote)
	old.Release()
	requireFiles(t, again, map[string][]byte{"disk": noise(1, mib)})
	create(t, c, "b", nil, oneMiB)
	requireIDs(t, c, "a", "b")
}

func TestCreateRefusals(t *testing.T) {
	c := openCache(t, t.TempDir())
	for _, test := range []struct {
		id   string
		fill edit
		says string
	}{
		{"../up", oneMiB, "snapshot ID"},
		{"", oneMiB, "snapshot ID"},
		{strings.Repeat("a", 129), oneMiB, "snapshot ID"},
		{"a", func(dir string) error { return errors.Join(oneMiB(dir), errors.New("the VM died")) }, "the VM died"},
		{"a", func(string) error { return nil }, "1 to 64 files"},
		{"a", resize(".hidden", 0), "file name"},
		{"a", resize("disk", maxFileSize+1), "over the limit"},
		{"a", func(dir string) error { return os.Symlink("/dev/null", dir+"/disk") }, "not a regular file"},
		{"a", func(dir string) error { return os.Mkdir(dir+"/disk", 0o700) }, "not a regular file"},
	} {
		if _, err := c.Create(test.id, test.fill); err == nil || !strings.Contains(err.Error(), test.says) {
			t.Errorf("got %v, want %q", err, test.says)
		}
		requireEmpty(t, c)
	}

	create(t, c, "a", nil, oneMiB, func(string) error {
		requireIDs(t, c)
		if _, err := c.Create("a", oneMiB); !errors.Is(err, fs.ErrExist) {
			t.Errorf("while it is being made: %v", err)
		}
		return nil
	})
	if _, err := c.Create("a", oneMiB); !errors.Is(err, fs.ErrExist) {
		t.Errorf("once it is made: %v", err)
	}
}

func TestOpenCacheRefusals(t *testing.T) {
	dir := t.TempDir()
	for _, cfg := range []CacheConfig{{}, {Dir: dir, MaxBytes: -1}, {Dir: dir, Transfers: -1}, {Dir: dir, Transfers: MaxTransfers + 1}} {
		if _, err := OpenCache(cfg); err == nil {
			t.Errorf("opened %+v", cfg)
		}
	}
}

func TestKeysPrintRedacted(t *testing.T) {
	ref := Ref{Keys: Keys{Own: Key{0xab, 0xab}, Platform: Key{0xab, 0xab}}}
	var out bytes.Buffer
	fmt.Fprintf(&out, "%v %+v %#v %x %d", ref, ref, ref, ref.Own, ref.Own)
	check(t, json.NewEncoder(&out).Encode(ref))
	slog.New(slog.NewJSONHandler(&out, nil)).Info("", "ref", ref, "key", ref.Own)
	if text := out.String(); strings.Count(text, redacted) != 13 || strings.Contains(text, "abab") {
		t.Error(text)
	}
}
