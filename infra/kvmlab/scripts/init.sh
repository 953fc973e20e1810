#!/bin/sh
# The lab's first process: makes this machine a KVM host, runs the tests on the
# scratch disk, and reports their exit code on the console.
export PATH=/usr/sbin:/usr/bin HOME=/root TMPDIR=/lab/tmp
(
	set -e
	mount -t proc proc /proc
	mount -t sysfs sys /sys
	mount -t cgroup2 cgroup2 /sys/fs/cgroup
	mount -t tmpfs run /run
	mkdir /dev/pts /dev/shm
	mount -t devpts devpts /dev/pts
	mount -t tmpfs shm /dev/shm
	ln -s /proc/self/fd /dev/fd
	modprobe -a kvm-amd tun loop btrfs nf_tables
	chmod 666 /dev/net/tun
	busybox ip link set lo up
	mount -t btrfs -o noatime,nodatasum "$(blkid -t TYPE=btrfs -o device)" /lab
	exec /lab/bin/kvmlab --inside /lab --suite "$SUITE"
)
echo "kvmlab-exit-code: $?"
busybox reboot -f
