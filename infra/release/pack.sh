#!/usr/bin/env bash
# Makes the release archive, the Debian package and their checksums.
# Usage: pack.sh BIN DIST, where BIN holds the built programs.
set -euo pipefail
umask 022
bin=$1 dist=$2
here=$(dirname "$0")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$dist"

# Go stamps a tag, or a time and a commit; outside a clone it has neither.
read -r _ version _ < <("$bin/paddock" version)
[[ $version == v[0-9]* ]] || version=v0.0.0
version=${version#v}
archive=paddock-$version-linux-amd64
deb_version=${version//-/\~} # which sorts before the release, as the hyphen does
deb=paddock_${deb_version}_amd64.deb

"$here/stage.sh" "$bin" "$work/$archive" /usr/local
tar -C "$work" -c --owner=0 --group=0 --numeric-owner --sort=name "$archive" | gzip -n "-${GZIP_LEVEL:-6}" >"$dist/$archive.tar.gz"

root=$work/deb
"$here/stage.sh" "$bin" "$root/usr" /usr
install -D -m 644 "$here/../../LICENSE" "$root/usr/share/doc/paddock/copyright"
mkdir "$root/DEBIAN"
cat >"$root/DEBIAN/control" <<CONTROL
Package: paddock
Version: $deb_version
Architecture: amd64
Maintainer: Paddock maintainers <maintainers@paddock.invalid>
Installed-Size: $(du -sk --apparent-size "$root/usr" | cut -f1)
Depends: $(sed -z 's/\n/, /g' "$here/packages")postgresql (>= 14), qemu-system-x86
Section: admin
Priority: optional
Description: microVM sandboxes for AI agents
 Paddock gives each task its own Linux microVM, which can be suspended, forked
 and rolled back. This package has the server, the worker, the client, and
 systemd units that are not enabled.
CONTROL
install "$here/reload-units.sh" "$root/DEBIAN/postinst"
install "$here/reload-units.sh" "$root/DEBIAN/postrm"
dpkg-deb --root-owner-group -Zgzip "-z${GZIP_LEVEL:-6}" --build "$root" "$dist/$deb" >/dev/null

(cd "$dist" && sha256sum "$archive.tar.gz" "$deb" >SHA256SUMS)
printf '%s\n' "$dist/$archive.tar.gz" "$dist/$deb"
