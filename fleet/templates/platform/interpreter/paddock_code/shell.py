"""Sets up ipykernel, in the kernel's own process."""

import contextlib
import functools
import os
import random
import subprocess
import sys
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import cast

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


def run_command(shell: ZMQInteractiveShell, command: str) -> None:
    """Runs a "!" line with no terminal. Unlike IPython's own way, it lets an interrupt end the cell."""
    sys.stdout.flush()
    shell.user_ns["_exit_code"] = subprocess.call(["/bin/bash", "-c", shell.var_expand(command, depth=1)])


def prepare_libraries(shell: ZMQInteractiveShell) -> None:
    with contextlib.suppress(Exception):  # a library that the user has broken must not take Python with it
        sys.modules["pandas"].set_option("display.max_columns", 20)  # as in a notebook
        shell.enable_matplotlib("inline")
        formats.show_saved_images()


@contextlib.contextmanager
def absent(module: str) -> Iterator[None]:
    sys.modules[module] = cast(ModuleType, None)
    try:
        yield
    finally:
        del sys.modules[module]


def run(connection_file: str) -> None:
    config = Config()
    config.HistoryManager.enabled = False
    config.InteractiveShell.colors = "NoColor"
    # Output goes to the real stdout and stderr, in order with that of child processes.
    app = IPKernelApp.instance(config=config, connection_file=connection_file, outstream_class=None, parent_handle=0)
    # ipykernel would import its debugger, which nothing can reach and which takes most of a start.
    with absent("debugpy"):
        app.initialize([])
    app.iopub_thread.socket.setsockopt(zmq.XPUB_NODROP, 1)
    app.shell.system = functools.partial(run_command, app.shell)
    formats.extend(app.shell.display_formatter)
    prepare_libraries(app.shell)
    app.shell.events.register("pre_run_cell", CellHooks(app).before)
    app.start()
