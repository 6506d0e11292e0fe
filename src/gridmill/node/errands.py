"""The launcher's errands: work other than runs, for which it lends shepherds.

The server's orders are handed out as they come. Parcels are delivered a few at a time for each
user. Those that fail for the same reason wait in one line, and only the first is tried again.
"""

import time
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec.structs import replace

from gridmill.link.node import Attend, Execute, Report, RunId
from gridmill.node.flock import Flock, Member
from gridmill.node.journal import Journal
from gridmill.node.records import Deliver, Done, Retire, RunRecord

_DELIVERIES_PER_USER = 4
_FIRST_PAUSE_SECONDS = 1.0
_LONGEST_PAUSE_SECONDS = 15.0


@dataclass(slots=True)
class _Setback:
    runs: deque[RunId] = field(default_factory=deque)
    pause_seconds: float = _FIRST_PAUSE_SECONDS
    due: float = 0.0


class Errands:
    def __init__(self, flock: Flock, journal: Journal, report: Callable[[Report], None]) -> None:
        self._flock = flock
        self._journal = journal
        self._report = report
        self._lent: dict[Member, RunRecord | None] = {}
        self._ready: defaultdict[int, deque[RunId]] = defaultdict(deque)
        self._setbacks: dict[tuple[int, str], _Setback] = {}
        """By uid, and by uid and reason."""
        self._last_setback: dict[RunId, tuple[int, str]] = {}

    def hand_out(self, order: Attend | Execute | Deliver) -> bool:
        """Return False if no shepherd can be had. The server then gives up waiting by itself."""
        try:
            member = self._flock.take()
        except OSError:
            return False
        self._lent[member] = order.record if isinstance(order, Deliver) else None
        self._flock.send(member, order)
        return True

    def add_parcel(self, record: RunRecord) -> None:
        """Have the output of a run that has ended delivered, if any of it has to be."""
        if self._undelivered(record.run):
            self._ready[record.owner.uid].append(record.run)

    def dispatch(self) -> None:
        if not (self._ready or self._setbacks):
            return
        now = time.monotonic()
        for (uid, _), setback in self._setbacks.items():
            if setback.runs and setback.due <= now:
                self._ready[uid].append(setback.runs.popleft())
                setback.due = now + setback.pause_seconds
        for uid, runs in list(self._ready.items()):
            under_way = sum(each.owner.uid == uid for each in self._lent.values() if each)
            while runs and under_way < _DELIVERIES_PER_USER:
                if record := self._undelivered(runs[0]):
                    if not self.hand_out(Deliver(record)):
                        return
                    under_way += 1
                else:
                    self._settle(runs[0], "")
                runs.popleft()
            if not runs:
                del self._ready[uid]

    def on_done(self, member: Member, done: Done) -> None:
        if member not in self._lent:
            return  # It was an earlier launcher's errand, which this one repeats.
        sent = self._lent.pop(member)
        if done.has_leftovers:
            self._flock.send(member, Retire())
        elif not member.channel.at_end:
            self._flock.release(member)
        if done.executed:
            self._report(done.executed)
        if sent is None:
            return
        record = self._undelivered(sent.run)
        self._settle(sent.run, done.reason if record else "")
        if record and record.ended:
            outputs = tuple(
                done.outputs.get(position, path)
                for position, path in enumerate(record.ended.outputs)
            )
            ended = replace(record.ended, outputs=outputs, undelivered=done.trouble or None)
            if ended != record.ended:
                self._journal.put(replace(record, ended=ended))
                self._report(ended)

    def on_gone(self, member: Member) -> None:
        trouble = "the process that was delivering it died"
        self.on_done(member, Done(trouble=trouble, reason=trouble))

    def _settle(self, run: RunId, reason: str) -> None:
        """Put a run in the line for its reason. If it has got past another, so may the rest."""
        key = (self._journal.runs[run].owner.uid, reason) if reason else None
        before = self._last_setback.pop(run, None)
        if before and before != key and (cleared := self._setbacks.pop(before, None)):
            self._ready[before[0]] += cleared.runs
        if key:
            self._last_setback[run] = key
            setback = self._setbacks.setdefault(key, _Setback())
            setback.runs.append(run)
            if before == key:
                setback.pause_seconds = min(1.5 * setback.pause_seconds, _LONGEST_PAUSE_SECONDS)
            if len(setback.runs) == 1:
                setback.due = time.monotonic() + setback.pause_seconds

    def _undelivered(self, run: RunId) -> RunRecord | None:
        record = self._journal.runs.get(run)
        return record if record and record.ended and record.ended.undelivered is not None else None
