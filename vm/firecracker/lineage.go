package firecracker

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"paddock/vm"
	"paddock/vm/volume"
)

// In a VM's folder, out of the VMM's reach. One of the two exists at a time.
const (
	exactParentFile = "parent-memory"
	staleParentFile = "parent-memory.stale"
)

// A lineage keeps a VM's own copy of the memory of its last snapshot, or of the
// one it was restored from. That parent is exact while it differs from the
// guest's memory in no page that Firecracker does not know to be dirty. Only
// then does a diff on top of it give a true snapshot.
//
// The file's name says which it is, so that the answer outlives this process.
type lineage struct {
	exact, stale string
	size         int64
}

func lineageOf(spec vm.Spec) lineage {
	return lineage{
		exact: filepath.Join(spec.Dir, exactParentFile),
		stale: filepath.Join(spec.Dir, staleParentFile),
		size:  spec.Size.MemoryBytes(),
	}
}

// startBlank begins with the zeros that a booting VM's memory starts as.
func (l lineage) startBlank() error {
	if err := os.WriteFile(l.exact, nil, 0o600); err != nil {
		return err
	}
	return os.Truncate(l.exact, l.size)
}

// startFrom begins with the memory file that a VM is restored from.
func (l lineage) startFrom(memory string) error { return os.Link(memory, l.exact) }

// begin must precede every request for a snapshot, since any of them may clear
// Firecracker's record of dirty pages. It returns the parent, which counts as
// stale until commit, and whether it was exact.
func (l lineage) begin() (parent *os.File, exact bool, err error) {
	err = os.Rename(l.exact, l.stale)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, false, err
	}
	exact = err == nil
	parent, err = os.Open(l.stale)
	return parent, exact, err
}

// commit makes a snapshot's memory file the exact parent.
func (l lineage) commit(memory string) error {
	// The new parent gets its name only once it is whole.
	partial := l.exact + ".partial"
	if err := os.RemoveAll(partial); err != nil {
		return err
	}
	if err := volume.Clone(partial, memory); err != nil {
		return err
	}
	if err := os.Rename(partial, l.stale); err != nil {
		return err
	}
	return os.Rename(l.stale, l.exact)
}
