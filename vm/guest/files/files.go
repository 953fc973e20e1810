// Package files carries out the host's file calls, each with the permissions of
// the user that it names.
package files

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"paddock/vm/guest/account"
	"paddock/vm/guestpb"
)

const (
	defaultFileMode = 0o644
	defaultDirMode  = 0o755
	modeBits        = 0o7777
)

// Service is the sandbox's file system. It is safe for concurrent use.
type Service struct {
	accounts *account.Source
	watches  atomic.Int32
	watchers watchers
}

// New returns a service that finds its users in accounts.
func New(accounts *account.Source) *Service { return &Service{accounts: accounts} }

// target is a path and the user who acts on it.
type target struct {
	path  string
	user  account.User
	names *account.Directory
}

// Actor is the part of a request that says who acts.
type Actor interface {
	GetUser() string
	GetPrivileged() bool
}

func (s *Service) target(path string, actor Actor) (target, error) {
	user, names, err := s.accounts.Lookup(actor.GetUser())
	if err != nil {
		return target{}, err
	}
	user.Privileged = actor.GetPrivileged()
	path, err = user.Path(path)
	return target{path, user, names}, err
}

// act runs fn as the user, and explains its failure as "cannot <verb> <path>".
func (t target) act(verb string, fn func() error) error {
	return explain(t.user.Act(fn), verb, t.path)
}

// actAndDescribe is act, followed by a description of the path.
func (t target) actAndDescribe(verb string, fn func() error) (entry *guestpb.Entry, err error) {
	err = t.act(verb, func() error {
		if err := fn(); err != nil {
			return err
		}
		entry, err = t.describe(t.path)
		return err
	})
	return entry, err
}

// Stat describes a path, without following a final symbolic link.
func (s *Service) Stat(req *guestpb.StatRequest) (*guestpb.Entry, error) {
	t, err := s.target(req.GetPath(), req)
	if err != nil {
		return nil, err
	}
	return t.actAndDescribe("stat", func() error { return nil })
}

// MakeDir makes a folder and its parents.
func (s *Service) MakeDir(req *guestpb.MakeDirRequest) (*guestpb.Entry, error) {
	t, err := s.target(req.GetPath(), req)
	if err != nil {
		return nil, err
	}
	if err := validateMode(req.GetMode()); err != nil {
		return nil, err
	}
	return t.actAndDescribe("make the folder", func() error {
		return withParents(t.path, func() error {
			if req.GetMode() == 0 {
				return unix.Mkdir(t.path, defaultDirMode)
			}
			if err := unix.Mkdir(t.path, req.GetMode()); err != nil {
				return err
			}
			return unix.Chmod(t.path, req.GetMode()) // past the umask
		})
	})
}

// Move renames a path, and makes the destination's parent folders.
func (s *Service) Move(req *guestpb.MoveRequest) (*guestpb.Entry, error) {
	from, err := s.target(req.GetSource(), req)
	if err != nil {
		return nil, err
	}
	to := from
	if to.path, err = to.user.Path(req.GetDestination()); err != nil {
		return nil, err
	}
	if err := from.act("move", func() error { return unix.Lstat(from.path, &unix.Stat_t{}) }); err != nil {
		return nil, err
	}
	return to.actAndDescribe("move "+quote(from.path)+" to", func() error {
		return withParents(to.path, func() error { return unix.Rename(from.path, to.path) })
	})
}

// Remove deletes a path, but never what a symbolic link leads to.
func (s *Service) Remove(req *guestpb.RemoveRequest) error {
	t, err := s.target(req.GetPath(), req)
	if err != nil {
		return err
	}
	if t.path == "/" {
		return guestpb.Invalidf("cannot remove the root folder")
	}
	return t.act("remove", func() error {
		err := os.Remove(t.path)
		if err != nil && req.GetRecursive() && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, unix.ENOTDIR) {
			return os.RemoveAll(t.path)
		}
		return err
	})
}

func validateMode(mode uint32) error {
	if mode > modeBits {
		return guestpb.Invalidf("the mode %o is beyond %o", mode, modeBits)
	}
	return nil
}

// withParents makes the folders above path and runs fn. On failure it removes those that it made.
func withParents(path string, fn func() error) error {
	parent := filepath.Dir(path)
	if err := unix.Stat(parent, &unix.Stat_t{}); !errors.Is(err, unix.ENOENT) {
		return fn()
	}
	return withParents(parent, func() error {
		switch err := unix.Mkdir(parent, defaultDirMode); {
		case errors.Is(err, unix.EEXIST): // another call was quicker
			return fn()
		case err != nil:
			return err
		}
		err := fn()
		if err != nil {
			_ = unix.Rmdir(parent) // stays if another call has put something in it
		}
		return err
	})
}

func (t target) describe(path string) (*guestpb.Entry, error) {
	var stat unix.Stat_t
	if err := unix.Lstat(path, &stat); err != nil {
		return nil, err
	}
	entry := &guestpb.Entry{
		Name:              guestpb.Text(filepath.Base(path)),
		Path:              guestpb.Text(path),
		Type:              fileType(stat.Mode),
		Size:              stat.Size,
		Mode:              stat.Mode & modeBits,
		Owner:             guestpb.Text(t.names.UserName(stat.Uid)),
		Group:             guestpb.Text(t.names.GroupName(stat.Gid)),
		ModifiedUnixNanos: stat.Mtim.Nano(),
	}
	if entry.GetType() == guestpb.FileType_FILE_TYPE_SYMLINK {
		link, _ := os.Readlink(path) // some links in /proc can be seen but not read
		entry.SymlinkTarget = guestpb.Text(link)
		if unix.Stat(path, &stat) == nil {
			final, _ := filepath.EvalSymlinks(path) // some links in /proc lead to what has no name
			entry.TargetType, entry.TargetMode, entry.TargetPath = fileType(stat.Mode), stat.Mode&modeBits, guestpb.Text(final)
		}
	}
	entry.Attributes = readAttributes(path)
	return entry, nil
}

func fileType(mode uint32) guestpb.FileType {
	switch mode & syscall.S_IFMT {
	case syscall.S_IFREG:
		return guestpb.FileType_FILE_TYPE_FILE
	case syscall.S_IFDIR:
		return guestpb.FileType_FILE_TYPE_DIRECTORY
	case syscall.S_IFLNK:
		return guestpb.FileType_FILE_TYPE_SYMLINK
	default:
		return guestpb.FileType_FILE_TYPE_OTHER
	}
}
