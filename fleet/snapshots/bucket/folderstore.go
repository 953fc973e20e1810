package bucket

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	partPrefix = ".part"
	// stalePartAge is far beyond the life of a stalled write by another server.
	stalePartAge = time.Hour
	copyBuffer   = 256 << 10
)

var errOverwrite = errors.New("the object exists with other contents")

// store makes an object durable. Storing the same bytes again is no error.
func (f *folder) store(name string, body io.Reader) error {
	part, err := f.createPart()
	if err != nil {
		return err
	}
	defer part.discard()
	// Hiding ReadFrom makes the copy use the larger buffer.
	if _, err := io.CopyBuffer(struct{ io.Writer }{part}, body, make([]byte, copyBuffer)); err != nil {
		return err
	}
	if err := part.Sync(); err != nil {
		return err
	}
	// Unlike a rename, a link never replaces what is there.
	err = unix.Linkat(unix.AT_FDCWD, part.source, unix.AT_FDCWD, f.path(name), unix.AT_SYMLINK_FOLLOW)
	if errors.Is(err, fs.ErrExist) {
		err = requireEqual(part.source, f.path(name))
	}
	if err != nil {
		return err
	}
	return syncDir(f.dir)
}

// part is an object that is still being written.
type part struct {
	*os.File
	source string // a path that reaches it
	named  bool
}

// createPart prefers a file with no name, which not even a crash leaves behind.
// Some file systems, such as NFS, have none.
func (f *folder) createPart() (part, error) {
	if file, err := os.OpenFile(f.dir, os.O_RDWR|unix.O_TMPFILE, 0o600); err == nil {
		return part{File: file, source: fmt.Sprintf("/proc/self/fd/%d", file.Fd())}, nil
	}
	file, err := os.CreateTemp(f.dir, partPrefix)
	if err != nil {
		return part{}, err
	}
	return part{File: file, source: file.Name(), named: true}, nil
}

func (p part) discard() {
	p.Close()
	if p.named {
		os.Remove(p.source)
	}
}

// dropStaleParts removes the named parts that a crash left.
func (f *folder) dropStaleParts() error {
	for entry, err := range f.entries(context.Background()) {
		if err != nil {
			return err
		}
		if !strings.HasPrefix(entry.Name(), partPrefix) {
			continue
		}
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > stalePartAge {
			os.Remove(filepath.Join(f.dir, entry.Name()))
		}
	}
	return nil
}

func requireEqual(pathA, pathB string) error {
	a, errA := digestFile(pathA)
	b, errB := digestFile(pathB)
	if err := errors.Join(errA, errB); err != nil {
		return err
	}
	if !bytes.Equal(a, b) {
		return errOverwrite
	}
	return nil
}

func digestFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	digest := sha256.New()
	_, err = io.Copy(digest, file)
	return digest.Sum(nil), err
}
