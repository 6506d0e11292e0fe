"""The launcher: starts each run once, ends it on time, and keeps its end until the server has it.

It is single-threaded and never waits for a user's file or account: shepherds do. Each turn of
its loop reads what has come, hands out runs, and syncs the journal at most once. It outlives
the agent for as long as it has runs, and the next agent replaces it.
"""

import signal
import socket
import sys
import time
from contextlib import suppress

from gridmill.link.channel import Channel
from gridmill.link.home import Home
from gridmill.link.locks import take_lock
from gridmill.link.node import (
    ORDERS,
    Attend,
    Configure,
    Confirm,
    Confirmed,
    Execute,
    Forget,
    Halt,
    HangUp,
    Inventory,
    Meet,
    Order,
    Payload,
    Recount,
    Report,
    SetWalltime,
    Signal,
    Start,
    StartClock,
    Suspend,
)
from gridmill.link.process import run_daemon
from gridmill.model.errors import SetupError
from gridmill.node.channels import Channels
from gridmill.node.custody import Custody
from gridmill.node.errands import Errands
from gridmill.node.flock import Flock, Member
from gridmill.node.journal import Journal
from gridmill.node.scratch import scratch_root
from gridmill.node.timekeeper import Timekeeper
from gridmill.node.transfer.diversion import forget_old_findings

_ROUND_SECONDS = 0.25
"""How often walltimes and idle shepherds are looked at."""
_MOST_GATHERED = 64


class Launcher:
    def __init__(self, home: Home, node: str, agent: socket.socket) -> None:
        self._channels = Channels[Member | None]()
        self._agent = Channel(agent, ORDERS)
        self._channels.add(self._agent, None)
        self._news: list[Report] = []
        self._journal = Journal(home.nodes / node / "journal")
        self._flock = Flock(home, home.nodes / node / "shepherds", self._channels)
        self._errands = Errands(self._flock, self._journal, self._news.append)
        self._custody = Custody(self._journal, self._flock, self._errands, self._news.append)
        self._timekeeper = Timekeeper(self._journal, self._custody)
        self._scratch_root = scratch_root()
        self._payload: Payload | None = None
        self._is_replaced = False

    def serve(self) -> None:
        signal.signal(signal.SIGTERM, self._on_sigterm)
        self._custody.recover()
        next_round, intake = 0.0, self._custody.intake
        while not self._is_replaced and (
            self._flock.members or intake.waiting or not self._agent.at_end
        ):
            for member in self._channels.wait(min(next_round, intake.next_fork) - time.monotonic()):
                self._hear_shepherd(member) if member else self._hear_agent()
            if is_round := time.monotonic() >= next_round:
                self._make_round()
                next_round = time.monotonic() + _ROUND_SECONDS
            if not self._agent.at_end:
                self._errands.dispatch()
            self._custody.hand_over()
            # While runs wait here anyway, news can gather and share a sync, and the server's too.
            if is_round or len(self._news) >= min(len(intake.waiting), _MOST_GATHERED):
                self._publish()
            self._channels.flush()
        self._journal.compact()

    def _on_sigterm(self, *_: object) -> None:
        self._is_replaced = True

    def _publish(self) -> None:
        self._channels.send(self._agent, *self._news)
        self._news.clear()
        self._channels.flush()
        with suppress(OSError):  # The next turn tries again.
            self._journal.commit()

    def _hear_shepherd(self, member: Member) -> None:
        for report in member.channel.receive():
            self._custody.on_report(member, report)
        if member.channel.at_end:
            self._custody.on_gone(member)

    def _hear_agent(self) -> None:
        for order in self._agent.receive():
            self._on_order(order)
        if self._agent.at_end:
            self._channels.remove(self._agent)

    def _on_order(self, order: Order) -> None:
        journal, custody = self._journal, self._custody
        match order:
            case Start():
                assert self._payload is not None
                custody.take_on(order, self._payload, self._scratch_root)
            case Forget(run):
                if (record := journal.runs.get(run)) and record.ended:
                    journal.forget(run)
            case Payload():
                self._payload = order
            case Halt(run, stop):
                self._timekeeper.halt(run, stop)
            case SetWalltime(run, seconds, warning_seconds):
                journal.amend(run, walltime_seconds=seconds, warn_after_seconds=warning_seconds)
            case StartClock(run):
                self._timekeeper.start_clock(run)
            case Suspend(run, is_suspended):
                record = journal.unfinished(run)
                if record and bool(record.is_suspended) != is_suspended:
                    journal.amend(run, is_suspended=is_suspended)
                    custody.pass_on_suspension(run)
            case Meet(run=run):
                self._timekeeper.start_clock(run)  # A task can come before the script's report.
                custody.tell(run, order)
            case Signal(run=run) | HangUp(run=run):
                custody.tell(run, order)
            case Attend() | Execute():
                self._errands.hand_out(order)
            case Configure():
                self._flock.exempt(order.exemptions)
            case Confirm(ticket):
                self._news.append(Confirmed(ticket))
            case Recount():
                latest = (record.ended or record.started for record in journal.runs.values())
                self._news.append(Inventory(list(journal.runs), self._flock.containment))
                self._news += filter(None, latest)

    def _make_round(self) -> None:
        self._timekeeper.look(self._flock.members.values())
        self._custody.retry_adoptions()
        self._scratch_root = scratch_root()
        self._flock.retire_idle(all_of_them=self._agent.at_end)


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
