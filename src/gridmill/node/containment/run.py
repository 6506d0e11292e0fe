"""One run in its enclosure: all that its shepherd needs to know of limits and usage."""

import errno
import time
from collections.abc import Callable
from subprocess import Popen, SubprocessError
from typing import Any

from msgspec.structs import replace

from gridmill.model.job import Stop
from gridmill.model.outcome import Cause, Usage
from gridmill.node.containment.enclosure import Enclosure
from gridmill.node.containment.judge import Judge
from gridmill.node.containment.rlimits import apply_rlimits
from gridmill.node.family import Family
from gridmill.node.identity import as_node_before_exec
from gridmill.node.processes import seconds_since_boot
from gridmill.node.records import RunRecord


class Containment:
    """Call `tend` after every wait, and wait no longer than `patience`, nor through `alarms`."""

    def __init__(self, record: RunRecord, enclosure: Enclosure) -> None:
        self.alarms: list[int] = []
        self._record = record
        self._enclosure = enclosure
        self._judge = Judge(record.budget)
        self._due = time.monotonic() + 1
        self._launchers: set[int] = set()

    @property
    def patience(self) -> float:
        return max(0, self._due - time.monotonic())

    @property
    def usage(self) -> Usage:
        return replace(self._judge.usage, wall_seconds=seconds_since_boot() - self._record.began)

    @property
    def breach(self) -> Stop | None:
        """The limit for which the run must be ended, if any."""
        if not self._judge.breach:
            return None
        cause, detail = self._judge.breach
        grace_seconds = min(self._record.grace_seconds, self._record.overtime_seconds)
        return Stop(cause, detail, 0 if cause is Cause.MEMORY else grace_seconds)

    def spawn(
        self, arguments: list[bytes], prepare: Callable[[], None] | None = None, **options: Any
    ) -> Popen[bytes]:
        """Inside `spawning_as`, start a process of the run, as `Popen` would with these options.

        `prepare` runs in the child, as the owner. It takes a full fork, as a limit does.
        """
        budget = self._record.budget

        def confine() -> None:
            with as_node_before_exec():
                apply_rlimits(budget)
            if prepare:
                prepare()

        needs_fork = prepare or budget.rlimits or budget.site_rlimits
        options["preexec_fn"] = confine if needs_fork else None  # A shepherd has no threads.
        try:
            return Popen(arguments, **options)
        except SubprocessError:
            raise OSError(errno.EINVAL, "its process could not be set up") from None

    def exempt(self, pid: int) -> None:
        """Note one of gridmill's own launchers. A process that is not the run's gains nothing."""
        self._launchers.add(pid)

    def tend(self) -> bool:
        """Look at the run if that is due. Return whether `usage` is worth reporting."""
        if self.patience:
            return False
        self._judge.weigh(self._enclosure.sample(self._judge.usage.peak_memory_bytes))
        self._due = time.monotonic() + 1
        return True

    def conclude(self, family: Family) -> None:
        """With no process left, make `usage` and `breach` final."""
        usage = self._judge.usage
        self._judge.usage = replace(
            usage,
            cpu_seconds=max(usage.cpu_seconds, family.cpu_seconds),
            peak_memory_bytes=max(usage.peak_memory_bytes, family.peak_memory_bytes),
        )
