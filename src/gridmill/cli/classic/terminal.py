"""The user's end of an interactive job, once the relay has submitted it."""

import _signal  # type: ignore[import-not-found]
import fcntl
import posix
import struct
import termios
import tty
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial

from gridmill.cli.classic import launching
from gridmill.cli.classic.sessions import Session, SessionError, attend, pass_stdin, read_stdin
from gridmill.cli.relay import Relay, write_all
from gridmill.link import dial, sessions

_USUAL_WINSIZE = struct.pack("4H", 24, 80, 0, 0)
_END_OF_FILE = b"\x04\x04"
"""After a line with no end, the first Ctrl-D only hands that over."""


class _GoneError(Exception):
    """The server has said why there is no line."""

    def __init__(self, status: int) -> None:
        self.status = status


class Escapes:
    """As in ssh, `~.` at the start of a line hangs up, and `~~` there is one tilde."""

    def __init__(self) -> None:
        self._is_at_start = True
        self._is_escaped = False

    def passed(self, keys: bytes) -> bytes:
        passed = bytearray()
        for key in keys:
            if self._is_escaped and key == ord("."):
                raise KeyboardInterrupt
            if self._is_escaped and key != ord("~"):
                passed += b"~"
            self._is_escaped = self._is_at_start and key == ord("~")
            self._is_at_start = key in b"\r\n"
            if not self._is_escaped:
                passed.append(key)
        return bytes(passed)


class _Attachment:
    def __init__(self, name: str, job: bytes) -> None:
        self._name = name
        self._job = job
        self._stage = dial.FIRST

    def tell(self, stage: bytes) -> int:
        return self._relay(stage).run()

    def attend(self, *, has_terminal: bool, has_stdin: bool) -> None:
        lines = [self._connect()]  # While the job waits, the window may change.
        request = launching.new_request([])
        request.has_stdin = has_stdin or has_terminal
        request.winsize = _winsize() if has_terminal else b""
        request.tasks = [launching.entries_of(b"TERM") if has_terminal else []]
        session = Session(request, lambda: lines.pop() if lines else self._connect())
        sources: dict[int, Callable[[], bool]] = {}
        with ExitStack() as stack:
            if has_stdin and has_terminal and posix.isatty(0):
                stack.callback(_restore, termios.tcgetattr(0))
                tty.setraw(0, termios.TCSADRAIN)  # Ctrl-C too is for the job's terminal.
                resizes = _resizes()
                sources[0] = partial(_pass_keys, session, Escapes())
                sources[resizes] = partial(_pass_size, session, resizes)
            elif has_stdin:
                read = _pass_input if has_terminal else pass_stdin
                sources[0] = partial(read, session)
            attend([session], sources)

    def _connect(self) -> int:
        relay = self._relay(self._stage)
        status = relay.run(float("inf") if self._stage == dial.FIRST else sessions.REATTACH_SECONDS)
        if relay.line is None:
            raise _GoneError(status)
        self._stage = dial.AGAIN
        return relay.line

    def _relay(self, stage: bytes) -> Relay:
        return Relay(dial.ATTACHER, [self._job, stage, self._name.encode()])


def attach(name: str, order: bytes, unprinted: bytes) -> int:
    """Be a job's terminal or streams until it ends, and return the command's exit status."""
    job, terminal, stdin = order.split(b" ")
    has_terminal = posix.isatty(0) if terminal == b"auto" else terminal == b"y"
    attachment = _Attachment(name, job)
    for number in (_signal.SIGTERM, _signal.SIGHUP):
        if _signal.getsignal(number) != _signal.SIG_IGN:
            _signal.signal(number, _hang_up)
    try:
        write_all(1, unprinted)  # Whoever has seen the job's id can count on an interrupt to work.
        try:
            attachment.attend(has_terminal=has_terminal, has_stdin=stdin == b"y")
        except SessionError as error:
            launching.complain(f"{name}: {error}")
        return attachment.tell(dial.PARTED)
    except _GoneError as error:
        return error.status
    except KeyboardInterrupt:
        attachment.tell(dial.INTERRUPTED)
        raise


def _hang_up(*_: object) -> None:
    # A terminal that goes both ends its input and sends this, in either order.
    _signal.signal(_signal.SIGHUP, _signal.SIG_IGN)
    raise KeyboardInterrupt


def _pass_keys(session: Session, escapes: Escapes) -> bool:
    if (keys := read_stdin()) == b"":
        _hang_up()
    if data := escapes.passed(keys or b""):
        session.conversation.post(sessions.STDIN, data)
    return True


def _pass_input(session: Session) -> bool:
    """Type a file or a pipe at the job's terminal."""
    if (data := read_stdin()) is not None:
        session.conversation.post(sessions.STDIN, data or _END_OF_FILE)
    return data != b""


def _resizes() -> int:
    """Return what becomes readable when the window has changed, as it may have already."""
    reader, writer = posix.pipe2(posix.O_NONBLOCK)
    _signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    _signal.signal(_signal.SIGWINCH, lambda *_: None)
    posix.write(writer, b"\0")
    return reader


def _pass_size(session: Session, resizes: int) -> bool:
    posix.read(resizes, sessions.PIECE_BYTES)
    session.conversation.post(sessions.RESIZE, _winsize())
    return True


def _winsize() -> bytes:
    try:
        return fcntl.ioctl(0, termios.TIOCGWINSZ, _USUAL_WINSIZE)
    except OSError:
        return _USUAL_WINSIZE


def _restore(attributes: list[int | list[bytes | int]]) -> None:
    with suppress(termios.error):  # The terminal itself may be what has gone.
        termios.tcsetattr(0, termios.TCSADRAIN, attributes)
