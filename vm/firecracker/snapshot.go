package firecracker

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"paddock/vm"
	"paddock/vm/firecracker/fcapi"
	"paddock/vm/volume"
)

const (
	// maxStateBytes is more than Firecracker would agree to load.
	maxStateBytes = 16 << 20

	pageBytes    = 4 << 10
	compareBytes = 1 << 20 // divides every memory size
)

// Snapshot takes a diff where that is safe, and otherwise a full snapshot.
// Either way the memory file is complete, and shares its unchanged pages with
// its parent's.
func (v *microVM) Snapshot(ctx context.Context, dir string) error {
	// This also waits out a snapshot that an earlier caller gave up on.
	if _, err := v.State(ctx); err != nil {
		return err
	}
	lineage := lineageOf(v.spec)
	parent, exact, err := lineage.begin()
	if err != nil {
		return err
	}
	defer parent.Close()
	if err := checkSize(parent, lineage.size, lineage.size); err != nil {
		return err
	}

	defer v.jail.remove(nextMemoryFile, nextStateFile)
	state, err := v.jail.create(nextStateFile)
	if err != nil {
		return err
	}
	defer state.Close()
	memory, err := v.jail.create(nextMemoryFile)
	if err != nil {
		return err
	}
	defer memory.Close()

	// The VMM could go on writing to its files, so the snapshot gets clones of them.
	target := filepath.Join(dir, vm.MemoryFile)
	if exact && v.diffs {
		err = v.writeDiff(ctx, target, memory, parent)
	} else {
		err = v.writeFull(ctx, target, memory, parent)
	}
	if err != nil {
		return err
	}
	if err := cloneChecked(filepath.Join(dir, vm.StateFile), state, 1, maxStateBytes); err != nil {
		return err
	}
	return lineage.commit(target)
}

// writeDiff has Firecracker write the dirty pages over a reflink of the parent.
func (v *microVM) writeDiff(ctx context.Context, target string, memory, parent *os.File) error {
	if err := reflinkInto(memory, parent); err != nil {
		return err
	}
	if err := v.request(ctx, fcapi.Diff); err != nil {
		return err
	}
	size := v.spec.Size.MemoryBytes()
	return cloneChecked(target, memory, size, size)
}

// writeFull has Firecracker write all memory, and then finds the changed pages itself.
func (v *microVM) writeFull(ctx context.Context, target string, memory, parent *os.File) error {
	if err := v.request(ctx, fcapi.Full); err != nil {
		return err
	}
	if err := volume.Clone(target, descriptorPath(parent)); err != nil {
		return err
	}
	out, err := os.OpenFile(target, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	return errors.Join(copyChangedPages(ctx, out, memory, v.spec.Size.MemoryBytes()), out.Close())
}

func (v *microVM) request(ctx context.Context, kind fcapi.SnapshotType) error {
	return v.explain(ctx, v.api.CreateSnapshot(ctx, fcapi.CreateSnapshot{Type: kind, State: nextStateFile, Memory: nextMemoryFile}))
}

// copyChangedPages makes the first size bytes of out equal those of in, and
// writes no page that is equal already.
func copyChangedPages(ctx context.Context, out, in *os.File, size int64) error {
	have, want := make([]byte, compareBytes), make([]byte, compareBytes)
	differs := func(at int) bool { return !bytes.Equal(have[at:at+pageBytes], want[at:at+pageBytes]) }
	for offset := int64(0); offset < size; offset += compareBytes {
		_, haveErr := out.ReadAt(have, offset)
		_, wantErr := in.ReadAt(want, offset)
		if err := errors.Join(ctx.Err(), haveErr, wantErr); err != nil {
			return fmt.Errorf("compare the memory with its parent at byte %d: %w", offset, err)
		}
		for start := 0; start < compareBytes; {
			end := start
			for end < compareBytes && differs(end) {
				end += pageBytes
			}
			if _, err := out.WriteAt(want[start:end], offset+int64(start)); err != nil {
				return err
			}
			start = end + pageBytes
		}
	}
	return nil
}

func reflinkInto(out, in *os.File) error {
	for {
		if err := unix.IoctlFileClone(int(out.Fd()), int(in.Fd())); !errors.Is(err, unix.EINTR) {
			return os.NewSyscallError("reflink "+in.Name(), err)
		}
	}
}

// cloneChecked clones a file that the VMM wrote, and checks the clone, which it cannot reach.
func cloneChecked(target string, written *os.File, least, most int64) error {
	if err := volume.Clone(target, descriptorPath(written)); err != nil {
		return err
	}
	clone, err := os.Open(target)
	if err != nil {
		return err
	}
	defer clone.Close()
	return checkSize(clone, least, most)
}

func checkSize(file *os.File, least, most int64) error {
	info, err := file.Stat()
	if err == nil && (info.Size() < least || info.Size() > most) {
		return fmt.Errorf("%w: %s cannot have %d bytes", vm.ErrCorrupt, file.Name(), info.Size())
	}
	return err
}

// descriptorPath names an open file, whatever has become of its own name.
func descriptorPath(file *os.File) string { return fmt.Sprintf("/proc/self/fd/%d", file.Fd()) }
