# Runs once, on the host, with the disk as its root: makes the caches that a guest would be slow to make.
fc-cache --system-only
runuser -u user -- env HOME=/home/user python3 -c 'import matplotlib.pyplot'
python3 -m compileall -q /opt/paddock
