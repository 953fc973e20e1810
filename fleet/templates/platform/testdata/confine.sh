#!/bin/sh
# Runs its further arguments on the disk $1, as a guest would but at the host's speed. $2 is an empty
# folder. It must be the first process of new PID, mount and network namespaces. Nothing reaches the disk.
set -eu
disk=$1 scratch=$2 root=$2/root
shift 2
mount -t tmpfs tmpfs "$scratch"
mkdir "$scratch/disk" "$scratch/changes" "$scratch/work" "$root"
mount -o loop,ro,noload "$disk" "$scratch/disk"
mount -t overlay -o "lowerdir=$scratch/disk,upperdir=$scratch/changes,workdir=$scratch/work" overlay "$root"
mount -t proc proc "$root/proc"
cp -a /dev/null /dev/zero /dev/random /dev/urandom "$root/dev" 2>/dev/null || :
mkdir -p "$root/dev/shm" "$root/run/paddock"
chmod 1777 "$root/dev/shm" "$root/run/paddock"
cp -r testdata "$root/tests"
chroot "$root" ip link set lo up
env -i PATH=/usr/local/bin:/usr/bin:/usr/sbin HOME=/home/user LANG=C.UTF-8 \
	chroot --userspec=user:user "$root" sh -c 'cd && "$@"' sh "$@"
