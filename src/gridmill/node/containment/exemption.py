"""Which of a run's processes are exempt, and what they have used."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from msgspec import DecodeError, json

from gridmill.link.exemptible import examine, identity
from gridmill.model.limits import EXEMPT_PROGRAMS, MIB
from gridmill.model.parameters import LAUNCHERS, Exemptions
from gridmill.node.processes import Process, inspect, lives

_FILE = "exemptions"
_LAUNCHER_NAMES = tuple(map(str.encode, LAUNCHERS))
_TICK_SECONDS = 0.01
_PACE_MARGIN = 2
"""A pace varies with the load on the node, and the doubt is in the job's favour."""
_STARTING_SECONDS = 60
_STARTING_CPU_SECONDS = 1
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


class _Seen(NamedTuple):
    cpu_seconds: float = 0.0
    exempt_cores: float = 0.0
    """How many it kept busy before that, if it was exempt."""


class Exempted:
    def __init__(self) -> None:
        self.cpu_seconds = 0.0
        self._launchers: dict[Identity, Identity | None] = {}
        """By pid and start time, the file that each ran when it connected."""
        self._seen: dict[Identity, _Seen] = {}
        self._looked_at = time.monotonic()
        self._total_seconds = 0.0

    def add_launcher(self, pid: int) -> None:
        if (process := inspect(pid)) and _is_ours(process):
            self._launchers[process.key] = _program_of(process)
            seen = self._seen.get(process.key, _Seen())
            used_seconds = max(process.own_cpu_seconds() - seen.cpu_seconds, 0)
            self._seen[process.key] = _Seen(seen.cpu_seconds + used_seconds)
            self.cpu_seconds += used_seconds
            self._total_seconds += used_seconds

    def split(
        self, members: list[Process], listed: set[Identity], total_seconds: float
    ) -> tuple[list[Process], list[Process]]:
        """Return those that count and those that are exempt, and add up the latter's CPU time.

        What the living do not explain of the run's `total_seconds` was used by those that have
        ended. Of that, the exempt ones are given what they would have used at their last pace.
        """
        now, before = time.monotonic(), self._seen
        elapsed, unexplained = now - self._looked_at, total_seconds - self._total_seconds
        self._seen, self._looked_at, self._total_seconds = {}, now, total_seconds
        counted: list[Process] = []
        exempt: list[Process] = []
        for process in members:
            is_exempt = self._is_exempt(process, listed)
            last = before.pop(process.key, _Seen())
            used_seconds = max(process.own_cpu_seconds() - last.cpu_seconds, 0)
            unexplained -= used_seconds
            cores = 0.0
            if is_exempt:
                self.cpu_seconds += used_seconds
                cores = used_seconds / max(min(elapsed, process.age_seconds), _TICK_SECONDS)
            self._seen[process.key] = _Seen(last.cpu_seconds + used_seconds, cores)
            (exempt if is_exempt else counted).append(process)
        for key in list(before):
            if lives(key):
                self._seen[key] = before.pop(key)
            else:
                self._launchers.pop(key, None)
        at_last_pace = _PACE_MARGIN * elapsed * sum(each.exempt_cores for each in before.values())
        self.cpu_seconds += max(min(at_last_pace, unexplained), 0)
        return counted, exempt

    def conclude(self, total_seconds: float) -> None:
        """With no process left, add what the exempt ones have used since the last `split`."""
        if self._seen:
            self.split([], set(), total_seconds)

    def _is_exempt(self, process: Process, listed: set[Identity]) -> bool:
        as_launcher = self._launchers.get(process.key)
        if not as_launcher and _may_be_launcher_starting(process):
            return True
        program = _program_of(process) if listed or as_launcher else None
        return program is not None and (program == as_launcher or program in listed)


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
        and process.cpu_seconds < _STARTING_CPU_SECONDS
        and process.resident_bytes < _STARTING_BYTES
    )


def _program_of(process: Process) -> Identity | None:
    with suppress(OSError):
        return identity(os.stat(f"/proc/{process.live_thread}/exe"))
    return None


def _is_ours(process: Process | None) -> bool:
    while process and process.parent != os.getpid():
        process = inspect(process.parent)
    return process is not None
