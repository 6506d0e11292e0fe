"""Where a shepherd waits: for its launcher's orders, its children's ends and its run's commands.

It listens on a socket of its own and keeps its last report until told to move on. So a new
launcher, after a crash or an upgrade, connects and loses nothing.
"""

import os
import select
import signal
import socket
import time
from collections import deque
from collections.abc import Callable, Sequence
from math import inf

from gridmill.link.channel import Channel
from gridmill.link.node import Ended, Halt, HangUp, Measured, Meet, Payload, RunId, Signal, Started
from gridmill.model.job import Stop
from gridmill.model.outcome import Cause
from gridmill.node.records import (
    SHEPHERD_ORDERS,
    Adopt,
    Begin,
    Done,
    Errand,
    Holding,
    Retire,
    ShepherdOrder,
)
from gridmill.node.tasks.switchboard import Switchboard

_LONGEST_WAIT_SECONDS = 60.0
_IDLE_WAIT_SECONDS = 5.0
"""For a caller with no deadline. A run has one, and waking is much of what watching it costs."""
_NO_TERMINAL = Stop(Cause.CANCELLED, "it lost touch with its terminal", 1)

Work = Begin | Adopt | Errand | Retire


class Post:
    payload: Payload
    """The latest, which comes only between runs."""

    def __init__(self, listener: socket.socket, switchboard: Switchboard) -> None:
        self.switchboard = switchboard
        self.work: deque[Work] = deque()
        self.got_sigterm = False
        self.stop: Stop | None = None
        self.is_suspended = False
        self.signals: deque[int] = deque()
        """These three are what has been ordered for the present run."""
        self._listener = listener
        self._launcher: Channel[ShepherdOrder] | None = None
        self._run: RunId | None = None
        self._report: Started | Ended | None = None
        self._wakeups, wakeup_writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wakeup_writer, warn_on_full_buffer=False)
        # A handler, unlike SIG_IGN, is not passed on to jobs.
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGTERM, self._on_sigterm)

    @property
    def has_launcher(self) -> bool:
        return self._launcher is not None

    def report(self, report: Started | Ended) -> None:
        self._report = report
        self.mention(report)

    def mention(self, news: Started | Ended | Measured | Done) -> None:
        """Unlike a report, this is not told again to the next launcher."""
        if self._launcher:
            self._launcher.send(news)

    def latest_stop(self) -> Stop | None:
        self.wait(0)
        return self.stop

    def wait_for(self, condition: Callable[[], bool], seconds: float = inf) -> None:
        deadline = time.monotonic() + seconds
        while not condition() and (remaining := deadline - time.monotonic()) > 0:
            self.wait(remaining)

    def wait(self, seconds: float, alarms: Sequence[int] = ()) -> None:
        """Sleep until a signal or a message comes, or an alarm can be read; or for a while."""
        launcher, board = self._launcher, self.switchboard
        has_more = board.tend(may_start=not self.is_suspended)
        seconds = _IDLE_WAIT_SECONDS if seconds == inf else min(seconds, _LONGEST_WAIT_SECONDS)
        seconds = 0 if has_more else seconds
        # A new launcher is let in only when all that the last one sent has been read.
        source = launcher or self._listener
        unsent = [launcher] if launcher and not launcher.flush() else []
        readable, _, _ = select.select([source, self._wakeups, board, *alarms], unsent, [], seconds)
        if board in readable:
            board.dispatch()
        if board.lacks_terminal:
            self.stop = self.stop or _NO_TERMINAL
        if self._wakeups in readable:
            os.read(self._wakeups, 4096)
        if launcher in readable:
            self._receive(launcher)
        elif self._listener in readable:
            self._let_in()

    def _let_in(self) -> None:
        self._launcher = Channel(self._listener.accept()[0], SHEPHERD_ORDERS)
        self._launcher.send(Holding(os.getpid(), self._run))
        if self._report:
            self._launcher.send(self._report)

    def _receive(self, launcher: Channel[ShepherdOrder]) -> None:
        for order in launcher.receive():
            self._on_order(order)
        if launcher.at_end:
            launcher.socket.close()
            self._launcher = None

    def _on_order(self, order: ShepherdOrder) -> None:
        match order:
            case Halt(run=run) | Signal(run=run) | Meet(run=run) if run != self._run:
                pass
            case Halt(stop=stop):
                self.stop = stop
            case Signal(number=number, lasts=True):
                self.is_suspended = number == signal.SIGSTOP
            case Signal(number=number):
                self.signals.append(number)
            case Meet(ticket, _, is_terminal):
                self.switchboard.answer(ticket, is_terminal=is_terminal)
            case HangUp(ticket):
                self.switchboard.hang_up(ticket)
            case Begin(record) | Adopt(record):
                self._run, self._report, self.got_sigterm = record.run, None, False
                self.stop, self.is_suspended = record.stop, bool(record.is_suspended)
                self.signals.clear()
                self.work.append(order)
            case Payload():
                self.payload = order
            case Retire():
                self.work.append(order)
            case errand:
                self._run = self._report = None
                self.work.append(errand)

    def _on_sigterm(self, *_: object) -> None:
        self.got_sigterm = True
