package image

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"paddock/vm/guestpb"
)

const (
	blockBytes = 4096
	// The base disk has this size, or more in steps if its files need it.
	minBaseBytes  = 1 << 30
	baseStepBytes = 128 << 20
)

var baseOptions = []string{
	"--variant=apt",
	"--include=bash,passwd,sudo,mount,procps,iproute2,netbase,less,xz-utils,unzip,git,curl,ca-certificates," +
		"python3,python-is-python3,python3-pip,python3-venv,nodejs,npm",
	"--dpkgopt=force-unsafe-io",
	"--dpkgopt=path-exclude=/usr/share/doc/*",
	"--dpkgopt=path-include=/usr/share/doc/*/copyright",
	"--dpkgopt=path-exclude=/usr/share/man/*",
	"--dpkgopt=path-include=/usr/share/man/man[1-9]", // some packages fail without these folders
	"--dpkgopt=path-exclude=/usr/share/info/*",
	"--dpkgopt=path-exclude=/usr/share/locale/*",
	// A sandbox is disposable, so pip may install into the system's Python.
	"--dpkgopt=path-exclude=/usr/lib/python3*/EXTERNALLY-MANAGED",
	`--customize-hook=chroot "$1" useradd --create-home --uid 1000 --shell /bin/bash ` + guestpb.DefaultUser,
	`--customize-hook=cd "$1/etc" && echo '` + guestpb.DefaultUser + ` ALL=(ALL:ALL) NOPASSWD: ALL' >sudoers.d/user && chmod 440 sudoers.d/user`,
	// mmdebstrap copied the first two from the host.
	`--customize-hook=cd "$1/etc" && rm -f hostname resolv.conf && echo sandbox >hostname && ` +
		`echo 'nameserver ` + guestpb.HostAddr + `' >resolv.conf && ` +
		`printf '127.0.0.1 localhost\n::1 localhost ip6-localhost\n' >hosts && chmod 644 hostname resolv.conf hosts`,
}

// The layout is spelled out because the disk grows far beyond its first size.
var mkfsOptions = []string{"-q", "-b", "4096", "-I", "256", "-i", "16384", "-m", "0", "-L", "root", "-E", "root_owner=0:0"}

// Base returns the default disk: a sparse ext4 file system of about 1 GiB, which
// the guest grows to fill its disk. It holds Debian 13 with bash, git, curl,
// Python, pip, Node.js and npm, and the user "user", who may sudo.
func (c Cache) Base(ctx context.Context) (Image, error) {
	mirrors, err := mirrorOptions()
	if err != nil {
		return Image{}, err
	}
	options := slices.Concat(baseOptions, mirrors, []string{askRegistries})
	return c.get(ctx, recipe{
		kind: "base", inputs: slices.Concat([]string{suite}, options, mkfsOptions),
		build: func(ctx context.Context, out, scratch string) error { return c.buildBase(ctx, options, out, scratch) },
	})
}

func (c Cache) buildBase(ctx context.Context, options []string, out, scratch string) error {
	c.progress("installing Debian 13 for the base image")
	root, err := c.bootstrap(ctx, scratch, options)
	if err != nil {
		return err
	}
	if err := os.Rename(filepath.Join(root, registriesFile), filepath.Join(out, registriesFile)); err != nil {
		return err
	}
	c.progress("writing the base image")
	size, err := diskSize(root)
	if err != nil {
		return err
	}
	disk := filepath.Join(out, "base")
	if err := os.WriteFile(disk, nil, 0o644); err != nil {
		return err
	}
	if err := os.Truncate(disk, size); err != nil {
		return err
	}
	return run(ctx, "e2fsprogs", "mkfs.ext4", slices.Concat(mkfsOptions, []string{"-d", root, disk})...)
}

// diskSize is the size of a disk that holds root, with a fifth more to spare.
func diskSize(root string) (int64, error) {
	var used int64
	err := filepath.WalkDir(root, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err == nil {
			used += roundUp(info.Size(), blockBytes)
		}
		return err
	})
	return max(minBaseBytes, roundUp(used+used/5, baseStepBytes)), err
}

func roundUp(n, step int64) int64 { return (n + step - 1) / step * step }
