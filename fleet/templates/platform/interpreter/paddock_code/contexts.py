"""A context runs cells one after another in one kernel, which it replaces if it dies."""

import asyncio
import os
import secrets
from dataclasses import dataclass, field

from . import events
from .bash import BashKernel
from .events import Cell, Emit, Event, Json, Refusal
from .javascript import JavaScriptKernel, TypeScriptKernel
from .kernel import Kernel, KernelDied, first_of
from .python import PythonKernel

KERNELS: dict[str, type[Kernel]] = {
    "python": PythonKernel,
    "javascript": JavaScriptKernel,
    "typescript": TypeScriptKernel,
    "bash": BashKernel,
}
ALIASES = {"": "python", "py": "python", "js": "javascript", "ts": "typescript", "sh": "bash"}

# Besides the one that each language has from the start.
MAX_CONTEXTS = 16
MAX_WAITING_CELLS = 64
# A cell that is to stop is interrupted this many times, this far apart. Then its kernel is killed.
INTERRUPTS = 4
INTERRUPT_SECONDS = 5


@dataclass
class Run:
    cell: Cell
    emit: Emit
    # Includes the wait for earlier cells.
    timeout: float | None
    stop: asyncio.Event = field(default_factory=asyncio.Event)


class Context:
    def __init__(self, context_id: str, language: str, cwd: str) -> None:
        self.id, self.language, self.cwd = context_id, language, cwd
        self.removed = False
        self._kernel: Kernel | None = None
        self._turn = asyncio.Lock()
        self._current: Run | None = None
        self._waiting = 0

    def describe(self) -> Json:
        return {"id": self.id, "language": self.language, "cwd": self.cwd}

    def interrupt(self) -> None:
        if self._current:
            self._current.stop.set()

    def kill(self, why: str) -> None:
        if self._kernel:
            self._kernel.kill(why)
        self._kernel = None

    async def restart(self) -> None:
        self.kill("the context was restarted")
        try:
            async with self._turn:
                await self._live_kernel()
        except KernelDied as death:
            raise Refusal(409, "kernel_failed", str(death)) from None

    async def run(self, run: Run) -> None:
        """Reports at most one error, after the cell's output."""
        if self._waiting >= MAX_WAITING_CELLS:
            return run.emit(events.error("ContextBusy", f"{MAX_WAITING_CELLS} cells are already waiting in this context"))
        self._waiting += 1
        work = asyncio.create_task(self._run_in_turn(run))
        work.add_done_callback(self._count_out)
        timed_out = not await first_of(asyncio.shield(work), run.stop.wait(), timeout=run.timeout)
        if not work.done():
            run.stop.set()
            await self._stop(run, work)
        failure = events.error("KeyboardInterrupt", "") if work.cancelled() else work.result()
        if timed_out and failure:
            note = f", and {failure['value']}" if failure["name"] == "KernelDied" else ""
            failure = events.error("TimeoutError", f"the cell was stopped after {run.timeout:g} s{note}", str(failure["traceback"]))
        if failure:
            run.emit(failure)

    def _count_out(self, _: object) -> None:
        self._waiting -= 1

    async def _stop(self, run: Run, work: asyncio.Task[Event | None]) -> None:
        if self._current is not run:
            work.cancel()
        elif (kernel := self._kernel) and kernel.busy:
            await first_of(asyncio.shield(work), kernel.begun.wait(), timeout=INTERRUPT_SECONDS)
            for _ in range(INTERRUPTS):
                if not work.done():
                    kernel.interrupt()
                    await asyncio.wait([work], timeout=INTERRUPT_SECONDS)
            if not work.done():
                kernel.kill("it did not heed an interrupt")
        await asyncio.wait([work])

    async def _run_in_turn(self, run: Run) -> Event | None:
        async with self._turn:
            self._current = run
            try:
                if self._kernel and self._kernel.death.done():
                    run.emit(events.output("stderr", f"[Since the last cell, {self._kernel.death.result()}.]\n"))
                kernel = await self._live_kernel()
                if run.stop.is_set():
                    return events.error("KeyboardInterrupt", "")
                return await kernel.run(run.cell, run.emit)
            except KernelDied as death:
                self._kernel = None
                return events.error("KernelDied", str(death))
            finally:
                self._current = None

    async def _live_kernel(self) -> Kernel:
        if self.removed:
            raise KernelDied("the context was removed")
        if self._kernel and not self._kernel.death.done():
            return self._kernel
        self._kernel = kernel = KERNELS[self.language]()
        try:
            await kernel.start(self.cwd)
        except KernelDied:
            self._kernel = None
            raise
        return kernel


def language_named(name: str) -> str:
    language = ALIASES.get(name.lower(), name.lower())
    if language not in KERNELS:
        raise Refusal(400, "unknown_language", f"there is no language {name[:40]!r}; there are {', '.join(KERNELS)}")
    return language


class Contexts:
    def __init__(self) -> None:
        self._home = os.path.expanduser("~")
        self.by_id = {language: Context(language, language, self._home) for language in KERNELS}

    def find(self, context_id: str) -> Context:
        if context := self.by_id.get(ALIASES.get(context_id, context_id)):
            return context
        raise Refusal(404, "context_not_found", "no such context")

    def choose(self, context_id: str, language: str) -> Context:
        context = self.find(context_id or language_named(language))
        if language and language_named(language) != context.language:
            raise Refusal(400, "invalid_request", f"that context runs {context.language}")
        return context

    async def create(self, language: str, cwd: str) -> Context:
        cwd = os.path.normpath(os.path.join(self._home, os.path.expanduser(cwd)))
        context = Context(secrets.token_hex(12), language_named(language), cwd)
        if not os.path.isdir(cwd) or not os.access(cwd, os.X_OK):
            raise Refusal(400, "invalid_request", f"cwd {cwd[:200]!r} is not a folder that the user may enter")
        if len(self.by_id) >= len(KERNELS) + MAX_CONTEXTS:
            raise Refusal(409, "too_many_contexts", f"a sandbox may have {MAX_CONTEXTS} contexts of its own; remove one")
        self.by_id[context.id] = context
        try:
            await context.restart()
        except Refusal:
            self.by_id.pop(context.id, None)
            raise
        return context

    def remove(self, context_id: str) -> None:
        """A language's own context only loses its state."""
        context = self.find(context_id)
        context.kill("the context was removed")
        if context.id not in KERNELS:
            context.removed = True
            del self.by_id[context.id]
