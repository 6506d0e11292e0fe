"""What follows from the measurements of a run: its usage, a warning, its end, the next look."""

from math import inf

from msgspec.structs import replace

from gridmill.model.budget import Bound, Budget
from gridmill.model.outcome import Cause, Usage
from gridmill.model.units import format_size, rounded_size
from gridmill.node.processes import Sample


class Judge:
    def __init__(self, budget: Budget) -> None:
        self.usage = Usage()
        self.breach: tuple[Cause, str] | None = None
        self._budget = budget

    def weigh(self, sample: Sample) -> None:
        usage = self.usage = replace(
            self.usage,
            cpu_seconds=max(self.usage.cpu_seconds, sample.cpu_seconds),
            peak_memory_bytes=max(self.usage.peak_memory_bytes, sample.memory_bytes),
        )
        memory, cpu = self._budget.memory, self._budget.cpu
        if memory and usage.peak_memory_bytes > _amount(memory):
            peak, limit = rounded_size(usage.peak_memory_bytes), format_size(memory.amount)
            self.breach = (Cause.MEMORY, f"{memory.name} {peak} exceeded limit {limit}")
        elif cpu and usage.cpu_seconds > cpu.amount:
            used = int(usage.cpu_seconds) + 1
            self.breach = (Cause.CPU_TIME, f"{cpu.name} {used} exceeded limit {cpu.amount}")


def _amount(bound: Bound | None) -> float:
    return bound.amount if bound else inf
