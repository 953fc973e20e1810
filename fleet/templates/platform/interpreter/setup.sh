#!/bin/sh
# Runs once, on the host, with the disk as its root.

# These caches would take a guest long to make.
fc-cache --system-only
python3 -m compileall -q /opt/paddock
runuser -u user -- python3 -c 'import matplotlib.pyplot'
# Python finds what pip installs for the user only if this folder was there when it started.
runuser -u user -- sh -c 'mkdir -p "$(python3 -m site --user-site)"'
# Code written for E2B, whose cells run as root, may work in /root. The user has sudo anyway.
chgrp user /root
chmod 770 /root
