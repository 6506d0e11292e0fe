"""The machine's processes, as `/proc` shows them."""

import os
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_STAT_BYTES = 2048


class Process(NamedTuple):
    pid: int
    birth_ticks: int
    parent: int
    session: int
    cpu_seconds: float
    """Its own, and that of the children that it has waited for."""
    resident_bytes: int

    def is_alive(self) -> bool:
        """Tell whether this very process lives, rather than another that has its pid."""
        now = inspect(self.pid)
        return now is not None and now.birth_ticks == self.birth_ticks

    def signal(self, number: int) -> None:
        if self.is_alive():
            with suppress(ProcessLookupError, PermissionError):
                os.kill(self.pid, number)


def inspect(pid: int) -> Process | None:
    """Return the process, or None if it has ended."""
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            # The name in brackets may hold anything, so count the fields from its end.
            fields = file.read(_STAT_BYTES).rpartition(b") ")[2].split()
    except OSError:
        return None
    # A process whose first thread has ended looks like a zombie while the others go on.
    if not fields or (fields[0] in b"ZX" and int(fields[17]) <= 1):
        return None
    return Process(
        pid,
        birth_ticks=int(fields[19]),
        parent=int(fields[1]),
        session=int(fields[3]),
        cpu_seconds=sum(map(int, fields[11:15])) / _TICKS_PER_SECOND,
        resident_bytes=int(fields[21]) * _PAGE_BYTES,
    )


class Census:
    """Every live process at about one moment."""

    def __init__(self) -> None:
        pids = (int(name) for name in os.listdir("/proc") if name.isdigit())
        self.processes = [process for process in map(inspect, pids) if process]
        self._children: defaultdict[int, list[Process]] = defaultdict(list)
        for process in self.processes:
            self._children[process.parent].append(process)

    def descendants(self, ancestors: Iterable[int]) -> list[Process]:
        found: dict[int, Process] = {}
        unvisited = list(ancestors)
        while unvisited:
            for child in self._children.get(unvisited.pop(), ()):
                if child.pid not in found:
                    found[child.pid] = child
                    unvisited.append(child.pid)
        return list(found.values())


def carries(pid: int, uid: int, variable: bytes) -> bool:
    """Tell whether a process is this user's, and was started with this `NAME=value`."""
    path = Path(f"/proc/{pid}/environ")
    try:
        return path.stat().st_uid == uid and variable in path.read_bytes().split(b"\0")
    except OSError:
        return False


def seconds_since_boot() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)
