package files

import (
	"archive/tar"
	"bufio"
	"cmp"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"connectrpc.com/connect"
	"golang.org/x/sys/unix"

	"paddock/vm/guestpb"
)

// maxLockedFolders bounds the folders in an archive that their owner may not write to.
const maxLockedFolders = 16384

// unpacking is one call to Unpack.
type unpacking struct {
	target
	uid, gid  int // -1 leaves what the kernel gives
	ownHeader bool
	locked    []lockedFolder // they get their modes last
}

type lockedFolder struct {
	path string
	mode uint32
}

// Unpack extracts a tar archive into a folder, which it makes if need be. Files are
// replaced; folders that exist, or links to them, stay as they are. What is made belongs
// to owner: a user, guestpb.ArchiveOwners, or if empty the one who acts.
func (s *Service) Unpack(path string, actor Actor, owner string, body io.Reader) (*guestpb.Entry, error) {
	t, err := s.target(path, actor)
	if err != nil {
		return nil, err
	}
	u := &unpacking{target: t, uid: -1, gid: -1, ownHeader: owner == guestpb.ArchiveOwners}
	if owner != "" && !u.ownHeader {
		user, err := t.names.Lookup(owner)
		if err != nil {
			return nil, err
		}
		u.uid, u.gid = int(user.UID), int(user.GID)
	}
	body = bufio.NewReaderSize(body, copyBytes)
	return t.actAndDescribe("unpack into", func() error {
		if err := cmp.Or(u.all(tar.NewReader(body)), u.lock()); err != nil {
			return err
		}
		if _, err := io.Copy(io.Discard, body); err != nil { // archives are padded
			return badArchive(err)
		}
		return u.ensureFolder(t.path)
	})
}

func badArchive(err error) error {
	return guestpb.Invalidf("the archive is cut off or is not tar: %v", err)
}

func (u *unpacking) all(archive *tar.Reader) error {
	for {
		header, err := archive.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return badArchive(err)
		case header.Typeflag == tar.TypeXGlobalHeader:
			continue
		}
		path, err := u.place(header.Name)
		if err != nil {
			return err
		}
		if err := u.one(path, header, archive); err != nil {
			return explain(err, "write", path)
		}
	}
}

// place returns where a name in the archive goes.
func (u *unpacking) place(name string) (string, error) {
	if slices.Contains(strings.Split(name, "/"), "..") {
		return "", guestpb.Invalidf("the archive's name %s climbs out of its folder", quote(name))
	}
	return u.user.Path(filepath.Join(u.path, name))
}

func (u *unpacking) one(path string, header *tar.Header, contents io.Reader) error {
	if header.Typeflag == tar.TypeDir && isFolder(path) {
		return nil
	}
	if path == u.path && header.Typeflag != tar.TypeDir {
		return guestpb.Invalidf("the archive has a file with no name")
	}
	if err := u.ensureFolder(filepath.Dir(path)); err != nil {
		return err
	}
	err := u.make(path, header, contents)
	if errors.Is(err, unix.EEXIST) && path != u.path {
		if err = unix.Unlink(path); err == nil {
			err = u.make(path, header, contents)
		}
	}
	if err != nil || header.Typeflag == tar.TypeLink {
		return err
	}
	return u.finish(path, header)
}

func (u *unpacking) make(path string, header *tar.Header, contents io.Reader) error {
	switch header.Typeflag {
	case tar.TypeDir:
		return unix.Mkdir(path, 0o700)
	case tar.TypeSymlink:
		return unix.Symlink(header.Linkname, path)
	case tar.TypeFifo:
		return unix.Mkfifo(path, 0o600)
	case tar.TypeLink:
		original, err := u.place(header.Linkname)
		if err != nil || original == path {
			return err
		}
		return unix.Link(original, path)
	case tar.TypeReg, tar.TypeGNUSparse:
		fd, err := unix.Open(path, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
		if err != nil {
			return err
		}
		file := os.NewFile(uintptr(fd), path)
		if err = cmp.Or(fill(file, contents), file.Close()); err != nil {
			_ = unix.Unlink(path)
		}
		if connect.CodeOf(err) == connect.CodeAborted {
			return badArchive(io.ErrUnexpectedEOF)
		}
		return err
	default:
		return guestpb.Invalidf("%s in the archive is not a file, folder, link or FIFO", quote(header.Name))
	}
}

// finish gives a new file its owner, mode and time.
func (u *unpacking) finish(path string, header *tar.Header) error {
	uid, gid, mode := u.uid, u.gid, uint32(header.Mode&modeBits)
	if u.ownHeader {
		uid, gid = header.Uid, header.Gid
	}
	if err := chown(path, uid, gid); err != nil || header.Typeflag == tar.TypeSymlink {
		return err
	}
	if header.Typeflag == tar.TypeDir && mode&0o700 != 0o700 && u.user.UID != 0 {
		if u.locked = append(u.locked, lockedFolder{path, mode}); len(u.locked) > maxLockedFolders {
			return guestpb.Invalidf("the archive has more than %d read-only folders", maxLockedFolders)
		}
		return nil
	}
	if err := unix.Chmod(path, mode); err != nil || header.ModTime.Unix() <= 0 {
		return err
	}
	return os.Chtimes(path, header.ModTime, header.ModTime)
}

func (u *unpacking) lock() error {
	for _, folder := range slices.Backward(u.locked) {
		if err := unix.Chmod(folder.path, folder.mode); err != nil {
			return err
		}
	}
	return nil
}

// ensureFolder makes a folder that the archive does not list, and those above it.
func (u *unpacking) ensureFolder(path string) error {
	if isFolder(path) {
		return nil
	}
	if err := u.ensureFolder(filepath.Dir(path)); err != nil {
		return err
	}
	switch err := unix.Mkdir(path, defaultDirMode); {
	case errors.Is(err, unix.EEXIST) && isFolder(path): // another call was quicker
		return nil
	case errors.Is(err, unix.EEXIST):
		return unix.ENOTDIR
	case err != nil:
		return err
	}
	return chown(path, u.uid, u.gid)
}

func isFolder(path string) bool {
	var stat unix.Stat_t
	return path == "/" || unix.Stat(path, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFDIR
}

func chown(path string, uid, gid int) error {
	if uid == -1 && gid == -1 {
		return nil
	}
	return unix.Lchown(path, uid, gid)
}
