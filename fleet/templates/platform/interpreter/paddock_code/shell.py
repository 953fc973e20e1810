"""Sets up ipykernel, in the kernel's own process."""

import io
import os
import random
import sys
from collections.abc import Mapping

import ipykernel.ipkernel  # noqa: F401 (imported before the fork)
import zmq
from ipykernel.kernelapp import IPKernelApp
from ipykernel.zmqshell import ZMQInteractiveShell
from traitlets.config import Config

from . import formats


def set_env(changes: Mapping[str, str | None]) -> None:
    for name, value in changes.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


class CellHooks:
    """Applies the variables that come in each request's metadata."""

    def __init__(self, app: IPKernelApp) -> None:
        self._app = app
        self._hidden: dict[str, str | None] = {}
        self._request_id = ""

    def before(self, _: object) -> None:
        request = self._app.kernel.get_parent()
        if request["msg_id"] == self._request_id:  # a magic such as %%capture runs a cell within the cell
            return
        if not self._request_id:
            self._reseed()
        self._request_id = request["msg_id"]
        set_env(self._hidden)
        set_env(request["metadata"]["lasting_env"])
        self._hidden = {name: os.environ.get(name) for name in request["metadata"]["env"]}
        set_env(request["metadata"]["env"])
        formats.saved_images.clear()
        self._app.session.send(self._app.iopub_socket, "cell_begun", {}, parent=request)

    @staticmethod
    def _reseed() -> None:
        """Until its first cell, a kernel is the same in every sandbox."""
        random.seed()
        if generator := sys.modules.get("numpy.random"):
            generator.seed()


def prepare_libraries(shell: ZMQInteractiveShell) -> None:
    if "paddock_code.charts" in sys.modules:  # the libraries could be imported
        sys.modules["pandas"].set_option("display.max_columns", 20)  # as in a notebook
        shell.enable_matplotlib("inline")
        formats.show_saved_images()


def run(connection_file: str) -> None:
    config = Config()
    config.HistoryManager.enabled = False
    config.InteractiveShell.colors = "NoColor"
    # Output goes to the real stdout and stderr, in order with that of child processes.
    app = IPKernelApp.instance(config=config, connection_file=connection_file, outstream_class=None, parent_handle=0)
    app.initialize([])
    app.iopub_thread.socket.setsockopt(zmq.XPUB_NODROP, 1)
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(line_buffering=True, write_through=False, errors="backslashreplace")
    app.shell.system = app.shell.system_raw
    formats.extend(app.shell.display_formatter)
    prepare_libraries(app.shell)
    app.shell.events.register("pre_run_cell", CellHooks(app).before)
    app.start()
