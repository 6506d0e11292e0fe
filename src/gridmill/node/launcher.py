"""The launcher: starts each run once, ends it on time, and keeps its end until the server has it.

It is single-threaded and never waits for a user's file or account: shepherds do. Each turn of
its loop reads what has come, syncs the journal once, and only then hands out new runs. It
outlives the agent for as long as it has runs, and the next agent replaces it.
"""

import logging
import os
import selectors
import signal
import socket
import stat
import sys
import time
from typing import Any

from msgspec.structs import replace

from gridmill.link.channel import Channel
from gridmill.link.home import Home, take_lock
from gridmill.link.node import (
    ORDERS,
    Attend,
    Configure,
    Confirm,
    Confirmed,
    Ended,
    Execute,
    Forget,
    Halt,
    HangUp,
    Inventory,
    Meet,
    Order,
    Payload,
    Recount,
    RunId,
    SetWalltime,
    Signal,
    Start,
    StartClock,
    Started,
    Suspend,
)
from gridmill.link.process import boot_id, run_daemon
from gridmill.model.errors import SetupError
from gridmill.model.job import Stop
from gridmill.model.outcome import Cause, Outcome
from gridmill.node.errands import Errands
from gridmill.node.flock import Flock, Member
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
from gridmill.node.transfer.diversion import forget_old_findings

_ROUND_SECONDS = 0.25
"""How often walltimes and idle shepherds are looked at."""
_STUCK_SECONDS = 5.0
"""How long past its grace a shepherd may ignore an order to stop a run that has not started."""

log = logging.getLogger(__name__)


class Launcher:
    def __init__(self, home: Home, node: str, agent: socket.socket) -> None:
        self._selector = selectors.DefaultSelector()
        self._journal = Journal(home.nodes / node / "journal")
        self._flock = Flock(home, home.nodes / node / "shepherds", self._selector)
        self._agent = Channel(agent, ORDERS)
        self._selector.register(self._agent, selectors.EVENT_READ)
        self._errands = Errands(
            self._flock,
            self._journal,
            send=lambda member, order: self._send(member.channel, order),
            report=lambda report: self._send(self._agent, report),
        )
        self._boot_id = boot_id()
        self._scratch_root = _scratch_root()
        self._payload: Payload | None = None
        self._unsynced_starts: list[tuple[Start, Payload]] = []
        self._unsynced_ends: list[Member] = []
        """These hold the only copy of an exit status, and get no new work until it is safe."""
        self._unattended: set[RunId] = set()
        self._halted_at: dict[RunId, float] = {}
        self._unflushed: set[Channel[Any]] = set()
        self._replaced = False

    def serve(self) -> None:
        signal.signal(signal.SIGTERM, self._on_sigterm)
        self._recover()
        next_round = 0.0
        while not self._replaced and (self._flock.members or not self._agent.at_end):
            for key, events in self._selector.select(max(0, next_round - time.monotonic())):
                self._on_ready(key.data, events)
            if time.monotonic() >= next_round:
                self._make_round()
                next_round = time.monotonic() + _ROUND_SECONDS
            if not self._agent.at_end:
                self._errands.dispatch()
            self._flush()
            self._commit()
            self._flush()
        self._journal.compact()

    def _on_sigterm(self, *_: object) -> None:
        self._replaced = True

    def _recover(self) -> None:
        unfinished = [record for record in self._journal.runs.values() if not record.ended]
        self._flock.find_again({record.spool for record in unfinished})
        for record in self._journal.runs.values():
            if record.ended and record.ended.undelivered is not None:
                self._errands.add_parcel(record)
        for record in unfinished:
            if member := self._flock.members.get(record.shepherd):
                member.run = record.run
                if record.stop:
                    self._send(member.channel, Halt(record.run, record.stop))
                self._pass_on_suspension(record.run)
            else:
                self._adopt(record.run)

    def _on_ready(self, member: Member | None, events: int) -> None:
        if events & selectors.EVENT_WRITE:
            self._unflushed.add(member.channel if member else self._agent)
        if not events & selectors.EVENT_READ:
            return
        if member:
            for report in member.channel.receive():
                self._on_report(member, report)
            if member.channel.at_end:
                self._on_shepherd_gone(member)
        else:
            for order in self._agent.receive():
                self._on_order(order)
            if self._agent.at_end:
                self._selector.unregister(self._agent)

    def _on_order(self, order: Order) -> None:
        match order:
            case Payload():
                self._payload = order
            case Start():
                self._on_start(order)
            case Forget(run):
                if (record := self._journal.runs.get(run)) and record.ended:
                    self._journal.forget(run)
            case Halt(run, stop):
                self._halt(run, stop)
            case SetWalltime(run, seconds, warning_seconds):
                self._amend(run, walltime_seconds=seconds, warn_after_seconds=warning_seconds)
            case StartClock(run):
                self._start_clock(run)
            case Suspend(run, is_suspended):
                if (record := self._unfinished(run)) and bool(record.is_suspended) != is_suspended:
                    self._amend(run, is_suspended=is_suspended)
                    self._pass_on_suspension(run)
            case Meet(run=run):
                self._start_clock(run)  # A task can be asked for before the script is reported.
                self._tell_shepherd(run, order)
            case Signal(run=run) | HangUp(run=run):
                self._tell_shepherd(run, order)
            case Attend() | Execute():
                self._errands.hand_out(order)
            case Configure():
                self._flock.exempt(order.exemptions)
            case Confirm(ticket):
                self._send(self._agent, Confirmed(ticket))
            case Recount():
                self._send(
                    self._agent, Inventory(list(self._journal.runs), self._flock.containment)
                )
                for record in self._journal.runs.values():
                    if report := record.ended or record.started:
                        self._send(self._agent, report)

    def _on_start(self, start: Start) -> None:
        if start.run in self._journal.runs:
            return
        assert self._payload is not None
        token = os.urandom(6).hex()
        record = RunRecord(
            run=start.run,
            owner=start.owner,
            token=token,
            scratch=b"%b/gridmill-%d-%b" % (self._scratch_root, start.run.number, token.encode()),
            spool="",
            shepherd="",
            boot_id=self._boot_id,
            began=seconds_since_boot(),
            grace_seconds=start.grace_seconds,
            overtime_seconds=start.overtime_seconds,
            walltime_seconds=start.walltime_seconds,
            stop_signal=start.layout.stop_signal,
            warn_after_seconds=start.warning_seconds,
            awaits_script=start.role == "sister",
            sandbox=start.sandbox,
            budget=start.budget,
            hooks=start.hooks,
            is_suspended=start.is_suspended or None,
        )
        try:
            member = self._flock.take()
        except OSError as error:
            self._decline(record, f"cannot start a process: {error.strerror}")
        else:
            member.run = start.run
            self._journal.put(
                replace(record, spool=member.name, shepherd=member.name, anchor=member.anchor)
            )
            self._unsynced_starts.append((start, self._payload))

    def _on_report(self, member: Member, report: ShepherdReport) -> None:
        record = self._unfinished(member.run)
        if isinstance(report, Holding):
            member.pid = report.pid
            if member.anchor is None:
                self._on_found_again(member, record, report.run)
        elif isinstance(report, Done):
            self._errands.on_done(member, report)
        elif record and report.run == record.run:
            self._send(self._agent, report)
            if isinstance(report, Started):
                self._amend(record.run, started=report, began=max(report.began, record.began))
            elif isinstance(report, Ended):
                self._journal.put(replace(record, ended=report))
                self._unsynced_ends.append(member)
                if report.undelivered is not None:
                    self._errands.add_parcel(record)

    def _on_found_again(self, member: Member, record: RunRecord | None, held: RunId | None) -> None:
        if record and record.run == held:
            return
        # The last launcher died between recording the run and handing it over.
        if record and record.spool == member.name:
            self._decline(record, "the launcher was restarted")
        elif record:
            self._adopt(record.run)
        self._flock.release(member)

    def _on_shepherd_gone(self, member: Member) -> None:
        record = self._unfinished(member.run)
        member.run = record.run if record else None
        self._flock.remove(member)
        self._unflushed.discard(member.channel)
        self._errands.on_gone(member)
        if not record:
            return
        log.warning("the shepherd of %s has gone", record.run)
        waiting = [entry for entry in self._unsynced_starts if entry[0].run != record.run]
        if len(waiting) < len(self._unsynced_starts):
            self._unsynced_starts = waiting
            self._decline(record, "its shepherd process died before the start")
        else:
            self._adopt(record.run)

    def _adopt(self, run: RunId) -> None:
        try:
            member = self._flock.take()
        except OSError:
            self._unattended.add(run)
            return
        member.run = run
        record = replace(self._journal.runs[run], shepherd=member.name)
        self._journal.put(record)
        self._halted_at.pop(run, None)
        self._send(member.channel, Adopt(record))
        self._pass_on_suspension(run)

    def _decline(self, record: RunRecord, detail: str) -> None:
        """Give back a run that has certainly not started."""
        log.warning("not starting %s: %s", record.run, detail)
        ended = Ended(record.run, Outcome(Cause.NOT_STARTED, time.time(), detail=detail))
        self._journal.put(replace(record, ended=ended))
        self._send(self._agent, ended)

    def _halt(self, run: RunId, stop: Stop) -> None:
        if self._unfinished(run):
            self._amend(run, stop=stop)
            self._halted_at.setdefault(run, seconds_since_boot())
            self._tell_shepherd(run, Halt(run, stop))

    def _start_clock(self, run: RunId) -> None:
        if (record := self._unfinished(run)) and record.awaits_script:
            self._amend(run, awaits_script=False, began=seconds_since_boot())

    def _pass_on_suspension(self, run: RunId) -> None:
        if (is_suspended := self._journal.runs[run].is_suspended) is not None:
            number = signal.SIGSTOP if is_suspended else signal.SIGCONT
            self._tell_shepherd(run, Signal(run, number, lasts=True))

    def _make_round(self) -> None:
        now = seconds_since_boot()
        for member in self._flock.members.values():
            record = self._unfinished(member.run)
            if record and record.boot_id == self._boot_id and not record.awaits_script:
                self._keep_time(record, now - record.began - record.leeway_seconds)
        for run, halted_at in list(self._halted_at.items()):
            record = self._unfinished(run)
            if not record or record.started or not record.stop:
                del self._halted_at[run]
            elif (
                now > halted_at + record.stop.grace_seconds + record.leeway_seconds + _STUCK_SECONDS
            ):
                del self._halted_at[run]
                if stuck := self._shepherd_of(run):
                    stuck.kill()
        unattended, self._unattended = self._unattended, set()
        for run in unattended:
            self._adopt(run)
        self._scratch_root = _scratch_root()
        self._flock.retire_idle(all_of_them=self._agent.at_end)

    def _keep_time(self, record: RunRecord, elapsed_seconds: float) -> None:
        run, limit = record.run, record.walltime_seconds
        is_due = 0 < record.warn_after_seconds < elapsed_seconds
        if is_due and not (record.was_warned or record.stop):
            self._amend(run, was_warned=True)
            self._tell_shepherd(run, Signal(run, signal.SIGUSR1))
        if limit and elapsed_seconds > limit:
            detail = f"walltime {int(elapsed_seconds) + 1} exceeded limit {limit}"
            stop = record.stop or Stop(Cause.WALLTIME, detail, record.grace_seconds)
            stop = replace(stop, grace_seconds=min(stop.grace_seconds, record.overtime_seconds))
            if stop != record.stop:
                self._halt(run, stop)

    def _commit(self) -> None:
        starts, self._unsynced_starts = self._unsynced_starts, []
        try:
            self._journal.commit()
        except OSError as error:
            for start, _ in starts:
                if member := self._shepherd_of(start.run):
                    self._flock.release(member)
                record = self._journal.runs[start.run]
                self._decline(record, f"cannot write the node's journal: {error.strerror}")
            self._release_ended(synced=False)
            return
        self._release_ended(synced=True)
        for start, payload in starts:
            record = self._journal.runs[start.run]
            member = self._flock.members[record.shepherd]
            if member.payload is not payload:
                member.payload = payload
                self._send(member.channel, payload)
            self._send(member.channel, Begin(record, start))

    def _release_ended(self, *, synced: bool) -> None:
        ends, self._unsynced_ends = self._unsynced_ends, []
        for member in ends:
            if member.channel.at_end:
                continue
            if synced or member.run not in self._journal.runs:
                self._flock.release(member)
            else:
                self._unsynced_ends.append(member)

    def _unfinished(self, run: RunId | None) -> RunRecord | None:
        record = self._journal.runs.get(run) if run else None
        return record if record and not record.ended else None

    def _amend(self, run: RunId, **changes: object) -> None:
        if (record := self._unfinished(run)) and (amended := replace(record, **changes)) != record:
            self._journal.put(amended)

    def _tell_shepherd(self, run: RunId, order: ShepherdOrder) -> None:
        if member := self._shepherd_of(run):
            self._send(member.channel, order)

    def _shepherd_of(self, run: RunId) -> Member | None:
        record = self._unfinished(run)
        return self._flock.members.get(record.shepherd) if record else None

    def _send(self, channel: Channel[Any], message: object) -> None:
        if not channel.at_end:
            channel.send(message)
            self._unflushed.add(channel)

    def _flush(self) -> None:
        while self._unflushed:
            channel = self._unflushed.pop()
            if not channel.at_end:
                events = selectors.EVENT_READ | (0 if channel.flush() else selectors.EVENT_WRITE)
                self._selector.modify(channel, events, self._selector.get_key(channel).data)


def _scratch_root() -> bytes:
    """Return where TMPDIRs go. Under root that must be a folder which every user can use."""
    folder = os.environb.get(b"TMPDIR", b"")
    try:
        mode = os.stat(folder).st_mode
    except OSError:
        return b"/tmp"
    is_usable = stat.S_ISDIR(mode) and (os.geteuid() != 0 or mode & stat.S_ISVTX)
    return folder if is_usable and folder.startswith(b"/") else b"/tmp"


def _serve() -> None:
    home, node = Home.locate(), sys.argv[1]
    if not take_lock(home.launcher_lock(node)):
        raise SetupError(f"node {node} already has a launcher")
    forget_old_findings(home)
    # Jobs must not inherit what `nohup` or a service manager ignored or blocked.
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
    Launcher(home, node, socket.socket(fileno=int(sys.argv[2]))).serve()


def main() -> None:
    run_daemon("launcher", _serve)
