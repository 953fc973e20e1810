#!/bin/sh
# Writes the disk $1 to image.tar, as docker save would, without what Docker has no use for. It needs a mount namespace of its own.
set -eu
mkdir root
mount -o loop,ro,noload "$1" root
tar -C root -cf layer.tar --exclude='*node*' --exclude='*python*' --exclude='*perl*' --exclude='git*' --exclude='libicu*' .
umount root
printf '{"architecture":"amd64","os":"linux","rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' "$(sha256sum layer.tar | cut -d' ' -f1)" >config.json
echo '[{"Config":"config.json","Layers":["layer.tar"]}]' >manifest.json
tar -cf image.tar --remove-files manifest.json config.json layer.tar
