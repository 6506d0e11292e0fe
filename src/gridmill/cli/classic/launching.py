"""What `pbsdsh`, `pbs_tmrsh` and `qrsh -inherit` share: asking their own job's shepherd."""

import _signal  # type: ignore[import-not-found]
import _socket
import posix
import sys

from gridmill.cli import relay
from gridmill.cli.classic.sessions import Session, SessionError, attend, pass_stdin
from gridmill.link import dial, sessions
from gridmill.model.shell import shell_status

_DESCRIPTOR_BYTES = 4
_ANSWER_BYTES = 4096
_GONE = "the job has ended, is another user's, or has lost its shepherd"


def is_in_job() -> bool:
    return sessions.SPOOL_VARIABLE in posix.environ


def new_request(arguments: list[bytes]) -> sessions.Request:
    request = sessions.Request(posix.urandom(16).hex().encode())
    request.arguments = arguments
    return request


def own_environment() -> list[bytes]:
    """The process's own copy is free of what Python adds to it."""
    with open("/proc/self/environ", "rb") as file:
        return [entry for entry in file.read().split(b"\0") if b"=" in entry]


def entries_of(listed: bytes) -> list[bytes]:
    """Read `NAME[=VALUE],...`. A name alone passes on its value here, if it has one."""
    return [
        item if b"=" in item else item + b"=" + posix.environ[item]
        for item in listed.split(b",")
        if b"=" in item or item in posix.environ
    ]


def session_on(host: bytes, request: sessions.Request) -> Session:
    # These are warnings to the job, and its tasks get them from their own shepherds.
    for number in (_signal.SIGUSR1, _signal.SIGUSR2, _signal.SIGXCPU):
        _signal.signal(number, _signal.SIG_IGN)
    return Session(request, lambda: _line_to(host))


def run_one(host: bytes, request: sessions.Request) -> int:
    """Run a request's only task, as ssh would, and return its status."""
    session = session_on(host, request)
    attend([session], {0: lambda: pass_stdin(session)} if request.has_stdin else {})
    return shell_status(session.returncodes[0])


def complain(message: str) -> int:
    relay.write_all(2, f"{message}\n".encode(errors="backslashreplace"))
    return 1


def _line_to(host: bytes) -> int | None:
    door, token = _socket.socket(_socket.AF_UNIX), posix.environ.get(sessions.TOKEN_VARIABLE, b"")
    try:
        folder = posix.open(posix.environ[sessions.SPOOL_VARIABLE], posix.O_PATH)
        door.connect(dial.short_path(folder, sessions.DOOR))
        posix.close(folder)
        door.sendall(dial.frame(sessions.REACH, token + b"\0" + host))
        data, attached, _, _ = door.recvmsg(_ANSWER_BYTES, _socket.CMSG_SPACE(_DESCRIPTOR_BYTES))
    except (FileNotFoundError, ConnectionError):
        raise SessionError(_GONE) from None
    finally:
        door.close()
    kind, body = sessions.take_frame(bytearray(data)) or (b"", b"")
    if kind != sessions.LINE:
        raise SessionError(body.decode(errors="replace") or _GONE)
    return int.from_bytes(attached[0][2], sys.byteorder) if attached else None
