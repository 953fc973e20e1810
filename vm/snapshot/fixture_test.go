package snapshot

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"paddock/vm/volume"
)

const mib = 1 << 20

var (
	platformKeys = Keys{Own: Key{1}, Platform: Key{1}}
	tenantKeys   = Keys{Own: Key{2}, Platform: Key{1}}
	otherKeys    = Keys{Own: Key{3}, Platform: Key{1}}
)

// tester is what testing.T, testing.B and rapid.T share.
type tester interface {
	Helper()
	Context() context.Context
	Fatalf(format string, args ...any)
}

func check(t tester, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// memoryRemote is a bucket whose traffic can be counted and whose objects can be damaged.
type memoryRemote struct {
	before func(ctx context.Context, method, name string) error // optional

	mu        sync.Mutex
	objects   map[string][]byte
	names     int
	gets      int
	sent, got int64
}

func newMemoryRemote() *memoryRemote { return &memoryRemote{objects: map[string][]byte{}} }

func (m *memoryRemote) NewName(_ context.Context, kind Kind) (string, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.names++
	return fmt.Sprintf("%s/%06d", kind, m.names), nil
}

func (m *memoryRemote) Put(ctx context.Context, name string, data []byte) error {
	if m.before != nil {
		if err := m.before(ctx, "PUT", name); err != nil {
			return err
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.objects[name] != nil {
		return fs.ErrExist
	}
	m.objects[name] = bytes.Clone(data)
	m.sent += int64(len(data))
	return nil
}

func (m *memoryRemote) Get(ctx context.Context, name string, offset, length int64) (io.ReadCloser, error) {
	if m.before != nil {
		if err := m.before(ctx, "GET", name); err != nil {
			return nil, err
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	data, ok := m.objects[name]
	if !ok {
		return nil, ErrMissing
	}
	if data = data[min(offset, int64(len(data))):]; length >= 0 {
		data = data[:min(length, int64(len(data)))]
	}
	m.gets++
	m.got += int64(len(data))
	return io.NopCloser(bytes.NewReader(data)), nil
}

// only returns a bucket that holds just what an upload says it needs.
func (m *memoryRemote) only(up Uploaded) *memoryRemote {
	kept := newMemoryRemote()
	kept.names = m.names
	for _, name := range append([]string{up.Manifest}, up.Packs...) {
		kept.objects[name] = bytes.Clone(m.objects[name])
	}
	return kept
}

func openCache(t tester, dir string) *Cache {
	t.Helper()
	c, err := OpenCache(CacheConfig{Dir: dir})
	check(t, err)
	return c
}

func noise(seed uint64, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8), byte(seed >> 16), byte(seed >> 24)}).Read(data)
	return data
}

// edit changes the files in a snapshot's folder.
type edit func(dir string) error

func editFile(name string, change func(*os.File) error) edit {
	return func(dir string) error {
		file, err := os.OpenFile(filepath.Join(dir, name), os.O_RDWR|os.O_CREATE, 0o600)
		if err != nil {
			return err
		}
		defer file.Close()
		return change(file)
	}
}

func write(name string, offset int64, data []byte) edit {
	return editFile(name, func(f *os.File) error {
		_, err := f.WriteAt(data, offset)
		return err
	})
}

func resize(name string, size int64) edit {
	return editFile(name, func(f *os.File) error { return f.Truncate(size) })
}

// create makes a snapshot from a copy of another's files, or from nothing.
func create(t tester, c *Cache, id string, from *Entry, edits ...edit) *Entry {
	t.Helper()
	entry, err := c.Create(id, func(dir string) error {
		if from != nil {
			for _, f := range from.item.Files {
				check(t, volume.Copy(t.Context(), filepath.Join(dir, f.Name), filepath.Join(from.Dir(), f.Name)))
			}
		}
		for _, e := range edits {
			check(t, e(dir))
		}
		return nil
	})
	check(t, err)
	return entry
}

func store(t tester, entry *Entry, keys Keys, parent *Ref, remote Remote) (*Ref, Uploaded) {
	t.Helper()
	up, err := entry.cache.Upload(t.Context(), entry, keys, parent, remote)
	check(t, err)
	return &Ref{ID: entry.item.ID, Manifest: up.Manifest, Keys: keys}, up
}

func fetch(t tester, c *Cache, ref *Ref, remote Remote) *Entry {
	t.Helper()
	entry, err := c.Fetch(t.Context(), *ref, remote)
	check(t, err)
	return entry
}

func readFiles(t tester, dir string) map[string][]byte {
	t.Helper()
	found, err := os.ReadDir(dir)
	check(t, err)
	files := map[string][]byte{}
	for _, f := range found {
		files[f.Name()], err = os.ReadFile(filepath.Join(dir, f.Name()))
		check(t, err)
	}
	return files
}

func requireFiles(t tester, entry *Entry, want map[string][]byte) {
	t.Helper()
	got := readFiles(t, entry.Dir())
	if names := slices.Sorted(maps.Keys(got)); !slices.Equal(names, slices.Sorted(maps.Keys(want))) {
		t.Fatalf("%s has the files %v", entry.item.ID, names)
	}
	for name := range want {
		if !bytes.Equal(got[name], want[name]) {
			t.Fatalf("%s of %s differs (%d bytes, want %d)", name, entry.item.ID, len(got[name]), len(want[name]))
		}
	}
}

// requireEmpty fails if the cache holds a file or a slot.
func requireEmpty(t tester, c *Cache) {
	t.Helper()
	found, err := os.ReadDir(c.dir)
	check(t, err)
	if len(found) > 0 || len(c.IDs()) > 0 {
		t.Fatalf("the cache holds %v, and lists %v", found, c.IDs())
	}
	if len(c.slots.free) != cap(c.slots.free) {
		t.Fatalf("%d of %d slots are free", len(c.slots.free), cap(c.slots.free))
	}
}

// procValue reads one figure from a file under /proc/self.
func procValue(t tester, file, field string) (value int64) {
	t.Helper()
	data, err := os.ReadFile("/proc/self/" + file)
	check(t, err)
	_, rest, _ := strings.Cut(string(data), field+":")
	_, err = fmt.Sscan(rest, &value)
	check(t, err)
	return value
}

// bytesRead is how much the kernel says this process read while work ran.
func bytesRead(t tester, work func()) int64 {
	before := procValue(t, "io", "rchar")
	work()
	return procValue(t, "io", "rchar") - before
}

func requireWithin(t testing.TB, what string, got, low, high int64) {
	t.Helper()
	if got < low || got > high {
		t.Fatalf("%s: %d, want %d to %d", what, got, low, high)
	}
}
