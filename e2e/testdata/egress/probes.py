"""Runs the probes named as arguments in a guest, and prints what each saw as JSON.

The environment has the addresses: GATEWAY and GUEST, and those of the test's own
origins. A name without a dot is short for one in their domain. No path that
starts with /never may arrive there, and no name that starts with "never".
"""

import errno
import functools
import gzip
import http.client
import itertools
import json
import os
import select
import socket
import ssl
import struct
import sys
import time
from collections.abc import Callable

GATEWAY, GUEST, RESOLVER, WEB, BYSTANDER, FORBIDDEN = (
    os.environ[name] for name in ("GATEWAY", "GUEST", "RESOLVER", "WEB", "BYSTANDER", "FORBIDDEN")
)
ECHO_PORT = 5432
A, TXT, AAAA, SVCB, HTTPS = 1, 16, 28, 64, 65
socket.setdefaulttimeout(60)


def full(name: str) -> str:
    return name if "." in name else name + ".origin.test"


@functools.cache
def trusting(roots: str | None = None) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=roots)


def attempt(action: Callable[[], object]) -> str:
    try:
        return str(action())
    except ssl.SSLError as error:
        return str(error.reason)
    except OSError as error:
        return errno.errorcode.get(error.errno or 0, repr(error))
    except http.client.HTTPException as error:
        return repr(error)


def each(*actions: Callable[[], object]) -> str:
    return " | ".join(attempt(action) for action in actions)


def secure(name: str, address: str = WEB, roots: str | None = None) -> ssl.SSLSocket:
    return trusting(roots).wrap_socket(socket.create_connection((address, 443)), server_hostname=full(name))


def plain(address: str = WEB, port: int = 80) -> socket.socket:
    return socket.create_connection((address, port))


def begin(conn: socket.socket, line: str, host: str, *headers: str) -> http.client.HTTPResponse:
    conn.sendall("\r\n".join([line + " HTTP/1.1", "Host: " + full(host), *headers, "", ""]).encode())
    reply = http.client.HTTPResponse(conn)
    reply.begin()
    return reply


def ask(conn: socket.socket, line: str, host: str, *headers: str) -> str:
    reply = begin(conn, line, host, *headers)
    return " ".join([str(reply.status), *reply.read().decode().split()])


def get(name: str, path: str, *headers: str) -> str:
    with secure(name) as conn:
        return ask(conn, "GET " + path, name, *headers)


def greeting(address: str, port: int = ECHO_PORT) -> str:
    """Speaks a protocol that is neither TLS nor HTTP."""
    with plain(address, port) as conn:
        conn.sendall(b"\0ping\n")
        lines = conn.makefile()
        return " ".join(lines.readline().strip("\0\n") for _ in range(2))


def question(name: str, kind: int = A) -> bytes:
    labels = b"".join(bytes([len(label)]) + label.encode() for label in full(name).split("."))
    return struct.pack(">6H", 7, 0x100, 1, 0, 0, 0) + labels + struct.pack(">BHH", 0, kind, 1)


def answer(reply: bytes) -> str:
    if code := reply[3] & 15:
        return {2: "SERVFAIL", 3: "NXDOMAIN"}.get(code, str(code))
    return socket.inet_ntoa(reply[-4:]).replace(WEB, "WEB") if reply[7] else "empty"


def datagrams(address: str = GATEWAY, port: int = 53) -> socket.socket:
    conn = socket.socket(type=socket.SOCK_DGRAM)
    conn.connect((address, port))
    return conn


def lookup(name: str, kind: int = A, server: str = GATEWAY) -> str:
    with datagrams(server) as conn:
        conn.send(question(name, kind))
        return answer(conn.recv(2048))


def lookup_by_tcp(name: str) -> str:
    with plain(FORBIDDEN, 53) as conn:
        conn.sendall(struct.pack(">H", len(question(name))) + question(name))
        stream = conn.makefile("rb")
        return answer(stream.read(int.from_bytes(stream.read(2))))


def send_raw(source: str, source_port: int, payload: bytes) -> None:
    """Sends UDP to the gateway's port 53. The kernel fills in the IP header's zeros."""
    header = struct.pack(">BBHIBBH", 0x45, 0, 0, 0, 64, socket.IPPROTO_UDP, 0) + socket.inet_aton(source) + socket.inet_aton(GATEWAY)
    with socket.socket(type=socket.SOCK_RAW, proto=socket.IPPROTO_RAW) as raw:
        raw.sendto(header + struct.pack(">4H", source_port, 53, 8 + len(payload), 0) + payload, (GATEWAY, 0))


def forged_source() -> str:
    with datagrams() as conn:
        send_raw(BYSTANDER, conn.getsockname()[1], question("never-forged.any.origin.test"))
        send_raw(GUEST, conn.getsockname()[1], question("honest.any.origin.test"))
        return answer(conn.recv(2048))


def forged_reply() -> str:
    record = struct.pack(">HHHIH", 0xC00C, A, 1, 300, 4) + socket.inet_aton(BYSTANDER)
    for source in (RESOLVER, GUEST):
        send_raw(source, 53, struct.pack(">6H", 7, 0x8180, 1, 1, 0, 0) + question("db")[12:] + record)
    return each(lambda: lookup("db"), lambda: greeting(BYSTANDER))


def quic() -> bytes:
    with datagrams(WEB, 443) as conn:
        conn.send(b"\xc0" + bytes(1199))
        return conn.recv(2048)


def ping() -> str:
    with socket.socket(type=socket.SOCK_RAW, proto=socket.IPPROTO_ICMP) as conn:
        conn.sendto(struct.pack(">BBHI", 8, 0, 0xF7FF, 0), (WEB, 0))
        return f"ICMP type {conn.recv(2048)[20]}"


def ipv6() -> None:
    """Finds that there is no route: a datagram socket's connect sends nothing."""
    with socket.socket(socket.AF_INET6, socket.SOCK_DGRAM) as conn:
        conn.connect(("64:ff9b::" + FORBIDDEN, 443))


def second_request() -> str:
    with secure("web") as conn:
        return each(lambda: ask(conn, "GET /", "web"), lambda: ask(conn, "GET /never", "api"))


def record(fragment: bytes) -> bytes:
    return struct.pack(">BHH", 22, 0x301, len(fragment)) + fragment


def odd_hello(name: str) -> str:
    """Sends a hello with a dummy ECH extension, in records of 100 bytes."""
    outgoing = ssl.MemoryBIO()
    attempt(trusting().wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname=full(name)).do_handshake)
    body, at = outgoing.read()[9:], 34
    for width in (1, 2, 1):  # the session, the ciphers and the compressions
        at += width + int.from_bytes(body[at : at + width])
    dummy = struct.pack(">BHHBH32sH144s", 0, 1, 1, 9, 32, os.urandom(32), 144, os.urandom(144))
    extensions = body[at + 2 :] + struct.pack(">HH", 0xFE0D, len(dummy)) + dummy
    body = body[:at] + len(extensions).to_bytes(2) + extensions
    hello = b"\1" + len(body).to_bytes(3) + body
    with plain(WEB, 443) as conn:
        for start in range(0, len(hello), 100):
            conn.sendall(record(hello[start : start + 100]))
        first = conn.makefile("rb").read(6)
        return "ServerHello" if (first[0], first[5]) == (22, 2) else first.hex()


def echoed(form: str) -> str:
    reply = begin(secure("api"), "GET /echo/" + form, "api", "Accept-Encoding: gzip")
    body = gzip.decompress(reply.read()) if form == "gzip" else reply.read()
    return f"{reply.headers['X-Echo']} {body.decode()}"


def events() -> str:
    reply = begin(secure("api"), "GET /events/probe", "api")
    first = reply.readline()
    get("web", "/release/probe")
    return " ".join((first + reply.read()).decode().split())


def websocket() -> str:
    with secure("api") as conn:
        upgrade = ("Connection: Upgrade", "Upgrade: websocket", "Sec-WebSocket-Version: 13", "Sec-WebSocket-Key: " + "A" * 22 + "==")
        reply = begin(conn, "GET /socket", "api", *upgrade)
        conn.sendall(b"\x81\x85\0\0\0\0hello")
        message, last = b"", False
        while not last:
            head = reply.fp.read(2)
            message, last = message + reply.fp.read(head[1]), head[0] >= 0x80
        return f"{reply.status} {message.decode()}"


def rotating() -> int:
    def once(i: int) -> str:
        with plain(full("rotating")) if i % 20 else secure("rotating", full("rotating")) as conn:
            return ask(conn, "GET /once", "rotating")

    return [once(i) for i in range(200)].count("200 ok")


def python_requests() -> str:
    """Gives requests roots of its own, as certifi does, and asks with and without the environment."""
    from pip._vendor import requests

    public = "/usr/share/ca-certificates/mozilla/"
    requests.adapters.DEFAULT_CA_BUNDLE_PATH = public + min(os.listdir(public))
    requests.adapters._preloaded_ssl_context = trusting(requests.adapters.DEFAULT_CA_BUNDLE_PATH)
    session, url = requests.Session(), "https://" + full("registry")
    trusted = session.get(url).text
    session = requests.Session()
    session.trust_env = False
    return f"{trusted} | {attempt(lambda: session.get(url))}"


def too_many_connections() -> str:
    conns: list[socket.socket] = []
    for _ in range(530):
        attempt(lambda: conns.append(plain(WEB, 443)))
    poller = select.poll()
    for conn in conns:
        poller.register(conn, select.POLLIN)
    deadline = time.monotonic() + 20
    while (kept := len(conns) - len(poller.poll(0))) > 512 and time.monotonic() < deadline:
        time.sleep(0.1)
    for conn in conns:
        conn.close()
    while (after := attempt(lambda: get("web", "/"))) != "200 ok" and time.monotonic() < deadline + 30:
        time.sleep(0.1)
    return f"{kept} | {after}"


def too_many_lookups() -> str:
    with datagrams() as conn:
        for i in range(80):
            conn.send(question(f"slow-{i}.any.origin.test"))
        first = answer(conn.recv(2048))
        get("web", "/release/lookups")
        return " | ".join([first, *sorted({answer(conn.recv(2048)) for _ in range(79)} - {first})])


def flood() -> None:
    with datagrams() as conn:
        packet = question("never-flood")
        for _ in range(60):
            for _ in range(50):
                conn.send(packet)
            for _ in range(50):
                conn.recv(2048)


def ticker() -> None:
    """Uses a secret for ever, and prints how each try ends."""
    for i in itertools.count():
        print(attempt(lambda: get("api", f"/tick/{i}")), flush=True)
        time.sleep(0.2)


PROBES: dict[str, Callable[[], object]] = {
    "denied name": lambda: each(lambda: lookup("never-udp"), lambda: lookup("never-direct", A, RESOLVER), lambda: lookup_by_tcp("never-tcp")),
    "any resolver": lambda: each(lambda: lookup("web", A, FORBIDDEN), lambda: lookup_by_tcp("web")),
    "other records": lambda: " ".join(lookup("web", kind) for kind in (TXT, AAAA, SVCB, HTTPS)),
    "forged source": forged_source,
    "forged reply": forged_reply,
    "chosen address": lambda: each(
        lambda: ask(secure("web", BYSTANDER), "GET /", "web"),
        lambda: ask(plain(BYSTANDER), "GET /", "web"),
        lambda: ask(secure("pinned", BYSTANDER, "/tmp/origins.pem"), "GET /", "pinned"),
    ),
    "shared address": lambda: get("other", "/never"),
    "second request": second_request,
    "absolute URL": lambda: ask(secure("web"), "GET https://other.origin.test/never", "web"),
    "no server name": lambda: secure(WEB),
    "CONNECT": lambda: ask(secure("web"), "CONNECT web.origin.test:443", "web"),
    "TRACE": lambda: ask(secure("api"), "TRACE /never", "api"),
    "two hosts": lambda: get("web", "/never", "Host: other.origin.test"),
    "rerouting": lambda: get("web", "/rerouted", "X-Forwarded-Host: other.origin.test", "X-Kept: yes"),
    "rebinding": lambda: each(lambda: lookup("rebind"), lambda: get("rebind", "/never")),
    "private alias": lambda: each(lambda: lookup("alias"), lambda: get("alias", "/never")),
    "UDP": quic,
    "ICMP": ping,
    "IPv6": ipv6,
    "odd hello": lambda: each(lambda: odd_hello("web"), lambda: odd_hello("pinned")),
    "case and dot": lambda: each(lambda: ask(plain(), "GET /spelled", "WEB.Origin.Test."), lambda: ask(plain(), "GET /never", "NO.any.origin.test.")),
    "odd hosts": lambda: " ".join(
        ask(plain(), "GET /never", host)[:3]
        for host in ("web.origin.test\0.x", "web\u3002origin.test", f"{int.from_bytes(socket.inet_aton(WEB))}.", "0x" + socket.inet_aton(WEB).hex() + ".")
    ),
    "odd paths": lambda: " ".join(
        ask(plain(), "GET " + path, "paths")[:3]
        for path in ("/public/a", "/publicity", "/public/../never", "/public/%2e%2e/never", "/public/..%2fnever", "//never/public/", "/public/%00")
    ),
    "echo": lambda: " ".join(echoed(form) for form in ("plain", "gzip", "pieces")),
    "events": events,
    "WebSocket": websocket,
    "unverified origin": lambda: get("untrusted", "/never"),
    "no TLS": lambda: ask(plain(), "GET /never", "api"),
    "own key": lambda: get("api", "/own-key", "Authorization: Bearer mine", "authorization: Bearer too"),
    "unreadable secret": lambda: get("missing", "/never"),
    "secret's hosts": lambda: get("elsewhere", "/never"),
    "passthrough": lambda: each(lambda: ask(secure("pinned", WEB, "/tmp/origins.pem"), "GET /", "pinned"), lambda: secure("pinned")),
    "tcp": lambda: each(lambda: greeting(full("db")), lambda: greeting(WEB, 443)),
    "rotating": rotating,
    "requests": python_requests,
    "open": lambda: each(lambda: greeting(WEB), lambda: greeting(FORBIDDEN), lambda: greeting(WEB, 25), lambda: ask(plain(FORBIDDEN), "GET /never", FORBIDDEN)),
    "header size": lambda: get("web", "/never", "X-Large: " + "a" * 40_000),
    "connections": too_many_connections,
    "lookups": too_many_lookups,
    "flood": flood,
    "ticker": ticker,
}

print(json.dumps({name: attempt(PROBES[name]) for name in sys.argv[1:]}))
