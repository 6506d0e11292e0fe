"""Ports for the tests' own servers on loopback."""

import socket
from contextlib import suppress

_PORTS = range(20_000, 30_000)
"""Below those that the kernel hands out, so no connection takes one while its server is down."""
_claims = []


def free_port():
    """Return a port that no other test, in any process, gets for as long as this one lives."""
    for port in _PORTS:
        _claims.append(claim := socket.socket(socket.AF_UNIX))
        with suppress(OSError):
            claim.bind(f"\0gridmill-test-port-{port}")
            socket.create_server(("127.0.0.1", port)).close()
            return port
        _claims.pop().close()
    raise AssertionError(f"no port is free in {_PORTS}")
