"""Taking commands' requests for tasks, and putting those for other nodes through."""

import os
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from gridmill.link import dial, files, sessions
from gridmill.link.frames import pack
from gridmill.link.home import Home
from gridmill.link.node import Start
from gridmill.link.sockets import connect_to, listen_at
from gridmill.model import limits
from gridmill.node.family import Children
from gridmill.node.tasks import poller
from gridmill.node.tasks.poller import READ, Poller
from gridmill.node.tasks.session import Session
from gridmill.node.tasks.workplace import Workplace

_STARTS_PER_TURN = 16
"""Between these, the shepherd takes orders and watches the run's limits."""
_ARRIVING_BYTES = 32 * limits.MIB
_ENDING = "the job is ending"

_Handler = Callable[[int, bytes, bytes], None]
"""Is given a connection and its first frame. It refuses by raising `ValueError`."""


class Hosted(NamedTuple):
    start: Start
    token: bytes
    workplace: Workplace
    family: Children


class Switchboard:
    """A shepherd waits for this to be readable, for no longer than `tend` has said."""

    def __init__(self, home: Home, spool: Path) -> None:
        self.terminal: Session | None = None
        self._home = home
        self._poller = Poller()
        self._door = listen_at(spool / sessions.DOOR, 0o666)
        self._door.setblocking(False)
        self._poller.watch(self._door.fileno(), READ, self._on_knock)
        self._hosted: Hosted | None = None
        self._takes_tasks = False
        self._opened_at = 0.0
        self._arriving: dict[int, bytearray] = {}
        """The connections whose first frame is awaited."""
        self._sessions: dict[bytes, Session] = {}
        self._hung_up: set[bytes] = set()

    def fileno(self) -> int:
        return self._poller.fileno()

    def dispatch(self) -> None:
        self._poller.dispatch()

    def open(self, hosted: Hosted) -> None:
        self._hosted, self._takes_tasks, self._opened_at = hosted, True, time.monotonic()

    def wind_down(self) -> None:
        """Start nothing more."""
        self._takes_tasks = False
        for session in self._sessions.values():
            session.drop_unstarted()

    def close(self) -> None:
        for session in self._sessions.values():
            session.close()
        for descriptor in list(self._arriving):
            self._turn_away(descriptor, _ENDING)
        self._sessions.clear()
        self._hung_up.clear()
        self._hosted = self.terminal = None

    @property
    def is_heard(self) -> bool:
        """Some command on a line has yet to take the last of its output."""
        return any(each.line is not None for each in self._sessions.values())

    @property
    def lacks_terminal(self) -> bool:
        """An interactive job has waited for its terminal as long as it will."""
        terminal = self.terminal
        if not self._hosted or self._hosted.start.role != "terminal":
            return False
        if terminal and (terminal.line is not None or not terminal.is_heard):
            return False
        since = terminal.alone_since if terminal else self._opened_at
        return time.monotonic() > since + sessions.REATTACH_SECONDS

    def tend(self, *, may_start: bool) -> bool:
        """Start tasks, and report those that have ended. Return whether to come back at once."""
        starts, before = 0, len(self._sessions)
        for name, session in list(self._sessions.items()):
            if may_start and session.unstarted and starts < _STARTS_PER_TURN:
                starts += self._start_some(session)
            session.note_ends()
            if session.is_spent:
                del self._sessions[name]
        return bool(starts) or len(self._sessions) < before

    def answer(self, ticket: bytes, *, is_terminal: bool) -> None:
        """Take a line from the server. If that fails, the command asks for another."""
        with suppress(OSError):
            if line := connect_to(self._home.files_socket):
                with line:
                    line.sendall(pack(files.Answer(ticket)))
                    self._await_frame(line, partial(self._on_open, ticket, is_terminal))

    def hang_up(self, ticket: bytes) -> None:
        for name, session in self._sessions.items():
            if session.ticket == ticket and session.is_heard:
                self._hung_up.add(name)
                session.hang_up()

    def _start_some(self, session: Session) -> int:
        assert self._hosted is not None
        family, count = self._hosted.family, min(len(session.unstarted), _STARTS_PER_TURN)
        with self._hosted.workplace.entered():
            for _ in range(count):
                if process := session.start_next():
                    family.add(process, leads=session is self.terminal)
        if session is self.terminal and session.start_failure:
            family.leader_running, family.returncode = False, session.start_failure
        return count

    def _on_knock(self) -> None:
        with suppress(OSError), self._door.accept()[0] as caller:
            pid, uid = dial.peer_of(caller)
            if self._hosted and uid == self._hosted.workplace.account.uid:
                self._await_frame(caller, partial(self._on_reach, pid))

    def _await_frame(self, connection: socket.socket, handler: _Handler) -> None:
        descriptor = poller.kept(connection.fileno())
        os.set_blocking(descriptor, False)
        self._arriving[descriptor] = bytearray()
        self._poller.watch(descriptor, READ, partial(self._on_arriving, descriptor, handler))

    def _on_arriving(self, descriptor: int, handler: _Handler) -> None:
        data, buffer = poller.read(descriptor), self._arriving[descriptor]
        buffer += data or b""
        try:
            if frame := sessions.take_frame(buffer):
                handler(descriptor, *frame)
            elif data == b"" or sum(map(len, self._arriving.values())) > _ARRIVING_BYTES:
                self._dismiss(descriptor)
        except ValueError as error:
            self._turn_away(descriptor, str(error))
        except OSError as error:
            self._turn_away(descriptor, f"on its node: {error.strerror}")

    def _on_reach(self, pid: int, descriptor: int, kind: bytes, body: bytes) -> None:
        """Hand a launcher its line, so that no byte for another node has to pass through here."""
        hosted = self._hosted
        token, _, host = body.partition(b"\0")
        if not hosted or kind != sessions.REACH or token != hosted.token:
            raise ValueError("the job has ended")
        hosted.workplace.containment.exempt(pid)
        node = host[: limits.TEXT_CHARACTERS].decode(errors="replace")
        with ExitStack() as stack:
            line: socket.socket | None
            if node == hosted.start.node:
                line, ours = map(stack.enter_context, socket.socketpair())
                ours.sendall(dial.frame(sessions.READY, b""))
                self._await_frame(ours, partial(self._on_open, b"", False))
            elif line := connect_to(self._home.files_socket):
                # The server heeds only the first message, so the line gives its holder no rights.
                with suppress(ConnectionError):
                    stack.enter_context(line).sendall(pack(files.Reach(hosted.start.run, node)))
            caller = socket.socket(fileno=descriptor)
            stack.callback(caller.detach)
            lines = [line.fileno()] if line else []
            socket.send_fds(caller, [dial.frame(sessions.LINE, b"")], lines)
        self._dismiss(descriptor)

    def _on_open(
        self, ticket: bytes, is_terminal: bool, descriptor: int, kind: bytes, body: bytes
    ) -> None:
        if kind != sessions.OPEN:
            raise ValueError("this is not a request for tasks")
        request = sessions.Request.unpacked(body)
        session = self._sessions.get(request.name) or self._admit(request, is_terminal=is_terminal)
        if not session.is_heard:
            raise ValueError("its tasks have been ended")
        session.attach(descriptor, ticket, bytes(self._arriving.pop(descriptor)))

    def _admit(self, request: sessions.Request, *, is_terminal: bool) -> Session:
        if not (self._hosted and self._takes_tasks) or request.name in self._hung_up:
            raise ValueError(_ENDING)
        start = self._hosted.start
        if is_terminal:
            if self.terminal or start.role != "terminal" or len(request.tasks) != 1:
                raise ValueError("the job has its terminal already")
        elif objection := self._objection_to_tasks(start, len(request.tasks)):
            raise ValueError(objection)
        session = Session(request, self._hosted.workplace, self._poller)
        self._sessions[request.name] = session
        self.terminal = session if is_terminal else self.terminal
        return session

    def _objection_to_tasks(self, start: Start, count: int) -> str:
        others = [each for each in self._sessions.values() if each is not self.terminal]
        count += sum(len(each.running) + len(each.unstarted) for each in others)
        if start.most_tasks is not None and count > start.most_tasks:
            return f'host "{start.node}" didn\'t accept task: {start.why_no_more}'
        if count > limits.MPI_PROCESSES or len(others) >= limits.TASK_LINES:
            return f"the job has too many tasks on {start.node}"
        return ""

    def _turn_away(self, descriptor: int, reason: str) -> None:
        poller.write(descriptor, bytearray(dial.frame(dial.REFUSAL, reason.encode())))
        self._dismiss(descriptor)

    def _dismiss(self, descriptor: int) -> None:
        del self._arriving[descriptor]
        self._poller.close(descriptor)
