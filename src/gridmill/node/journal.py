"""The launcher's journal: every run that the node has taken on, until the server knows its end.

It is a file of JSON lines. The first gives the version; each other replaces or drops one run's
record. Every write starts a new line and lines that do not parse are skipped, so a write that
a crash or a full disk tore costs nothing but itself.
"""

import logging
import os
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from gridmill.link.durable import write_durably
from gridmill.link.frames import UNDECODABLE
from gridmill.link.node import Forget, RunId
from gridmill.model.errors import SetupError
from gridmill.node.records import RunRecord

VERSION = 3
"""Since 3, a run may have no shepherd yet."""
_COMPACT_AFTER_LINES = 20_000

log = logging.getLogger(__name__)


class _Header(Struct, tag="Journal"):
    version: int


_encode = msgspec.json.Encoder().encode_lines
_decode = msgspec.json.Decoder(_Header | RunRecord | Forget).decode


class Journal:
    def __init__(self, path: Path) -> None:
        self.runs: dict[RunId, RunRecord] = {}
        self._path = path
        self._unwritten: list[RunRecord | Forget] = []
        self._needs_write = self._needs_sync = False
        self._lines = 0
        self._descriptor: int | None = None
        if not path.exists():
            write_durably(path, _encode([_Header(VERSION)]))
        if self._read() < VERSION:
            self.compact()  # Every version only adds to the one before.

    def unfinished(self, run: RunId | None) -> RunRecord | None:
        record = self.runs.get(run) if run else None
        return record if record and not record.ended else None

    def put(self, record: RunRecord) -> None:
        self.runs[record.run] = record
        self._unwritten.append(record)
        self._needs_write = self._needs_sync = True

    def amend(self, run: RunId, **changes: object) -> None:
        """Change the record of a run, unless that has ended."""
        if (record := self.unfinished(run)) and (amended := replace(record, **changes)) != record:
            self.put(amended)

    def forget(self, run: RunId) -> None:
        """This waits for the next write: losing it only makes the node report an end again."""
        del self.runs[run]
        self._unwritten.append(Forget(run))

    def write(self) -> None:
        """Make every `put` so far outlast this process. After an `OSError`, call again."""
        if self._needs_write:
            self._append(sync=False)

    def commit(self) -> None:
        """Make every `put` so far outlast the machine. After an `OSError`, call again."""
        if self._needs_sync:
            self._append(sync=True)
            if self._lines > _COMPACT_AFTER_LINES + 2 * len(self.runs):
                self.compact()

    def compact(self) -> None:
        """Rewrite the file with only what still counts, if there is room for that."""
        with suppress(OSError):
            write_durably(self._path, _encode([_Header(VERSION), *self.runs.values()]))
        self._lines = len(self.runs)
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def _append(self, *, sync: bool) -> None:
        if self._descriptor is None:
            self._descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND)
        try:
            data = b"\n" + _encode(self._unwritten) if self._unwritten else b""
            while data:
                data = data[os.write(self._descriptor, data) :]
            if sync:
                os.fdatasync(self._descriptor)
        except OSError:
            # Keep one entry for each run, however long the disk stays full. One that has been
            # forgotten may be unfinished in the file, and would lay claim to its old shepherd.
            forgotten = [each for each in self._unwritten if isinstance(each, Forget)]
            self._unwritten, self._needs_write = [*forgotten, *self.runs.values()], True
            raise
        self._lines += len(self._unwritten)
        self._unwritten.clear()
        self._needs_write, self._needs_sync = False, not sync

    def _read(self) -> int:
        """Return the version that the file has."""
        version = VERSION
        for line in filter(None, self._path.read_bytes().replace(b"\0", b"\n").split(b"\n")):
            self._lines += 1
            try:
                entry = _decode(line)
            except UNDECODABLE:
                log.warning("skipping a torn record in %s", self._path)
                continue
            if isinstance(entry, RunRecord):
                self.runs[entry.run] = entry
            elif isinstance(entry, Forget):
                self.runs.pop(entry.run, None)
            elif entry.version > VERSION:
                raise SetupError(
                    f"{self._path} has version {entry.version}, but this gridmill reads up to "
                    f"{VERSION}; install the newer gridmill again"
                )
            else:
                version = entry.version
        return version
