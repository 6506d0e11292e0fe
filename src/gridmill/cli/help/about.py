"""`--help` and `--version` of the classic commands: in the site's dialect, or with no server."""

import os
import sys
from contextlib import closing, suppress

from gridmill.link import dial
from gridmill.link.locate import locate_home

_PATIENCE_SECONDS = 2.0


def print_about(name: str, option: str, request: bytes) -> None:
    stdout, stderr = _by_server(request) or _by_variable(name, option)
    sys.stdout.write(stdout)
    sys.stderr.write(stderr)


def _by_server(request: bytes) -> tuple[str, str] | None:
    """Ask once. A server that is away, stuck or unwilling is no reason to withhold help."""
    streams = {dial.STDOUT: "", dial.STDERR: ""}
    with (
        suppress(OSError, dial.NoServerError),
        closing(dial.Connection(locate_home(), _PATIENCE_SECONDS)) as server,
    ):
        server.send(dial.COMMAND, request)
        while (frame := server.receive())[0] in streams:
            streams[frame[0]] += frame[1].decode(errors="replace")
        if frame == (dial.EXIT, b"\0"):
            return streams[dial.STDOUT], streams[dial.STDERR]
    return None


def _by_variable(name: str, option: str) -> tuple[str, str]:
    from gridmill.dialects.registry import COMMANDS  # It takes longer than the server does.

    return COMMANDS[name].of(os.environ.get("GRIDMILL_DIALECT", "").lower()).about(option)
