"""Which of a run's processes are exempt, and what they have used."""

import os
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from msgspec import DecodeError, json

from gridmill.link.exemptible import examine, identity
from gridmill.model.limits import EXEMPT_PROGRAMS, MIB
from gridmill.model.parameters import LAUNCHERS, Exemptions
from gridmill.node.processes import Process, inspect

_FILE = "exemptions"
_LAUNCHER_NAMES = tuple(map(str.encode, LAUNCHERS))
_STARTING_SECONDS = 60
_STARTING_BYTES = 32 * MIB
"""A launcher is known once it has connected. Until then its name must do, within these bounds."""

Identity = tuple[int, int]


class Roll:
    """A node's exemptions. They are in a file, so that they hold whichever daemons are down."""

    def __init__(self, node_folder: Path) -> None:
        self._path = node_folder / _FILE
        self._stamp: tuple[int, int] | None = None
        self._exemptions = Exemptions()

    def read(self) -> Exemptions:
        try:
            found = self._path.stat()
            if (stamp := (found.st_ino, found.st_mtime_ns)) != self._stamp:
                self._exemptions = json.decode(self._path.read_bytes(), type=Exemptions)
                self._stamp = stamp
        except (OSError, DecodeError):
            self._stamp, self._exemptions = None, Exemptions()
        return self._exemptions

    def write(self, exemptions: Exemptions) -> None:
        """Raise `OSError` if it cannot, having left no program exempt."""
        try:
            draft = self._path.with_suffix(".new")
            draft.write_bytes(json.encode(exemptions))
            draft.replace(self._path)
        except OSError:
            self._path.unlink(missing_ok=True)
            raise


class Exempted:
    def __init__(self) -> None:
        self.cpu_seconds = 0.0
        self._launchers: dict[Identity, Identity | None] = {}
        """By pid and start time, the file that each ran when it connected."""
        self._cpu_seen: dict[Identity, float] = {}

    def add_launcher(self, pid: int) -> None:
        if (process := inspect(pid)) and _is_ours(process):
            self._launchers[process[:2]] = _program_of(pid)
            self._count(process, is_exempt=True)

    def split(
        self, members: list[Process], listed: set[Identity]
    ) -> tuple[list[Process], list[Process]]:
        """Return those that count and those that are exempt, and add up the latter's CPU time."""
        counted: list[Process] = []
        exempt: list[Process] = []
        for process in members:
            is_exempt = self._is_exempt(process, listed)
            (exempt if is_exempt else counted).append(process)
            self._count(process, is_exempt=is_exempt)
        alive = {process[:2] for process in members}
        for gone in self._cpu_seen.keys() - alive:
            del self._cpu_seen[gone]
            self._launchers.pop(gone, None)
        return counted, exempt

    def _is_exempt(self, process: Process, listed: set[Identity]) -> bool:
        as_launcher = self._launchers.get(process[:2])
        if not as_launcher and _may_be_launcher_starting(process):
            return True
        program = _program_of(process.pid) if listed or as_launcher else None
        return program is not None and (program == as_launcher or program in listed)

    def _count(self, process: Process, *, is_exempt: bool) -> None:
        before = self._cpu_seen.get(process[:2], 0)
        now = self._cpu_seen[process[:2]] = max(process.own_cpu_seconds(), before)
        if is_exempt:
            self.cpu_seconds += now - before


def files_of(programs: Iterable[str]) -> set[Identity]:
    """Judge the listed files as they are now: they may have been replaced, or opened up."""
    files = set()
    for path in programs:
        with suppress(OSError):
            found = os.stat(path)
            if _is_accepted(path, identity(found), found.st_ctime_ns):
                files.add(identity(found))
    return files


@lru_cache(maxsize=2 * EXEMPT_PROGRAMS)
def _is_accepted(path: str, file: Identity, _changed_at: int) -> bool:
    return examine(path) == file


def _may_be_launcher_starting(process: Process) -> bool:
    return (
        process.name in _LAUNCHER_NAMES
        and process.age_seconds < _STARTING_SECONDS
        and process.resident_bytes < _STARTING_BYTES
    )


def _program_of(pid: int) -> Identity | None:
    with suppress(OSError):
        return identity(os.stat(f"/proc/{pid}/exe"))
    return None


def _is_ours(process: Process | None) -> bool:
    while process and process.parent != os.getpid():
        process = inspect(process.parent)
    return process is not None
