#!/bin/sh
# Runs once, on the host, with the disk as its root.
fc-cache --system-only
python3 /opt/paddock/reseed.py >/opt/paddock/reseed.bpf
