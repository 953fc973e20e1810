package firecracker

import (
	"bytes"
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"syscall"
	"testing"
	"time"

	"pgregory.net/rapid"

	"paddock/vm"
	"paddock/vm/cgroup"
	"paddock/vm/firecracker/fcapi"
	"paddock/vm/vmtest"
)

const (
	writeNote = "head -c 1M /dev/urandom >>/dev/shm/note; cksum /dev/shm/note"
	readNote  = "cksum /dev/shm/note"
)

var writtenPattern = regexp.MustCompile(`wchar: (\d+)`)

// snapshot leaves a machine paused. It tells the snapshot's type by how much the VMM wrote.
func (r *rig) snapshot(m *vm.Machine, name string, want fcapi.SnapshotType) string {
	r.Helper()
	written := func() int64 {
		n, err := strconv.ParseInt(writtenPattern.FindStringSubmatch(r.read(r.proc(m, "io")))[1], 10, 64)
		r.must(err)
		return n
	}
	dir, before := filepath.Join(r.config.Dir, name), written()
	_, err := m.Snapshot(r.ctx, dir, false)
	r.must(err)
	if n := written() - before; (n >= m.Size().MemoryBytes()) != (want == fcapi.Full) {
		r.Fatalf("the snapshot %q should be of the type %s, and the VMM wrote %d bytes", name, want, n)
	}
	return dir
}

// The columns of filefrag are: number, logical range, physical range.
var extentPattern = regexp.MustCompile(`(?m)^ *\d+: +\d+\.\. *\d+: +(\d+)\.\. *(\d+):`)

// blocks returns the places on the disk of a snapshot's pages of memory.
func (r *rig) blocks(snapshot string) map[int]bool {
	r.Helper()
	listing, err := exec.Command("filefrag", "-sv", "-b4096", filepath.Join(snapshot, vm.MemoryFile)).Output()
	r.must(err)
	blocks := map[int]bool{}
	for _, extent := range extentPattern.FindAllStringSubmatch(string(listing), -1) {
		first, _ := strconv.Atoi(extent[1])
		last, _ := strconv.Atoi(extent[2])
		for block := first; block <= last; block++ {
			blocks[block] = true
		}
	}
	return blocks
}

// wantShared checks that a snapshot's memory has some blocks of its own, but no more than most.
func (r *rig) wantShared(child, parent string, least, most int) {
	r.Helper()
	inParent, inChild, own := r.blocks(parent), r.blocks(child), 0
	for block := range inChild {
		if !inParent[block] {
			own++
		}
	}
	r.Logf("%s has %d pages of its own, of %d", filepath.Base(child), own, len(inChild))
	if len(inChild) == 0 || own < least || own > most {
		r.Errorf("want %d to %d", least, most)
	}
}

// A note is 256 pages. Running a command dirties some thousands more, and a booted guest has over 15,000.
const notePages, commandPages = 256, 6000

func testDiffAndFull(r *rig) {
	m := r.start("a", r.template)
	vmtest.Run(r.T, m, writeNote)
	first := r.snapshot(m, "first", fcapi.Diff)
	r.wantShared(first, r.template, notePages, commandPages)

	// Neither an adoption nor the loss of the last snapshot's folder costs a full one.
	r.must(os.RemoveAll(first))
	m = r.adoptOne()
	r.must(m.Resume(r.ctx))
	vmtest.Run(r.T, m, writeNote)
	diff := r.snapshot(m, "diff", fcapi.Diff)

	// A full snapshot writes the pages that differ from its parent's: here, what the diffs missed.
	parent, _, err := lineageOf(r.under(m).spec).begin()
	r.must(errors.Join(err, parent.Close()))
	r.wantShared(r.snapshot(m, "full", fcapi.Full), diff, 0, 0)
}

func testLostDiff(r *rig) {
	m := r.start("a", r.template)
	vmtest.Run(r.T, m, writeNote)
	r.must(m.Pause(r.ctx))
	// Firecracker writes this diff and forgets its dirty pages; then there is nowhere to put it.
	r.wantError(r.under(m).Snapshot(r.ctx, filepath.Join(r.config.Dir, "absent")), syscall.ENOENT, "absent")
	r.wantShared(r.snapshot(m, "after a failure", fcapi.Full), r.template, notePages, commandPages)

	// This one's caller leaves while Firecracker is at work, as a worker that is killed does.
	r.must(m.Resume(r.ctx))
	note := vmtest.Run(r.T, m, writeNote)
	r.must(m.Pause(r.ctx))
	r.abandonSnapshot(r.under(m))
	m = r.adoptOne()
	r.snapshot(m, "after an adoption", fcapi.Full)

	child := r.start("b", r.snapshot(m, "back to diffs", fcapi.Diff))
	if got := vmtest.Run(r.T, child, readNote); got != note {
		r.Errorf("the restored guest has %q, want %q", got, note)
	}
}

// abandonSnapshot cancels a snapshot as soon as it has begun. Its folder does not
// exist, so it fails even if the cancellation comes late.
func (r *rig) abandonSnapshot(v *microVM) {
	ctx, cancel := context.WithCancel(r.ctx)
	defer cancel()
	go func() {
		for ; ctx.Err() == nil; time.Sleep(time.Millisecond) {
			if state, err := os.Stat(v.jail.path(nextStateFile)); err == nil && state.Size() > 0 {
				cancel()
			}
		}
	}()
	err := v.Snapshot(ctx, filepath.Join(r.config.Dir, "absent"))
	r.wantError(err, nil, "")
	r.Log(err)
}

func testFullOnly(r *rig) {
	r.spy.Driver = realDriver(r.T, true)
	m := r.start("a", r.template)
	note := vmtest.Run(r.T, m, writeNote)
	// What the VMM writes counts against its memory limit until it is on disk, and
	// a large guest's memory is far more than the room that it has to spare.
	r.must(r.under(m).spec.Cgroup.Create(cgroup.Limits{MemoryBytes: 96 << 20, MilliCPUs: 2000, Tasks: 100}))
	// A VM that was started with no tracking gets no diff, whatever its adopter prefers.
	r.spy.Driver = realDriver(r.T, false)
	dir := r.snapshot(r.adoptOne(), "full", fcapi.Full)
	r.wantShared(dir, r.template, notePages, commandPages)
	if got := vmtest.Run(r.T, r.start("b", dir), readNote); got != note {
		r.Errorf("the restored guest has %q, want %q", got, note)
	}
}

func TestCopyChangedPages(t *testing.T) {
	const size = 2 * compareBytes
	dir := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		// Changes gather around the ends of the blocks that are compared.
		place := rapid.Custom(func(t *rapid.T) int {
			return (rapid.IntRange(0, 1).Draw(t, "block")*compareBytes + rapid.IntRange(-3*pageBytes, 3*pageBytes).Draw(t, "offset") + size) % size
		})
		var files [2]*os.File
		var want []byte
		for i, name := range []string{"out", "in"} {
			want = make([]byte, size)
			for _, at := range rapid.SliceOf(place).Draw(t, name) {
				want[at] = 1
			}
			file, err := os.Create(filepath.Join(dir, name))
			if err != nil {
				t.Fatal(err)
			}
			defer file.Close()
			if _, err := file.Write(want); err != nil {
				t.Fatal(err)
			}
			files[i] = file
		}
		if err := copyChangedPages(t.Context(), files[0], files[1], size); err != nil {
			t.Fatal(err)
		}
		if got, err := os.ReadFile(files[0].Name()); err != nil || !bytes.Equal(got, want) {
			t.Fatalf("the copy differs (%v)", err)
		}
		if err := errors.Join(files[1].Truncate(size-1), copyChangedPages(t.Context(), files[0], files[1], size)); err == nil {
			t.Fatal("a short memory file was accepted")
		}
	})
}
