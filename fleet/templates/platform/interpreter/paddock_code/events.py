"""What a cell reports, in the form that goes on the wire."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

type Json = None | bool | int | float | str | Sequence[Json] | Mapping[str, Json]
type Event = dict[str, Json]
type Emit = Callable[[Event], None]

DATA_TYPE = "application/vnd.paddock.data+json"
CHART_TYPE = "application/vnd.paddock.chart+json"

TEXT_FIELDS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/javascript": "javascript",
}
JSON_FIELDS = {"application/json": "json", DATA_TYPE: "data", CHART_TYPE: "chart"}


@dataclass
class Cell:
    code: str
    # Variables for this cell alone.
    env: dict[str, str]
    # Changes to the sandbox's variables that the kernel has yet to hear of. None removes one.
    lasting_env: dict[str, str | None] = field(default_factory=dict)


class Refusal(Exception):
    """A request that cannot be met. The reason is for programs."""

    def __init__(self, status: int, reason: str, message: str) -> None:
        super().__init__(message)
        self.status, self.reason = status, reason


def output(stream: str, text: str) -> Event:
    return {"type": stream, "text": text, "timestamp": time.time_ns()}


def error(name: str, value: str, traceback: str = "") -> Event:
    return {"type": "error", "name": name, "value": value, "traceback": traceback}


def result(bundle: Mapping[str, Json], is_main: bool) -> Event:
    """Converts a bundle of media types, as Jupyter has them."""
    event: Event = {"type": "result", "is_main_result": is_main}
    extra: dict[str, Json] = {}
    for media_type, value in bundle.items():
        if media_type in TEXT_FIELDS and isinstance(value, str):
            event[TEXT_FIELDS[media_type]] = value
        elif media_type in JSON_FIELDS:
            event[JSON_FIELDS[media_type]] = value
        else:
            extra[media_type] = value
    if extra:
        event["extra"] = extra
    return event
