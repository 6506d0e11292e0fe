"""One cgroup of gridmill's, in either version of the kernel's interface.

Its owner holds a lock on its folders, by which anyone can tell that of a dead owner: see `sweep`.
"""

import fcntl
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from math import inf
from pathlib import Path
from typing import ClassVar, NamedTuple

PREFIX = "gridmill-"
_FILE_BYTES = 8192
_CHARGE_BYTES = 4 << 20
"""How far below its cap a cgroup can be when the kernel refuses it more."""
_KILL_SECONDS = 5.0
"""A kill that comes later than this has nothing to do with an alarm."""


class Charges(NamedTuple):
    """The memory that the kernel has charged to a cgroup, in bytes."""

    in_use: int
    mapped_files: int
    other: int
    """The page cache, and the kernel's own structures."""


class Folders(NamedTuple):
    """Where a cgroup is, for each controller. In version 2 these are one folder."""

    memory: str
    cpu: str
    cpuset: str | None

    @property
    def distinct(self) -> list[str]:
        return [*dict.fromkeys(filter(None, self))]

    def child(self, name: str) -> "Folders":
        return Folders(
            f"{self.memory}/{name}", f"{self.cpu}/{name}", self.cpuset and f"{self.cpuset}/{name}"
        )


class Cgroup(ABC):
    members_file: ClassVar[str]
    alarm: int | None = None
    """Becomes readable when it runs out of memory, if its processes' ends would not tell."""

    def __init__(self, folders: Folders) -> None:
        """Make it, or take it over."""
        self.folders = folders
        self._cores: Iterable[int] = ()
        self._locks: list[int] = []
        self._open: dict[str, int] = {}
        self._at_peak: tuple[int, Charges] | None = None
        try:
            for folder in folders.distinct:
                self._locks.append(_claim(folder))
        except OSError:
            self.remove()
            raise

    @classmethod
    def move_into(cls, folders: Folders) -> None:
        """Move the calling process, which must have one thread."""
        for folder in reversed(folders.distinct):
            write(f"{folder}/{cls.members_file}", 0)

    def confine(self, cores: Iterable[int]) -> None:
        if self.folders.cpuset and cores != self._cores:
            write(f"{self.folders.cpuset}/cpuset.cpus", ",".join(map(str, cores)))
            self._cores = cores

    def pids(self) -> list[int]:
        return list(map(int, Path(self.folders.memory, "cgroup.procs").read_bytes().split()))

    def peak(self) -> tuple[int, Charges]:
        """Return `peak_bytes` and `charges`. These are slow, and so are read once for each peak."""
        peak_bytes = self.peak_bytes()
        if not (self._at_peak and self._at_peak[0] == peak_bytes):
            self._at_peak = peak_bytes, self.charges()
        return self._at_peak

    def remove(self) -> None:
        for folder in self.folders.distinct:
            _remove_tree(folder)
        for descriptor in filter(None, [*self._open.values(), *self._locks, self.alarm]):
            os.close(descriptor)

    @abstractmethod
    def cap(self, size_bytes: int) -> None:
        """Have the kernel kill rather than let memory and swap together exceed this."""

    @abstractmethod
    def cpu_seconds(self) -> float: ...

    @abstractmethod
    def charges(self) -> Charges: ...

    @abstractmethod
    def peak_bytes(self) -> int:
        """Return the most that was ever charged to it, of all kinds together."""

    @abstractmethod
    def kills(self) -> int:
        """Return how many of its processes the kernel has killed for want of memory."""

    @abstractmethod
    def has_hit_cap(self) -> bool: ...

    def _read(self, name: str, folder: str = "") -> bytes:
        """Files stay open, because every job reads some of them, however short it is."""
        if name not in self._open:
            self._open[name] = os.open(f"{folder or self.folders.memory}/{name}", os.O_RDONLY)
        return os.pread(self._open[name], _FILE_BYTES, 0)

    def _has(self, name: str) -> bool:
        return name in self._open or os.path.exists(f"{self.folders.memory}/{name}")

    def _set(self, name: str, value: object) -> None:
        write(f"{self.folders.memory}/{name}", value)


class Version1(Cgroup):
    members_file = "tasks"  # Moving a thread by itself takes no lock that the machine shares.
    _cap_bytes = 0
    _alarmed_at = -inf

    def confine(self, cores: Iterable[int]) -> None:
        if self.folders.cpuset and not self._cores:
            folder = Path(self.folders.cpuset)
            write(f"{folder}/cpuset.mems", (folder.parent / "cpuset.mems").read_text())
        super().confine(cores)

    def cap(self, size_bytes: int) -> None:
        if self.alarm is None:
            self.alarm = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
            self._set("memory.oom_control", 0)
            self.kills()
            self._set("cgroup.event_control", f"{self.alarm} {self._open['memory.oom_control']}")
        if self._has("memory.memsw.limit_in_bytes"):
            # The cap on both together may at no moment be below that on memory alone.
            self._set("memory.memsw.limit_in_bytes", -1)
            self._set("memory.limit_in_bytes", size_bytes)
            self._set("memory.memsw.limit_in_bytes", size_bytes)
        else:
            self._set("memory.swappiness", 0)
            self._set("memory.limit_in_bytes", size_bytes)
        self._cap_bytes = size_bytes

    def cpu_seconds(self) -> float:
        return int(self._read("cpuacct.usage", self.folders.cpu)) / 1e9

    def charges(self) -> Charges:
        keys = (b"total_rss", b"total_shmem", b"total_swap", b"total_mapped_file")
        private, shared, swapped, mapped = map(partial(_entry, self._read("memory.stat")), keys)
        total = int(self._read("memory.usage_in_bytes"))
        return Charges(private + shared + swapped, mapped, total - private - shared)

    def peak_bytes(self) -> int:
        return int(self._read("memory.max_usage_in_bytes"))

    def kills(self) -> int:
        return _entry(self._read("memory.oom_control"), b"oom_kill")

    def has_hit_cap(self) -> bool:
        """The alarm also sounds when a cgroup above this one runs out."""
        if self.alarm is not None:
            with suppress(BlockingIOError):
                os.eventfd_read(self.alarm)
                self._alarmed_at = time.monotonic()
        is_recent = time.monotonic() < self._alarmed_at + _KILL_SECONDS
        return is_recent and self.peak_bytes() + _CHARGE_BYTES > self._cap_bytes


class Version2(Cgroup):
    members_file = "cgroup.procs"

    def cap(self, size_bytes: int) -> None:
        self._set("memory.oom.group", 1)
        if self._has("memory.swap.max"):
            self._set("memory.swap.max", 0)  # There is no cap on the sum of the two.
        self._set("memory.max", size_bytes)

    def cpu_seconds(self) -> float:
        return _entry(self._read("cpu.stat"), b"usage_usec") / 1e6

    def charges(self) -> Charges:
        keys = (b"anon", b"shmem", b"file_mapped")
        private, shared, mapped = map(partial(_entry, self._read("memory.stat")), keys)
        swapped = int(self._read("memory.swap.current")) if self._has("memory.swap.current") else 0
        total = int(self._read("memory.current"))
        return Charges(private + shared + swapped, mapped, total - private - shared)

    def peak_bytes(self) -> int:
        """Before Linux 5.19 the present is all that is known."""
        return int(self._read("memory.peak" if self._has("memory.peak") else "memory.current"))

    def kills(self) -> int:
        return _entry(self._read("memory.events"), b"oom_kill")

    def has_hit_cap(self) -> bool:
        return _entry(self._read("memory.events"), b"oom") > 0


def write(path: str, value: object) -> None:
    descriptor = os.open(path, os.O_WRONLY)
    try:
        os.write(descriptor, str(value).encode())
    finally:
        os.close(descriptor)


def sweep(parent: str) -> None:
    """Remove those of gridmill's cgroups in a folder that have neither an owner nor a process."""
    for folder in Path(parent).glob(f"{PREFIX}*"):
        with suppress(OSError):
            lock = os.open(folder, os.O_RDONLY)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                _remove_tree(str(folder))
            finally:
                os.close(lock)


def _entry(table: bytes, key: bytes) -> int:
    return int((b"\n" + table).partition(b"\n%b " % key)[2].partition(b"\n")[0] or 0)


def _claim(folder: str) -> int:
    while True:
        with suppress(FileExistsError):
            os.mkdir(folder, 0o700)
        with suppress(FileNotFoundError):  # It was swept away before it could be locked.
            lock = os.open(folder, os.O_RDONLY)
            fcntl.flock(lock, fcntl.LOCK_EX)
            if os.path.isdir(folder):
                os.fchmod(lock, 0o711)  # Java and MPI read their limits here. No user can lock it.
                return lock
            os.close(lock)


def _remove_tree(folder: str) -> None:
    """The kernel keeps a cgroup that has a process."""
    try:
        os.rmdir(folder)
    except OSError:
        for inner, _, _ in os.walk(folder, topdown=False):
            with suppress(OSError):
                os.rmdir(inner)
