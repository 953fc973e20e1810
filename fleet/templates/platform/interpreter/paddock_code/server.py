"""The interpreter's HTTP routes, which E2B's clients and Paddock's server both call."""

import asyncio
import json
import sys
from types import TracebackType

from tornado.web import Application, RequestHandler

from . import events
from .contexts import Contexts, Run
from .events import Cell, Event, Json, Refusal

MAX_BODY_BYTES = 8 << 20
MAX_OUTPUT_BYTES = 32 << 20
KEEPALIVE_SECONDS = 5


def invalid(message: str) -> Refusal:
    return Refusal(400, "invalid_request", message)


def is_text(value: object) -> bool:
    """Whether value can be passed to a program."""
    try:
        return isinstance(value, str) and b"\0" not in value.encode()
    except UnicodeEncodeError:
        return False


class Body:
    """A request's JSON. A field that is null counts as absent."""

    def __init__(self, raw: bytes) -> None:
        try:
            fields = json.loads(raw or b"{}")
        except (ValueError, RecursionError):
            fields = None
        if not isinstance(fields, dict):
            raise invalid("the body must be a JSON object")
        self.fields: dict[str, Json] = {name: value for name, value in fields.items() if value is not None}

    def text(self, name: str) -> str:
        value = self.fields.get(name, "")
        if not is_text(value):
            raise invalid(f"{name} must be text with no NUL")
        return str(value)

    def env(self, name: str) -> dict[str, str]:
        value = self.fields.get(name, {})
        if not isinstance(value, dict) or not all(k and "=" not in k and is_text(k) and is_text(v) for k, v in value.items()):
            raise invalid(f"{name} must map names with no = to text with no NUL")
        return value

    def seconds(self, name: str) -> float | None:
        value = self.fields.get(name)
        if value is None or isinstance(value, int | float) and 0 < value < 1e9:
            return value
        raise invalid(f"{name} must be a positive number")


class Route(RequestHandler):
    def initialize(self, contexts: Contexts) -> None:
        self.contexts = contexts

    def reply(self, value: Json) -> None:
        self.set_header("Content-Type", "application/json")
        self.finish(json.dumps(value))

    def log_exception(self, typ: type[BaseException] | None, value: BaseException | None, tb: TracebackType | None) -> None:
        if not isinstance(value, Refusal):
            super().log_exception(typ, value, tb)

    def write_error(self, status_code: int, **details: tuple[type, BaseException, TracebackType]) -> None:
        cause = details["exc_info"][1] if "exc_info" in details else None
        refusal = cause if isinstance(cause, Refusal) else Refusal(status_code, "failed", str(cause))
        self.set_status(refusal.status)
        self.reply({"code": refusal.status, "reason": refusal.reason, "message": str(refusal)})


class Health(Route):
    def get(self) -> None:
        self.reply("OK")


class AllContexts(Route):
    def get(self) -> None:
        self.reply([context.describe() for context in self.contexts.by_id.values()])

    async def post(self) -> None:
        body = Body(self.request.body)
        self.reply((await self.contexts.create(body.text("language"), body.text("cwd"))).describe())


class OneContext(Route):
    def delete(self, context_id: str) -> None:
        self.contexts.remove(context_id)
        self.reply({})


class Restart(Route):
    async def post(self, context_id: str) -> None:
        await self.contexts.find(context_id).restart()
        self.reply({})


class Interrupt(Route):
    def post(self, context_id: str) -> None:
        self.contexts.find(context_id).interrupt()
        self.reply({})


class Execute(Route):
    run: Run | None = None
    sent_bytes = 0
    truncated = False

    async def post(self) -> None:
        body = Body(self.request.body)
        if "code" not in body.fields:
            raise invalid("code is missing")
        context = self.contexts.choose(body.text("context_id"), body.text("language"))
        self.run = Run(Cell(body.text("code"), body.env("env_vars")), self.emit, body.seconds("timeout_seconds"))
        self.set_header("Content-Type", "application/x-ndjson")
        self.flush()
        running = asyncio.create_task(context.run(self.run))
        while not (await asyncio.wait([running], timeout=KEEPALIVE_SECONDS))[0]:
            self.emit({"type": "keepalive"})
        if failure := running.exception():
            self.emit(events.error("InterpreterError", repr(failure)))
        self.emit({"type": "end_of_execution", "truncated": self.truncated})

    def on_connection_close(self) -> None:
        if self.run:
            self.run.stop.set()

    def emit(self, event: Event) -> None:
        """Never waits for the client, so what one cell may send is bounded."""
        is_output = event["type"] in ("stdout", "stderr", "result")
        if is_output and self.truncated:
            return
        line = json.dumps(event)
        self.sent_bytes += len(line)
        if is_output and self.sent_bytes > MAX_OUTPUT_BYTES:
            self.truncated = True
            line = json.dumps(events.output("stderr", f"[The rest is dropped: a cell may send {MAX_OUTPUT_BYTES >> 20} MiB.]\n"))
        self.write(line + "\n")
        self.flush()


async def serve(port: int) -> None:
    contexts = Contexts()
    await contexts.find("python").restart()
    routes: dict[str, type[Route]] = {
        "/health": Health,
        "/execute": Execute,
        "/contexts": AllContexts,
        "/contexts/([^/]+)": OneContext,
        "/contexts/([^/]+)/restart": Restart,
        "/contexts/([^/]+)/interrupt": Interrupt,
    }
    app = Application([(path, route, {"contexts": contexts}) for path, route in routes.items()], log_function=lambda _: None)
    app.listen(port, "127.0.0.1", max_body_size=MAX_BODY_BYTES)
    await asyncio.Event().wait()


def main() -> None:
    asyncio.run(serve(int(sys.argv[1])))
