#!/usr/bin/env python3
"""A tour of Paddock's API with Python's standard library.

Set PADDOCK_URL and PADDOCK_API_KEY. It exits non-zero if an answer is not as expected.
"""

import base64
import json
import os
import sys
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack
from http.client import HTTPResponse
from typing import Any

Json = dict[str, Any]

WAIT_SECONDS = 300


def setting(name: str) -> str:
    return os.environ.get(name) or sys.exit(f"set {name}")


def request(method: str, path: str, body: Json | bytes | None = None) -> HTTPResponse:
    """Send JSON or raw bytes, and return the open reply."""
    headers = {
        "Authorization": f"Bearer {setting('PADDOCK_API_KEY')}",
        "Prefer": f"wait={WAIT_SECONDS}",
        "Content-Type": "application/octet-stream" if isinstance(body, bytes) else "application/json",
    }
    data = json.dumps(body).encode() if isinstance(body, dict) else body
    url = setting("PADDOCK_URL").rstrip("/") + path
    try:
        reply: HTTPResponse = urllib.request.urlopen(
            urllib.request.Request(url, data, headers, method=method), timeout=WAIT_SECONDS + 60
        )
    except urllib.error.HTTPError as error:
        sys.exit(f"{method} {path}: {error.code} {error.read().decode(errors='replace')}")
    except urllib.error.URLError as error:
        sys.exit(f"{method} {url}: {error.reason}")
    return reply


def call(method: str, path: str, body: Json | bytes | None = None) -> Json:
    with request(method, path, body) as reply:
        result: Json = json.load(reply)
    return result


def operate(method: str, path: str, body: Json | None = None) -> Json:
    """Make a lifecycle call, and return its operation once that has succeeded."""
    operation = call(method, path, body)
    while operation["state"] in ("pending", "running"):
        operation = call("GET", f"/v1/operations/{operation['id']}")
    if operation["state"] != "succeeded":
        sys.exit(f"{method} {path}: {operation['error']}")
    return operation


def run(sandbox: str, command: str) -> str:
    result = call("POST", f"/v1/sandboxes/{sandbox}/exec", {"command": command})
    if result["exit_code"] != 0:
        sys.exit(f"{command}: {result}")
    return str(result["stdout"])


def file_path(sandbox: str, path: str) -> str:
    return f"/v1/sandboxes/{sandbox}/files?{urllib.parse.urlencode({'path': path})}"


def download(sandbox: str, path: str) -> bytes:
    with request("GET", file_path(sandbox, path)) as reply:
        return reply.read()


def events(sandbox: str, process: str) -> Iterator[tuple[str, Json]]:
    """Yield the name and data of each server-sent event, as it comes."""
    with request("GET", f"/v1/sandboxes/{sandbox}/processes/{process}/events") as reply:
        event = ""
        for line in reply:
            name, _, value = line.decode().partition(":")
            if name == "event":
                event = value.strip()
            elif name == "data":
                yield event, json.loads(value)


def stream(sandbox: str, command: str) -> tuple[bytes, int]:
    """Start a process, and return its exact output and its exit code."""
    process = call("POST", f"/v1/sandboxes/{sandbox}/processes", {"command": command})
    output = b""
    for event, data in events(sandbox, process["id"]):
        if event == "stdout":
            output += base64.b64decode(data["data"])
        elif event == "exit":
            return output, data["exit_code"]
        elif event == "error":
            sys.exit(f"{command}: {data}")
    sys.exit(f"{command}: the stream ended before the exit")


def state(sandbox: str) -> str:
    return str(call("GET", f"/v1/sandboxes/{sandbox}")["state"])


def expect(what: str, got: object, want: object) -> None:
    if got != want:
        sys.exit(f"{what}: got {got!r}, want {want!r}")
    print(f"ok: {what}")


def main() -> None:
    with ExitStack() as deletes:
        sandbox = operate("POST", "/v1/sandboxes", {"labels": {"example": "python"}})["sandbox_id"]
        deletes.callback(operate, "DELETE", f"/v1/sandboxes/{sandbox}")
        expect("create", state(sandbox), "running")
        expect("exec", run(sandbox, "echo $((6 * 7))"), "42\n")

        # Send a file, change it in the sandbox, and fetch the result.
        expect("upload", call("PUT", file_path(sandbox, "in.txt"), b"hello\n")["size"], 6)
        run(sandbox, "tr a-z A-Z < in.txt > out.txt")
        expect("download", download(sandbox, "out.txt"), b"HELLO\n")

        expect("stream", stream(sandbox, "for i in 1 2 3; do echo $i; sleep 0.1; done; exit 7"), (b"1\n2\n3\n", 7))

        # The child starts with the parent's files and processes, then goes its own way.
        child = operate("POST", f"/v1/sandboxes/{sandbox}/fork", {"count": 1})["result"]["sandbox_ids"][0]
        deletes.callback(operate, "DELETE", f"/v1/sandboxes/{child}")
        expect("fork", run(child, "cat out.txt && echo child > out.txt"), "HELLO\n")
        expect("parent unchanged", download(sandbox, "out.txt"), b"HELLO\n")

    expect("delete", [state(sandbox), state(child)], ["deleted", "deleted"])


if __name__ == "__main__":
    main()
