"""Seeing some processes of a run to their end: its script's, or a prologue's or an epilogue's."""

import signal
import time
from collections.abc import Callable
from math import inf

from msgspec.structs import replace

from gridmill.link.node import Measured
from gridmill.model.job import Stop
from gridmill.model.outcome import Cause
from gridmill.node.containment.run import Containment
from gridmill.node.family import Family
from gridmill.node.post import Post
from gridmill.node.records import RunRecord

_QUIET_START_SECONDS = 0.03
"""A run that is over this soon is reported once instead of twice."""
_LINGER_SECONDS = 0.25
"""For what a script leaves behind to finish by itself, such as the `tee` of its output."""
_KILL_ROUND_SECONDS = 0.05
_STOP_AGAIN_SECONDS = 2.0
"""Its owner can wake a suspended process from outside the job."""


class Watch:
    def __init__(self, post: Post, family: Family, containment: Containment | None) -> None:
        self._post = post
        self._family = family
        self._containment = containment

    def wait_until(self, condition: Callable[[], bool], seconds: float = inf) -> bool:
        deadline = time.monotonic() + seconds
        while True:
            self._family.refresh()
            if condition():
                return True
            remaining = deadline - time.monotonic()
            if remaining <= 0:
                return False
            self._wait(min(remaining, self._family.poll_seconds or inf))

    def kill_all(self) -> None:
        family = self._family
        while not family.empty:
            family.signal(signal.SIGKILL)
            self.wait_until(lambda: family.empty, _KILL_ROUND_SECONDS)

    def _wait(self, seconds: float) -> None:
        if containment := self._containment:
            self._post.wait(min(seconds, containment.patience), containment.alarms)
            containment.tend()
        else:
            self._post.wait(seconds)


class RunWatch(Watch):
    """The job's own processes on this node, which its orders concern."""

    _containment: Containment

    def __init__(
        self, post: Post, family: Family, containment: Containment, record: RunRecord
    ) -> None:
        super().__init__(post, family, containment)
        self._record = record
        self._stopped_at = None if record.is_suspended is None else -inf
        """When its processes were last stopped, by any shepherd. None: they are awake."""

    def until_empty(self, announce: Callable[[], None], *, awaits_leader: bool) -> Stop | None:
        """Return when the run has no process left: with the order that stopped it, if any."""
        family = self._family
        self._until_over(announce, awaits_leader=awaits_leader)
        self._post.switchboard.wind_down()
        if self._post.stop and self._post.stop.cause is Cause.EXITED:
            family.leader_running = False  # On the first node. What is here is what it has left.
        stop = self._stop if family.leader_running else None
        if not self.wait_until(lambda: family.empty, 0 if stop else _LINGER_SECONDS):
            self._containment.take_last_look()
            family.signal(self._record.stop_signal if stop else signal.SIGTERM, signal.SIGCONT)
            self._wait_out_grace()
            self.kill_all()
        self._containment.conclude(family)
        return stop or self._containment.breach

    @property
    def _stop(self) -> Stop | None:
        """A breach cuts short the grace of any other stop."""
        ordered, breach = self._post.stop, self._containment.breach
        if ordered and breach and breach.grace_seconds < ordered.grace_seconds:
            return replace(ordered, grace_seconds=breach.grace_seconds)
        return ordered or breach

    @property
    def _grace_seconds(self) -> int:
        """No walltime may be there to end what the script of a suspended job has left."""
        seconds = (self._stop or self._record).grace_seconds
        if self._post.is_suspended and not self._family.leader_running:
            return min(seconds, self._record.overtime_seconds)
        return seconds

    def _is_over(self) -> bool:
        return not self._family.leader_running or self._stop is not None

    def _until_over(self, announce: Callable[[], None], *, awaits_leader: bool) -> None:
        family = self._family
        if not family.leader_pid and not self._is_over():
            announce()
            if awaits_leader:
                self.wait_until(lambda: self._is_over() or bool(family.leader_pid))
        if self.wait_until(self._is_over, _QUIET_START_SECONDS):
            return
        if family.leader_pid:
            announce()
        self.wait_until(self._is_over)

    def _wait_out_grace(self) -> None:
        """A later order with a shorter grace cuts the wait short.

        The grace after a mere warning is the script's, not that of what it leaves behind.
        """
        family, record, since = self._family, self._record, time.monotonic()
        while not family.empty and (family.leader_running or record.stop_signal == signal.SIGTERM):
            remaining = since + self._grace_seconds - time.monotonic()
            if remaining <= 0:
                return
            self._wait(min(remaining, family.poll_seconds or inf))
            family.refresh()

    def _wait(self, seconds: float) -> None:
        self._pass_on_signals()
        super()._wait(min(seconds, _STOP_AGAIN_SECONDS if self._is_held else inf))
        if usage := self._containment.take_news():
            self._post.mention(Measured(self._record.run, usage))

    @property
    def _is_held(self) -> bool:
        return self._post.is_suspended and not self._is_over()

    def _pass_on_signals(self) -> None:
        while self._post.signals:
            self._family.signal(self._post.signals.popleft())
        now, stopped_at = time.monotonic(), self._stopped_at
        if self._is_held and (stopped_at is None or now >= stopped_at + _STOP_AGAIN_SECONDS):
            self._family.signal(signal.SIGSTOP)
            self._stopped_at = now
        elif stopped_at is not None and not self._is_held:
            self._family.signal(signal.SIGCONT)
            self._stopped_at = None
