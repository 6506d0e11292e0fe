"""All the processes of one run, and two ways of keeping hold of them."""

import os
import resource
import time
from abc import ABC, abstractmethod
from signal import SIGCONT, SIGSTOP
from subprocess import Popen

from gridmill.link.sessions import TOKEN_VARIABLE
from gridmill.model.limits import KIB
from gridmill.node.processes import Census, Process, carries, inspect
from gridmill.node.records import RunRecord

_STOPPING_SECONDS, _STOPPING_POLL_SECONDS = 1.0, 0.001


class Family(ABC):
    poll_seconds: float | None = None
    """How often `refresh` is due. None: only after SIGCHLD."""
    leader_pid = 0
    leader_running = True
    """The leader is the process that runs the script."""
    empty = False
    returncode: int | None = None
    peak_memory_bytes = 0

    @abstractmethod
    def refresh(self) -> None:
        """Bring the attributes up to date."""

    @abstractmethod
    def members(self) -> list[Process]: ...

    def signal(self, *numbers: int) -> None:
        """A shell must see its child neither die nor stop, or it goes on to its next command.

        So parents come first, except in waking.
        """
        if numbers == (SIGSTOP,):
            self._stop_all()
            return
        members = self._parents_first()
        for process in reversed(members) if numbers == (SIGCONT,) else members:
            for number in numbers:
                process.signal(number)

    def _stop_all(self) -> None:
        """Go on until no new child turns up.

        A parent that SIGSTOP wakes in `wait` looks at its children once more before it stops.
        """
        seen: set[int] = set()
        deadline = time.monotonic() + _STOPPING_SECONDS
        while members := [each for each in self._parents_first() if each.pid not in seen]:
            parents = {each.parent for each in members}
            for process in members:
                process.signal(SIGSTOP)
                seen.add(process.pid)
                while process.pid in parents and time.monotonic() < deadline:
                    if process.is_stopped():
                        break
                    time.sleep(_STOPPING_POLL_SECONDS)

    def _parents_first(self) -> list[Process]:
        return sorted(self.members(), key=lambda member: member.pid != self.leader_pid)


class Children(Family):
    """A run that this process started.

    A subreaper with one run at a time inherits that run's orphans and no others. So the run
    is exactly its descendants, and is over when it has no child; neither needs a cgroup.
    """

    def __init__(self, leader: Popen[bytes] | None) -> None:
        """With no leader, it goes on until it is stopped or is given one."""
        self._spawned: dict[int, Popen[bytes]] = {}
        if leader:
            self.add(leader, leads=True)

    def add(self, process: Popen[bytes], *, leads: bool) -> None:
        """`refresh` gives it its `returncode`."""
        self._spawned[process.pid], self.empty = process, False
        if leads:
            self.leader_pid = process.pid

    def refresh(self) -> None:
        while True:
            try:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                self.empty = True
                return
            if not pid:
                return
            # A child's peak starts at its parent's, so only a higher figure is the child's own.
            if usage.ru_maxrss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss + KIB:
                self.peak_memory_bytes = max(self.peak_memory_bytes, usage.ru_maxrss * KIB)
            if process := self._spawned.pop(pid, None):
                process.returncode = os.waitstatus_to_exitcode(status)
                if pid == self.leader_pid and self.leader_running:
                    self.leader_running, self.returncode = False, process.returncode

    def members(self) -> list[Process]:
        return Census().descendants([os.getpid()])


class Strays(Family):
    """A run whose shepherd has gone, found again through `/proc`.

    A member is the recorded leader (the same pid and start time), one of its session, a
    process of the owner's that carries the run's token, or a descendant of any of these or
    of the shepherd's anchor.
    """

    poll_seconds = 0.2

    def __init__(self, record: RunRecord) -> None:
        self._uid = record.owner.uid
        self._marker = TOKEN_VARIABLE + b"=" + record.token.encode()
        self._anchor = record.anchor
        self._known: set[tuple[int, int]] = set()
        self._leader: Process | None = None
        if record.started:
            found = inspect(record.started.pid)
            if found and found.birth_ticks == record.started.birth_ticks:
                self._leader = found
        else:
            # The shepherd went before it could name the leader, which is the oldest member.
            members = self.members()
            self._leader = min(members, key=lambda one: (one.birth_ticks, one.pid), default=None)
        self.leader_pid = self._leader.pid if self._leader else 0
        self.members()

    def refresh(self) -> None:
        self.leader_running = self._leader is not None and self._leader.is_alive()
        self.empty = not self.leader_running and not self.members()

    def members(self) -> list[Process]:
        census = Census()
        session = self._leader.pid if self._leader and self._leader.is_alive() else None
        found = {
            process.pid: process
            for process in census.processes
            if session in (process.pid, process.session)
            or process.key in self._known
            or carries(process.pid, self._uid, self._marker)
        }
        anchors = [each.pid for each in census.processes if each.key == self._anchor]
        found |= {process.pid: process for process in census.descendants([*found, *anchors])}
        self._known = {process.key for process in found.values()}
        return list(found.values())
