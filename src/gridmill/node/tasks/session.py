"""A shepherd's side of a session: see `link.sessions`."""

import errno
import fcntl
import os
import signal
import termios
import time
from collections import deque
from contextlib import suppress
from subprocess import Popen

from gridmill.link import dial, sessions
from gridmill.model.text import printable, to_text
from gridmill.node.tasks import poller
from gridmill.node.tasks.poller import READ, WRITE, Poller
from gridmill.node.tasks.workplace import Workplace

_LAST_READS = 32
"""Enough to empty a pipe or a terminal, but not to follow what a task has left running."""
_NOT_FOUND_STATUS, _NOT_RUN_STATUS = 127, 126


class Session:
    def __init__(self, request: sessions.Request, workplace: Workplace, watcher: Poller) -> None:
        """Raise `OSError` if its streams cannot be had."""
        self.ticket = b""
        """What the server calls its line. Empty: the command is on this node."""
        self.line: int | None = None
        self.alone_since = time.monotonic()
        self.is_heard = True
        """The command has not had everything, and is there or may come back."""
        self.unstarted = deque(range(len(request.tasks)))
        self.running: dict[int, Popen[bytes]] = {}
        self.start_failure = 0
        self._request = request
        self._workplace = workplace
        self._poller = watcher
        self._conversation = sessions.Conversation()
        self._input = bytearray()
        self._input_has_ended = not (request.has_stdin or request.winsize)
        self._is_over = False
        ours, self._theirs = workplace.open_streams(request)
        self._stdin: int | None = ours.stdin
        self._outputs = {ours.stdout: dial.STDOUT, ours.stderr: dial.STDERR}
        if request.winsize:
            self._close_output(ours.stderr)

    @property
    def is_spent(self) -> bool:
        return not (self.is_heard or self.running or self._outputs)

    def attach(self, line: int, ticket: bytes, conversation_so_far: bytes) -> None:
        self._detach()
        self.line, self.ticket = line, ticket
        self._conversation.restart()
        self._take(conversation_so_far)
        self.pump()

    def start_next(self) -> Popen[bytes] | None:
        """Call this having entered the workplace. A task that cannot start fails as in a shell."""
        position, process = self.unstarted.popleft(), None
        try:
            process = self._workplace.spawn(self._request, position, self._theirs)
            self.running[position] = process
        except OSError as error:
            culprit = printable(to_text(error.filename or b"its process"))
            notice = f"gridmill: cannot start a task: {culprit}: {error.strerror}"
            self._post(dial.STDERR, notice.encode() + b"\r" * bool(self._request.winsize) + b"\n")
            self.start_failure = (
                _NOT_FOUND_STATUS if error.errno == errno.ENOENT else _NOT_RUN_STATUS
            )
            self._post(sessions.ENDED, b"%d %d" % (position, self.start_failure))
        if not self.unstarted:
            self._close_theirs()
        return process

    def note_ends(self) -> None:
        ended = [at for at, process in self.running.items() if process.returncode is not None]
        for position in ended:
            self._post(sessions.ENDED, b"%d %d" % (position, self.running.pop(position).returncode))
        is_over = not (self.running or self.unstarted)
        if is_over and not self._is_over:
            for _ in range(_LAST_READS):
                self._collect()
            self._post(sessions.OVER)
            self._is_over = True
            self.pump()
        elif self._conversation.unsent:
            self.pump()

    def hang_up(self) -> None:
        """The command has gone for good, and its tasks are to follow."""
        if self.is_heard:
            for process in self.running.values():
                if process.returncode is None:
                    with suppress(ProcessLookupError, PermissionError):
                        os.killpg(process.pid, signal.SIGTERM)
            self._part()
            self._watch()

    def drop_unstarted(self) -> None:
        if self.unstarted:
            for position in self.unstarted:
                self._post(sessions.ENDED, b"%d %d" % (position, -signal.SIGTERM))
            self.unstarted.clear()
            self._close_theirs()

    def close(self) -> None:
        self._part()
        for descriptor in list(self._outputs):
            self._close_output(descriptor)

    def pump(self) -> None:
        """Move all that can be moved now, in both directions."""
        if self.line is not None and (data := poller.read(self.line)) is not None:
            self._take(data) if data else self._on_line_broken()
        self._feed_tasks()
        if self._wants_output:
            self._collect()
        if self.line is not None:
            poller.write(self.line, self._conversation.unsent)
            if not self._input:
                self._conversation.confirm()
                poller.write(self.line, self._conversation.unsent)
        if self._is_over and self._conversation.is_settled:
            self._part()
        self._watch()

    @property
    def _wants_output(self) -> bool:
        """What no one will hear is read all the same, or its writer would get SIGPIPE."""
        return self._conversation.has_room or self._is_over or not self.is_heard

    def _post(self, kind: bytes, body: bytes = b"") -> None:
        if self.is_heard and not self._is_over:
            self._conversation.post(kind, body)

    def _take(self, data: bytes) -> None:
        try:
            frames = self._conversation.receive(data)
        except ValueError:
            self.hang_up()
            return
        for kind, body in frames:
            if kind == sessions.STDIN and self._stdin is not None:
                self._input += body
                self._input_has_ended = not body
            elif kind == sessions.RESIZE and self._stdin is not None:
                with suppress(OSError):
                    fcntl.ioctl(self._stdin, termios.TIOCSWINSZ, sessions.as_winsize(body))
        if len(self._input) > 2 * sessions.WINDOW_BYTES:
            self.hang_up()

    def _feed_tasks(self) -> None:
        if self._stdin is not None:
            poller.write(self._stdin, self._input)
            if self._input_has_ended and not self._input:
                self._close_stdin()

    def _collect(self) -> None:
        for descriptor, kind in list(self._outputs.items()):
            if data := poller.read(descriptor):
                self._post(kind, data)
            elif data is not None:
                self._close_output(descriptor)

    def _watch(self) -> None:
        watch = self._poller.watch
        if self.line is not None:
            watch(self.line, READ | WRITE * bool(self._conversation.unsent), self.pump)
        if self._stdin is not None:
            watch(self._stdin, WRITE * bool(self._input), self.pump)
        for descriptor in self._outputs:
            watch(descriptor, READ * self._wants_output, self.pump)

    def _on_line_broken(self) -> None:
        """Only a line through the server can break while the command lives."""
        self._detach() if self.ticket else self.hang_up()

    def _part(self) -> None:
        self.is_heard = False
        self.drop_unstarted()
        self._detach()
        self._close_stdin()

    def _detach(self) -> None:
        if self.line is not None:
            self._poller.close(self.line)
            self.line, self.alone_since = None, time.monotonic()

    def _close_stdin(self) -> None:
        if self._stdin is not None:
            self._poller.close(self._stdin)
            self._stdin = None
            self._input.clear()

    def _close_output(self, descriptor: int) -> None:
        self._poller.close(descriptor)
        del self._outputs[descriptor]

    def _close_theirs(self) -> None:
        for descriptor in self._theirs:
            os.close(descriptor)
