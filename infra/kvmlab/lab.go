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
)

// The lab's size. Its scratch disk is sparse.
const (
	// KVM patches the kernel's code as VMs come and go. With two emulated CPUs,
	// QEMU 7.2 can go on running a half-patched copy, and the kernel panics.
	labCPUs      = "1"
	labMemoryMiB = "4096"
	scratchBytes = 64 << 30
)

// These bound a lab that has hung too badly for its suites to time out.
const (
	bootTimeout = 3 * time.Minute // until it prints something
	labTimeout  = 35 * time.Minute
)

// exitMarker starts the last line that scripts/init.sh prints.
const exitMarker = "kvmlab-exit-code: "

// runInLab boots the lab with the kit on its scratch disk, and relays its console.
func runInLab(ctx context.Context, k kit, cacheDir string, out io.Writer) (int, error) {
	root, err := ensureRoot(ctx, cacheDir, out)
	if err != nil {
		return 0, err
	}
	images, err := k.ensureImages(ctx, cacheDir, out)
	if err != nil {
		return 0, err
	}
	scratch, err := k.makeScratch(ctx, images)
	if err != nil {
		return 0, err
	}

	fmt.Fprintln(out, "kvmlab: booting the lab")
	ctx, cancel := context.WithTimeout(ctx, labTimeout)
	defer cancel()
	qemu := command(ctx, "qemu-system-x86_64", labArgs(root, scratch)...)
	qemu.Env = append(os.Environ(), "TMPDIR="+k.path(tmpDir)) // for the root disk's overlay
	console := labConsole{out: out}
	silence := time.AfterFunc(bootTimeout, cancel)
	defer silence.Stop()
	err = streamLines(qemu, func(line string) {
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

func emulatedArgs() string {
	bogomips, _ := strconv.ParseFloat(vm.CPUInfo("bogomips"), 64)
	return fmt.Sprintf("mitigations=off init_on_alloc=0 no_timer_check tsc=reliable tsc_early_khz=%.0f", bogomips*500)
}

// fillScratch copies a kit ($1) and images ($2 and on) onto the kit's scratch disk.
const fillScratch = `set -e; cd "$1"; shift
mkfs.btrfs --quiet --metadata single scratch.img
mkdir mnt
mount -o loop scratch.img mnt
mkdir -m 1777 mnt/` + tmpDir + `
mkdir mnt/` + imagesDir + `
cp -a ` + planFile + ` ` + binDir + ` mnt/
cp -a --sparse=always -t mnt/` + imagesDir + ` -- "$@"
umount mnt`

// makeScratch makes the btrfs disk that the lab mounts at /lab. The images are
// on the same file system as TMPDIR there, so tests clone them for nothing.
func (k kit) makeScratch(ctx context.Context, images []string) (string, error) {
	scratch := k.path("scratch.img")
	if err := errors.Join(os.WriteFile(scratch, nil, 0o600), os.Truncate(scratch, scratchBytes)); err != nil {
		return "", err
	}
	// In a mount namespace of its own, the mount cannot outlive an interrupted copy.
	args := append([]string{"--mount", "sh", "-c", fillScratch, "sh", string(k)}, images...)
	return scratch, quietly(command(ctx, "unshare", args...))
}

func labArgs(root, scratch string) []string {
	drive := func(id, file, options string) string {
		return "if=none,format=raw,cache=unsafe,id=" + id + options + ",file=" + strings.ReplaceAll(file, ",", ",,")
	}
	return []string{
		"-M", "microvm,rtc=on", "-accel", "tcg", "-cpu", "max,la57=off,erms=off", "-smp", labCPUs, "-m", labMemoryMiB,
		"-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-serial", "stdio",
		"-kernel", filepath.Join(root, rootKernel),
		"-initrd", filepath.Join(root, rootInitramfs),
		"-append", vm.KernelArgs + " loglevel=1 reboot=t edd=off " + emulatedArgs(),
		"-drive", drive("root", filepath.Join(root, rootDisk), ",snapshot=on"), "-device", "virtio-blk-device,drive=root",
		"-drive", drive("scratch", scratch, ",discard=unmap"), "-device", "virtio-blk-device,drive=scratch",
	}
}

// labConsole relays what the lab prints, and picks out its exit code.
type labConsole struct {
	out  io.Writer
	code string
}

func (c *labConsole) observe(line string) {
	if code, ok := strings.CutPrefix(line, exitMarker); ok {
		c.code = code
	} else if c.code == "" { // the rest is the kernel's farewell
		fmt.Fprintln(c.out, line)
	}
}

func (c *labConsole) exitCode() (int, error) {
	code, err := strconv.Atoi(c.code)
	if err != nil {
		return 0, errors.New("the lab stopped before its tests had ended")
	}
	return code, nil
}
