"""Starts the interpreter once, as the template does, and speaks to it as E2B's clients do."""

import http.client
import json
import os
import subprocess
import time
import unittest
from pathlib import Path

PATIENCE = 200
LOG = Path("/tmp/start.log")


def eventually(check):
    deadline = time.monotonic() + PATIENCE
    while not check():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)


def ready():
    return subprocess.run(os.environ["READY"], shell=True, capture_output=True).returncode == 0


def set_sandbox_env(env):
    Path("/run/paddock/sandbox.json").write_text(json.dumps({"version": 1, "hostname": "test", "env": env}))


def send(method, path, body=None):
    connection = http.client.HTTPConnection("127.0.0.1", 49999, timeout=PATIENCE)
    connection.request(method, path, body if isinstance(body, bytes | None) else json.dumps(body), {"Connection": "close"})
    return connection.getresponse()


def call(method, path, body=None):
    with send(method, path, body) as reply:
        return reply.status, json.load(reply)


class Cell:
    """A cell that has been sent. Its output is complete after finish."""

    def __init__(self, code, **fields):
        self.reply = send("POST", "/execute", {"code": code} | fields)
        assert self.reply.status == 200, self.reply.read()
        self.events = []

    def until(self, kind):
        while not self.of(kind):
            self.events.append(json.loads(self.reply.readline(), parse_constant=lambda word: 1 / 0))
        return self

    def finish(self):
        with self.reply:
            self.until("end_of_execution")
            assert self.reply.read() == b""
        self.stdout, self.stderr = ("".join(event["text"] for event in self.of(stream)) for stream in ("stdout", "stderr"))
        self.results = self.of("result")
        self.text = next((result["text"] for result in self.results if result["is_main_result"]), None)
        (self.error,) = self.of("error") or [None]
        return self

    def of(self, kind):
        return [event for event in self.events if event["type"] == kind]


class Case(unittest.TestCase):
    maxDiff = None

    def ok(self, code, **fields):
        cell = Cell(code, **fields).finish()
        self.assertIsNone(cell.error, cell.stderr)
        return cell

    def fails(self, name, code, **fields):
        cell = Cell(code, **fields).finish()
        self.assertEqual((cell.error or {}).get("name"), name, cell.events)
        return cell

    def context(self, **fields):
        status, made = call("POST", "/contexts", fields)
        self.assertEqual(status, 200, made)
        self.addCleanup(call, "DELETE", "/contexts/" + made["id"])
        return made["id"]


def started():
    assert "Traceback" not in LOG.read_text(), LOG.read_text()
    return ready()


with LOG.open("w") as log:
    server = subprocess.Popen(os.environ["START"], shell=True, stdout=log, stderr=log)
eventually(started)
