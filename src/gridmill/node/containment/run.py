"""One run in its enclosure: all that its shepherd needs to know of limits and usage."""

import errno
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from math import inf
from subprocess import Popen, SubprocessError
from typing import Any

from msgspec.structs import astuple, replace

from gridmill.model.job import Stop
from gridmill.model.limits import MIB
from gridmill.model.outcome import Cause, Usage
from gridmill.model.parameters import Exemptions
from gridmill.node.containment.enclosure import Enclosure
from gridmill.node.containment.exemption import Exempted, Identity, Roll, files_of
from gridmill.node.containment.judge import Judge
from gridmill.node.containment.rlimits import apply_rlimits
from gridmill.node.family import Family
from gridmill.node.identity import as_node, as_node_before_exec, inspecting, spawning_as
from gridmill.node.processes import Sample, memory_of, offer_to_oom_killer, seconds_since_boot
from gridmill.node.records import RunRecord

_AWAIT_KILL_SECONDS = 0.005
"""An alarm sounds just before the kill, after which the script must not go on for long."""
_REPORT_SECONDS = (1.0, 30.0)
"""How soon usage is reported again if it has changed, and if not: a new server knows none."""
_SMALLEST_CAP_BYTES = 2 * MIB
"""Under less, a task could not get as far as the `exec` that lets its shepherd go on."""


class Containment:
    """Call `tend` after every wait, and wait no longer than `patience`, nor through `alarms`."""

    def __init__(self, record: RunRecord, enclosure: Enclosure, roll: Roll) -> None:
        budget = self._budget = record.budget
        self._record = record
        self._enclosure = enclosure
        self._roll = roll
        self._judge = Judge(budget)
        self._exempted = Exempted()
        self._exemptions = Exemptions()
        self._has_launchers = budget.has_launchers
        self._may_be_capped = self._is_cap_exact = False
        self._goes_first = False
        self._reported = Usage()
        self._first_look = inf
        self._due = time.monotonic() + self._judge.shortest_pause_seconds

    @property
    def alarms(self) -> list[int]:
        return self._enclosure.alarms

    @property
    def patience(self) -> float:
        return max(0, self._due - time.monotonic())

    @property
    def usage(self) -> Usage:
        return replace(self._judge.usage, wall_seconds=self._age_seconds)

    @property
    def breach(self) -> Stop | None:
        """The limit for which the run must be ended, if any."""
        if not self._judge.breach:
            return None
        cause, detail = self._judge.breach
        grace_seconds = min(self._record.grace_seconds, self._record.overtime_seconds)
        return Stop(cause, detail, grace_seconds if cause is Cause.CPU_TIME else 0)

    def spawn(
        self, arguments: list[bytes], prepare: Callable[[], None] | None = None, **options: Any
    ) -> Popen[bytes]:
        """Inside `acting_as`, start a process of the run, as `Popen` would with these options.

        `prepare` runs in the child, as the owner. It takes a full fork, as an rlimit does.
        """
        budget = self._budget

        def confine() -> None:
            with as_node_before_exec():
                self._enclosure.enter()
                apply_rlimits(budget)
            if prepare:
                prepare()

        needs_fork = prepare or budget.rlimits or budget.site_rlimits or self._may_be_capped
        options["preexec_fn"] = confine if needs_fork else None  # A shepherd has no threads.
        is_visit = self._enclosure.is_apart and not needs_fork
        try:
            with self._visit() if is_visit else nullcontext(), spawning_as(self._record.owner.uid):
                return Popen(arguments, **options)
        except SubprocessError:
            raise OSError(errno.EINVAL, "its process could not be set up") from None
        finally:
            if self._enclosure.is_apart:
                with as_node():
                    self._follow_exemptions()

    def exempt(self, pid: int) -> None:
        """Note one of gridmill's own launchers. A process that is not the run's gains nothing."""
        with inspecting(self._record.owner):
            self._exempted.add_launcher(pid)
        self._has_launchers = True
        self._follow_exemptions()

    def tend(self) -> None:
        """Look at the run if that is due."""
        if self._budget.memory:
            self._follow_exemptions()
        is_short = bool(self.alarms) and self._enclosure.is_short() and not self._judge.breach
        if self.patience and not is_short:
            return
        began = time.process_time()
        # Its age counts from here, since files may have been staged in for a long time.
        self._first_look = min(self._first_look, time.monotonic())
        self._follow_exemptions()
        self._look()
        pause_seconds = self._judge.pause_seconds(
            time.monotonic() - self._first_look,
            time.process_time() - began,
            is_capped=self._is_cap_exact,
        )
        self._due = time.monotonic() + (_AWAIT_KILL_SECONDS if is_short else pause_seconds)

    def take_news(self) -> Usage | None:
        """Return `usage` if the latest look has found it worth reporting again."""
        usage, before = self._judge.usage, self._reported
        if usage == before:
            return None
        has_changed = _as_listed(usage) != _as_listed(before)
        if usage.wall_seconds - before.wall_seconds < _REPORT_SECONDS[not has_changed]:
            return None
        self._reported = usage
        return self.usage

    def take_last_look(self) -> None:
        """Before what is left of the run is ended, learn how much of its CPU time is exempt."""
        if self._may_exempt:
            self._look()

    def conclude(self, family: Family) -> None:
        """With no process left, make `usage` and `breach` final."""
        enclosure = self._enclosure
        cpu_seconds, peak_bytes = enclosure.last_sample(family.peak_memory_bytes)
        self._exempted.conclude(cpu_seconds)
        exempt_seconds = self._exempted.cpu_seconds
        if self._judge.usage.exempt_memory_bytes or exempt_seconds:
            peak_bytes = 0  # That figure cannot be split.
        last = Sample(cpu_seconds - exempt_seconds, peak_bytes)
        self._judge.conclude(last, exempt_seconds, family.returncode)
        if shortage := enclosure.shortage():
            self._judge.on_kernel_kill(shortage.cap_bytes)

    @property
    def _age_seconds(self) -> float:
        return seconds_since_boot() - self._record.began

    @property
    def _may_exempt(self) -> bool:
        return self._has_launchers or bool(self._exemptions.programs)

    @contextmanager
    def _visit(self) -> Iterator[None]:
        """Have a child born inside: a fork, which could move in, costs more than a short job."""
        try:
            with as_node():
                self._enclosure.enter()
            yield
        finally:
            with as_node():
                self._enclosure.leave()

    def _follow_exemptions(self) -> None:
        """Charges do not move between cgroups, so exempt processes need room in the run's own."""
        self._exemptions, limit = self._roll.read(), self._budget.memory
        if limit and self._enclosure.is_apart:
            self._may_be_capped = True
            allowance_bytes = self._exemptions.allowance_bytes * self._may_exempt
            self._enclosure.cap(max(limit.amount + allowance_bytes, _SMALLEST_CAP_BYTES))
            cap_bytes = self._enclosure.cap_bytes
            if self._is_cap_exact and cap_bytes > limit.amount:
                self._due = 0
            self._is_cap_exact = cap_bytes == limit.amount

    def _look(self) -> None:
        judge, had_warning = self._judge, self._judge.warning
        listed = files_of(self._exemptions.programs)
        with inspecting(self._record.owner):
            counted, exempt = self._measure(listed)
            if judge.exceeds_memory(counted.memory_bytes) and not (had_warning or judge.breach):
                # A page can be counted twice if a process that shares it ends meanwhile.
                counted = min(counted, self._measure(listed)[0], key=lambda each: each.memory_bytes)
        judge.weigh(self._age_seconds, counted, exempt)
        if shortage := self._enclosure.shortage():
            judge.on_kernel_kill(shortage.cap_bytes)
        if judge.warning and not (had_warning or judge.breach):
            for process in self._enclosure.members():
                process.signal(signal.SIGXCPU)
        self._rank_for_shortage()

    def _measure(self, listed: set[Identity]) -> tuple[Sample, Sample]:
        """Return what counts against the run, and what is exempt."""
        known_bytes, exempted = self._judge.known_bytes, self._exempted
        if not self._may_exempt:
            total = self._enclosure.sample(known_bytes)
            return total._replace(cpu_seconds=total.cpu_seconds - exempted.cpu_seconds), Sample()
        members = self._enclosure.members()
        cpu_seconds, counted_bytes = self._enclosure.sample(inf, members)
        counted, exempt = exempted.split(members, listed, cpu_seconds)
        known_exempt = min(self._judge.usage.exempt_memory_bytes, self._exemptions.allowance_bytes)
        held_bytes = memory_of(exempt, known_exempt).in_use_bytes
        excess_bytes = max(held_bytes - self._exemptions.allowance_bytes, 0)
        # Not by subtraction: a process that is ending is charged for a while after it has gone.
        if counted_bytes > known_bytes:
            counted_bytes = (
                memory_of(counted, known_bytes - excess_bytes).in_use_bytes + excess_bytes
            )
        return (
            Sample(cpu_seconds - exempted.cpu_seconds, counted_bytes),
            Sample(exempted.cpu_seconds, held_bytes - excess_bytes),
        )

    def _rank_for_shortage(self) -> None:
        """If the node runs out of memory, a run that is over its reservation is to go first."""
        if self._goes_first != self._judge.is_over_reservation:
            self._goes_first = self._judge.is_over_reservation
            offer_to_oom_killer(self._enclosure.pids(), is_first=self._goes_first)


def _as_listed(usage: Usage) -> list[int]:
    """Return all but the walltime, which the server knows, in whole seconds and bytes."""
    return [int(amount) for amount in astuple(usage)[1:]]
