"""Where a run's processes are. The plainest kind is nowhere special, and is known from `/proc`."""

import resource
from collections.abc import Callable

from gridmill.node.processes import Process, Sample, memory_of


class Enclosure:
    """A run that is held only by its shepherd, and measured process by process."""

    def __init__(self, members: Callable[[], list[Process]]) -> None:
        self._members = members
        self._earlier_cpu_seconds = _reaped_cpu_seconds()

    def members(self) -> list[Process]:
        return self._members()

    def sample(self, known_bytes: int) -> Sample:
        """Up to `known_bytes`, the memory may be overstated, if that is quicker."""
        members = self.members()
        reaped_seconds = _reaped_cpu_seconds() - self._earlier_cpu_seconds
        cpu_seconds = reaped_seconds + sum(process.cpu_seconds for process in members)
        return Sample(cpu_seconds, memory_of(members, known_bytes))


def _reaped_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
