package doctor

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"paddock/infra/drivers"
	"paddock/infra/postgres"
	"paddock/vm"
	"paddock/vm/firecracker"
	"paddock/vm/volume"
)

// maxFileBytes bounds each file that is read; the largest is the index of the kernel's modules.
const maxFileBytes = 8 << 20

// host is all that the checks know of a machine.
type host struct {
	files        fs.FS // its root
	uid          int
	architecture string
	searchPath   []string

	kvm       func() error
	postgres  func() (postgres.Install, error)
	choose    func(context.Context, drivers.Options) (drivers.Choice, error)
	reflinks  func(dir string) bool
	jails     func(dir string) error
	freeBytes func(dir string) (uint64, error)
}

func thisHost() host {
	var name unix.Utsname
	_ = unix.Uname(&name) // fails only on a bad pointer
	return host{
		files:        os.DirFS("/"),
		uid:          os.Geteuid(),
		architecture: unix.ByteSliceToString(name.Machine[:]),
		searchPath:   filepath.SplitList(os.Getenv("PATH")),
		kvm:          vm.KVMUsable,
		postgres:     postgres.Find,
		choose:       drivers.Choose,
		reflinks:     func(dir string) bool { return canReflink(nearestExisting(dir)) },
		jails:        func(dir string) error { return firecracker.CheckVolume(nearestExisting(dir)) },
		freeBytes: func(dir string) (uint64, error) {
			var stat unix.Statfs_t
			err := unix.Statfs(nearestExisting(dir), &stat)
			return stat.Bavail * uint64(stat.Bsize), err
		},
	}
}

// canReflink tries it where the caller may write, and otherwise goes by the file system's type.
func canReflink(dir string) bool {
	if unix.Access(dir, unix.W_OK) == nil {
		return volume.CanReflink(dir)
	}
	var stat unix.Statfs_t
	return unix.Statfs(dir, &stat) == nil && (stat.Type == unix.BTRFS_SUPER_MAGIC || stat.Type == unix.XFS_SUPER_MAGIC)
}

// nearestExisting returns dir, or the folder in which it would be made.
func nearestExisting(dir string) string {
	for dir = filepath.Clean(dir); dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) {
			break
		}
	}
	return dir
}

func (h host) exists(path string) bool {
	_, err := fs.Lstat(h.files, strings.TrimPrefix(path, "/"))
	return err == nil
}

// read returns a file's text, trimmed. A file that cannot be read is empty.
func (h host) read(path string) string { return strings.TrimSpace(h.readExactly(path)) }

func (h host) readExactly(path string) string {
	file, err := h.files.Open(strings.TrimPrefix(path, "/"))
	if err != nil {
		return ""
	}
	defer file.Close()
	text, _ := io.ReadAll(io.LimitReader(file, maxFileBytes))
	return string(text)
}
