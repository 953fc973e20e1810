"""JavaScript and TypeScript, which kernel.js runs in Node.js."""

import asyncio
import json
import subprocess
from pathlib import Path

from .events import Cell, Emit, Event
from .kernel import ChildKernel

# A signal ends whatever JavaScript is running, Node.js's own too. So only a cell that has not heeded a request by then gets one.
SIGNAL_AFTER_SECONDS = 1


class JavaScriptKernel(ChildKernel):
    language = "javascript"

    def _command(self, channel: int) -> tuple[list[str], int]:
        script = str(Path(__file__).with_name("kernel.js"))
        return ["/usr/bin/node", "--disable-warning=ExperimentalWarning", script, str(channel), self.language], subprocess.DEVNULL

    def interrupt(self) -> None:
        self._requests.write(b'{"interrupt":true}\n')
        asyncio.get_running_loop().call_later(SIGNAL_AFTER_SECONDS, self._signal_cell, self._count)

    def _signal_cell(self, count: int) -> None:
        if self.busy and self._count == count:
            super().interrupt()

    async def _execute(self, cell: Cell, emit: Emit) -> Event | None:
        self._requests.write(json.dumps(vars(cell)).encode() + b"\n")
        while (outcome := await self._receive()).get("begun"):
            self.begun.set()
        if outcome.get("type") == "error":
            return outcome
        if outcome:
            emit(outcome)
        return None


class TypeScriptKernel(JavaScriptKernel):
    language = "typescript"
