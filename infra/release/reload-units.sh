#!/bin/sh
# The package starts and restarts nothing: the order of an upgrade is the operator's.
set -e
if [ -z "${DPKG_ROOT:-}" ] && [ -d /run/systemd/system ]; then
  systemctl daemon-reload || true
fi
