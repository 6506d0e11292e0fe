"""A shepherd: the parent of one run at a time.

It is forked once by the launcher and then reused, because spawning from a process that is
already there costs under half of a fork per job. Whatever can block on a user's behalf (a
lookup, a mount) blocks here, and holds up no other job.

It listens on a socket of its own and keeps its last report until told to move on. So a new
launcher, after a crash or an upgrade, connects and loses nothing.
"""

import os
import select
import shutil
import signal
import socket
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from gridmill.link.channel import Channel
from gridmill.link.home import Home
from gridmill.link.node import (
    Ended,
    Halt,
    HangUp,
    Measured,
    Meet,
    Payload,
    RunId,
    Signal,
    Started,
)
from gridmill.link.process import boot_id
from gridmill.model.job import Stop
from gridmill.model.outcome import DECLINED, OVERRUNS, Cause, Outcome
from gridmill.model.text import printable
from gridmill.node.chores import carry_out, cleared_up
from gridmill.node.containment.run import Containment
from gridmill.node.containment.warden import Warden
from gridmill.node.family import Children, Family, Strays
from gridmill.node.identity import become_shepherd
from gridmill.node.launch import Launch, LaunchError
from gridmill.node.processes import inspect, seconds_since_boot
from gridmill.node.records import (
    SHEPHERD_ORDERS,
    Adopt,
    Begin,
    Errand,
    Holding,
    Retire,
    RunRecord,
    ShepherdOrder,
)
from gridmill.node.tasks.switchboard import Hosted, Switchboard
from gridmill.node.transfer.parcel import Parcel
from gridmill.node.transfer.staging import Shortfall, stage_out

_QUIET_START_SECONDS = 0.03
"""A run that is over this soon is reported once instead of twice."""
_LINGER_SECONDS = 0.25
"""For what a script leaves behind to finish by itself, such as the `tee` of its output."""
_KILL_ROUND_SECONDS = 0.05
_LAST_WORD_SECONDS = 1.0
"""For a launcher to take its tasks' last output, or for a sister's breach to become known."""
_NO_TERMINAL = Stop(Cause.CANCELLED, "it lost touch with its terminal", 1)
_IDLE_CHECK_SECONDS = 5.0
_SHUTDOWN_SECONDS = 3.0
"""A machine that goes down sends SIGTERM to every process within this time."""


class Shepherd:
    def __init__(self, listener: socket.socket, address: Path, home: Home, warden: Warden) -> None:
        self._warden = warden
        self._listener = listener
        self._address = address
        self._home = home
        self._spool = home.spool / address.name
        self._launcher: Channel[ShepherdOrder] | None = None
        self._work: deque[Payload | Begin | Adopt | Errand | Retire] = deque()
        self._run: RunId | None = None
        self._report: Started | Ended | None = None
        self._family: Family | None = None
        self._containment: Containment | None = None
        self._stop: Stop | None = None
        self._switchboard = Switchboard(home, self._spool)
        self._got_sigterm = False
        self._wakeups, wakeup_writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wakeup_writer, warn_on_full_buffer=False)
        # A handler, unlike SIG_IGN, is not passed on to jobs.
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGTERM, self._on_sigterm)
        become_shepherd()

    def serve(self) -> None:
        payload: Payload | None = None
        while True:
            match self._next_work():
                case Payload() as latest:
                    payload = latest
                case Begin() as order:
                    assert payload is not None
                    with self._warden.containing(order.record) as containment:
                        self._send(self._begin(order, payload, containment))
                case Adopt(record):
                    self._send(self._adopt(record))
                case Retire():
                    break
                case errand:
                    self._run = self._report = None
                    done = carry_out(errand, self._home)
                    if self._launcher:
                        self._launcher.send(done)
        self._address.unlink(missing_ok=True)
        shutil.rmtree(self._spool, ignore_errors=True)

    def _next_work(self) -> Payload | Begin | Adopt | Errand | Retire:
        self._got_sigterm = False
        while not self._work:
            self._wait(_IDLE_CHECK_SECONDS)
            if not self._launcher and (self._got_sigterm or not self._address.exists()):
                return Retire()  # The machine is going down, or the installation is gone.
        return self._work.popleft()

    def _begin(self, order: Begin, payload: Payload, containment: Containment) -> Ended:
        record = order.record
        if self._stop:
            return Ended(record.run, _outcome(self._stop, None))
        launch = Launch(record, order.start, bytes(self._spool), self._home)
        parcel = Parcel(self._home, record) if order.start.may_travel else None
        shortfall = Shortfall()
        try:
            workplace, leader = launch.spawn(
                payload, containment, lambda: self._latest_stop() is not None
            )
        except LaunchError as error:
            outcome = Outcome(error.cause, time.time(), detail=error.detail)
            if self._stop:
                outcome = _outcome(self._stop, None)
            elif error.cause not in DECLINED:
                launch.tell(error.detail)
            ended = Ended(record.run, outcome, outputs=launch.outputs)
        else:
            family = Children(leader)
            self._switchboard.open(Hosted(order.start, record.token.encode(), workplace, family))
            stop = self._supervise(record, family, containment, launch)
            self._see_commands_off()
            if order.start.has_sisters and family.returncode and not stop:
                # It may have failed for a task that a sister has killed, and is to be told so.
                self._wait_for(lambda: self._stop is not None, _LAST_WORD_SECONDS)
                stop = self._stop
            if stop and stop.cause in OVERRUNS:
                launch.tell(f"job killed: {stop.detail}")
            if self._got_sigterm and family.returncode and not stop:
                self._leave_if_machine_goes_down()
            outcome = _outcome(stop, family.returncode)
            ended = Ended(record.run, outcome, containment.usage, family.leader_pid, launch.outputs)
            if parcel and (shortfall := self._stage_out(record, parcel)).detail:
                launch.tell(shortfall.detail)
            elif ended.outcome.succeeded:
                launch.remove_transient_outputs()
        launch.close()
        ended = replace(ended, output_starts=launch.output_starts)
        return cleared_up(record, ended, parcel, shortfall)

    def _adopt(self, record: RunRecord) -> Ended:
        if record.boot_id == boot_id():
            family = Strays(record)
            with self._warden.containing(record, family) as containment:
                stop = self._supervise(record, family, containment, None) or record.stop
            detail = "its shepherd process died, so its exit status is unknown"
            cause, detail = (stop.cause, stop.detail) if stop else (Cause.UNKNOWN, detail)
            outcome = Outcome(cause, time.time(), detail=detail)
            ended = Ended(record.run, outcome, containment.usage, family.leader_pid)
        else:
            outcome = Outcome(Cause.REBOOT, time.time(), detail="its node was rebooted")
            ended = Ended(record.run, outcome)
        shutil.rmtree(self._home.spool / record.spool, ignore_errors=True)
        parcel = Parcel(self._home, record)
        return cleared_up(record, ended, parcel, self._stage_out(record, parcel))

    def _stage_out(self, record: RunRecord, parcel: Parcel) -> Shortfall:
        """Only a deletion that comes meanwhile cuts it short: the job's results are at stake."""
        before = self._latest_stop()

        def is_stopped() -> bool:
            stop = self._latest_stop()
            return stop is not None and stop != before and stop.cause is Cause.CANCELLED

        shortfall = stage_out(parcel, record.owner, is_stopped)
        if shortfall.has_leftovers:
            kept = f"{os.fsdecode(record.scratch)} has been left on its node"
            return shortfall._replace(detail=f"{shortfall.detail}; {printable(kept)}")
        return shortfall

    def _latest_stop(self) -> Stop | None:
        self._wait(0)
        return self._stop

    def _supervise(
        self, record: RunRecord, family: Family, containment: Containment, launch: Launch | None
    ) -> Stop | None:
        """Return when the run has no process left: with the order that stopped it, if any."""
        self._family, self._containment = family, containment

        def over() -> bool:
            return not family.leader_running or self._stop is not None

        if not family.leader_pid and not over():
            self._announce(record, family, launch)
            if launch and launch.awaits_terminal:
                self._wait_until(lambda: over() or bool(family.leader_pid))
        if not self._wait_until(over, _QUIET_START_SECONDS):
            if family.leader_pid:
                self._announce(record, family, launch)
            until_warning = record.began + record.warning_seconds - seconds_since_boot()
            is_ahead = record.warning_seconds and until_warning > 0
            if is_ahead and not self._wait_until(over, until_warning):
                family.signal(signal.SIGUSR1)
            self._wait_until(over)
        self._switchboard.wind_down()
        if self._stop and self._stop.cause is Cause.EXITED:
            family.leader_running = False  # On the first node. What is here is what it has left.
        stop = self._stop if family.leader_running else None
        if not self._wait_until(lambda: family.empty, 0 if stop else _LINGER_SECONDS):
            family.signal(record.stop_signal if stop else signal.SIGTERM, signal.SIGCONT)
            self._wait_out_grace(family, record)
            while not family.empty:
                family.signal(signal.SIGKILL)
                self._wait_until(lambda: family.empty, _KILL_ROUND_SECONDS)
        self._family = self._containment = None
        containment.conclude(family)
        return stop or containment.breach

    def _see_commands_off(self) -> None:
        """A terminal gets all of its output, however slowly it reads, unless the job is stopped."""
        board = self._switchboard
        board.tend()
        if terminal := board.terminal:
            self._wait_for(lambda: not terminal.is_heard or self._stop is not None, float("inf"))
        self._wait_for(lambda: not board.is_heard, _LAST_WORD_SECONDS)
        board.close()

    def _wait_for(self, condition: Callable[[], bool], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not condition() and (remaining := deadline - time.monotonic()) > 0:
            self._wait(min(remaining, _IDLE_CHECK_SECONDS))

    def _wait_out_grace(self, family: Family, record: RunRecord) -> None:
        """A later order with a shorter grace cuts the wait short.

        The grace after a mere warning is the script's, not that of what it leaves behind.
        """
        since = time.monotonic()
        while not family.empty and (family.leader_running or record.stop_signal == signal.SIGTERM):
            grace_seconds = self._stop.grace_seconds if self._stop else record.grace_seconds
            remaining = since + grace_seconds - time.monotonic()
            if remaining <= 0:
                return
            self._wait(min(remaining, family.poll_seconds or remaining))
            family.refresh()

    def _announce(self, record: RunRecord, family: Family, launch: Launch | None) -> None:
        """Until a run has a leader, this process stands for it."""
        if leader := inspect(family.leader_pid or os.getpid()):
            files = (launch.outputs, launch.output_starts) if launch else ((), ())
            self._send(Started(record.run, leader.pid, leader.birth_ticks, os.getpid(), *files))

    def _on_sigterm(self, *_: object) -> None:
        self._got_sigterm = True

    def _leave_if_machine_goes_down(self) -> None:
        """A job that a shutdown ended has not failed. Untold, it is settled as after a reboot.

        The launcher gets the same signal. So if one is still there, the job's status is its own.
        """
        self._wait_for(lambda: False, _SHUTDOWN_SECONDS)
        if not self._launcher:
            os._exit(0)

    def _wait_until(self, condition: Callable[[], bool], seconds: float = float("inf")) -> bool:
        assert self._family is not None
        deadline = time.monotonic() + seconds
        while True:
            self._family.refresh()
            if condition():
                return True
            remaining = deadline - time.monotonic()
            if remaining <= 0:
                return False
            self._wait(min(remaining, self._family.poll_seconds or _IDLE_CHECK_SECONDS))

    def _wait(self, seconds: float) -> None:
        """Sleep until a signal or a message comes, and deal with it."""
        launcher, board = self._launcher, self._switchboard
        seconds = 0 if board.tend() else seconds
        # A new launcher is let in only when all that the last one sent has been read.
        source = launcher or self._listener
        unsent = [launcher] if launcher and not launcher.flush() else []
        alarms = self._containment.alarms if self._containment else []
        seconds = min(seconds, self._containment.patience) if self._containment else seconds
        readable, _, _ = select.select([source, self._wakeups, board, *alarms], unsent, [], seconds)
        if board in readable:
            board.dispatch()
        if board.lacks_terminal:
            self._stop = self._stop or _NO_TERMINAL
        self._tend()
        if self._wakeups in readable:
            os.read(self._wakeups, 4096)
        if source not in readable:
            return
        if launcher:
            for order in launcher.receive():
                self._on_order(order)
            if launcher.at_end:
                launcher.socket.close()
                self._launcher = None
        else:
            self._launcher = Channel(self._listener.accept()[0], SHEPHERD_ORDERS)
            self._launcher.send(Holding(os.getpid(), self._run))
            if self._report:
                self._launcher.send(self._report)

    def _tend(self) -> None:
        if containment := self._containment:
            if containment.tend() and self._launcher and self._run:
                self._launcher.send(Measured(self._run, containment.usage))
            if breach := containment.breach:  # It cuts short the grace of any other stop.
                stop = self._stop or breach
                grace_seconds = min(stop.grace_seconds, breach.grace_seconds)
                self._stop = replace(stop, grace_seconds=grace_seconds)

    def _on_order(self, order: ShepherdOrder) -> None:
        match order:
            case Halt(run, stop):
                if run == self._run:
                    self._stop = stop
            case Signal(run, number):
                if run == self._run and self._family:
                    self._family.signal(number)
            case Meet(ticket, run, is_terminal):
                if run == self._run:
                    self._switchboard.answer(ticket, is_terminal=is_terminal)
            case HangUp(ticket):
                self._switchboard.hang_up(ticket)
            case Begin(record) | Adopt(record):
                self._run, self._report, self._stop = record.run, None, record.stop
                self._got_sigterm = False
                self._work.append(order)
            case _:
                self._work.append(order)

    def _send(self, report: Started | Ended) -> None:
        self._report = report
        if self._launcher:
            self._launcher.send(report)


def _outcome(stop: Stop | None, returncode: int | None) -> Outcome:
    if stop:
        return Outcome(stop.cause, time.time(), returncode, stop.detail)
    return Outcome(Cause.EXITED, time.time(), returncode)
