"""The measures, each written once for all systems.

Each starts in an empty directory, on a system with an empty queue, and raises BenchmarkError
rather than return a figure for work that was not done.
"""

from collections.abc import Callable

from harness.measures.delays import commands, dialect_commands, latency, tasks
from harness.measures.listings import full_listing, listing, named_listing, polled
from harness.measures.throughput import (
    array,
    array_on_slurm,
    least_wrapped,
    one_by_one,
    sandboxes,
    separate,
    submissions,
)
from harness.systems.base import System
from harness.trial import Figures

MEASURES: dict[str, Callable[[System, int], Figures]] = {
    measure.__name__: measure
    for measure in (
        *(array, separate, submissions, sandboxes, latency, commands, listing),
        *(dialect_commands, full_listing, named_listing, polled, tasks),
    )
} | {
    **dict.fromkeys(["slurm_16", "slurm_64", "slurm_512"], array_on_slurm),
    "slurm_wrapped": least_wrapped,
    "slurm_separate": one_by_one,
}
