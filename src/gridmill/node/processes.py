"""The machine's processes, as `/proc` shows them."""

import os
import re
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gridmill.model.limits import KIB

_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_READ_BYTES = 4096
_FORKED_WITHOUT_EXEC = 0x40
_OWN_MEMORY = re.compile(
    rb"\nRssAnon:\s+(\d+) kB\nRssFile:\s+(\d+) kB\nRssShmem:\s+(\d+).*?\nVmSwap:\s+(\d+)", re.DOTALL
)
_CPU_CLOCK = 2
"""With a pid, it makes the id that `clock_getcpuclockid` would return."""
_FIRST_TO_GO = 1000
_MEMORY_SHARE = re.compile(rb"\n(?:Pss_Anon|Pss_Shmem|SwapPss):\s+(\d+)")


class Sample(NamedTuple):
    """What some processes have used so far, and the memory that they hold now."""

    cpu_seconds: float = 0.0
    memory_bytes: int = 0


class Memory(NamedTuple):
    in_use_bytes: int
    mapped_bytes: int
    """The most of files that any one of the processes has resident."""


class Process(NamedTuple):
    pid: int
    birth_ticks: int
    parent: int
    session: int
    cpu_seconds: float
    """Its own, and that of the children that it has waited for."""
    name: bytes
    extent: tuple[bytes, ...]
    """The size of its address space, and how much of that is resident."""
    is_fork: bool

    @property
    def age_seconds(self) -> float:
        return seconds_since_boot() - self.birth_ticks / _TICKS_PER_SECOND

    @property
    def resident_bytes(self) -> int:
        return int(self.extent[1]) * _PAGE_BYTES

    def own_cpu_seconds(self) -> float:
        """Ask its clock, since a launcher's whole life is about one tick. 0 if it has ended."""
        with suppress(OSError):
            return time.clock_gettime(~self.pid << 3 | _CPU_CLOCK)
        return 0

    def is_alive(self) -> bool:
        """Tell whether this very process lives, rather than another that has its pid."""
        now = inspect(self.pid)
        return now is not None and now.birth_ticks == self.birth_ticks

    def is_stopped(self) -> bool:
        """One that has ended runs no more either."""
        return _read(self.pid, "stat").rpartition(b") ")[2][:1] in b"TtZX"

    def signal(self, number: int) -> None:
        if self.is_alive():
            with suppress(ProcessLookupError, PermissionError):
                os.kill(self.pid, number)


def inspect(pid: int) -> Process | None:
    """Return the process, or None if it has ended."""
    # The name in brackets may hold anything, so count the fields from its end.
    head, _, tail = _read(pid, "stat").rpartition(b") ")
    fields = tail.split(None, 22)
    # A process whose first thread has ended looks like a zombie while the others go on.
    if not fields or (fields[0] in b"ZX" and int(fields[17]) <= 1):
        return None
    return Process(
        pid,
        birth_ticks=int(fields[19]),
        parent=int(fields[1]),
        session=int(fields[3]),
        cpu_seconds=sum(map(int, fields[11:15])) / _TICKS_PER_SECOND,
        name=head.partition(b"(")[2],
        extent=(fields[20], fields[21]),
        is_fork=bool(int(fields[6]) & _FORKED_WITHOUT_EXEC),
    )


def memory_of(processes: list[Process], known_bytes: float) -> Memory:
    """Return the memory in real use: resident or swapped, shared pages once, no page cache.

    To learn which pages are shared the kernel must visit them all. That is spared, and shared
    pages count more than once, if even then the result is no more than `known_bytes`.
    """
    extents = {process.pid: process.extent for process in processes}
    # Between `vfork` and `exec`, a child shows its parent's memory as its own.
    pids = [
        each.pid
        for each in processes
        if not each.is_fork or extents.get(each.parent) != each.extent
    ]
    own = list(map(_own_memory, pids))
    in_use_bytes = sum(each.in_use_bytes for each in own)
    if in_use_bytes > known_bytes and len(pids) > 1:
        in_use_bytes = sum(map(_share_bytes, pids))
    return Memory(in_use_bytes, max((each.mapped_bytes for each in own), default=0))


def _own_memory(pid: int) -> Memory:
    found = _OWN_MEMORY.search(_read(pid, "status"))
    private, mapped, shared, swapped = map(int, found.groups()) if found else (0, 0, 0, 0)
    return Memory(KIB * (private + shared + swapped), KIB * mapped)


def _share_bytes(pid: int) -> int:
    """A process that has hidden its pages, as `ssh-agent` does, is taken to share none."""
    shares = _MEMORY_SHARE.findall(_read(pid, "smaps_rollup"))
    return KIB * sum(map(int, shares)) if shares[1:] else _own_memory(pid).in_use_bytes


def offer_to_oom_killer(pids: Iterable[int], *, is_first: bool) -> None:
    """Put processes, and their future children, before all others or back where this one is."""
    score = b"%d" % _FIRST_TO_GO if is_first else _read(os.getpid(), "oom_score_adj")
    for pid in pids:
        with suppress(OSError):
            Path(f"/proc/{pid}/oom_score_adj").write_bytes(score)


def _read(pid: int | str, name: str) -> bytes:
    """Return nothing if the process has ended."""
    try:
        descriptor = os.open(f"/proc/{pid}/{name}", os.O_RDONLY)
        try:
            text = os.read(descriptor, _READ_BYTES)
            while len(text) % _READ_BYTES == 0 and (more := os.read(descriptor, _READ_BYTES)):
                text += more
            return text
        finally:
            os.close(descriptor)
    except OSError:
        return b""


class Census:
    """Live processes at about one moment: by default, all of them."""

    def __init__(self, pids: Iterable[int] | None = None) -> None:
        pids = _listing().values() if pids is None else pids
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


class Offspring:
    """The descendants of this process, a subreaper. A stranger is inspected only once."""

    def __init__(self) -> None:
        self._strangers: set[int] = set()
        self._last_pids = (b"", b"")
        self._members: list[Process] = []

    def members(self) -> list[Process]:
        # A process gets its pid before it shows in `/proc`, so one quiet spell is not enough.
        last_pid = _read("sys/kernel", "ns_last_pid")
        if last_pid and self._last_pids == (last_pid, last_pid):
            self._members = Census(each.pid for each in self._members).processes
        else:
            self._members = self._search()
        self._last_pids = (self._last_pids[1], last_pid)
        return self._members

    def _search(self) -> list[Process]:
        listing = _listing()
        self._strangers &= listing.keys()
        new = {pid: inode for inode, pid in listing.items() if inode not in self._strangers}
        census = Census(new)
        members = census.descendants([os.getpid()])
        # One whose parent ended during the census may yet turn out to be ours.
        settled = {0, *(listing[inode] for inode in self._strangers)}
        strangers = {each.pid for each in census.descendants(settled)}
        strangers -= {each.pid for each in members}
        self._strangers.update(new[pid] for pid in strangers)
        return members


def _listing() -> dict[int, int]:
    """Return each pid by the inode of its folder, which a later holder of the pid will not have."""
    with os.scandir("/proc") as entries:
        return {entry.inode(): int(entry.name) for entry in entries if entry.name.isdigit()}


def carries(pid: int, uid: int, variable: bytes) -> bool:
    """Tell whether a process is this user's, and was started with this `NAME=value`."""
    path = Path(f"/proc/{pid}/environ")
    try:
        return path.stat().st_uid == uid and variable in path.read_bytes().split(b"\0")
    except OSError:
        return False


def seconds_since_boot() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)
