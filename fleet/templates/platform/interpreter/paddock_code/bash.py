"""Bash. The shell is interactive, since only such a shell survives an interrupt."""

import os
import shlex

from . import events
from .events import Cell, Emit, Event
from .kernel import ChildKernel

# Each prompt reports how the last cell ended. An interrupt that comes late makes
# one more prompt, hence the number. "set -e" holds for one cell, and the trap
# has it end that cell, as an interrupt would, rather than the shell.
SETUP = r"""PS1= PS2=; unset HISTFILE; export -n PS1 PS2; __cell=0 __failed=; \
__report() { builtin printf '{"cell":%d,"status":%d}\n' "$__cell" "${__failed:-$?}" >&0; __failed=; builtin set +e; }; \
set -E; trap '{ __last=$?; [[ $- != *e* || $BASHPID != $$ ]] || { set +e; __failed=$__last; builtin kill -INT $$; }; } 2>/dev/null' ERR; \
PROMPT_COMMAND='{ __report; } 2>/dev/null'
"""
INTERRUPTED = 130


def is_name(name: str) -> bool:
    return name.isascii() and name.isidentifier()


class BashKernel(ChildKernel):
    def _command(self, channel: int) -> tuple[list[str], int]:
        self._script = os.memfd_create("cell")
        self._cleanup.callback(os.close, self._script)
        return ["/bin/bash", "--norc", "--noediting", "+H", "+m", "+o", "history", "-i"], channel

    async def _await_ready(self) -> None:
        self._requests.write(SETUP.encode())
        await self._receive()

    async def _execute(self, cell: Cell, emit: Emit) -> Event | None:
        os.ftruncate(self._script, 0)
        os.pwrite(self._script, cell.code.encode(), 0)
        words = [f"{{ __cell={self._count};"]
        for name, value in cell.lasting_env.items():
            if is_name(name):
                words.append(f"unset {name};" if value is None else f"export {name}={shlex.quote(value)};")
        words.append("""builtin echo '{"begun":true}' >&0; } 2>/dev/null;""")
        words += [f"{name}={shlex.quote(value)}" for name, value in cell.env.items() if is_name(name)]
        self._requests.write(f"{' '.join(words)} . /proc/{os.getpid()}/fd/{self._script} </dev/null\n".encode())
        while (reply := await self._receive()).get("cell") != self._count:
            if reply.get("begun"):
                self.begun.set()
        if reply["status"] == INTERRUPTED:
            return events.error("KeyboardInterrupt", "")
        return events.error("ExitStatus", str(reply["status"])) if reply["status"] else None
