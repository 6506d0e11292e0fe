"""A command's side of its sessions: see `link.sessions`. It imports as little as the relay does."""

import posix
import select
import time

from gridmill.cli.relay import write_all
from gridmill.link import dial, sessions

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.05, 2.0


class SessionError(Exception):
    """The tasks cannot be had, or heard from again. The message says why."""


class Session:
    def __init__(self, request: sessions.Request, connect: "Callable[[], int | None]") -> None:
        """`connect` returns a new line, or None if it is to be tried again later."""
        self.returncodes: dict[int, int] = {}
        self.conversation = sessions.Conversation()
        self.line: int | None = None
        self.is_ready = self.is_over = False
        self.due = 0.0
        """When to connect, while there is no line."""
        self._opening = dial.frame(sessions.OPEN, request.packed())
        self._connect = connect
        self._early = bytearray()
        self._pause_seconds = _FIRST_PAUSE_SECONDS

    @property
    def events(self) -> int:
        return select.POLLIN | select.POLLOUT * bool(self.is_ready and self.conversation.unsent)

    def connect(self) -> None:
        self.line = self._connect()
        if self.line is None:
            self._wait_to_connect()
        else:
            posix.set_blocking(self.line, False)

    def pump(self) -> None:
        assert self.line is not None
        try:
            data = posix.read(self.line, 4 * sessions.PIECE_BYTES)
        except BlockingIOError:
            pass
        except ConnectionError:
            return self._on_line_closed()
        else:
            if not data:
                return self._on_line_closed()
            self._take(data)
        if self.is_ready:
            self._send()
            self.conversation.confirm()
            self._send()
        return None

    def _take(self, data: bytes) -> None:
        if self.is_ready:
            frames = self.conversation.receive(data)
        else:
            self._early += data
            frames = list(iter(lambda: sessions.take_frame(self._early), None))
        for kind, body in frames:
            if kind == sessions.READY:
                self.is_ready, self._pause_seconds = True, _FIRST_PAUSE_SECONDS
                self.conversation.restart(self._opening)
            elif kind in (dial.STDOUT, dial.STDERR):
                write_all(int(kind), body)
            elif kind == sessions.ENDED:
                position, returncode = map(int, body.split())
                self.returncodes[position] = returncode
            elif kind == sessions.OVER:
                self.is_over = True
            elif kind == dial.REFUSAL:
                raise SessionError(body.decode(errors="replace"))

    def _send(self) -> None:
        assert self.line is not None
        unsent = self.conversation.unsent
        try:
            del unsent[: posix.write(self.line, unsent) if unsent else 0]
        except BlockingIOError:
            pass
        except ConnectionError:
            unsent.clear()  # Reading finds the end, after whatever was said before it.

    def _on_line_closed(self) -> None:
        assert self.line is not None
        posix.close(self.line)
        self.line, self.is_ready = None, False
        self._early.clear()
        self._wait_to_connect()

    def _wait_to_connect(self) -> None:
        self.due = time.monotonic() + self._pause_seconds
        self._pause_seconds = min(2 * self._pause_seconds, _LONGEST_PAUSE_SECONDS)


def attend(everyone: list[Session], sources: "dict[int, Callable[[], bool]]") -> None:
    """Return when each session is over, and its shepherd has hung up.

    Each of the `sources` is read by its function, until that returns False, for the first session.
    """
    while pending := [each for each in everyone if each.line is not None or not each.is_over]:
        poll, now = select.poll(), time.monotonic()
        for session in pending:
            if session.line is None and session.due <= now:
                session.connect()
        lines = {each.line: each for each in pending if each.line is not None}
        for line, session in lines.items():
            poll.register(line, session.events)
        for source in sources if everyone[0].conversation.has_room else ():
            poll.register(source, select.POLLIN)
        due = min((each.due for each in pending if each.line is None), default=None)
        for descriptor, _ in poll.poll(None if due is None else max(0, 1000 * (due - now))):
            if descriptor in lines:
                lines[descriptor].pump()
            elif not sources[descriptor]():
                del sources[descriptor]


def read_stdin() -> bytes | None:
    """Return None if another reader has been quicker."""
    try:
        return posix.read(0, sessions.PIECE_BYTES)
    except BlockingIOError:
        return None
    except OSError:
        return b""


def pass_stdin(session: Session) -> bool:
    if (data := read_stdin()) is not None:
        session.conversation.post(sessions.STDIN, data)
    return data != b""
