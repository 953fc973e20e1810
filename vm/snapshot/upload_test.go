package snapshot

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"paddock/vm/vmtest"
)

func TestUnchangedRangesAreNotRead(t *testing.T) {
	c, remote := openCache(t, vmtest.Volume(t)), newMemoryRemote()
	first := create(t, c, "first", nil, write("disk", 0, noise(1, 32*mib)), write("memory", 0, noise(2, 16*mib)), resize("disk", 100<<30))
	parent, _ := store(t, first, platformKeys, nil, remote)
	edits := []edit{write("disk", 8*mib, noise(3, mib)), write("memory", 5*mib+4096, noise(4, 4096))}
	const changed = mib + chunkSize

	var up Uploaded
	second := create(t, c, "second", first, edits...)
	read := bytesRead(t, func() { _, up = store(t, second, tenantKeys, parent, remote) })
	requireWithin(t, "bytes read", read, changed, changed+mib/4)
	requireWithin(t, "bytes sent", up.UploadedBytes, changed, changed+mib/16)
	requireWithin(t, "requests to read", int64(remote.gets), 0, 0)

	c.Remove("first")
	read = bytesRead(t, func() { _, up = store(t, second, tenantKeys, parent, remote) })
	requireWithin(t, "bytes read without the parent", read, 48*mib, 49*mib)
	requireWithin(t, "bytes sent without the parent", up.UploadedBytes, changed, changed+mib/16)

	third := create(t, c, "third", fetch(t, c, parent, remote), edits...)
	read = bytesRead(t, func() { store(t, third, tenantKeys, parent, remote) })
	requireWithin(t, "bytes read after fetching the parent", read, changed, changed+mib/4)
}

func TestFilesWithMoreExtentsThanOneRequestHolds(t *testing.T) {
	c, remote := openCache(t, vmtest.Volume(t)), newMemoryRemote()
	var edits []edit
	for i := range int64(2500) {
		edits = append(edits, write("memory", i*8192, noise(uint64(i), 4096)))
	}
	first := create(t, c, "first", nil, edits...)
	parent, _ := store(t, first, tenantKeys, nil, remote)
	second := create(t, c, "second", first, write("memory", 2400*8192, []byte("x")), write("memory", 1024*8192-4096, []byte("y")))
	var ref *Ref
	read := bytesRead(t, func() { ref, _ = store(t, second, tenantKeys, parent, remote) })
	requireWithin(t, "bytes read", read, 2*chunkSize, 4*chunkSize)
	requireFiles(t, fetch(t, openCache(t, t.TempDir()), ref, remote), readFiles(t, second.Dir()))
}

func TestHolesZerosAndRepeatsAreNotSent(t *testing.T) {
	c, remote := openCache(t, t.TempDir()), newMemoryRemote()
	data := noise(1, mib)
	first := create(t, c, "first", nil,
		write("disk", 0, data), write("disk", 2*mib, make([]byte, 4*mib)), write("memory", 60*mib, data), resize("disk", 64*mib))
	parent, up := store(t, first, platformKeys, nil, remote)
	requireWithin(t, "bytes sent", up.UploadedBytes, mib, mib+4096)

	moved := create(t, c, "moved", nil, write("other", 7*chunkSize, data))
	_, up = store(t, moved, tenantKeys, parent, remote)
	requireWithin(t, "bytes sent for the platform's chunks in another place", up.UploadedBytes, 1, 1024)

	other := openCache(t, t.TempDir())
	requireFiles(t, fetch(t, other, parent, remote), readFiles(t, first.Dir()))
	requireWithin(t, "bytes downloaded", remote.got, mib, mib+4096)
	requireWithin(t, "bytes allocated", other.Bytes(), 2*mib, 2*mib+chunkSize)
}

func TestObjectsGiveNothingAway(t *testing.T) {
	remote, secret := newMemoryRemote(), noise(1, 4096)
	store(t, create(t, openCache(t, t.TempDir()), "one", nil, write("machine.json", 0, secret)), tenantKeys, nil, remote)
	for name, data := range remote.objects {
		if bytes.Contains(data, secret[:16]) || bytes.Contains(data, []byte("machine.json")) {
			t.Errorf("%s holds plain text", name)
		}
	}
}

// numbered writes chunks that all differ, and that compress to almost nothing.
func numbered(name string, count int) edit {
	return editFile(name, func(f *os.File) error {
		for i := range uint64(count) {
			if _, err := f.WriteAt(binary.LittleEndian.AppendUint64(nil, i+1), int64(i)*chunkSize); err != nil {
				return err
			}
		}
		return nil
	})
}

func TestManifestOfSeveralSegmentsAndWindows(t *testing.T) {
	const chunks = downloadWindow + 500
	remote := newMemoryRemote()
	ref, up := store(t, create(t, openCache(t, t.TempDir()), "big", nil, numbered("disk", chunks)), tenantKeys, nil, remote)
	requireWithin(t, "manifest bytes", int64(len(remote.objects[up.Manifest])), chunks*recordSize, chunks*recordSize+256)

	file, err := os.Open(fetch(t, openCache(t, t.TempDir()), ref, remote).item.path("disk"))
	check(t, err)
	defer file.Close()
	for i := range int64(chunks) {
		var number [8]byte
		_, err := file.ReadAt(number[:], i*chunkSize)
		check(t, err)
		requireWithin(t, "a chunk's number", int64(binary.LittleEndian.Uint64(number[:])), i+1, i+1)
	}
}

func TestMostlyDeadPacksAreRewrittenWithinBudget(t *testing.T) {
	c, remote := openCache(t, t.TempDir()), newMemoryRemote()
	const size = 24 * mib
	entry := create(t, c, "g0", nil, write("disk", 0, noise(0, size)))
	ref, first := store(t, entry, tenantKeys, nil, remote)

	// Keep one chunk in eight, so that every pack is mostly dead and none wholly.
	var edits []edit
	for offset := int64(0); offset < size; offset += 8 * chunkSize {
		edits = append(edits, write("disk", offset+chunkSize, make([]byte, 7*chunkSize)))
	}
	var up Uploaded
	for _, id := range []string{"g1", "g2"} {
		entry = create(t, c, id, entry, edits...)
		ref, up = store(t, entry, tenantKeys, ref, remote)
		requireWithin(t, "bytes sent by "+id, up.UploadedBytes, mib/2, minRewriteBytes+4096)
	}
	if slices.ContainsFunc(first.Packs, func(name string) bool { return slices.Contains(up.Packs, name) }) {
		t.Errorf("%v still cites some of %v", up.Packs, first.Packs)
	}
	requireWithin(t, "bytes stored", up.StoredBytes, size/8, size/8+8192)
	requireFiles(t, fetch(t, openCache(t, t.TempDir()), ref, remote.only(up)), readFiles(t, entry.Dir()))

	_, up = store(t, create(t, c, "g3", entry), tenantKeys, ref, remote)
	requireWithin(t, "bytes sent once all is compact", up.UploadedBytes, 1, 4096)
}

func TestPlatformPacksAreNotRewrittenForATenant(t *testing.T) {
	c, remote := openCache(t, t.TempDir()), newMemoryRemote()
	template := create(t, c, "template", nil, write("disk", 0, noise(0, 2*mib)))
	parent, _ := store(t, template, platformKeys, nil, remote)
	_, up := store(t, create(t, c, "child", template, resize("disk", chunkSize)), tenantKeys, parent, remote)
	requireWithin(t, "bytes sent", up.UploadedBytes, 1, 1024)
}

func TestSecondUploadMeetsItsByteTarget(t *testing.T) {
	c, remote := openCache(t, vmtest.Volume(t)), newMemoryRemote()
	entry := create(t, c, "g0", nil, write("disk", 0, noise(1, 24*mib)), write("memory", 0, noise(2, 24*mib)))
	ref, _ := store(t, entry, tenantKeys, nil, remote)
	random := rand.New(rand.NewPCG(1, 2))
	for g := range uint64(3) {
		// The copy in memory lies at other page offsets, so the two share no chunk.
		data, edits := noise(10+g, 16*mib), []edit(nil)
		for i, at := range random.Perm(24)[:16] {
			edits = append(edits, write("disk", int64(at)*mib, data[i*mib:][:mib]), write("memory", int64(at)*mib+4096, data[i*mib:][:mib]))
		}
		var up Uploaded
		entry = create(t, c, fmt.Sprint("g", g+1), entry, edits...)
		ref, up = store(t, entry, tenantKeys, ref, remote)
		requireWithin(t, "bytes sent", up.UploadedBytes, 32*mib, 40*mib)
	}
}

func TestUploadAgainAfterACrash(t *testing.T) {
	for _, failAt := range []int32{1, 2, 4, 5} { // three packs, the manifest, and no failure
		dir, lost, puts := t.TempDir(), newMemoryRemote(), atomic.Int32{}
		c := openCache(t, dir)
		entry := create(t, c, "one", nil, write("disk", 0, noise(1, 9*mib)))
		lost.before = func(context.Context, string, string) error {
			if puts.Add(1) == failAt {
				return ErrBucketFull
			}
			return nil
		}
		if _, err := c.Upload(t.Context(), entry, tenantKeys, nil, lost); errors.Is(err, ErrBucketFull) != (failAt < 5) {
			t.Fatalf("with write %d failing: %v", failAt, err)
		}
		requireWithin(t, "free slots", int64(len(c.slots.free)), DefaultTransfers, DefaultTransfers)

		entry, ok := openCache(t, dir).Open("one")
		if !ok {
			t.Fatal("the entry did not survive")
		}
		remote := newMemoryRemote() // what the first attempt sent has been collected
		ref, _ := store(t, entry, tenantKeys, nil, remote)
		requireFiles(t, fetch(t, openCache(t, t.TempDir()), ref, remote), readFiles(t, entry.Dir()))
	}
}

func TestUncommittedUploadOfTheParentIsNotCited(t *testing.T) {
	c, remote := openCache(t, t.TempDir()), newMemoryRemote()
	first := create(t, c, "first", nil, write("disk", 0, noise(1, mib)))
	parent, committed := store(t, first, tenantKeys, nil, remote)
	store(t, first, tenantKeys, nil, remote)
	if _, up := store(t, create(t, c, "second", first), tenantKeys, parent, remote); !slices.Equal(up.Packs, committed.Packs) {
		t.Errorf("cites %v, want %v", up.Packs, committed.Packs)
	}
}

func TestUploadDoesWithoutALostParent(t *testing.T) {
	remote := newMemoryRemote()
	entry := create(t, openCache(t, t.TempDir()), "one", nil, write("disk", 0, noise(1, mib)))
	ref, _ := store(t, entry, tenantKeys, &Ref{ID: "gone", Manifest: "manifest/gone", Keys: tenantKeys}, remote)
	requireFiles(t, fetch(t, openCache(t, t.TempDir()), ref, remote), readFiles(t, entry.Dir()))
}

func TestUploadRefusals(t *testing.T) {
	c, remote := openCache(t, t.TempDir()), newMemoryRemote()
	entry := create(t, c, "one", nil, write("disk", 0, noise(1, mib)), write("memory", 0, noise(2, mib)))
	if _, err := c.Upload(t.Context(), entry, Keys{Own: Key{2}}, nil, remote); err == nil {
		t.Error("uploaded with a zero key")
	}
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := c.Upload(cancelled, entry, tenantKeys, nil, remote); !errors.Is(err, context.Canceled) {
		t.Errorf("cancelled: %v", err)
	}
	check(t, os.Remove(entry.item.path("memory")))
	if _, err := c.Upload(t.Context(), entry, tenantKeys, nil, remote); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("with a file wiped: %v", err)
	}
	requireWithin(t, "bytes sent", remote.sent, 0, 0)
	entry.Release()
	c.Remove("one")
	requireEmpty(t, c)
}

func TestTwentyUploadsShareTheTransfers(t *testing.T) {
	c, remote := openCache(t, t.TempDir()), newMemoryRemote()
	var inFlight, full atomic.Int32
	remote.before = func(context.Context, string, string) error {
		defer inFlight.Add(-1)
		if n := inFlight.Add(1); n > DefaultTransfers {
			return fmt.Errorf("%d requests in flight", n)
		} else if n == DefaultTransfers {
			full.Store(1)
		}
		for deadline := time.Now().Add(time.Minute); full.Load() == 0; time.Sleep(time.Millisecond) {
			if time.Now().After(deadline) {
				return errors.New("the transfers never ran side by side")
			}
		}
		time.Sleep(10 * time.Millisecond)
		return nil
	}
	other := openCache(t, t.TempDir())
	entries, refs := make([]*Entry, 20), make([]Ref, 20)
	var all errgroup.Group
	for i := range entries {
		entries[i] = create(t, c, fmt.Sprint("s", i), nil, write("disk", 0, noise(uint64(i), 4*mib+i)))
	}
	for i, entry := range entries {
		all.Go(func() error {
			up, err := c.Upload(t.Context(), entry, tenantKeys, nil, remote)
			refs[i] = Ref{ID: entry.item.ID, Manifest: up.Manifest, Keys: tenantKeys}
			return err
		})
	}
	check(t, all.Wait())
	for i, entry := range entries {
		requireFiles(t, fetch(t, other, &refs[i], remote), readFiles(t, entry.Dir()))
	}
}
