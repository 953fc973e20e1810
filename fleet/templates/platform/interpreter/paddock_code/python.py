"""Python: the server's side of an ipykernel, which it speaks to in Jupyter's protocol."""

import asyncio
import json
import os
import secrets
import shutil
import site
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from jupyter_client.asynchronous.client import AsyncKernelClient
from jupyter_client.connect import write_connection_file

from . import events
from .events import Cell, Emit, Event
from .kernel import Kernel, sandbox_env

MAX_ERROR_CHARACTERS = 64 << 10


class Forker:
    """Keeps a process with the libraries imported (warm.py), which every kernel is forked from."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._made_for: list[object] = []
        self._turn = asyncio.Lock()

    async def fork(self, request: dict[str, object], outputs: list[int]) -> int:
        async with self._turn:
            # After a package was installed, a new kernel must import afresh.
            env = sandbox_env()
            folders = [site.getusersitepackages(), *site.getsitepackages()]
            wanted: list[object] = [os.stat(folder).st_mtime_ns for folder in folders if os.path.isdir(folder)]
            wanted.append({name: value for name, value in env.items() if name.startswith("PYTHON")})
            if not self._process or self._process.poll() is not None or wanted != self._made_for:
                self._replace(env)
                self._made_for = wanted
            with open(os.memfd_create("request"), "w+") as file:
                json.dump(request, file)
                file.seek(0)
                socket.send_fds(self._channel, [b"fork"], [file.fileno(), *outputs])
            if reply := await asyncio.get_running_loop().sock_recv(self._channel, 32):
                return int(reply)
            raise OSError("Python ended while it imported ipykernel")

    def _replace(self, env: dict[str, str]) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
            self._channel.close()
        self._channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._channel.setblocking(False)
        program = f"import gc, sys; gc.disable(); sys.path.append({str(Path(__file__).parents[1])!r}); import paddock_code.warm as warm; warm.main()"
        with theirs:
            self._process = subprocess.Popen([sys.executable, "-P", "-c", program], stdin=theirs, env=env)


forker = Forker()


class PythonKernel(Kernel):
    async def _spawn(self, cwd: str) -> int:
        folder = tempfile.mkdtemp(prefix="kernel-", dir="/dev/shm")
        self._cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
        file, _ = write_connection_file(f"{folder}/connection.json", ip=f"{folder}/socket", transport="ipc", key=secrets.token_hex().encode())
        self._client = AsyncKernelClient(connection_file=file)
        self._client.load_connection_file()
        request: dict[str, object] = {"connection_file": file, "cwd": cwd, "env": self._env, "server": os.getpid()}
        return await forker.fork(request, [self._stdout.writer, self._stderr.writer])

    async def _await_ready(self) -> None:
        self._client.start_channels(stdin=False, hb=False, control=False)
        self._cleanup.callback(self._client.context.destroy, linger=0)
        await self._client.wait_for_ready()

    async def _execute(self, cell: Cell, emit: Emit) -> Event | None:
        content = {"code": cell.code, "silent": False, "allow_stdin": False, "stop_on_error": False}
        request = self._client.session.msg("execute_request", content, metadata={"env": cell.env, "lasting_env": cell.lasting_env})
        self._client.shell_channel.send(request)
        while True:
            message = await self._client.get_iopub_msg()
            if message["parent_header"].get("msg_id") != request["msg_id"]:
                continue
            match message["msg_type"]:
                case "cell_begun":
                    self.begun.set()
                case "execute_result" | "display_data" | "update_display_data" as kind:
                    emit(events.result(message["content"]["data"], kind == "execute_result"))
                case "status" if message["content"]["execution_state"] == "idle":
                    break
        # The reply was sent before that status, unless an interrupt struck the kernel's own code.
        try:
            async with asyncio.timeout(5):
                while (reply := await self._client.get_shell_msg())["parent_header"].get("msg_id") != request["msg_id"]:
                    pass
        except TimeoutError:
            return events.error("KeyboardInterrupt", "")
        outcome = reply["content"]
        if outcome["status"] == "ok":
            return None
        traceback = "\n".join(outcome.get("traceback", []))
        return events.error(outcome.get("ename", ""), outcome.get("evalue", "")[:MAX_ERROR_CHARACTERS], traceback[-MAX_ERROR_CHARACTERS:])
