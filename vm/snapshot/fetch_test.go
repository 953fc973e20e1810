package snapshot

import (
	"bytes"
	"context"
	"errors"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"paddock/vm/vmtest"
)

func TestDamageIsReportedAndLeavesNoEntry(t *testing.T) {
	c, whole := openCache(t, t.TempDir()), newMemoryRemote()
	template := create(t, c, "template", nil, write("disk", 0, noise(1, mib)))
	parent, _ := store(t, template, platformKeys, nil, whole)
	child := create(t, c, "child", template, write("memory", 0, noise(2, 8*mib)))
	_, twin := store(t, child, tenantKeys, parent, whole)
	good, up := store(t, child, tenantKeys, parent, whole)
	manifest, packA, packB := up.Manifest, up.Packs[1], up.Packs[2]
	sealed := (len(whole.objects[packA]) - len(packMagic)) / 63

	type objects = map[string][]byte
	for name, test := range map[string]struct {
		damage func(objects, *Ref)
		want   error
		says   string
	}{
		"missing pack":          {func(o objects, _ *Ref) { delete(o, packA) }, ErrMissing, packA},
		"missing platform pack": {func(o objects, _ *Ref) { delete(o, up.Packs[0]) }, ErrMissing, up.Packs[0]},
		"empty pack":            {func(o objects, _ *Ref) { o[packA] = nil }, ErrCorrupt, "cut short"},
		"truncated pack":        {func(o objects, _ *Ref) { o[packB] = o[packB][:len(o[packB])-1] }, ErrCorrupt, "cut short"},
		"corrupted pack":        {func(o objects, _ *Ref) { o[packA][3*chunkSize/2] ^= 1 }, ErrCorrupt, "chunk 1 of memory fails authentication"},
		"swapped packs":         {func(o objects, _ *Ref) { o[packA], o[packB] = o[packB], o[packA] }, ErrCorrupt, "authentication"},
		"swapped chunks": {func(o objects, _ *Ref) {
			copy(o[packA][len(packMagic):], o[packA][len(packMagic)+sealed:][:sealed])
		}, ErrCorrupt, "chunk 0 of memory fails authentication"},
		"missing manifest":   {func(o objects, _ *Ref) { delete(o, manifest) }, ErrMissing, manifest},
		"empty manifest":     {func(o objects, _ *Ref) { o[manifest] = nil }, ErrCorrupt, "does not start as a manifest"},
		"truncated manifest": {func(o objects, _ *Ref) { o[manifest] = o[manifest][:200] }, ErrCorrupt, "cut short"},
		"extended manifest":  {func(o objects, _ *Ref) { o[manifest] = append(o[manifest], 0) }, ErrCorrupt, "damaged"},
		"corrupted manifest": {func(o objects, _ *Ref) { o[manifest][100] ^= 1 }, ErrCorrupt, "damaged"},
		"swapped manifest":   {func(o objects, _ *Ref) { o[manifest] = whole.objects[twin.Manifest] }, ErrCorrupt, twin.Manifest + " instead"},
		"pack for manifest":  {func(o objects, _ *Ref) { o[manifest] = o[packA] }, ErrCorrupt, "does not start as a manifest"},
		"newer format":       {func(o objects, _ *Ref) { o[manifest][len(manifestMagic)] = 2 }, ErrCorrupt, "format version 2"},
		"wrong key":          {func(_ objects, r *Ref) { r.Own = otherKeys.Own }, ErrCorrupt, "another key"},
		"wrong platform key": {func(_ objects, r *Ref) { r.Platform = Key{9} }, ErrCorrupt, "another platform key"},
	} {
		t.Run(name, func(t *testing.T) {
			c, remote, ref := openCache(t, t.TempDir()), whole.only(up), *good
			test.damage(remote.objects, &ref)
			if _, err := c.Fetch(t.Context(), ref, remote); !errors.Is(err, test.want) || !strings.Contains(err.Error(), test.says) {
				t.Fatalf("got %v, want %v saying %q", err, test.want, test.says)
			}
			requireEmpty(t, c)
		})
	}
}

func TestChunkMustMatchItsHash(t *testing.T) {
	codec, err := newCodec(1)
	check(t, err)
	key := newChunkKey(Key{1})
	sealed := codec.seal(make([]byte, 0, maxSealedChunk), key, chunkHash{1}, []byte("sealed under the wrong hash"))
	if _, err := codec.open(make([]byte, chunkSize), key, chunkHash{1}, sealed); err == nil || !strings.Contains(err.Error(), "hash") {
		t.Errorf("got %v", err)
	}
}

func TestFetchTakesWhatItCanFromARelative(t *testing.T) {
	c, remote := openCache(t, t.TempDir()), newMemoryRemote()
	template := create(t, c, "template", nil, write("disk", 0, noise(1, 16*mib)))
	parent, _ := store(t, template, platformKeys, nil, remote)
	child := create(t, c, "child", template, write("disk", 3*mib, noise(2, mib)), write("disk", 9*mib, noise(3, mib)), write("disk", 12*mib, make([]byte, mib)))
	ref, _ := store(t, child, tenantKeys, parent, remote)
	stranger, _ := store(t, create(t, c, "stranger", template, write("disk", mib, noise(4, 14*mib))), otherKeys, parent, remote)

	other := openCache(t, vmtest.Volume(t))
	cached := fetch(t, other, parent, remote)
	requireWithin(t, "requests for the manifest and five packs", int64(remote.gets), 6, 6)
	fetch(t, other, stranger, remote)

	remote.gets, remote.got = 0, 0
	got := fetch(t, other, ref, remote)
	requireFiles(t, got, readFiles(t, child.Dir()))
	requireWithin(t, "bytes downloaded", remote.got, 2*mib, 2*mib+chunkSize)
	requireWithin(t, "requests", int64(remote.gets), 2, 2)
	requireFiles(t, cached, readFiles(t, template.Dir()))

	// Only a reflink lets an upload against the template skip what they share.
	read := bytesRead(t, func() { store(t, got, tenantKeys, parent, remote) })
	requireWithin(t, "bytes not shared with the template", read, 2*mib, 2*mib+2*chunkSize)
}

func TestLocalHitReadsNothing(t *testing.T) {
	c, remote := openCache(t, t.TempDir()), newMemoryRemote()
	ref, _ := store(t, create(t, c, "one", nil, write("disk", 0, noise(1, mib))), tenantKeys, nil, remote)
	overhead := bytesRead(t, func() {})
	requireWithin(t, "bytes read", bytesRead(t, func() { fetch(t, c, ref, nil) }), 0, overhead+64)
}

// gatedFetch is a stored snapshot whose packs cannot be read until open is closed.
type gatedFetch struct {
	cache   *Cache
	remote  *memoryRemote
	ref     *Ref
	files   map[string][]byte
	reached chan struct{}
	open    chan struct{}
}

func newGatedFetch(t *testing.T) *gatedFetch {
	g := &gatedFetch{cache: openCache(t, t.TempDir()), remote: newMemoryRemote(), reached: make(chan struct{}), open: make(chan struct{})}
	entry := create(t, openCache(t, t.TempDir()), "one", nil, write("disk", 0, noise(1, mib)), write("state", 0, []byte("s")))
	g.ref, _ = store(t, entry, tenantKeys, nil, g.remote)
	g.files = readFiles(t, entry.Dir())
	reach := sync.OnceFunc(func() { close(g.reached) })
	g.remote.before = func(ctx context.Context, _, name string) error {
		if name == g.ref.Manifest {
			return nil
		}
		reach()
		select {
		case <-g.open:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return g
}

// start fetches, checks the files and releases the entry.
func (g *gatedFetch) start(ctx context.Context, all *errgroup.Group) {
	all.Go(func() error {
		entry, err := g.cache.Fetch(ctx, *g.ref, g.remote)
		if err != nil {
			return err
		}
		defer entry.Release()
		if data, err := os.ReadFile(entry.item.path("disk")); err != nil || !bytes.Equal(data, g.files["disk"]) {
			return errors.Join(err, errors.New("the disk differs"))
		}
		return nil
	})
}

func (g *gatedFetch) awaitWaiters(t *testing.T, want int) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		g.cache.mu.Lock()
		b := g.cache.builds["one"]
		done := b != nil && b.waiters == want
		g.cache.mu.Unlock()
		if done {
			return
		}
	}
	t.Fatalf("never had %d waiters", want)
}

func TestConcurrentFetchesShareOneDownload(t *testing.T) {
	g := newGatedFetch(t)
	g.cache.maxBytes = 1 // so that only the waiters' own pins keep the entry
	var all errgroup.Group
	for range 8 {
		g.start(t.Context(), &all)
	}
	g.awaitWaiters(t, 7)
	close(g.open)
	check(t, all.Wait())
	requireWithin(t, "requests", int64(g.remote.gets), 2, 2)
	requireEmpty(t, g.cache)
}

func TestCancellingOneFetchSparesTheOthers(t *testing.T) {
	g := newGatedFetch(t)
	ctx, cancel := context.WithCancel(t.Context())
	var cancelled, spared errgroup.Group
	g.start(ctx, &cancelled)
	<-g.reached
	g.start(ctx, &cancelled)
	g.start(t.Context(), &spared)
	g.awaitWaiters(t, 2)
	cancel()
	if err := cancelled.Wait(); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	close(g.open)
	check(t, spared.Wait())
	g.cache.Remove("one")
	requireEmpty(t, g.cache)
}

func TestFetchOutlivesAWipeOrRemoval(t *testing.T) {
	for name, test := range map[string]struct {
		act    func(c *Cache) error
		cached int64
	}{
		"wipe":     {func(c *Cache) error { return os.RemoveAll(c.dir) }, 1},
		"removal":  {func(c *Cache) error { c.Remove("one"); return nil }, 0},
		"one file": {func(c *Cache) error { return os.Remove(c.dir + "/" + onlyName(t, c.dir) + "/files/disk") }, 1},
	} {
		g := newGatedFetch(t)
		var all errgroup.Group
		g.start(t.Context(), &all)
		<-g.reached
		check(t, test.act(g.cache))
		close(g.open)
		check(t, all.Wait())
		requireWithin(t, "entries after "+name, int64(len(g.cache.IDs())), test.cached, test.cached)
	}
}

func onlyName(t *testing.T, dir string) string {
	t.Helper()
	found, err := os.ReadDir(dir)
	if err != nil || len(found) != 1 {
		t.Fatalf("%s holds %v: %v", dir, found, err)
	}
	return found[0].Name()
}
