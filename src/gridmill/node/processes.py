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
    threads: int
    waited_cpu_seconds: float
    """The children's part of `cpu_seconds`."""
    live_thread: int
    """Its pid, unless the first thread has ended: `/proc` shows no memory or file for that."""

    @property
    def key(self) -> tuple[int, int]:
        """Unlike its pid, this is never another's."""
        return self.pid, self.birth_ticks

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
        return lives(self.key)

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
    if not fields or ((is_zombie := fields[0] in b"ZX") and int(fields[17]) <= 1):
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
        threads=int(fields[17]),
        waited_cpu_seconds=sum(map(int, fields[13:15])) / _TICKS_PER_SECOND,
        live_thread=_threads_of(pid)[-1] if is_zombie else pid,
    )


def lives(key: tuple[int, int]) -> bool:
    """Tell whether this very process lives, rather than another that has its pid."""
    now = inspect(key[0])
    return now is not None and now.key == key


def _threads_of(pid: int) -> list[int]:
    with suppress(OSError):
        return list(map(int, os.listdir(f"/proc/{pid}/task"))) or [pid]
    return [pid]


def memory_of(processes: list[Process], known_bytes: float) -> Memory:
    """Return the memory in real use: resident or swapped, shared pages once, no page cache.

    To learn which pages are shared the kernel must visit them all. That is spared, and shared
    pages count more than once, if even then the result is no more than `known_bytes`.
    """
    extents = {process.pid: process.extent for process in processes}
    # Between `vfork` and `exec`, a child shows its parent's memory as its own.
    pids = [
        each.live_thread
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


def _read(pid: int, name: str, *, is_list: bool = False) -> bytes:
    """Return nothing if the process has ended. A list comes in pieces of whole items."""
    try:
        descriptor = os.open(f"/proc/{pid}/{name}", os.O_RDONLY)
        try:
            text = piece = os.read(descriptor, _READ_BYTES)
            while len(piece) == _READ_BYTES or (is_list and piece):
                text += (piece := os.read(descriptor, _READ_BYTES))
            return text
        finally:
            os.close(descriptor)
    except OSError:
        return b""


class Census:
    """All live processes, at about one moment."""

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


def offspring() -> list[Process]:
    """Return this process's descendants, parents first, at a cost that strangers do not add to.

    One can be missed while its sibling ends. That will do for measuring, but not for signalling.
    """
    own_pid = os.getpid()
    if not os.path.exists(f"/proc/{own_pid}/task/{own_pid}/children"):  # An option of the kernel.
        return Census().descendants([own_pid])
    found: dict[int, Process] = {}
    unvisited = [(own_pid, own_pid)]
    while unvisited:
        parent, thread = unvisited.pop()
        for pid in map(int, _read(parent, f"task/{thread}/children", is_list=True).split()):
            if pid not in found and (child := inspect(pid)):
                found[pid] = child
                threads = _threads_of(pid) if child.threads > 1 else [pid]
                unvisited += [(pid, each) for each in threads]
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
