#!/usr/bin/env bash
# Renews assets/lib from npm. The files are committed unchanged, each package's beside its licence.
set -euo pipefail
cd "$(dirname "$0")/assets/lib"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# take NAME PACKAGE@VERSION FILE...
take() {
  local name=$1 package=$2 file
  shift 2
  mkdir "$scratch/$name"
  tar -xzf "$scratch/$(cd "$scratch" && npm pack --silent "$package")" -C "$scratch/$name" --strip-components 1
  install -m 644 "$scratch/$name/LICENSE" "$name.LICENSE.txt"
  for file in "$@"; do install -m 644 "$scratch/$name/$file" .; done
}

take htmx htmx.org@2.0.11 dist/htmx.min.js
take xterm @xterm/xterm@6.0.0 lib/xterm.js css/xterm.css
take addon-fit @xterm/addon-fit@0.11.0 lib/addon-fit.js
take uPlot uplot@1.6.32 dist/uPlot.iife.min.js dist/uPlot.min.css
take inter @fontsource-variable/inter@5.3.2 files/inter-latin-wght-normal.woff2
take jetbrains-mono @fontsource-variable/jetbrains-mono@5.3.1 files/jetbrains-mono-latin-wght-normal.woff2
