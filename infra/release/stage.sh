#!/usr/bin/env bash
# Lays out an installation in DIR, to be run from PREFIX.
# Usage: stage.sh BIN DIR PREFIX, where BIN holds the built programs.
set -euo pipefail
umask 022
bin=$1 dir=$2 prefix=$3
checkout=$(dirname "$0")/../..

# paddock finds the agent beside itself, and has all else built in.
install -D -t "$dir/bin" "$bin/paddock" "$bin/paddock-guest"

mkdir -p "$dir/lib/systemd/system"
for unit in "$checkout"/infra/systemd/*.service; do
  text=$(<"$unit")
  printf '%s\n' "${text//\/usr\/bin\/paddock/"$prefix/bin/paddock"}" >"$dir/lib/systemd/system/${unit##*/}"
done

# The manual links to ../infra, so both keep their places.
share=$dir/share/paddock
rm -rf "$share"
mkdir -p "$share"
tar -C "$checkout" -c --dereference --hard-dereference --mode=u=rwX,go=rX \
  README.md LICENSE docs infra/{helm,monitoring,systemd,vault} infra/release/packages |
  tar -C "$share" -x --no-same-owner
