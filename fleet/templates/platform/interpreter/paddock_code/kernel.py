"""What the kernels of all languages share: a process group, its output and its death."""

import asyncio
import codecs
import contextlib
import json
import os
import signal
import socket
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Awaitable
from pathlib import Path

from . import events
from .events import Cell, Emit, Event, Json

# The agent keeps the sandbox's variables here. They are not known yet when the server starts.
SANDBOX_FILE = Path("/run/paddock/sandbox.json")
START_SECONDS = 600
PIPE_BYTES = 1 << 20  # the most that a pipe can hold
MAX_MESSAGE_BYTES = 64 << 20


class KernelDied(Exception):
    pass


async def first_of(*awaitables: Awaitable[object], timeout: float | None = None) -> bool:
    """Waits for one and cancels the rest. False means that the time ran out."""
    futures = [asyncio.ensure_future(awaitable) for awaitable in awaitables]
    done, pending = await asyncio.wait(futures, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
    for future in pending:
        future.cancel()
    return bool(done)


def sandbox_env() -> dict[str, str]:
    try:
        return os.environ | dict(json.loads(SANDBOX_FILE.read_bytes())["env"] or {})
    except (OSError, ValueError, KeyError):
        return dict(os.environ)


def oom_kills() -> int:
    return int(Path("/proc/vmstat").read_text().partition("\noom_kill ")[2].split()[0])


class Pipe:
    """A kernel's stdout or stderr. What it writes between cells is dropped."""

    def __init__(self, name: str) -> None:
        self.emit: Emit = lambda _: None
        self._name = name
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._reader, self.writer = os.pipe()
        os.set_blocking(self._reader, False)
        asyncio.get_running_loop().add_reader(self._reader, self.drain)

    def drain(self) -> None:
        if self._reader >= 0:
            with contextlib.suppress(BlockingIOError):
                if text := self._decoder.decode(os.read(self._reader, PIPE_BYTES)):
                    self.emit(events.output(self._name, text))

    def close(self) -> None:
        self.drain()
        asyncio.get_running_loop().remove_reader(self._reader)
        os.close(self._reader)
        os.close(self.writer)
        self._reader = -1


class Kernel(ABC):
    def __init__(self) -> None:
        # Its result says what happened, once the process has ended.
        self.death: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self.busy = False
        # Set once an interrupt would reach the cell.
        self.begun = asyncio.Event()
        self._stdout, self._stderr = Pipe("stdout"), Pipe("stderr")
        self._cleanup = contextlib.ExitStack()
        self._cleanup.callback(self._stdout.close)
        self._cleanup.callback(self._stderr.close)
        self._pid = 0
        self._killed_because = ""
        self._env = sandbox_env()
        self._oom_kills = oom_kills()
        self._count = 0

    @abstractmethod
    async def _spawn(self, cwd: str) -> int:
        """Starts the leader of a new process group, and returns its ID."""

    @abstractmethod
    async def _await_ready(self) -> None: ...

    @abstractmethod
    async def _execute(self, cell: Cell, emit: Emit) -> Event | None:
        """Emits the cell's results, and returns its error."""

    def _exit_status(self) -> int | None:
        """Reaps the process, if it is our child."""
        return None

    async def start(self, cwd: str) -> None:
        complaints: list[str] = []
        self._stderr.emit = lambda event: complaints.append(str(event["text"]))
        try:
            self._pid = await self._spawn(cwd)
            ended = os.pidfd_open(self._pid)
        except OSError as failure:
            self._cleanup.close()
            raise KernelDied(f"the kernel could not start: {failure}") from None
        loop = asyncio.get_running_loop()
        loop.add_reader(ended, self._bury)
        self._cleanup.callback(os.close, ended)
        self._cleanup.callback(loop.remove_reader, ended)
        with contextlib.suppress(OSError):  # when memory runs out, a kernel goes before the server
            Path(f"/proc/{self._pid}/oom_score_adj").write_text("300")
        if self._killed_because:
            self.kill(self._killed_because)
        timer = loop.call_later(START_SECONDS, self.kill, "it took too long to start")
        try:
            await self._while_alive(self._await_ready())
        except KernelDied as death:
            raise KernelDied(f"{death}. {''.join(complaints)[-2000:]}".strip()) from None
        finally:
            timer.cancel()
            self._direct_output(lambda _: None)

    async def run(self, cell: Cell, emit: Emit) -> Event | None:
        env = sandbox_env()
        cell.lasting_env = {name: env.get(name) for name in self._env | env if env.get(name) != self._env.get(name)}
        self._env, self._oom_kills = env, oom_kills()
        self._count += 1
        emit({"type": "number_of_executions", "execution_count": self._count})
        self.busy = True
        self.begun.clear()
        self._direct_output(emit)
        try:
            return await self._while_alive(self._execute(cell, emit))
        finally:
            self.busy = False
            self._direct_output(lambda _: None)

    def interrupt(self) -> None:
        self._signal(signal.SIGINT)

    def kill(self, why: str) -> None:
        self._killed_because = why
        self._signal(signal.SIGKILL)

    def _signal(self, number: int) -> None:
        if self._pid and not self.death.done():
            with contextlib.suppress(OSError):
                os.killpg(self._pid, number)

    def _direct_output(self, emit: Emit) -> None:
        for pipe in self._stdout, self._stderr:
            pipe.drain()
            pipe.emit = emit

    async def _while_alive[T](self, awaitable: Awaitable[T]) -> T:
        work = asyncio.ensure_future(awaitable)
        await asyncio.wait([work, self.death], return_when=asyncio.FIRST_COMPLETED)
        if work.done() and not work.cancelled():
            if (failure := work.exception()) is None:
                return work.result()
            # A broken connection is most often the first sign of a death.
            if not (await asyncio.wait([self.death], timeout=2))[0]:
                self.kill(f"it answered wrongly ({failure!r})")
        work.cancel()
        raise KernelDied(await self.death)

    def _bury(self) -> None:
        self._signal(signal.SIGKILL)  # what it left running
        status = self._exit_status()
        self._cleanup.close()
        if self._killed_because:
            what = f"was killed because {self._killed_because}"
        elif status is not None and status >= 0:
            what = f"exited with code {status}"
        elif oom_kills() > self._oom_kills:
            what = "was killed because the sandbox ran out of memory"
        else:
            what = "ended"
        self.death.set_result(f"the kernel {what}; the context's state is lost")


class ChildKernel(Kernel):
    """A kernel that is our child, and answers in lines of JSON on a socket."""

    @abstractmethod
    def _command(self, channel: int) -> tuple[list[str], int]:
        """Returns the arguments and the stdin of a process that has channel open."""

    async def _spawn(self, cwd: str) -> int:
        ours, theirs = socket.socketpair()
        self._replies, self._requests = await asyncio.open_connection(sock=ours, limit=MAX_MESSAGE_BYTES)
        self._cleanup.callback(self._requests.close)
        with theirs:
            arguments, stdin = self._command(theirs.fileno())
            self._process = subprocess.Popen(
                arguments,
                stdin=stdin,
                stdout=self._stdout.writer,
                stderr=self._stderr.writer,
                pass_fds=[] if stdin == theirs.fileno() else [theirs.fileno()],
                cwd=cwd,
                env=self._env,
                start_new_session=True,
            )
        return self._process.pid

    def _exit_status(self) -> int | None:
        return self._process.wait()

    async def _await_ready(self) -> None:
        await self._receive()

    async def _receive(self) -> dict[str, Json]:
        return dict(json.loads(await self._replies.readline()))
