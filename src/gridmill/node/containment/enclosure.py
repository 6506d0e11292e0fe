"""Where a run's processes are, and what they have used. There is one kind for each method."""

import os
import resource
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from gridmill.node.containment.cgroups import Cgroup, Charges, Folders
from gridmill.node.processes import Process, Sample, inspect, lives, memory_of

_BLOCK_BYTES = 512


class Shortage(NamedTuple):
    """The kernel has killed a process of the run for want of memory."""

    cap_bytes: int
    """The run's own cap, if that was the reason. 0: the node has run out."""


class _Reaped(NamedTuple):
    """What those processes have used that have been waited for."""

    cpu_seconds: float
    blocks: int


class Enclosure:
    """A run that only its shepherd holds, and that is measured process by process."""

    is_apart = False
    """If so, its shepherd is outside, and it can be capped. Otherwise processes are born in it."""
    cap_bytes = 0

    def __init__(self, members: Callable[[], list[Process]]) -> None:
        self.members = members
        self._mapped_bytes = 0
        self._cpu_seen: dict[tuple[int, int], float] = {}
        self._ended_cpu_seconds = 0.0
        self._reaped_before = resource.getrusage(resource.RUSAGE_CHILDREN)

    @property
    def alarms(self) -> list[int]:
        return []

    def enter(self) -> None:
        """Move the calling process in."""

    def leave(self) -> None:
        """Move the calling process back out."""

    def cap(self, size_bytes: int) -> None:
        """Have the kernel stop the run at this much memory, if it can. `cap_bytes` tells."""

    def pids(self) -> list[int]:
        return [process.pid for process in self.members()]

    def sample(self, known_bytes: float, members: list[Process] | None = None) -> Sample:
        """Up to `known_bytes`, the memory may be overstated, if that is quicker."""
        members = self.members() if members is None else members
        memory = memory_of(members, known_bytes)
        self._mapped_bytes = max(self._mapped_bytes, memory.mapped_bytes)
        cpu_seconds = self._reaped().cpu_seconds + sum(each.cpu_seconds for each in members)
        return Sample(max(cpu_seconds, self._seen_cpu_seconds(members)), memory.in_use_bytes)

    def last_sample(self, largest_bytes: int) -> Sample:
        """With no process left, return the whole CPU time, and a peak that may have gone unseen.

        `largest_bytes` is that of the largest process, in which the kernel includes mapped files.
        """
        return Sample(self._reaped().cpu_seconds, largest_bytes - self._mapped_bytes)

    def shortage(self) -> Shortage | None:
        return None

    def is_short(self) -> bool:
        """Tell whether the kernel has found it at its cap, and is about to kill or has."""
        return False

    def _seen_cpu_seconds(self, members: list[Process]) -> float:
        """Add up what each was last seen with: the kernel forgets a child that no one waits for."""
        seen = {each.key: each.cpu_seconds - each.waited_cpu_seconds for each in members}
        for key in self._cpu_seen.keys() - seen.keys():
            if lives(key):  # This look has missed it.
                seen[key] = self._cpu_seen[key]
            else:
                self._ended_cpu_seconds += self._cpu_seen[key]
        self._cpu_seen = seen
        return self._ended_cpu_seconds + sum(seen.values())

    def _reaped(self) -> _Reaped:
        now, before = resource.getrusage(resource.RUSAGE_CHILDREN), self._reaped_before
        return _Reaped(
            now.ru_utime + now.ru_stime - before.ru_utime - before.ru_stime,
            now.ru_inblock + now.ru_oublock - before.ru_inblock - before.ru_oublock,
        )


class InCgroup(Enclosure):
    """A run in a cgroup: one made for it, or the one in which its shepherd lives."""

    def __init__(self, cgroup: Cgroup, outside: Folders | None = None) -> None:
        """`outside` is where the shepherd lives, unless that is here."""
        super().__init__(lambda: list(filter(None, map(inspect, self.pids()))))
        self.is_apart = outside is not None
        self._cgroup = cgroup
        self._outside = outside
        self._other_bytes = 0
        self._cpu_before = self._kills_before = 0.0
        if not self.is_apart:
            self._cpu_before, self._kills_before = self._cpu_seconds(), cgroup.kills()

    @property
    def alarms(self) -> list[int]:
        return [] if self._cgroup.alarm is None else [self._cgroup.alarm]

    def enter(self) -> None:
        if self.is_apart:
            self._cgroup.move_into(self._cgroup.folders)

    def leave(self) -> None:
        if self._outside:
            self._cgroup.move_into(self._outside)

    def cap(self, size_bytes: int) -> None:
        """A cap never comes down: the kernel would kill at once for what is exempt no longer."""
        if size_bytes > self.cap_bytes:
            with suppress(OSError):  # Version 1 refuses if it is passed already. A look finds that.
                self._cgroup.cap(size_bytes)
                self.cap_bytes = size_bytes

    def pids(self) -> list[int]:
        return [pid for pid in self._cgroup.pids() if pid != os.getpid()]

    def sample(self, known_bytes: float, members: list[Process] | None = None) -> Sample:
        charges = self._noted(self._cgroup.charges())
        return Sample(self._cpu_seconds(), charges.in_use)

    def last_sample(self, largest_bytes: int) -> Sample:
        """The kernel's peak includes the page cache, which is at most what was read or written."""
        at_most, charges = self._cgroup.peak()
        self._noted(charges)
        reaped = self._reaped()
        at_least = max(
            charges.in_use,
            at_most - max(self._other_bytes, reaped.blocks * _BLOCK_BYTES),
            min(largest_bytes - self._mapped_bytes, at_most),
        )
        return Sample(max(self._cpu_seconds(), reaped.cpu_seconds), at_least)

    def shortage(self) -> Shortage | None:
        if self._cgroup.kills() == self._kills_before:
            return None
        return Shortage(self.cap_bytes if self.is_short() else 0)

    def is_short(self) -> bool:
        return self.is_apart and self._cgroup.has_hit_cap()

    def _noted(self, charges: Charges) -> Charges:
        self._mapped_bytes = max(self._mapped_bytes, charges.mapped_files)
        self._other_bytes = max(self._other_bytes, charges.other)
        return charges

    def _cpu_seconds(self) -> float:
        own_seconds = 0 if self.is_apart else time.process_time()
        return self._cgroup.cpu_seconds() - own_seconds - self._cpu_before
