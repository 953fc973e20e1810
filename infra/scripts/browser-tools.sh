#!/usr/bin/env bash
# Installs what the console's tests take from npm into .tools/browser. It does nothing if that is there.
set -euo pipefail
cd "$(dirname "$0")/../.."
folder=$PWD/.tools/browser
packages=(axe-core@4.14.1 oidc-provider@8.8.1)

[ "$(cat "$folder/pin" 2>/dev/null)" != "${packages[*]}" ] || exit 0
echo "==> installing ${packages[*]}" >&2
rm -rf "$folder"
mkdir -p "$folder"
npm install --prefix "$folder" --no-audit --no-fund --ignore-scripts --save-exact --loglevel=error "${packages[@]}" >&2
echo "${packages[*]}" >"$folder/pin"
