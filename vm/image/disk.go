package image

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// FilesDir is where a disk holds its Files.
const FilesDir = "/opt/paddock"

// A Disk is the base disk with more of Debian's packages and some files of ours.
// It is made in two cached layers, so that new files do not install anything again.
type Disk struct {
	Name string
	// MiB is the size of the file system, which the guest grows.
	MiB      int
	Packages []string
	// Files are copied to FilesDir. Setup then runs in a shell, as root, with the disk
	// as its root. It runs on the host, so it must never be a tenant's.
	Files fs.FS
	Setup string
}

// mountScript mounts the disk $1 in the scratch folder $2, with all that programs
// need to run in it. What they leave in /tmp and /run stays off the disk.
const mountScript = `disk=$1 scratch=$2 root=$2/root; shift 2
mkdir "$root"
mount -o loop,discard "$disk" "$root"
mount -t proc proc "$root/proc"
for dir in dev run tmp; do mount -t tmpfs tmpfs "$root/$dir"; done
cp -a /dev/null /dev/zero /dev/random /dev/urandom "$root/dev"
`

// installScript installs its arguments, finding Debian's mirror as the host does.
const installScript = `mount --bind -o ro /etc/resolv.conf "$root/etc/resolv.conf"
mount --bind -o ro /etc/hosts "$root/etc/hosts"
for dir in var/cache/apt var/lib/apt/lists; do mkdir -p "$scratch/$dir" && mount --bind "$scratch/$dir" "$root/$dir"; done
printf '#!/bin/sh\nexit 101\n' >"$root/usr/sbin/policy-rc.d" && chmod 755 "$root/usr/sbin/policy-rc.d"
export DEBIAN_FRONTEND=noninteractive PATH=$PATH:/usr/sbin:/sbin
chroot "$root" apt-get -q --error-on=any update
chroot "$root" apt-get -qy -o Dpkg::Use-Pty=0 -o Acquire::Retries=3 --no-install-recommends install "$@"
rm "$root/usr/sbin/policy-rc.d"
`

// setupScript copies the files in, and runs its argument.
const setupScript = `cp -rT "$scratch/files" "$root` + FilesDir + `"
chmod -R u=rwX,go=rX "$root` + FilesDir + `"
env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin LANG=C.UTF-8 chroot "$root" sh -ec "$1"
`

// Key changes whenever the disk's definition does, and is the same on every host.
func (d Disk) Key() (string, error) {
	hash := sha256.New()
	fmt.Fprintf(hash, "%q %d %q %q", d.Name, d.MiB, d.Packages, d.Setup)
	err := fs.WalkDir(d.Files, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := fs.ReadFile(d.Files, name)
		fmt.Fprintf(hash, "%q %q", name, data)
		return err
	})
	return hex.EncodeToString(hash.Sum(nil)[:16]), err
}

// Disk returns d as a sparse ext4 file system. Making one needs root and a loop device.
func (c Cache) Disk(ctx context.Context, d Disk) (Image, error) {
	key, err := d.Key()
	if err != nil {
		return Image{}, err
	}
	packages, err := c.packagesLayer(ctx, d)
	if err != nil {
		return Image{}, err
	}
	return c.get(ctx, recipe{
		kind: d.Name, inputs: []string{packages.Digest, mountScript, setupScript, key},
		build: func(ctx context.Context, out, scratch string) error {
			c.progress("setting up the " + d.Name + " image")
			if err := os.CopyFS(filepath.Join(scratch, "files"), d.Files); err != nil {
				return err
			}
			disk := filepath.Join(out, d.Name)
			if err := copyDisk(ctx, disk, packages); err != nil {
				return err
			}
			return inDisk(ctx, disk, scratch, setupScript, d.Setup)
		},
	})
}

func (c Cache) packagesLayer(ctx context.Context, d Disk) (Image, error) {
	base, err := c.Base(ctx)
	if err != nil {
		return Image{}, err
	}
	kind, size := "packages-"+d.Name, strconv.Itoa(d.MiB)+"M"
	return c.get(ctx, recipe{
		kind: kind, inputs: []string{base.Digest, size, strings.Join(d.Packages, ",")},
		build: func(ctx context.Context, out, scratch string) error {
			c.progress("installing Debian's packages for the " + d.Name + " image")
			disk := filepath.Join(out, kind)
			if err := copyDisk(ctx, disk, base); err != nil {
				return err
			}
			if err := run(ctx, "e2fsprogs", "resize2fs", "-f", disk, size); err != nil {
				return err
			}
			return inDisk(ctx, disk, scratch, installScript, d.Packages...)
		},
	})
}

func copyDisk(ctx context.Context, to string, from Image) error {
	return run(ctx, "coreutils", "cp", "--reflink=auto", "--sparse=always", from.Path, to)
}

// inDisk runs a script with the disk mounted at $root. No guest has ever written to that disk.
func inDisk(ctx context.Context, disk, scratch, script string, args ...string) error {
	script = "umask 022\n" + mountScript + script + `umount -R "$root"`
	return run(ctx, "dash", "sh", append([]string{"-ec", script, "sh", disk, scratch}, args...)...)
}
