package firecracker

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"paddock/vm"
	"paddock/vm/firecracker/release"
	"paddock/vm/volume"
)

// In a VM's folder.
const (
	jailerDir = "jailer" // the jailer's tree, whose depths hold the jail
	jailLink  = "jail"   // leads to the jail, whatever the binary is called
)

// In a jail, beside vm.DiskFile and a restored VM's vm.MemoryFile.
const (
	socketFile     = "api.sock"
	kernelFile     = "kernel"
	initramfsFile  = "initramfs"
	nextMemoryFile = "next-memory"
	nextStateFile  = "next-state"
)

// maxOpenFiles is ample for 32 vCPUs, two devices and ten API connections.
const maxOpenFiles = 256

// A jail is the folder that one VMM sees as its root. Once the VMM runs, it can
// rearrange that folder at will, so from then on no name in it may be followed.
type jail struct{ spec vm.Spec }

// makeJail makes the folder that the jailer will use, with the VM's disk in it.
func makeJail(spec vm.Spec, binaries release.Binaries) (jail, error) {
	if err := CheckVolume(spec.Dir); err != nil {
		return jail{}, err
	}
	root := filepath.Join(jailerDir, filepath.Base(binaries.Firecracker), spec.ID, "root")
	if err := os.MkdirAll(filepath.Join(spec.Dir, root), 0o700); err != nil {
		return jail{}, err
	}
	if err := os.Symlink(root, filepath.Join(spec.Dir, jailLink)); err != nil {
		return jail{}, err
	}
	j := jail{spec}
	return j, os.Link(filepath.Join(spec.Dir, vm.DiskFile), j.path(vm.DiskFile))
}

// CheckVolume returns an error if jails cannot be made on dir's file system:
// each holds a program and device nodes.
func CheckVolume(dir string) error {
	var stat unix.Statfs_t
	if err := unix.Statfs(dir, &stat); err != nil {
		return fmt.Errorf("examine %s: %w", dir, err)
	}
	if stat.Flags&(unix.ST_NODEV|unix.ST_NOEXEC) != 0 {
		return fmt.Errorf("%s is mounted nodev or noexec, and Firecracker's jails need both devices and programs: remount it with dev,exec", dir)
	}
	return nil
}

func (j jail) path(name string) string { return filepath.Join(j.spec.Dir, jailLink, name) }

// command starts the jailer. It is given no cgroup, and no PID or network
// namespace, since it starts inside them. Seccomp is on unless a flag turns it off.
func (j jail) command(binaries release.Binaries) vm.Command {
	uid := strconv.Itoa(j.spec.UID)
	largestFile := max(j.spec.Size.DiskBytes(), j.spec.Size.MemoryBytes())
	return vm.Command{AsRoot: true, OwnPIDNamespace: true, Argv: []string{
		binaries.Jailer,
		"--id", j.spec.ID,
		"--exec-file", binaries.Firecracker,
		"--uid", uid, "--gid", uid,
		"--chroot-base-dir", filepath.Join(j.spec.Dir, jailerDir),
		"--resource-limit", "fsize=" + strconv.FormatInt(largestFile, 10),
		"--resource-limit", "no-file=" + strconv.Itoa(maxOpenFiles),
		"--",
		"--api-sock", socketFile,
		// Every boot gives harmless warnings, which would crowd out the cause of an end.
		"--level", "Error",
	}}
}

// copyIn gives a VMM that has not yet started its own copy of a file.
func (j jail) copyIn(ctx context.Context, name, source string) error {
	if err := volume.Copy(ctx, j.path(name), source); err != nil {
		return err
	}
	return os.Lchown(j.path(name), j.spec.UID, j.spec.UID)
}

// placeSnapshot gives a VMM that has not yet started a snapshot to load. The
// memory file is linked, so that all clones of a snapshot share the pages that
// they only read. It stays root's, and so no VMM can change it; all may read
// it, and so its folder is closed first.
func (j jail) placeSnapshot(ctx context.Context, dir string) error {
	if err := os.Chmod(dir, 0o700); err != nil {
		return err
	}
	err := os.Link(filepath.Join(dir, vm.MemoryFile), j.path(vm.MemoryFile))
	if errors.Is(err, syscall.EXDEV) || errors.Is(err, syscall.EMLINK) { // another subvolume, or very many clones
		err = volume.Clone(j.path(vm.MemoryFile), filepath.Join(dir, vm.MemoryFile))
	}
	if err != nil {
		return err
	}
	if err := os.Chmod(j.path(vm.MemoryFile), 0o644); err != nil {
		return err
	}
	return j.copyIn(ctx, vm.StateFile, filepath.Join(dir, vm.StateFile))
}

// create makes an empty file for the VMM to write. The descriptor is the only
// safe way to read what it wrote.
func (j jail) create(name string) (*os.File, error) {
	j.remove(name)
	file, err := os.OpenFile(j.path(name), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	if err := file.Chown(j.spec.UID, j.spec.UID); err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

// remove frees space early. What it misses goes with the VM's folder.
func (j jail) remove(names ...string) {
	for _, name := range names {
		_ = os.Remove(j.path(name))
	}
}
