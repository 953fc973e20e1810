// Package qemu runs guests on QEMU's microvm machine: under KVM where that is
// usable, and otherwise emulated. Emulation is not a security boundary.
//
// A guest's memory is a file that QEMU maps shared. So a snapshot is a reflink of
// that file, and a migration that carries only the state of CPUs and devices.
package qemu

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"time"

	"paddock/vm"
	"paddock/vm/volume"
)

const (
	program = "qemu-system-x86_64"
	// layout is part of a snapshot's version. Raise it with any change to the
	// machine, its CPU or its devices.
	layout       = "1"
	probeTimeout = 30 * time.Second
)

var versionLine = regexp.MustCompile(`QEMU emulator version (\d+\.\d+)`)

// Driver implements vm.Driver.
type Driver struct {
	path     string
	compat   vm.Compat
	seccomp  bool
	noKVM    error // why guests are emulated
	kvmGroup int
}

// New finds QEMU, and decides whether it can use KVM.
func New(ctx context.Context) (*Driver, error) {
	path, err := exec.LookPath(program)
	if err != nil {
		return nil, fmt.Errorf("%w: install qemu-system-x86", err)
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	help, err := exec.CommandContext(ctx, path, "-help").Output()
	if err != nil {
		return nil, fmt.Errorf("run %s: %w", path, err)
	}
	version := versionLine.FindSubmatch(help)
	if version == nil {
		return nil, fmt.Errorf("%s does not give its version", path)
	}
	status, _ := os.ReadFile("/proc/self/status") // it names seccomp if the kernel has it
	d := &Driver{
		path: path,
		// The microvm machine has no versions, so only one release series is safe.
		compat:  vm.Compat{Driver: "qemu", Version: string(version[1]) + "-" + layout, CPU: "emulated", HostKernel: vm.HostKernel()},
		seccomp: strings.Contains(string(help), "\n-sandbox ") && strings.Contains(string(status), "\nSeccomp:"),
	}
	if d.kvmGroup, d.noKVM = kvmAccess(); d.noKVM == nil {
		d.compat.CPU = vm.HostCPU()
	}
	return d, nil
}

// kvmAccess returns the group, if any, that lets an unprivileged QEMU use KVM.
func kvmAccess() (group int, err error) {
	if err := vm.KVMUsable(); err != nil {
		return 0, err
	}
	var kvm syscall.Stat_t
	switch err := syscall.Stat("/dev/kvm", &kvm); {
	case err != nil:
		return 0, err
	case kvm.Mode&0o006 == 0o006:
		return 0, nil
	case kvm.Mode&0o060 == 0o060 && kvm.Gid != 0:
		return int(kvm.Gid), nil
	}
	return 0, errors.New("only root may open /dev/kvm, and QEMU does not run as root: run `chgrp kvm /dev/kvm && chmod 660 /dev/kvm`")
}

// WhyEmulated is nil if guests run under KVM, and otherwise says why they do not.
func (d *Driver) WhyEmulated() error { return d.noKVM }

// Name implements vm.Driver.
func (d *Driver) Name() string { return d.compat.Driver }

// Compat implements vm.Driver.
func (d *Driver) Compat() vm.Compat { return d.compat }

// Boot implements vm.Driver.
func (d *Driver) Boot(ctx context.Context, spec vm.Spec, kernel, initramfs string) (vm.VM, error) {
	memory := filepath.Join(spec.Dir, vm.MemoryFile)
	if err := os.WriteFile(memory, nil, 0o600); err != nil {
		return nil, err
	}
	if err := os.Truncate(memory, spec.Size.MemoryBytes()); err != nil {
		return nil, err
	}
	c := &command{spec: spec}
	defer c.close()
	c.add("-kernel", c.lend(ctx, kernel), "-initrd", c.lend(ctx, initramfs), "-append", d.kernelArgs())
	return d.launch(ctx, c, func(*instance) error { return nil })
}

// Restore implements vm.Driver.
func (d *Driver) Restore(ctx context.Context, spec vm.Spec, snapshotDir string) (vm.VM, error) {
	if err := volume.Clone(filepath.Join(spec.Dir, vm.MemoryFile), filepath.Join(snapshotDir, vm.MemoryFile)); err != nil {
		return nil, err
	}
	c := &command{spec: spec}
	defer c.close()
	c.add("-S", "-incoming", "defer")
	return d.launch(ctx, c, func(i *instance) error { return i.load(ctx, filepath.Join(snapshotDir, vm.StateFile)) })
}

func (d *Driver) launch(ctx context.Context, c *command, then func(*instance) error) (vm.VM, error) {
	d.describe(c)
	if c.err != nil {
		return nil, c.err
	}
	process, err := vm.StartProcess(c.spec, vm.Command{Argv: append([]string{d.path}, c.args...), Files: c.files, Group: d.kvmGroup})
	if err != nil {
		return nil, err
	}
	c.close() // while we hold the monitor's listener, QEMU's death would go unseen
	return attach(ctx, c.spec, process, then)
}

// Adopt implements vm.Driver.
func (d *Driver) Adopt(ctx context.Context, spec vm.Spec) (vm.VM, error) {
	process, err := vm.FindProcess(spec)
	if err != nil {
		return nil, err
	}
	return attach(ctx, spec, process, func(i *instance) error { return i.settle(ctx) })
}

// Destroy implements vm.Driver.
func (d *Driver) Destroy(ctx context.Context, spec vm.Spec) error { return vm.KillProcess(ctx, spec) }
