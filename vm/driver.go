// Package vm runs microVMs on one host. A Host gives each Machine a reflinked
// disk, a uid, a network namespace and a cgroup, and a Driver runs the VMM in
// them. The package knows no tenant and no database.
package vm

import (
	"context"
	"errors"

	"paddock/vm/cgroup"
)

// Errors that callers can tell apart with errors.Is. A full volume shows as
// syscall.ENOSPC.
var (
	ErrInvalid      = errors.New("invalid request")
	ErrExists       = errors.New("the machine exists already")
	ErrNotRunning   = errors.New("the machine is not running")
	ErrIncompatible = errors.New("the snapshot cannot be restored on this host")
	ErrCorrupt      = errors.New("the snapshot is corrupt")
	ErrOutOfMemory  = errors.New("the VMM passed its memory limit and was killed")
	ErrForeign      = errors.New("the machine needs another driver or release")
	ErrGuestPanic   = errors.New("the guest's kernel panicked")
)

// The files of a snapshot's folder.
const (
	MemoryFile = "memory"       // the guest's memory, of exactly its size
	DiskFile   = "disk"         // the guest's disk, of exactly its size
	StateFile  = "state"        // CPU and device state, in the driver's format
	InfoFile   = "machine.json" // see ReadSnapshotInfo; written last
)

// KernelArgs is the part of the guest's kernel command line that every driver
// passes. A panic reboots at once, and a driver must end its VMM on a reboot.
const KernelArgs = "console=ttyS0 quiet panic=-1 random.trust_cpu=on cryptomgr.notests " +
	"i8042.noaux i8042.nomux i8042.nopnp i8042.dumbkbd"

// A Driver runs one kind of VMM. It may be used by several Hosts at once, and
// keeps all that it knows of a VM in that VM's Spec.Dir and Spec.RunDir. Calls
// for one VM never overlap, except VM.Wait. vmtest.Contract tests a Driver.
type Driver interface {
	// Name is "qemu" or "firecracker".
	Name() string

	// Compat describes the snapshots that this driver makes and restores here.
	Compat() Compat

	// Boot starts a kernel and returns the running VM, without waiting for the
	// guest. The files may be anywhere, and readable by root alone. After a
	// failure of Boot or Restore the Host calls Destroy.
	Boot(ctx context.Context, spec Spec, kernel, initramfs string) (VM, error)

	// Restore loads MemoryFile and StateFile from snapshotDir, which is on the
	// file system of spec.Dir, and returns the VM paused. It leaves their contents
	// unchanged, and the folder may be deleted once it has returned.
	Restore(ctx context.Context, spec Spec, snapshotDir string) (VM, error)

	// Adopt takes over a VM that an earlier process started, and may have left in
	// the middle of any call. The error is ErrNotRunning if the VMM is gone.
	Adopt(ctx context.Context, spec Spec) (VM, error)

	// Destroy ends the VMM, in any state, and succeeds if there is none. Of spec
	// only ID, Dir, RunDir, Netns and Cgroup are set, and they may not exist. The
	// Host then kills what is left in the cgroup and removes both folders.
	Destroy(ctx context.Context, spec Spec) error
}

// A VM is a driver's handle on one VMM. Once the VMM is gone, its methods fail
// with ErrNotRunning.
type VM interface {
	// State is Running or Paused.
	State(ctx context.Context) (State, error)

	// Pause stops the guest's CPUs. It is called only on a running VM.
	Pause(ctx context.Context) error

	// Resume starts them again. It is called only on a paused VM.
	Resume(ctx context.Context) error

	// Snapshot writes a complete MemoryFile and StateFile into dir, which exists
	// and is on the file system of Spec.Dir. The VM is paused before and after,
	// whatever the outcome, and may be snapshotted again without a Resume. On
	// return every write of the guest has reached the disk file, which the Host
	// then reflinks. Nothing needs to be synced.
	Snapshot(ctx context.Context, dir string) error

	// Wait blocks until the VMM has ended, by Driver.Destroy too, and says why,
	// as Process.Wait does. It returns ctx's error if that ends first.
	Wait(ctx context.Context) error

	// Close lets go of the VMM without ending it, so that it can be adopted.
	Close() error
}

// State says whether a guest's CPUs run.
type State string

// The states of a living VM.
const (
	Running State = "running"
	Paused  State = "paused"
)

// Spec is what the Host has made ready for one VM.
type Spec struct {
	// ID is up to 64 letters, digits and hyphens, and unique within one Host.
	ID string

	// Dir is the VM's folder on the reflink volume. It is root's, its path may be
	// long and hold any character, and its parents may be closed to UID. It holds
	// DiskFile, owned by UID. Before a snapshot pauses the VM, the Host flushes
	// that file, and MemoryFile if the driver keeps one here.
	Dir string

	// RunDir is root's folder for the VM's sockets and small files. Its path is
	// plain, and short enough for a socket name of 12 bytes.
	RunDir string

	Size   Size
	Limits Limits

	// UID is the user and group that the VMM runs as, and nothing else does.
	UID int

	// Netns is the path of the pinned network namespace. Its tap, which is named
	// network.TapName, belongs to UID. The guest's side has guestpb.GuestMAC.
	Netns string

	// Cgroup has its limits set. Every process of the VM must be in it from its
	// start, which StartProcess sees to.
	Cgroup *cgroup.Group

	mountNamespace string
}

// Limits bounds each machine's I/O. Zero means no limit.
type Limits struct {
	DiskBytesPerSecond    int64
	DiskOpsPerSecond      int64
	NetworkBytesPerSecond int64 // in each direction
}
