package qemu

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"

	"paddock/vm"
	"paddock/vm/guestpb"
	"paddock/vm/network"
	"paddock/vm/volume"
)

const monitorSocket = "qmp.sock"

// A command is QEMU's arguments and descriptors, and the first error in making
// them. QEMU gets every file as a descriptor, so it needs the right to enter no
// folder, and no path has to survive its option syntax.
type command struct {
	spec  vm.Spec
	args  []string
	files []*os.File
	err   error
}

// describe adds the machine, which is the same for a boot and a restore.
func (d *Driver) describe(c *command) {
	size, limits := c.spec.Size, c.spec.Limits
	c.add("-name", c.spec.ID, "-nodefaults", "-no-user-config", "-display", "none", "-no-reboot",
		"-machine", "microvm,rtc=on,memory-backend=memory,dump-guest-core=off,mem-merge=off,suppress-vmdesc=on",
		"-smp", strconv.Itoa(size.VCPUs), "-m", strconv.Itoa(size.MemoryMiB),
		"-object", fmt.Sprintf("memory-backend-file,id=memory,share=on,size=%dM,mem-path=%s", size.MemoryMiB, c.own(vm.MemoryFile)),
		"-global", "virtio-mmio.force-legacy=false",
		// A machine does not survive its host, so its flushes would protect nothing.
		"-drive", fmt.Sprintf("id=disk,if=none,format=raw,cache=unsafe,discard=unmap,werror=report,file.locking=off,throttling.bps-total=%d,throttling.iops-total=%d,file.filename=%s",
			limits.DiskBytesPerSecond, limits.DiskOpsPerSecond, c.own(vm.DiskFile)),
		"-device", "virtio-blk-device,drive=disk",
		"-netdev", "tap,id=net,fd="+c.pass(openTap(c.spec)),
		"-device", "virtio-net-device,netdev=net,mac="+guestpb.GuestMAC,
		"-chardev", "stdio,id=console,signal=off", "-serial", "chardev:console",
		"-chardev", "socket,id=monitor,server=on,wait=off,fd="+c.pass(listen(c.spec)), "-mon", "monitor,mode=control")
	if d.noKVM == nil {
		c.add("-accel", "kvm", "-cpu", "host,vmx=off,svm=off")
	} else {
		// These features are slower to emulate than what guests do without them.
		// With a thread for each emulated CPU, a guest kernel that patches its own code can crash.
		c.add("-accel", "tcg,tb-size=64,thread=single", "-cpu", "max,svm=off,la57=off,erms=off")
	}
	if d.seccomp {
		c.add("-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny")
	}
}

func (d *Driver) kernelArgs() string {
	args := vm.KernelArgs + " reboot=t pci=off"
	if d.noKVM == nil {
		return args
	}
	return args + " " + EmulatedKernelArgs()
}

// EmulatedKernelArgs is what to add to the command line of a kernel that runs emulated.
func EmulatedKernelArgs() string {
	// Emulation protects nothing, so the guest need not pay for defences. Random
	// addresses cost the most: every program would be translated anew at each start.
	args := "mitigations=off init_on_alloc=0 norandmaps"
	// QEMU 7.2 corrupts the flags in cmpxchg16b, with which the kernel's allocator then crashes now and again.
	args += " clearcpuid=cx16"
	// A guest cannot time its clocks on a busy host. Its TSC is the host's, whose
	// rate in MHz is half the host's BogoMIPS.
	args += " no_timer_check tsc=reliable"
	if bogomips, err := strconv.ParseFloat(vm.CPUInfo("bogomips"), 64); err == nil {
		args += fmt.Sprintf(" tsc_early_khz=%.0f", bogomips*500)
	}
	return args
}

func (c *command) add(args ...string) { c.args = append(c.args, args...) }

// pass returns the number that f has in QEMU.
func (c *command) pass(f *os.File, err error) string {
	if c.err = cmp.Or(c.err, err); err != nil {
		return ""
	}
	c.files = append(c.files, f)
	return strconv.Itoa(2 + len(c.files))
}

// own gives QEMU a file of the machine's folder, and returns a path to it.
func (c *command) own(name string) string {
	path := filepath.Join(c.spec.Dir, name)
	c.err = cmp.Or(c.err, os.Chown(path, c.spec.UID, c.spec.UID))
	return "/proc/self/fd/" + c.pass(os.Open(path))
}

// lend gives QEMU a nameless copy of a file that it might not be allowed to read.
func (c *command) lend(ctx context.Context, path string) string {
	const name = "lent"
	defer os.Remove(filepath.Join(c.spec.Dir, name))
	c.err = cmp.Or(c.err, volume.Copy(ctx, filepath.Join(c.spec.Dir, name), path))
	return c.own(name)
}

func (c *command) close() {
	for _, f := range c.files {
		f.Close()
	}
	c.files = nil
}

func openTap(spec vm.Spec) (*os.File, error) {
	namespace := network.At(spec.Netns)
	if rate := spec.Limits.NetworkBytesPerSecond; rate > 0 {
		if err := namespace.Throttle(rate); err != nil {
			return nil, err
		}
	}
	return namespace.OpenTap()
}

// listen makes the monitor's socket, so that we can connect before QEMU is up.
func listen(spec vm.Spec) (*os.File, error) {
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: filepath.Join(spec.RunDir, monitorSocket)})
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false)
	defer listener.Close()
	return listener.File()
}
