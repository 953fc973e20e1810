#!/usr/bin/env bash
# Installs E2B's own clients, which e2e/e2b drives, into .tools/e2b. It does nothing if they are there.
# It needs python3 with venv, and npm.
set -euo pipefail
cd "$(dirname "$0")/../.."
clients=$PWD/.tools/e2b

python_env() {
  python3 -m venv "$1"
  "$1/bin/pip" install --quiet --disable-pip-version-check "${@:2}"
}

node_env() { npm install --prefix "$1" --no-audit --no-fund --ignore-scripts --save-exact --loglevel=error "${@:2}"; }

# pinned NAME INSTALLER PACKAGE... fills a folder afresh, unless it holds those packages already.
pinned() {
  local folder=$clients/$1 pin=${*:3}
  [ "$(cat "$folder/pin" 2>/dev/null)" != "$pin" ] || return 0
  echo "==> installing $pin" >&2
  rm -rf "$folder"
  mkdir -p "$folder"
  "$2" "$folder" "${@:3}" >&2
  echo "$pin" >"$folder/pin"
}

pinned python-old python_env e2b==2.21.1 e2b-code-interpreter==2.6.2
pinned python-new python_env e2b==2.68.0 e2b-code-interpreter==2.11.15
pinned node node_env e2b@2.62.1 @e2b/code-interpreter@2.9.1 @e2b/cli@2.19.0
