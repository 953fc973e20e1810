#!/busybox sh
# The lab's initramfs: finds the root disk and hands over to it.
set -e
/busybox mount -t devtmpfs dev /dev
/busybox insmod /virtio_mmio.ko
/busybox insmod /virtio_blk.ko
# Disks are told apart by their labels, since their order is the bus's to choose.
/busybox mount -t ext4 "$(/busybox findfs LABEL=root)" /root
/busybox mount --move /dev /root/dev
exec /busybox switch_root /root /sbin/lab-init
