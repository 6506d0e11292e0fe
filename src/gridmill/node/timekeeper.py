"""Ending runs: on time, and even if their shepherds hang."""

import signal
from collections.abc import Iterable

from msgspec.structs import replace

from gridmill.link.node import Halt, RunId, Signal
from gridmill.model.job import Stop
from gridmill.model.outcome import Cause
from gridmill.node.custody import Custody
from gridmill.node.flock import Member
from gridmill.node.journal import Journal
from gridmill.node.processes import Census, lives, seconds_since_boot
from gridmill.node.records import RunRecord

_STUCK_SECONDS = 5.0
"""How long past its grace a shepherd may ignore an order to stop a run that has not started."""


class Timekeeper:
    def __init__(self, journal: Journal, custody: Custody) -> None:
        self._journal = journal
        self._custody = custody
        self._halted_at: dict[RunId, float] = {}

    def halt(self, run: RunId, stop: Stop) -> None:
        self._journal.amend(run, stop=stop)
        self._custody.tell(run, Halt(run, stop))

    def start_clock(self, run: RunId) -> None:
        if (record := self._journal.unfinished(run)) and record.awaits_script:
            self._journal.amend(run, awaits_script=False, began=seconds_since_boot())

    def look(self, shepherds: Iterable[Member]) -> None:
        now, halted_before, self._halted_at = seconds_since_boot(), self._halted_at, {}
        for member in shepherds:
            if (record := self._journal.unfinished(member.run)) is None:
                continue
            if record.boot_id == self._custody.boot_id and not record.awaits_script:
                self._keep_time(record, now - record.began - record.leeway_seconds)
            # An adopter has nothing to start, and may be taking the run's files elsewhere.
            if record.stop and not record.started and record.spool == member.name:
                since = self._halted_at[record.run] = halted_before.get(record.run, now)
                if now > since + record.stop.grace_seconds + record.leeway_seconds + _STUCK_SECONDS:
                    member.pid = member.pid or _shepherd_pid(record)
                    member.signal(signal.SIGKILL)

    def _keep_time(self, record: RunRecord, elapsed_seconds: float) -> None:
        run, limit = record.run, record.walltime_seconds
        is_due = 0 < record.warn_after_seconds < elapsed_seconds
        if is_due and not (record.was_warned or record.stop):
            self._journal.amend(run, was_warned=True)
            self._custody.tell(run, Signal(run, signal.SIGUSR1))
        if limit and elapsed_seconds > limit:
            detail = f"walltime {int(elapsed_seconds) + 1} exceeded limit {limit}"
            stop = record.stop or Stop(Cause.WALLTIME, detail, record.grace_seconds)
            stop = replace(stop, grace_seconds=min(stop.grace_seconds, record.overtime_seconds))
            if stop != record.stop:
                self.halt(run, stop)


def _shepherd_pid(record: RunRecord) -> int:
    """One that hangs tells a new launcher nothing. It is its anchor's only child."""
    if not (record.anchor and lives(record.anchor)):
        return 0
    return next((each.pid for each in Census().processes if each.parent == record.anchor[0]), 0)
