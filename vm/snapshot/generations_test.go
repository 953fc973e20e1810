package snapshot

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"paddock/vm/vmtest"
)

func TestMain(m *testing.M) {
	// Each case goes through real files. The command line can still ask for more.
	if err := flag.Set("rapid.checks", "40"); err != nil {
		panic(err)
	}
	m.Run()
}

func TestGenerationsRoundTrip(t *testing.T) {
	for name, folder := range map[string]func(testing.TB) string{"reflinks": vmtest.Volume, "plain": testing.TB.TempDir} {
		t.Run(name, func(t *testing.T) {
			root := folder(t)
			dirs := [2]string{filepath.Join(root, "a"), filepath.Join(root, "b")}
			rapid.Check(t, func(t *rapid.T) {
				w := &world{remote: newMemoryRemote(), owners: map[string]Key{}, dirs: dirs}
				for i, dir := range dirs {
					check(t, os.RemoveAll(dir))
					w.caches[i] = openCache(t, dir)
				}
				for range rapid.IntRange(2, 8).Draw(t, "generations") {
					w.disturb(t)
					w.derive(t)
				}
				for _, g := range w.history {
					check(t, os.RemoveAll(dirs[0]))
					requireFiles(t, fetch(t, w.caches[0], g.ref, w.remote.only(g.uploaded)), g.files)
				}
			})
		})
	}
}

// world is two workers and a bucket, with what each stored snapshot must hold.
type world struct {
	dirs    [2]string
	caches  [2]*Cache
	remote  *memoryRemote
	history []generation
	owners  map[string]Key // by pack
}

type generation struct {
	ref      *Ref
	uploaded Uploaded
	files    map[string][]byte
}

func (w *world) disturb(t *rapid.T) {
	i := rapid.IntRange(0, 1).Draw(t, "worker")
	switch rapid.SampledFrom([]string{"none", "none", "none", "restart", "evict", "wipe"}).Draw(t, "disturbance") {
	case "restart":
		w.caches[i] = openCache(t, w.dirs[i])
	case "evict":
		w.caches[i].Evict(1)
	case "wipe":
		check(t, os.RemoveAll(w.dirs[i]))
	}
}

// derive wakes a snapshot on some worker, changes it and stores the result.
func (w *world) derive(t *rapid.T) {
	c := w.caches[rapid.IntRange(0, 1).Draw(t, "worker")]
	keys := rapid.SampledFrom([]Keys{platformKeys, tenantKeys, tenantKeys, otherKeys}).Draw(t, "keys")
	edits := rapid.SliceOfN(rapid.Custom(drawEdit), 1, 6).Draw(t, "edits")
	var from *Entry
	var parent *Ref
	if len(w.history) == 0 {
		edits = append([]edit{write("memory", 0, noise(1, 9*chunkSize)), write("disk", chunkSize, noise(2, 5*chunkSize+7))}, edits...)
	} else {
		g := w.history[len(w.history)-1-rapid.IntRange(0, len(w.history)-1).Draw(t, "age")]
		from, parent = fetch(t, c, g.ref, w.remote), g.ref
		defer from.Release()
		requireFiles(t, from, g.files)
	}
	entry := create(t, c, fmt.Sprint("g", len(w.history)), from, edits...)
	defer entry.Release()
	if parent != nil && rapid.IntRange(0, 4).Draw(t, "parent evicted") == 4 {
		c.Remove(parent.ID)
	}

	sent := w.remote.sent
	ref, up := store(t, entry, keys, parent, w.remote)
	if up.UploadedBytes != w.remote.sent-sent {
		t.Fatalf("reported %d bytes, sent %d", up.UploadedBytes, w.remote.sent-sent)
	}
	stored := len(w.remote.objects[up.Manifest])
	for _, name := range up.Packs {
		if _, known := w.owners[name]; !known {
			w.owners[name] = keys.Own
		}
		if w.owners[name] == keys.Own {
			stored += len(w.remote.objects[name])
		} else if w.owners[name] != keys.Platform {
			t.Fatalf("%s cites %s, which is another tenant's", ref.ID, name)
		}
	}
	if up.StoredBytes != int64(stored) {
		t.Fatalf("reported %d stored bytes, want %d", up.StoredBytes, stored)
	}
	w.history = append(w.history, generation{ref: ref, uploaded: up, files: readFiles(t, entry.Dir())})
}

func drawEdit(t *rapid.T) edit {
	name := rapid.SampledFrom([]string{"memory", "disk", "state"}).Draw(t, "file")
	unit := rapid.SampledFrom([]int64{chunkSize, 4096, 1}).Draw(t, "alignment")
	offset := rapid.Int64Range(0, 12*chunkSize/unit).Draw(t, "offset") * unit
	length := rapid.Int64Range(1, 6*chunkSize/unit).Draw(t, "length") * unit
	allocate := func(mode uint32) edit {
		return editFile(name, func(f *os.File) error { return unix.Fallocate(int(f.Fd()), mode, offset, length) })
	}
	switch rapid.SampledFrom([]string{"noise", "noise", "repeat", "zeros", "punch", "allocate", "resize"}).Draw(t, "edit") {
	case "noise": // few seeds, so that chunks recur in other places
		return write(name, offset, noise(rapid.Uint64Range(1, 5).Draw(t, "seed"), int(length)))
	case "repeat":
		return write(name, offset, bytes.Repeat([]byte{0xa5}, int(length)))
	case "zeros":
		return write(name, offset, make([]byte, length))
	case "punch":
		return allocate(unix.FALLOC_FL_PUNCH_HOLE | unix.FALLOC_FL_KEEP_SIZE)
	case "allocate":
		return allocate(0)
	}
	return resize(name, offset)
}
