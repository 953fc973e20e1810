"""Imports the libraries once, and forks a Python kernel for each request on stdin.

A kernel so starts in a fraction of the time, and shares most of its memory with the others.
"""

import contextlib
import gc
import io
import json
import os
import select
import signal
import socket
import sys
import threading
import traceback

from . import shell


def warm_up() -> None:
    """Does what a first table and plot would, so that their code and fonts are loaded."""
    import matplotlib.pyplot  # noqa: F401
    import numpy.random  # noqa: F401
    import pandas
    import pandas.plotting._matplotlib  # noqa: F401
    from matplotlib.figure import Figure

    from . import charts

    charts.record_boxes()
    table = pandas.DataFrame({"a": [1.0, 2.0]})
    table.to_html()
    table.to_string()
    figure = Figure(figsize=(1, 1))
    figure.subplots().set_xticks([0])
    figure.savefig(io.BytesIO(), format="png")


def end_with(server: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        poll = select.poll()
        poll.register(os.pidfd_open(server))
        poll.poll()
    os.killpg(0, signal.SIGKILL)


def become_kernel(channel: socket.socket, request_file: int, stdout: int, stderr: int) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.setsid()
    channel.send(str(os.getpid()).encode())
    channel.close()
    for source, target in (os.open(os.devnull, os.O_RDONLY), 0), (stdout, 1), (stderr, 2):
        os.dup2(source, target)
        os.close(source)
    # The inherited streams remember what kind of file they were opened on.
    streams = [open(fd, "w", buffering=1, encoding="utf-8", errors="backslashreplace", closefd=False) for fd in (1, 2)]
    vars(sys).update(stdout=streams[0], __stdout__=streams[0], stderr=streams[1], __stderr__=streams[1])
    with open(request_file) as file:
        request = json.load(file)
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["env"])
    threading.Thread(target=end_with, args=[request["server"]], daemon=True).start()
    shell.run(request["connection_file"])


def main() -> None:
    channel = socket.socket(fileno=os.dup(0))
    try:
        warm_up()
    except Exception:  # a library that the user has broken must not take Python with it
        traceback.print_exc()
    gc.freeze()  # or the collector would touch, and so copy, every shared page
    gc.enable()  # it was off for the imports
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while files := socket.recv_fds(channel, 16, 3)[1]:
        if os.fork() == 0:
            become_kernel(channel, *files)
            sys.exit()
        for file in files:
            os.close(file)
