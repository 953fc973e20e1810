package vm

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"

	"paddock/vm/volume"
)

const (
	snapshotVersion = 1
	snapshotTimeout = 15 * time.Minute
	maxInfoBytes    = 64 << 10

	// A guest dirties more while it is flushed, so a flush slower than quickFlush
	// is repeated, up to maxFlushes in all.
	quickFlush = 20 * time.Millisecond
	maxFlushes = 3
)

var snapshotFiles = []string{InfoFile, StateFile, MemoryFile, DiskFile}

// SnapshotInfo says what a snapshot holds, and where it can be restored.
type SnapshotInfo struct {
	Size   Size   `json:"size"`
	Compat Compat `json:"compat"`
}

// snapshotFile is the format of InfoFile.
type snapshotFile struct {
	Version int `json:"version"`
	SnapshotInfo
	StateSHA256 string `json:"state_sha256"`
}

// Snapshot writes the machine's MemoryFile, DiskFile, StateFile and InfoFile to
// dir, which it makes if need be. That must be on the Host's file system and hold
// none of them. The files are not synced.
//
// A running machine is paused meanwhile, for the time that is returned. With
// resume it runs afterwards, whatever it did before; without, it stays paused.
// After a failure the machine is as it was, and the files are gone.
func (m *Machine) Snapshot(ctx context.Context, dir string, resume bool) (stopped time.Duration, err error) {
	err = m.control(ctx, snapshotTimeout, func(ctx context.Context) error {
		before, err := m.vm.State(ctx)
		if err != nil {
			return err
		}
		discard, err := claimSnapshotDir(dir)
		if err != nil {
			return err
		}
		if stopped, err = m.snapshot(ctx, dir, before, resume); err != nil {
			ctx, cancel := m.bound(context.WithoutCancel(ctx), callTimeout)
			defer cancel()
			return errors.Join(err, m.become(ctx, before), discard())
		}
		return nil
	})
	if err != nil {
		return 0, fmt.Errorf("snapshot machine %s: %w", m.spec.ID, err)
	}
	return stopped, nil
}

func (m *Machine) snapshot(ctx context.Context, dir string, before State, resume bool) (time.Duration, error) {
	if err := m.flush(ctx); err != nil {
		return 0, err
	}
	start := time.Now()
	if before == Running {
		if err := os.WriteFile(m.resumeMark(), nil, 0o600); err != nil {
			return 0, err
		}
		if err := m.vm.Pause(ctx); err != nil {
			return 0, err
		}
	}
	if err := m.vm.Snapshot(ctx, dir); err != nil {
		return 0, err
	}
	if err := volume.Clone(filepath.Join(dir, DiskFile), filepath.Join(m.spec.Dir, DiskFile)); err != nil {
		return 0, err
	}
	if resume {
		if err := m.vm.Resume(ctx); err != nil {
			return 0, err
		}
	}
	stopped := time.Since(start)
	digest, err := hashState(dir)
	if err != nil {
		return 0, err
	}
	info := snapshotFile{snapshotVersion, SnapshotInfo{m.spec.Size, m.compat}, digest}
	if err := writeJSON(filepath.Join(dir, InfoFile), info); err != nil {
		return 0, err
	}
	return stopped, os.RemoveAll(m.resumeMark())
}

// flush does while the guest runs what its reflinks would do while it is stopped.
func (m *Machine) flush(ctx context.Context) error {
	for range maxFlushes {
		start := time.Now()
		var files errgroup.Group
		for _, name := range []string{DiskFile, MemoryFile} {
			files.Go(func() error {
				if err := volume.Flush(filepath.Join(m.spec.Dir, name)); !errors.Is(err, os.ErrNotExist) {
					return err
				}
				return nil
			})
		}
		if err := errors.Join(files.Wait(), ctx.Err()); err != nil || time.Since(start) < quickFlush {
			return err
		}
	}
	return nil
}

// claimSnapshotDir makes dir ready, and returns what undoes a snapshot in it.
func claimSnapshotDir(dir string) (discard func() error, err error) {
	if _, err := os.Stat(dir); errors.Is(err, os.ErrNotExist) {
		return func() error { return os.RemoveAll(dir) }, os.MkdirAll(dir, 0o700)
	}
	for _, name := range snapshotFiles {
		if _, err := os.Lstat(filepath.Join(dir, name)); err == nil {
			return nil, fmt.Errorf("%w: %s already holds a file named %s", ErrInvalid, dir, name)
		} else if !errors.Is(err, os.ErrNotExist) {
			return nil, err
		}
	}
	return func() (err error) {
		for _, name := range snapshotFiles {
			err = errors.Join(err, os.RemoveAll(filepath.Join(dir, name)))
		}
		return err
	}, nil
}

// ReadSnapshotInfo reads dir's InfoFile. The error matches os.ErrNotExist if there
// is none, ErrCorrupt if it makes no sense, and ErrIncompatible if it is too new.
func ReadSnapshotInfo(dir string) (SnapshotInfo, error) {
	file, err := readSnapshotFile(dir)
	return file.SnapshotInfo, err
}

func readSnapshotFile(dir string) (snapshotFile, error) {
	f, err := os.Open(filepath.Join(dir, InfoFile))
	if err != nil {
		return snapshotFile{}, fmt.Errorf("read the snapshot: %w", err)
	}
	defer f.Close()
	var file snapshotFile
	err = json.NewDecoder(io.LimitReader(f, maxInfoBytes)).Decode(&file)
	if file.Version > snapshotVersion {
		return snapshotFile{}, fmt.Errorf("%w: its format has version %d, and this program reads %d", ErrIncompatible, file.Version, snapshotVersion)
	}
	if err != nil || file.Version < 1 || file.Size.Validate() != nil {
		return snapshotFile{}, fmt.Errorf("%w: %s does not describe a machine", ErrCorrupt, f.Name())
	}
	return file, nil
}

// checkSnapshot refuses what a VMM could not load, or might load wrongly. The
// contents of memory and disk are too large to check here.
func checkSnapshot(dir string, host Compat) (Size, error) {
	file, err := readSnapshotFile(dir)
	if err != nil {
		return Size{}, err
	}
	if file.Compat.Key() != host.Key() {
		return Size{}, fmt.Errorf("%w: it needs %s, and this is %s", ErrIncompatible, file.Compat.Key(), host.Key())
	}
	for name, want := range map[string]int64{MemoryFile: file.Size.MemoryBytes(), DiskFile: file.Size.DiskBytes()} {
		if info, err := os.Stat(filepath.Join(dir, name)); err != nil {
			return Size{}, fmt.Errorf("%w: %w", ErrCorrupt, err)
		} else if info.Size() != want {
			return Size{}, fmt.Errorf("%w: its %s has %d bytes, not %d", ErrCorrupt, name, info.Size(), want)
		}
	}
	if digest, err := hashState(dir); err != nil {
		return Size{}, fmt.Errorf("%w: %w", ErrCorrupt, err)
	} else if digest != file.StateSHA256 {
		return Size{}, fmt.Errorf("%w: its %s does not match its checksum", ErrCorrupt, StateFile)
	}
	return file.Size, nil
}

func hashState(dir string) (string, error) {
	f, err := os.Open(filepath.Join(dir, StateFile))
	if err != nil {
		return "", err
	}
	defer f.Close()
	hash := sha256.New()
	_, err = io.Copy(hash, f)
	return hex.EncodeToString(hash.Sum(nil)), err
}
