"""What follows from the measurements of a run: its usage, a warning, its end, the next look."""

from math import inf
from signal import SIGXCPU, SIGXFSZ
from typing import NamedTuple

from gridmill.model.budget import Bound, Budget
from gridmill.model.outcome import Cause, Usage
from gridmill.model.shell import SIGNALLED
from gridmill.model.units import format_size, rounded_size
from gridmill.node.processes import Sample

_BOUNDED_PAUSE_SECONDS = 0.05
_UNBOUNDED_PAUSE_SECONDS = 0.5
"""The shortest, for a run that has a limit and for one that has none."""
_POLLED_PAUSE_SECONDS = 1.0
_STEADY_PAUSE_SECONDS = 5.0
"""For a steady run whose memory nothing but looking keeps in bounds, and for any other."""
_LONGEST_PAUSE_SECONDS = 20.0
_EXEMPT_CPU_SECONDS = 0.25
"""For a run with a limit on CPU time that uses exempt programs: one that no look sees counts."""
_PAUSE_PER_COST = 100
_STEADY_PAUSE_PER_COST = 300
"""Waking for a look, and reporting it, cost as much again as the look."""


class Breach(NamedTuple):
    cause: Cause
    detail: str


class Judge:
    def __init__(self, budget: Budget) -> None:
        self.usage = Usage()
        self.breach: Breach | None = None
        self.warning: Breach | None = None
        """The first soft limit that the run has passed."""
        self.is_over_reservation = False
        is_bounded = budget.memory or budget.cpu or budget.soft_memory or budget.soft_cpu
        self.shortest_pause_seconds = (
            _BOUNDED_PAUSE_SECONDS if is_bounded else _UNBOUNDED_PAUSE_SECONDS
        )
        self._budget = budget
        self._memory_bytes = 0
        self._growth_per_second = 0.0

    @property
    def known_bytes(self) -> int:
        """Up to this much memory, it makes no difference how much exactly."""
        peak_bytes, reserved_bytes = self.usage.peak_memory_bytes, self._budget.reserved_bytes
        return min(peak_bytes, reserved_bytes or peak_bytes)

    def exceeds_memory(self, size_bytes: int) -> bool:
        return size_bytes > min(_amount(self._budget.memory), _amount(self._budget.soft_memory))

    def weigh(self, age_seconds: float, counted: Sample, exempt: Sample) -> None:
        before, budget = self.usage, self._budget
        usage = self.usage = before.highest(Usage(age_seconds, *counted, *exempt))
        elapsed = max(age_seconds - before.wall_seconds, self.shortest_pause_seconds)
        self._growth_per_second = (counted.memory_bytes - self._memory_bytes) / elapsed
        self._memory_bytes = counted.memory_bytes
        self.is_over_reservation = counted.memory_bytes > budget.reserved_bytes
        self.breach = self.breach or _passed(usage, budget.memory, budget.cpu)
        self.warning = self.warning or _passed(usage, budget.soft_memory, budget.soft_cpu)

    def on_kernel_kill(self, cap_bytes: int) -> None:
        """`cap_bytes` is the run's own cap, if that was the reason."""
        limit, reserved = self._budget.memory, self._budget.reserved_bytes
        if self.breach:
            return
        if not (cap_bytes and limit):
            peak = rounded_size(self.usage.peak_memory_bytes)
            held = f"{format_size(reserved)} reserved" if reserved else "none reserved"
            self.breach = Breach(
                Cause.SHORTAGE, f"its node ran out of memory (peak {peak}, {held})"
            )
            return
        self.usage = self.usage.highest(Usage(peak_memory_bytes=limit.amount))
        peak = f"peak {rounded_size(cap_bytes)}"
        if cap_bytes > limit.amount and self.usage.exempt_memory_bytes:
            peak += " with its exempt programs"
        detail = f"{_exceeded(limit)} ({peak}, at which it was refused more)"
        self.breach = Breach(Cause.MEMORY, detail)

    def conclude(self, last: Sample, exempt_seconds: float, returncode: int | None) -> None:
        """What is learnt only now is recorded, but is no reason to fail a run that has ended."""
        if self._budget.memory:
            last = last._replace(memory_bytes=min(last.memory_bytes, self._budget.memory.amount))
        self.usage = self.usage.highest(Usage(0, *last, exempt_seconds))
        code = returncode or 0
        number = -code if code < 0 else code - SIGNALLED  # As a shell passes on its command's.
        self.breach = self.breach or self._explanation(number)

    def pause_seconds(self, age_seconds: float, cost_seconds: float, *, is_capped: bool) -> float:
        """Return how long the run can be left alone, given what the last look cost.

        A young run is looked at often, since that is when most go wrong, and any is as it nears
        a limit. Otherwise all the runs of a full node together get a hundredth of a core.
        """
        budget, usage = self._budget, self.usage
        memory = min(
            inf if is_capped else _amount(budget.memory), self._unwarned(budget.soft_memory)
        )
        cpu = min(_amount(budget.cpu), self._unwarned(budget.soft_cpu))
        slots = max(budget.slots, 1)
        usual = _POLLED_PAUSE_SECONDS if memory < inf else _STEADY_PAUSE_SECONDS
        pauses = [
            max(usual, cost_seconds * _STEADY_PAUSE_PER_COST * budget.node_slots / slots),
            (cpu - usage.cpu_seconds) / slots / 2,
            (memory - self._memory_bytes) / max(self._growth_per_second, 1) / 2,
        ]
        if cpu < inf and usage.exempt_cpu_seconds:
            pauses.append(_EXEMPT_CPU_SECONDS)
        affordable = max(min(pauses), cost_seconds * _PAUSE_PER_COST)
        return max(
            min(affordable, age_seconds, _LONGEST_PAUSE_SECONDS), self.shortest_pause_seconds
        )

    def _unwarned(self, bound: Bound | None) -> float:
        return inf if self.warning else _amount(bound)

    def _explanation(self, number: int) -> Breach | None:
        """Return the limit for which the run was sent the signal that ended it, if any."""
        soft = {each.resource: each.soft for each in self._budget.rlimits}
        if number == SIGXFSZ and (size_bytes := soft.get("FSIZE")):
            return Breach(Cause.FILE_SIZE, f"file size exceeded limit {format_size(size_bytes)}")
        if number == SIGXCPU and not self.warning and (seconds := soft.get("CPU")):
            return Breach(Cause.CPU_TIME, f"pcput of one process exceeded limit {seconds}")
        return self.warning if number == SIGXCPU else None


def _passed(usage: Usage, memory: Bound | None, cpu: Bound | None) -> Breach | None:
    if memory and usage.peak_memory_bytes > memory.amount:
        peak = rounded_size(usage.peak_memory_bytes)
        return Breach(Cause.MEMORY, f"{_exceeded(memory)} (peak {peak})")
    if cpu and usage.cpu_seconds > cpu.amount:
        return Breach(Cause.CPU_TIME, cpu.passed_by(usage.cpu_seconds))
    return None


def _exceeded(memory: Bound) -> str:
    return f"{memory.name} exceeded limit {format_size(memory.amount)}"


def _amount(bound: Bound | None) -> float:
    return bound.amount if bound else inf
