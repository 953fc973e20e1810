"""Forks, snapshots, lists, the two kinds of pause, and traffic."""

import uuid

import httpx
from common import equal, eventually, raises
from e2b import Sandbox, SandboxException, SandboxQuery, SandboxState

metadata = {"run": str(uuid.uuid4())}
SERVER = """python3 -c '
import http.server as h
class Echo(h.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200); self.end_headers(); self.wfile.write(self.headers["Host"].encode())
h.HTTPServer(("127.0.0.1", 8000), Echo).serve_forever()'"""


def visit(sandbox, token=None):
    return httpx.get(f"https://{sandbox.get_host(8000)}", headers={"e2b-traffic-access-token": token} if token else {}, timeout=120)


def in_memory(sandbox):
    return sandbox.files.exists("/dev/shm/mark")


def listed(**options):
    query = SandboxQuery(metadata=metadata, **options.pop("query", {}))
    pages = Sandbox.list(query, limit=1, **options)
    found = []
    while pages.has_next:
        found += [info.sandbox_id for info in pages.next_items()]
    return found


parent = Sandbox.create(
    timeout=1800,
    metadata=metadata,
    network={"allow_public_traffic": False, "mask_request_host": "masked:${PORT}"},
    lifecycle={"on_timeout": "pause", "auto_resume": True},
)
parent.files.write_files([{"path": "kept", "data": "on disk"}, {"path": "/dev/shm/mark", "data": "in memory"}])
parent.commands.run(SERVER, background=True, timeout=0).disconnect()
equal(eventually(lambda: (reply := visit(parent, parent.traffic_access_token)).is_success and reply.text), "masked:8000")
equal(visit(parent).status_code, 403)

(child,) = parent.fork(timeout=600)
assert child.get_info().end_at < parent.get_info().end_at
equal([visit(child, token).status_code for token in (child.traffic_access_token, parent.traffic_access_token, None)], [200, 403, 403])
equal(listed(), [child.sandbox_id, parent.sandbox_id])
equal(listed(order="asc"), [parent.sandbox_id, child.sandbox_id])
equal(listed(query={"started_after": child.get_info().started_at, "template": "base"}), [child.sandbox_id])
equal(listed(query={"template": "another"}), [])
child.kill()
gone = visit(child).json()
equal((gone["code"], gone["message"], gone["sandboxId"]), (502, "The sandbox was not found", child.sandbox_id))

# A timeout pauses it, and traffic resumes it.
parent.set_timeout(0)
eventually(lambda: parent.get_info().state == SandboxState.PAUSED)
name = metadata["run"]
whole = parent.create_snapshot(name=name)
parent.set_paused_retention(3600)
assert parent.get_info().paused_expires_at
equal(visit(parent, parent.traffic_access_token).text, "masked:8000")
equal(parent.get_info().state, SandboxState.RUNNING)
disk = parent.create_snapshot(mode="filesystem")
parent.kill()

equal([s.snapshot_id for s in Sandbox.list_snapshots(sandbox_id=parent.sandbox_id).next_items()], [disk.snapshot_id, whole.snapshot_id])
copy = Sandbox.create(name, lifecycle={"on_timeout": {"action": "pause", "mode": "filesystem"}})
equal((in_memory(copy), visit(copy).status_code), (True, 200))
copy.set_timeout(0)
eventually(lambda: copy.get_info().state == SandboxState.PAUSED)
copy.connect(request_timeout=240)
equal((in_memory(copy), copy.files.read("kept")), (False, "on disk"))
copy.pause(mode="filesystem")
with raises(SandboxException, "without its memory"):
    copy.fork()
copy.kill()

booted = Sandbox.create(disk.snapshot_id, request_timeout=240)
equal((in_memory(booted), booted.files.read("kept")), (False, "on disk"))
booted.kill()
equal([Sandbox.delete_snapshot(ref) for ref in (name, whole.snapshot_id, disk.snapshot_id)], [True, False, True])
