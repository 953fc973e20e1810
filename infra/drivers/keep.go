package drivers

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"paddock/vm"
	"paddock/vm/firecracker"
	"paddock/vm/volume"
)

const (
	// SpareTime is how long a VMM is kept after its last use, for the sake of a database that is restored.
	SpareTime = 30 * 24 * time.Hour

	// partialPrefix begins the name of a folder that is not yet whole.
	partialPrefix = "."
	// The marks in a VMM's folder.
	unneededFile = "unneeded"
	discardFile  = "discard"
)

// Shelf is a folder in which a worker keeps a copy of each Firecracker that it has run, one for each snapshot format.
// QEMU is not kept: it needs its distribution's libraries and firmware.
type Shelf struct {
	Older []vm.Driver // for the formats other than the present one

	folders map[string]string // of Older, by compatibility key
}

// OpenShelf puts the present driver's programs in dir, and finds the others there.
// The error names those that are of no use, and comes with the rest.
func OpenShelf(ctx context.Context, dir string, present vm.Driver, o Options) (*Shelf, error) {
	shelf := &Shelf{folders: map[string]string{}}
	current, ok := present.(*firecracker.Driver)
	if !ok {
		return shelf, nil
	}
	failures := shelve(ctx, dir, current)
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		folder := filepath.Join(dir, entry.Name())
		if _, err := os.Stat(filepath.Join(folder, discardFile)); err == nil || strings.HasPrefix(entry.Name(), partialPrefix) {
			failures = errors.Join(failures, os.RemoveAll(folder))
			continue
		}
		kept, err := firecracker.New(firecracker.Options{Dir: folder, FullSnapshots: o.FullSnapshots})
		if err != nil {
			failures = errors.Join(failures, fmt.Errorf("the VMM in %s: %w", folder, err))
		} else if key := kept.Compat().Key(); key != present.Compat().Key() && shelf.folders[key] == "" {
			shelf.Older, shelf.folders[key] = append(shelf.Older, kept), folder
		}
	}
	return shelf, errors.Join(failures, err)
}

// shelve replaces what was kept for the format, which may lack a patch.
func shelve(ctx context.Context, dir string, driver *firecracker.Driver) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	partial, err := os.MkdirTemp(dir, partialPrefix)
	if err != nil {
		return err
	}
	binaries := driver.Binaries()
	for name, source := range map[string]string{"firecracker": binaries.Firecracker, "jailer": binaries.Jailer} {
		copied := filepath.Join(partial, name)
		if err := errors.Join(volume.Copy(ctx, copied, source), os.Chmod(copied, 0o755), syncFile(copied)); err != nil {
			return fmt.Errorf("keep a copy of %s: %w", source, err)
		}
	}
	folder := filepath.Join(dir, "firecracker-format-"+binaries.SnapshotFormat)
	if err := os.RemoveAll(folder); err != nil {
		return err
	}
	return os.Rename(partial, folder)
}

func syncFile(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// Keys returns the compatibility keys of Older.
func (s *Shelf) Keys() (keys []string) {
	for _, driver := range s.Older {
		keys = append(keys, driver.Compat().Key())
	}
	return keys
}

// Review records which of Older are needed now. One that has not been for SpareTime is marked, and the next OpenShelf deletes it.
func (s *Shelf) Review(needed []string, now time.Time) (failures error) {
	for key, folder := range s.folders {
		mark := filepath.Join(folder, unneededFile)
		if slices.Contains(needed, key) {
			failures = errors.Join(failures, os.RemoveAll(mark), os.RemoveAll(filepath.Join(folder, discardFile)))
			continue
		}
		since, err := os.Stat(mark)
		if errors.Is(err, os.ErrNotExist) {
			err = errors.Join(os.WriteFile(mark, nil, 0o600), os.Chtimes(mark, now, now))
		} else if err == nil && now.Sub(since.ModTime()) > SpareTime {
			err = os.WriteFile(filepath.Join(folder, discardFile), nil, 0o600)
		}
		failures = errors.Join(failures, err)
	}
	return failures
}
