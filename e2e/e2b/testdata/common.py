"""What the scenarios share."""

import contextlib
import socket
import time

_lookup = socket.getaddrinfo


def _wildcard_dns(host, *args, **kwargs):
    """Not every resolver knows the names under localhost, which are dev's sandboxes'."""
    name = host.decode() if isinstance(host, bytes) else host
    return _lookup("127.0.0.1" if name.endswith(".localhost") else host, *args, **kwargs)


socket.getaddrinfo = _wildcard_dns


def equal(got, want):
    assert got == want, f"got {got!r}, want {want!r}"


def eventually(check):
    deadline = time.monotonic() + 120
    while not (result := check()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)
    return result


@contextlib.contextmanager
def raises(kind, words=""):
    try:
        yield
    except kind as error:
        assert words in str(error), error
    else:
        raise AssertionError(f"no {kind.__name__} was raised")
