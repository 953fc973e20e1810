package volume

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// Discard gives the space of deleted files back to the host.
	mountOptions = "loop,noatime,discard=async"

	// A process that has just ended, or is between fork and exec, can keep a mount
	// busy for a moment.
	unmountTries = 40
	unmountPause = 50 * time.Millisecond
)

// mountImage mounts image, which it makes if need be. mount(8) sets the loop
// device to free itself with the mount, and never gives one file two devices.
func mountImage(ctx context.Context, dir, image string, gib int) error {
	if _, err := os.Stat(image); errors.Is(err, os.ErrNotExist) {
		if err := makeImage(ctx, image, cmp.Or(gib, DefaultImageGiB)); err != nil {
			return err
		}
	}
	// Not cancelled, so that the outcome is known.
	if err := run(context.WithoutCancel(ctx), "mount", "-t", "btrfs", "-o", mountOptions, image, dir); err != nil {
		return fmt.Errorf("%w (this needs root, loop devices, and btrfs in the kernel)", err)
	}
	return os.Chmod(dir, 0o700)
}

func makeImage(ctx context.Context, image string, gib int) error {
	partial := image + ".partial"
	defer os.Remove(partial)
	if err := os.WriteFile(partial, nil, 0o600); err != nil {
		return err
	}
	if err := os.Truncate(partial, int64(gib)<<30); err != nil {
		return err
	}
	if err := run(ctx, "mkfs.btrfs", "--quiet", "--metadata", "single", partial); errors.Is(err, exec.ErrNotFound) {
		return fmt.Errorf("%w: install btrfs-progs", err)
	} else if err != nil {
		return err
	}
	return os.Rename(partial, image)
}

func run(ctx context.Context, name string, args ...string) error {
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // out of reach of a terminal's Ctrl-C
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", name, cmp.Or(ctx.Err(), err), bytes.TrimSpace(output))
	}
	return nil
}

// mounted reports whether image exists and something is mounted on dir.
func mounted(dir, image string) bool {
	var self, parent unix.Stat_t
	return unix.Access(image, unix.F_OK) == nil &&
		unix.Stat(dir, &self) == nil && unix.Stat(filepath.Dir(dir), &parent) == nil && self.Dev != parent.Dev
}

func unmount(dir string) error {
	for try := 1; ; try++ {
		err := unix.Unmount(dir, 0)
		if err == nil {
			return nil
		} else if !errors.Is(err, unix.EBUSY) || try == unmountTries {
			return fmt.Errorf("unmount %s: %w", dir, err)
		}
		time.Sleep(unmountPause)
	}
}
