package files

import (
	"cmp"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"connectrpc.com/connect"
	"golang.org/x/sys/unix"

	"paddock/vm/guestpb"
)

const (
	tempPrefix = ".paddock-upload-"
	// replacementSuffix ends the name of an upload that will replace a file, which is how a watch can tell.
	replacementSuffix = ".new"
	maxSymlinks       = 40
	copyBytes         = 128 << 10
)

var copyBuffers = sync.Pool{New: func() any { return new([copyBytes]byte) }}

// Write makes or replaces a file, whole or not at all. It follows symbolic
// links and makes parent folders. An existing file keeps its mode, and its owner
// where the user may set that. A new one gets mode, or 0644 if that is 0.
// Either has the given extended attributes, each as NAME=value, and no others.
func (s *Service) Write(path string, actor Actor, mode uint32, attributes []string, body io.Reader) (*guestpb.Entry, error) {
	t, err := s.target(path, actor)
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(validateMode(mode), validateAttributes(attributes)); err != nil {
		return nil, err
	}
	var entry *guestpb.Entry
	err = t.act("write", func() error {
		if strings.HasSuffix(path, "/") {
			return unix.EISDIR
		}
		final, old, err := resolve(t.path)
		if err != nil {
			return err
		}
		if err := withParents(final, func() error { return replace(final, old, mode, attributes, body) }); err != nil {
			return err
		}
		entry, err = t.describe(final)
		return err
	})
	return entry, err
}

// resolve follows links to the name that a write replaces, and returns the file
// that is there, if any. That file must be regular and writable.
func resolve(path string) (string, *unix.Stat_t, error) {
	for range maxSymlinks {
		var stat unix.Stat_t
		switch err := unix.Lstat(path, &stat); {
		case errors.Is(err, unix.ENOENT):
			return path, nil, nil
		case err != nil:
			return "", nil, err
		case stat.Mode&unix.S_IFMT != unix.S_IFLNK:
			return path, &stat, cmp.Or(requireRegular(stat.Mode), unix.Faccessat(unix.AT_FDCWD, path, unix.W_OK, unix.AT_EACCESS))
		}
		var err error
		if path, err = follow(path); err != nil {
			return "", nil, err
		}
	}
	return "", nil, unix.ELOOP
}

// follow returns where a link points. Its ".." climbs from the link's real folder.
func follow(link string) (string, error) {
	next, err := os.Readlink(link)
	if err != nil || filepath.IsAbs(next) {
		return next, err
	}
	dir, err := filepath.EvalSymlinks(filepath.Dir(link))
	return filepath.Join(dir, next), err
}

func replace(path string, old *unix.Stat_t, mode uint32, attributes []string, body io.Reader) error {
	temp := filepath.Join(filepath.Dir(path), tempPrefix+rand.Text())
	if old != nil {
		temp += replacementSuffix
	}
	fd, err := unix.Open(temp, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), temp)
	if err = writeAttributes(fd, attributes); err == nil {
		err = fill(file, body)
	}
	mode = cmp.Or(mode, defaultFileMode)
	if old != nil {
		mode = old.Mode & modeBits
		if unix.Fchown(fd, int(old.Uid), int(old.Gid)) != nil { // only root may give a file away
			mode &^= unix.S_ISUID | unix.S_ISGID
			_ = unix.Fchown(fd, -1, int(old.Gid))
		}
	}
	if err = cmp.Or(err, unix.Fchmod(fd, mode), file.Close()); err == nil {
		err = unix.Rename(temp, path)
	}
	if err != nil {
		_ = unix.Unlink(temp)
	}
	return err
}

// fill copies body in large writes, and keeps its failures apart from the disk's.
func fill(file *os.File, body io.Reader) error {
	buffer := copyBuffers.Get().(*[copyBytes]byte)
	defer copyBuffers.Put(buffer)
	for held := 0; ; {
		n, readErr := body.Read(buffer[held:])
		ended := readErr == io.EOF // only a bare EOF is a clean end
		if readErr != nil && !ended {
			return guestpb.NewError(connect.CodeAborted, guestpb.Cause_CAUSE_UNSPECIFIED, "the upload was cut: "+readErr.Error())
		}
		if held += n; held < copyBytes && !ended {
			continue
		}
		if _, err := file.Write(buffer[:held]); err != nil || ended {
			return err
		}
		held = 0
	}
}
