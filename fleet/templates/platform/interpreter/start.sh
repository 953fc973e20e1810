#!/bin/sh
# Serves the interpreter on the port $1, and starts it again if it is killed.
while :; do
	python3 -I -c 'import sys; sys.path.append("/opt/paddock"); from paddock_code.server import main; main()' "$1"
	sleep 1
done
