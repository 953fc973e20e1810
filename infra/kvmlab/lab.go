package kvmlab

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"paddock/vm"
	"paddock/vm/image"
	"paddock/vm/qemu"
)

// The lab's size. Its scratch disk is sparse.
const (
	// KVM patches the kernel's code as VMs come and go. With two emulated CPUs,
	// QEMU 7.2 can go on running a half-patched copy, and the kernel panics.
	labCPUs      = "1"
	labMemoryMiB = "3072"
	scratchBytes = 64 << 30
)

// These bound a lab that has hung too badly for its suites to time out.
const (
	bootTimeout = 3 * time.Minute // until it prints something
	labTimeout  = suiteTimeout + 2*bootTimeout
)

// exitMarker starts the last line that scripts/init.sh prints.
const exitMarker = "kvmlab-exit-code: "

// A lab is the disks that lab machines boot. Each machine writes to overlays of its own.
type lab struct {
	root     string // see ensureRoot
	scratch  string
	overlays string
}

func prepareLab(ctx context.Context, k kit, cacheDir string, out io.Writer) (l lab, err error) {
	if l.root, err = ensureRoot(ctx, cacheDir, out); err != nil {
		return l, err
	}
	images, err := k.ensureImages(ctx, cacheDir, out)
	if err != nil {
		return l, err
	}
	l.overlays = k.path(tmpDir)
	l.scratch, err = k.makeScratch(ctx, images)
	return l, err
}

// run is a runner that boots a machine for the suite, and relays its console.
func (l lab) run(ctx context.Context, suite string, each func(string)) (int, error) {
	ctx, cancel := context.WithTimeout(ctx, labTimeout)
	defer cancel()
	machine := command(ctx, "qemu-system-x86_64", l.args(suite)...)
	machine.Env = append(os.Environ(), "TMPDIR="+l.overlays)
	console := labConsole{each: each}
	silence := time.AfterFunc(bootTimeout, cancel)
	defer silence.Stop()
	err := streamLines(machine, func(line string) {
		silence.Stop()
		console.observe(line)
	})
	if ctx.Err() != nil {
		return 0, fmt.Errorf("the lab was stopped, or hung: %w", ctx.Err())
	} else if err != nil {
		return 0, fmt.Errorf("run the lab: %w", err)
	}
	return console.exitCode()
}

// ensureImages builds the guests' images out here, where that is quick and
// Debian can be reached, and returns their entries in the cache.
func (k kit) ensureImages(ctx context.Context, cacheDir string, out io.Writer) ([]string, error) {
	cache := image.Cache{Dir: cacheDir, Progress: func(step string) { fmt.Fprintln(out, "kvmlab:", step) }}
	kernel, err := cache.Kernel(ctx)
	if err != nil {
		return nil, err
	}
	initramfs, err := cache.Initramfs(ctx, kernel, k.path(binDir, "paddock-guest"))
	if err != nil {
		return nil, err
	}
	base, err := cache.Base(ctx)
	if err != nil {
		return nil, err
	}
	return []string{filepath.Dir(kernel.Path), filepath.Dir(initramfs.Path), filepath.Dir(base.Path)}, nil
}

// fillScratch copies a kit ($1) and images ($2 and on) onto the kit's scratch disk.
const fillScratch = `set -e; cd "$1"; shift
mkfs.btrfs --quiet --metadata single scratch.img
mkdir mnt
mount -o loop,nodatasum scratch.img mnt
mkdir -m 1777 mnt/` + tmpDir + `
mkdir mnt/` + imagesDir + `
cp -a ` + planFile + ` ` + binDir + ` mnt/
cp -a --sparse=always -t mnt/` + imagesDir + ` -- "$@"
umount mnt`

// makeScratch makes the btrfs disk that the lab mounts at /lab. The images are
// on the same file system as TMPDIR there, so tests clone them for nothing.
// Data checksums are slow to emulate, and a clone must agree with its source on them.
func (k kit) makeScratch(ctx context.Context, images []string) (string, error) {
	scratch := k.path("scratch.img")
	if err := errors.Join(os.WriteFile(scratch, nil, 0o600), os.Truncate(scratch, scratchBytes)); err != nil {
		return "", err
	}
	// In a mount namespace of its own, the mount cannot outlive an interrupted copy.
	args := append([]string{"--mount", "sh", "-c", fillScratch, "sh", string(k)}, images...)
	return scratch, quietly(command(ctx, "unshare", args...))
}

func (l lab) args(suite string) []string {
	drive := func(id, file string) string {
		return "if=none,format=raw,cache=unsafe,snapshot=on,discard=unmap,id=" + id + ",file=" + strings.ReplaceAll(file, ",", ",,")
	}
	kernelArgs := []string{
		vm.KernelArgs, qemu.EmulatedKernelArgs(), "loglevel=1 reboot=t edd=off",
		"preempt=none nowatchdog hardened_usercopy=off psi=0 audit=0 apparmor=0", // time saved on what no test needs
		"SUITE=" + suite, // the kernel hands this to scripts/init.sh
	}
	return []string{
		"-M", "microvm,rtc=on", "-accel", "tcg,thread=single", "-smp", labCPUs, "-m", labMemoryMiB,
		"-cpu", "max,la57=off,erms=off,pclmulqdq=off,avx2=off", // each is slower to emulate than to do without
		"-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-serial", "stdio",
		"-kernel", filepath.Join(l.root, rootKernel),
		"-initrd", filepath.Join(l.root, rootInitramfs),
		"-append", strings.Join(kernelArgs, " "),
		"-drive", drive("root", filepath.Join(l.root, rootDisk)), "-device", "virtio-blk-device,drive=root",
		"-drive", drive("scratch", l.scratch), "-device", "virtio-blk-device,drive=scratch",
	}
}

// labConsole relays what the lab prints, and picks out its exit code.
type labConsole struct {
	each func(line string)
	code string
}

func (c *labConsole) observe(line string) {
	if code, ok := strings.CutPrefix(line, exitMarker); ok {
		c.code = code
	} else if c.code == "" { // the rest is the kernel's farewell
		c.each(line)
	}
}

func (c *labConsole) exitCode() (int, error) {
	code, err := strconv.Atoi(c.code)
	if err != nil {
		return 0, errors.New("the lab stopped before its tests had ended")
	}
	return code, nil
}
