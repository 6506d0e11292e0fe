"""One run of a classic command, as the dialect that carries it out sees it."""

import asyncio
import time
from collections.abc import Coroutine
from datetime import timedelta, timezone, tzinfo
from typing import Any

from gridmill.link import dial
from gridmill.model.details import Environment
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.text import printable, to_bytes, to_text
from gridmill.server.connection import Connection
from gridmill.server.session import Session

_MOST_MESSAGES = 10_000
_PIECE_CHARACTERS = 32 * 1024


class Invocation:
    """The command's circumstances, its streams, and what its relay can be asked for."""

    def __init__(self, connection: Connection, session: Session, fields: list[bytes]) -> None:
        name, self.folder, umask, utc_offset, setting, surrounding, *arguments = fields
        self.session = session
        self.name = to_text(name)
        self.arguments = list(map(to_text, arguments))
        self.umask = int(umask) & 0o777
        self.zone = _zone(int(utc_offset))
        self.dialect_setting = to_text(setting)
        self.usual_dialect = to_text(surrounding) or session.latest_site.settings.dialect
        """For a command that shows no sign of its own."""
        self._connection = connection
        self._stdout: list[str] = []
        self._stderr: list[str] = []
        self._unsent_characters = 0
        self._answers: dict[tuple[bytes, bytes], bytes] = {}
        """What was read to choose a dialect is not sent again for that dialect."""
        self._sequel = b""

    def write(self, text: str) -> None:
        self._stdout.append(text)
        self._unsent_characters += len(text)

    def write_rows(self, rows: str) -> None:
        """Write what `dial.expanded` makes of this, which is left to the command to do."""
        self._connection.write(_frame(dial.STDOUT, self._stdout) + _frame(dial.ROWS, [rows]))
        count, template, cells = rows.split("\0", 2)
        self._unsent_characters += int(count) * len(template) + len(cells)

    def warn(self, message: str) -> None:
        """Print `command: message` on stderr, after all output."""
        self.write_error(f"{self.name}: {printable(message)}\n")

    def write_error(self, text: str) -> None:
        if len(self._stderr) < _MOST_MESSAGES:
            self._stderr.append(text)

    async def flush_if_long(self) -> None:
        """Send a long listing's output so far, and give the other clients a turn."""
        if self._unsent_characters > _PIECE_CHARACTERS:
            characters, self._unsent_characters = self._unsent_characters, 0
            self._connection.write(_frame(dial.STDOUT, self._stdout))
            await self.session.take_turns(self._connection.drain(), characters)

    async def take_turns(self) -> None:
        await self.session.take_turns()

    def follow(self, job_id: str) -> None:
        """Have the command, instead of exiting, wait for a job: see `dialects.following`."""
        self._sequel = dial.frame(dial.FOLLOW, job_id.encode())

    def attach(self, job_id: str, *, terminal: bool | None = None, has_stdin: bool = True) -> None:
        """Likewise: see `dialects.attaching`. None: the job has a terminal if the command does."""
        words = {True: "y", False: "n", None: "auto"}
        order = f"{job_id} {words[terminal]} {words[has_stdin]}"
        self._sequel = dial.frame(dial.ATTACH, order.encode())

    def hand_over(self) -> asyncio.Transport:
        """Send the output so far, and return the connection, which is a request's no longer."""
        self._connection.write(_frame(dial.STDOUT, self._stdout))
        return self._connection.transport

    async def while_connected(self, waiting: Coroutine[Any, Any, None]) -> None:
        """Wait for something, but give the request up if the command goes away."""
        await self._connection.in_time(waiting, None)

    def exit(self, status: int) -> None:
        for warning in self.session.warnings:
            self.warn(warning)
        if self._sequel:
            # Its id is printed last, so whoever has seen that can count on an interrupt to work.
            streams = _frame(dial.STDERR, self._stderr) + _frame(dial.STDOUT, self._stdout)
            self._connection.write(streams + self._sequel)
            return
        self._connection.write(
            _frame(dial.STDOUT, self._stdout)
            + _frame(dial.STDERR, self._stderr)
            + dial.frame(dial.EXIT, bytes([status % 256]))
        )

    async def read_stdin(self) -> bytes:
        return await self._ask_once(dial.ASK_STDIN, b"")

    async def prompt(self, text: str) -> bytes | None:
        """Return a line typed at the terminal, nothing at its end, or None if there is none."""
        streams = _frame(dial.STDOUT, self._stdout) + _frame(dial.STDERR, self._stderr)
        self._connection.write(streams)
        try:
            return await self._ask(dial.ASK_LINE, to_bytes(text))
        except RefusedError:
            return None

    async def read_file(self, argument: str) -> bytes:
        return await self._ask_once(dial.ASK_FILE, to_bytes(argument))

    async def environment(self) -> Environment:
        entries = (await self._ask_once(dial.ASK_ENVIRONMENT, b"")).split(b"\0")
        parts = (entry.partition(b"=") for entry in entries)
        return {name: value for name, equals, value in parts if name and equals}

    async def check_folder(self, path: bytes) -> None:
        """Refuse a path that is not a folder which the user can enter."""
        await self._ask(dial.ASK_IS_FOLDER, path)

    async def request_defaults(self) -> bytes:
        return await self._ask_once(dial.ASK_DEFAULTS, b"")

    async def _ask_once(self, question: bytes, subject: bytes) -> bytes:
        if (question, subject) not in self._answers:
            self._answers[question, subject] = await self._ask(question, subject)
        return self._answers[question, subject]

    async def _ask(self, question: bytes, subject: bytes) -> bytes:
        self._connection.write(dial.frame(question, subject))
        kind, answer = await self._connection.receive()
        if kind != dial.ANSWER:
            name = to_text(subject) or "standard input"
            raise RefusedError(Fault.BAD_SCRIPT, f"{name}: {to_text(answer[:200])}")
        return answer


def _frame(kind: bytes, pieces: list[str]) -> bytes:
    text = "".join(pieces)
    pieces.clear()
    return dial.frame(kind, to_bytes(text)) if text else b""


def _zone(utc_offset_seconds: int) -> tzinfo | None:
    """Return the caller's time zone, or None if it is the server's, whose rules are known."""
    if utc_offset_seconds == time.localtime().tm_gmtoff:
        return None
    return timezone(timedelta(seconds=utc_offset_seconds))
