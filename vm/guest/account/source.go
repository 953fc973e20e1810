package account

import (
	"cmp"
	"io"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"paddock/vm/guestpb"
)

const maxFileBytes = 1 << 20

// Source reads the account files, and parses them again only when they change.
type Source struct {
	passwdPath, groupPath string

	mu        sync.Mutex
	versions  [2]version
	directory *Directory
	defaults  atomic.Pointer[guestpb.Defaults]
}

// version is zero for a file that is missing or not regular.
type version struct {
	inode   uint64
	size    int64
	changed unix.Timespec
}

// NewSource returns a source for the files passwd and group in a folder.
func NewSource(etc string) *Source {
	return &Source{passwdPath: filepath.Join(etc, "passwd"), groupPath: filepath.Join(etc, "group")}
}

// Current returns the accounts as they are now. A file that cannot be read
// counts as empty, so that root can still come in and repair it.
func (s *Source) Current() *Directory {
	versions := [2]version{versionOf(s.passwdPath), versionOf(s.groupPath)}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.directory == nil || versions != s.versions {
		s.directory = Parse(read(s.passwdPath, versions[0]), read(s.groupPath, versions[1]))
		s.versions = versions
	}
	return s.directory
}

// SetDefaults sets what Lookup gives to those who name no user or folder.
func (s *Source) SetDefaults(defaults *guestpb.Defaults) { s.defaults.Store(defaults) }

// Lookup is Directory.Lookup with the sandbox's defaults. It also returns the directory.
func (s *Source) Lookup(spec string) (User, *Directory, error) {
	defaults, directory := s.defaults.Load(), s.Current()
	user, err := directory.Lookup(cmp.Or(spec, defaults.GetUser()))
	user.Folder = defaults.GetCwd()
	return user, directory, err
}

func versionOf(path string) version {
	var stat unix.Stat_t
	if unix.Stat(path, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return version{}
	}
	return version{stat.Ino, stat.Size, stat.Ctim}
}

func read(path string, v version) string {
	if v.size == 0 {
		return ""
	}
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return ""
	}
	defer file.Close()
	text, _ := io.ReadAll(io.LimitReader(file, min(v.size, maxFileBytes))) // what could be read still serves
	return string(text)
}
