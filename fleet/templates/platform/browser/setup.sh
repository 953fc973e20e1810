# Runs once, on the host, with the disk as its root.
fc-cache --system-only
