package client

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"paddock/api/wire"
)

// Upload copies a local file into the sandbox. A new copy of a regular file gets its permissions.
func (f Files) Upload(ctx context.Context, local, remote string) (wire.File, error) {
	source, err := os.Open(local)
	if err != nil {
		return wire.File{}, err
	}
	defer source.Close()
	info, err := source.Stat()
	switch {
	case err != nil:
		return wire.File{}, err
	case info.IsDir():
		return wire.File{}, fmt.Errorf("%s is a folder; UploadFolder copies those", local)
	case info.Mode().IsRegular():
		f.expect(info.Size())
		return f.Write(ctx, remote, source, info.Mode())
	default:
		return f.Write(ctx, remote, source, 0)
	}
}

// Download copies a file out of the sandbox. The local file appears whole or
// stays as it was. One that exists keeps its permissions; the sandbox has no say
// in them. A symbolic link is followed, and a device or pipe is written to.
func (f Files) Download(ctx context.Context, remote, local string) error {
	if target, err := filepath.EvalSymlinks(local); err == nil {
		local = target
	}
	existing, err := os.Stat(local)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	source, err := f.Open(ctx, remote)
	if err != nil {
		return err
	}
	defer source.Close()
	if existing != nil && !existing.Mode().IsRegular() {
		return writeThrough(local, source)
	}
	return replaceFile(local, existing, source)
}

func writeThrough(path string, source io.Reader) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, source)
	return errors.Join(err, file.Close())
}

// replaceFile fills a file beside path and renames it. existing may be nil.
func replaceFile(path string, existing fs.FileInfo, source io.Reader) error {
	permissions := fs.FileMode(0o666) // less the umask
	if existing != nil {
		permissions = existing.Mode().Perm()
	}
	partial := filepath.Join(filepath.Dir(path), ".paddock-"+rand.Text())
	file, err := os.OpenFile(partial, os.O_WRONLY|os.O_CREATE|os.O_EXCL, permissions)
	if err != nil {
		return fmt.Errorf("cannot write in %s: %w", filepath.Dir(path), errors.Unwrap(err))
	}
	defer os.Remove(partial)
	_, err = io.Copy(file, source)
	if err == nil && existing != nil {
		err = file.Chmod(permissions)
	}
	if err == nil {
		err = file.Sync()
	}
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	return os.Rename(partial, path)
}
