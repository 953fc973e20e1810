package oci

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// A writer lays a finished tree out on the host. Each call takes one name in a
// folder that the writer itself made, so no path leads through a symlink.
type writer struct {
	contents int // the folder of files' contents
}

func (w writer) fill(ctx context.Context, dir int, path string, folder *inode) error {
	for _, name := range slices.Sorted(maps.Keys(folder.children)) {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := w.write(ctx, dir, path+"/"+name, name, folder.children[name].inode); err != nil {
			return err
		}
	}
	return nil
}

func (w writer) write(ctx context.Context, dir int, path, name string, n *inode) error {
	fd, err := w.create(dir, name, n)
	if fd >= 0 {
		defer unix.Close(fd)
	}
	if err == nil {
		if err := w.fill(ctx, fd, path, n); err != nil {
			return err
		}
		err = describe(dir, name, fd, n)
	}
	if errors.Is(err, unix.EMLINK) {
		err = refuse("it has too many hard links")
	}
	if err != nil {
		return within(fmt.Sprintf("entry %.200q", path), err)
	}
	return nil
}

// create returns a descriptor for a file or a folder, and otherwise -1.
func (w writer) create(dir int, name string, n *inode) (fd int, err error) {
	switch n.kind {
	case tar.TypeSymlink:
		return -1, unix.Symlinkat(n.target, dir, name)
	case tar.TypeFifo:
		return -1, unix.Mkfifoat(dir, name, 0o600)
	case tar.TypeDir:
		err = unix.Mkdirat(dir, name, 0o700)
	default:
		err = unix.Linkat(w.contents, n.content, dir, name, 0)
	}
	if err != nil {
		return -1, err
	}
	return unix.Openat(dir, name, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
}

// describe sets the owner first, since that clears set-uid bits and capabilities.
func describe(dir int, name string, fd int, n *inode) error {
	if err := unix.Fchownat(dir, name, n.uid, n.gid, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return os.NewSyscallError("chown", err)
	}
	if n.kind != tar.TypeSymlink {
		if err := unix.Fchmodat(dir, name, n.mode, 0); err != nil {
			return os.NewSyscallError("chmod", err)
		}
	}
	if fd >= 0 {
		for key, value := range n.xattrs {
			if err := unix.Fsetxattr(fd, key, []byte(value), 0); err != nil {
				return refuse("its extended attribute %.200q cannot be set: %w", key, err)
			}
		}
	}
	at := unix.Timespec{Sec: min(max(n.modified.Unix(), 0), 1<<31-1)} // what mkfs.ext4 can copy
	return os.NewSyscallError("utimensat", unix.UtimesNanoAt(dir, name, []unix.Timespec{at, at}, unix.AT_SYMLINK_NOFOLLOW))
}
