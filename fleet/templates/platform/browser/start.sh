#!/bin/sh
# Serves Chromium's debugging protocol on the port $1, and starts Chromium again if it ends.
set -e

# Chromium reads added roots from the user's NSS database, and not from the system's files.
roots=$HOME/.pki/nssdb
mkdir -p "$roots"
[ -e "$roots/cert9.db" ] || certutil -d "sql:$roots" -N --empty-password
certutil -d "sql:$roots" -A -n paddock -t C,, -i "$NODE_EXTRA_CA_CERTS"

while :; do
	setpriv --no-new-privs --seccomp-filter /opt/paddock/reseed.bpf \
		chromium-headless-shell --remote-debugging-port="$1" --user-data-dir="$HOME/.config/chromium" \
		--window-size=1280,720 --disable-gpu --disable-quic --disable-breakpad --mute-audio --enable-logging=stderr --log-level=3 about:blank || :
	sleep 1
done
