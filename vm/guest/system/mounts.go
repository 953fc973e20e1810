package system

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	rootDevice = "/dev/vda"
	newRoot    = "/newroot"

	deviceWait = 10 * time.Second
	devicePoll = 10 * time.Millisecond

	ext4ResizeIoctl = 0x40086610 // EXT4_IOC_RESIZE_FS
)

type mount struct {
	source, target, kind string
	flags                uintptr
	options              string
}

const inert = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC

var devMount = mount{"devtmpfs", "/dev", "devtmpfs", unix.MS_NOSUID, "mode=0755,size=1m"}

func (m mount) apply() error {
	if err := os.MkdirAll(m.target, 0o755); err != nil {
		return err
	}
	if err := unix.Mount(m.source, m.target, m.kind, m.flags, m.options); err != nil {
		return fmt.Errorf("%s as %s on %s: %w", m.source, m.kind, m.target, err)
	}
	return nil
}

func switchRoot() error {
	if err := devMount.apply(); err != nil {
		return err
	}
	if err := awaitDevice(func() error { return unix.Access(rootDevice, unix.F_OK) }); err != nil {
		return fmt.Errorf("%s: %w", rootDevice, err)
	}
	// Zeroing inode tables in the background would only swell snapshots.
	if err := (mount{rootDevice, newRoot, "ext4", unix.MS_NOATIME, "noinit_itable"}).apply(); err != nil {
		return err
	}
	if err := growRoot(); err != nil {
		return fmt.Errorf("growing the file system: %w", err)
	}
	if err := os.Chdir(newRoot); err != nil {
		return err
	}
	if err := unix.Mount(".", "/", "", unix.MS_MOVE, ""); err != nil {
		return err
	}
	if err := unix.Chroot("."); err != nil {
		return err
	}
	return os.Chdir("/")
}

// awaitDevice retries a look-up, because drivers may probe in the background.
func awaitDevice(find func() error) error {
	for deadline := time.Now().Add(deviceWait); ; time.Sleep(devicePoll) {
		if err := find(); err == nil || time.Now().After(deadline) {
			return err
		}
	}
}

// growRoot extends the mounted file system to the end of its device.
func growRoot() error {
	device, err := os.Open(rootDevice)
	if err != nil {
		return err
	}
	defer device.Close()
	var super [1024]byte
	if _, err := device.ReadAt(super[:], 1024); err != nil {
		return err
	}
	size, err := device.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	field := func(offset int) uint64 { return uint64(binary.LittleEndian.Uint32(super[offset:])) }
	have := field(0x150)<<32 | field(0x4)      // s_blocks_count_hi and _lo
	want := uint64(size) >> (10 + field(0x18)) // s_log_block_size
	if want <= have {
		return nil
	}
	root, err := os.Open(newRoot)
	if err != nil {
		return err
	}
	defer root.Close()
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, root.Fd(), ext4ResizeIoctl, uintptr(unsafe.Pointer(&want))); errno != 0 {
		return errno
	}
	return nil
}

func mountSystem() error {
	for _, m := range []mount{
		{"proc", "/proc", "proc", inert, ""},
		{"sysfs", "/sys", "sysfs", inert, ""},
		devMount,
		{"devpts", "/dev/pts", "devpts", unix.MS_NOSUID | unix.MS_NOEXEC, "gid=5,mode=0620,ptmxmode=0666"},
		// These two count as the workload's memory. Full, they must leave it some.
		{"shm", "/dev/shm", "tmpfs", unix.MS_NOSUID | unix.MS_NODEV, "mode=1777,size=40%"},
		{"run", "/run", "tmpfs", unix.MS_NOSUID | unix.MS_NODEV, "mode=0755,size=10%"},
		{"cgroup2", CgroupRoot, "cgroup2", inert, ""},
	} {
		if err := m.apply(); err != nil {
			return err
		}
	}
	for link, target := range map[string]string{
		"/dev/fd":     "/proc/self/fd",
		"/dev/stdin":  "/proc/self/fd/0",
		"/dev/stdout": "/proc/self/fd/1",
		"/dev/stderr": "/proc/self/fd/2",
	} {
		if err := os.Symlink(target, link); err != nil {
			return err
		}
	}
	return errors.Join(ensureSharedDir("/tmp"), ensureSharedDir("/run/lock"))
}

// ensureSharedDir makes a folder that anyone may write to, unless it exists.
func ensureSharedDir(path string) error {
	switch err := os.Mkdir(path, 0o755); {
	case errors.Is(err, fs.ErrExist):
		return nil
	case err != nil:
		return err
	}
	return os.Chmod(path, fs.ModeSticky|0o777)
}
