"""JavaScript and TypeScript, which kernel.js runs in Node.js."""

import json
import subprocess
from pathlib import Path

from .events import Cell, Emit, Event
from .kernel import ChildKernel


class JavaScriptKernel(ChildKernel):
    language = "javascript"

    def _command(self, channel: int) -> tuple[list[str], int]:
        script = str(Path(__file__).with_name("kernel.js"))
        return ["/usr/bin/node", "--disable-warning=ExperimentalWarning", script, str(channel), self.language], subprocess.DEVNULL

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
