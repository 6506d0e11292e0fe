"""Which shepherd has which run: handing it over once, and finding it again after any crash.

A run is synced to the journal when it is taken on, and its shepherd's name is written there before
that hears of it. What is written outlasts all but the machine, and no shepherd outlasts that. So
within one boot, a run with no shepherd has certainly not started. Nor has one whose shepherd has
died with a clean slate.
"""

import logging
import os
import signal
import time
from collections.abc import Callable

from msgspec.structs import replace

from gridmill.link.node import Ended, Halt, Payload, Report, RunId, Signal, Start, Started
from gridmill.link.process import boot_id
from gridmill.model.outcome import Cause, Outcome
from gridmill.node.errands import Errands
from gridmill.node.flock import Flock, Member
from gridmill.node.intake import Arrival, Intake
from gridmill.node.journal import Journal
from gridmill.node.processes import seconds_since_boot
from gridmill.node.records import (
    Adopt,
    Begin,
    Done,
    Holding,
    RunRecord,
    ShepherdOrder,
    ShepherdReport,
)

log = logging.getLogger(__name__)


class Custody:
    def __init__(
        self, journal: Journal, flock: Flock, errands: Errands, report: Callable[[Report], None]
    ) -> None:
        self.intake = Intake(len(os.sched_getaffinity(0)))
        self.boot_id = boot_id()
        self._journal = journal
        self._flock = flock
        self._errands = errands
        self._report = report
        self._unsynced: list[RunId] = []
        self._relieved: list[Member] = []
        """These may hold the only copy of an exit status, and get no new work until it is safe."""
        self._unattended: dict[RunId, bool] = {}
        """These await an adopter. True: nothing of the run has begun."""

    def recover(self) -> None:
        """Take over from an earlier launcher."""
        records = list(self._journal.runs.values())
        self._flock.find_again({record.spool for record in records if not record.ended})
        for record in records:
            if record.ended:
                self._errands.add_parcel(record)
            elif member := self._flock.members.get(record.shepherd):
                member.run = record.run
                if record.stop:
                    self._flock.send(member, Halt(record.run, record.stop))
                self.pass_on_suspension(record.run)
            elif record.shepherd or record.boot_id != self.boot_id:
                self._adopt(record.run)
            else:
                self._journal.forget(record.run)  # The server finds it missing, and sends it again.

    def take_on(self, start: Start, payload: Payload, scratch_root: bytes) -> None:
        if start.run not in self._journal.runs:
            self._journal.put(RunRecord.of(start, scratch_root, self.boot_id))
            self._unsynced.append(start.run)
            self.intake.waiting[start.run] = Arrival(start, payload, [])

    def hand_over(self) -> None:
        """Give shepherds to the runs whose turn it is."""
        self._release_relieved()
        admitted = self.intake.admit(time.monotonic(), len(self._flock.idle))
        assigned = [(each, member) for each in admitted if (member := self._assign(each.start.run))]
        unsynced, self._unsynced = self._unsynced, []
        try:
            self._journal.commit() if unsynced else self._journal.write()
        except OSError as error:
            for _, member in assigned:
                self._flock.release(member)
            for run in (*unsynced, *(each.start.run for each in admitted)):
                self._decline(run, f"cannot write the node's journal: {error.strerror}")
            return
        for (start, payload, orders), member in assigned:
            if member.payload is not payload:
                member.payload = payload
                self._flock.send(member, payload)
            self._flock.send(member, Begin(self._journal.runs[start.run], start), *orders)

    def tell(self, run: RunId, order: ShepherdOrder) -> None:
        if arrival := self.intake.waiting.get(run):
            arrival.orders.append(order)
        elif member := self.shepherd_of(run):
            self._flock.send(member, order)

    def pass_on_suspension(self, run: RunId) -> None:
        if (is_suspended := self._journal.runs[run].is_suspended) is not None:
            number = signal.SIGSTOP if is_suspended else signal.SIGCONT
            self.tell(run, Signal(run, number, lasts=True))

    def shepherd_of(self, run: RunId) -> Member | None:
        record = self._journal.unfinished(run)
        return self._flock.members.get(record.shepherd) if record else None

    def on_report(self, member: Member, report: ShepherdReport) -> None:
        record = self._journal.unfinished(member.run)
        if isinstance(report, Holding):
            member.pid = report.pid
            if member.anchor is None:
                self._on_found_again(member, record, report.run)
        elif isinstance(report, Done):
            self._errands.on_done(member, report)
        elif record and report.run == record.run:
            if isinstance(report, Ended):
                self._end(record, report)
                self._relieved.append(member)
                return
            self._report(report)
            if isinstance(report, Started):
                began = max(report.began, record.began)
                self._journal.amend(record.run, started=report, began=began)
                self.intake.on_reported(record.run)

    def on_gone(self, member: Member) -> None:
        record = self._journal.unfinished(member.run)
        member.run = record.run if record else None
        self._flock.remove(member)
        self._errands.on_gone(member)
        if record:
            log.warning("the shepherd of %s has gone", record.run)
            is_unbegun = bool(member.slate and member.slate.is_clean)
            if record.spool == member.name:
                self._adopt(record.run, is_unbegun=is_unbegun)
            else:  # It was an adopter, and the next might well die at once too.
                self._unattended[record.run] = is_unbegun

    def retry_adoptions(self) -> None:
        unattended, self._unattended = self._unattended, {}
        for run, is_unbegun in unattended.items():
            self._adopt(run, is_unbegun=is_unbegun)

    def _release_relieved(self) -> None:
        if not self._relieved:
            return
        relieved, self._relieved = self._relieved, []
        try:
            self._journal.write()
        except OSError:
            self._relieved = [each for each in relieved if each.run in self._journal.runs]
        for member in relieved:
            if not (member.channel.at_end or member in self._relieved):
                self._flock.release(member)

    def _assign(self, run: RunId) -> Member | None:
        try:
            member = self._flock.take()
        except OSError as error:
            self._decline(run, f"cannot start a process: {error.strerror}")
            return None
        member.give(run, is_unbegun=True)
        record, name, began = self._journal.runs[run], member.name, seconds_since_boot()
        self._journal.put(
            replace(record, spool=name, shepherd=name, anchor=member.anchor, began=began)
        )
        return member

    def _on_found_again(self, member: Member, record: RunRecord | None, held: RunId | None) -> None:
        if record and record.run == held:
            return
        # The last launcher died between recording the run and handing it over.
        if record and record.spool == member.name:
            self._decline(record.run, "the launcher was restarted")
        elif record:
            self._adopt(record.run)
        self._flock.release(member)

    def _adopt(self, run: RunId, *, is_unbegun: bool = False) -> None:
        try:
            member = self._flock.take()
        except OSError:
            self._unattended[run] = is_unbegun
            return
        member.give(run, is_unbegun=is_unbegun)
        record = replace(self._journal.runs[run], shepherd=member.name)
        self._journal.put(record)
        self._flock.send(member, Adopt(record))
        self.pass_on_suspension(run)

    def _decline(self, run: RunId, detail: str) -> None:
        """Give back a run that has certainly not started."""
        if record := self._journal.unfinished(run):
            log.warning("not starting %s: %s", run, detail)
            self._end(record, Ended(run, Outcome(Cause.NOT_STARTED, time.time(), detail=detail)))

    def _end(self, record: RunRecord, ended: Ended) -> None:
        record = replace(record, ended=ended)
        self._journal.put(record)
        self._report(ended)
        self.intake.on_reported(record.run)
        self._errands.add_parcel(record)
