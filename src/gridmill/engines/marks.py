"""A run's mark, and what it and the engine's word together say about the run. No I/O.

The owner can write anything in a mark, so nothing in it is taken for more than a claim about that
owner's job.
"""

import re
from contextlib import suppress
from math import isfinite
from signal import SIGINT, SIGPIPE, SIGTERM

from gridmill.engines.interface import Standing
from gridmill.model import limits
from gridmill.model.chunks import LABEL
from gridmill.model.job import Job, Run, Share
from gridmill.model.outcome import Cause, Outcome, Usage
from gridmill.model.text import printable, to_text

WITHDRAWN = "withdrawn"
MISSING = "missing"
UNREAD = "unread"
"""What stands for a mark whose bundle has gone, and for one that cannot be read now."""
_LARGEST_NUMBER = 1e15
_CPU_TIME = re.compile(rb"([0-9]{1,9})m([0-9]{1,2}\.[0-9]{1,6})s")
_SHELL_SIGNALLED = 128
_OWN_CAUSES = (Cause.NO_OUTPUT, Cause.LAUNCH_FAILED, Cause.WALLTIME, Cause.CPU_TIME)


class Mark:
    """Notes of the form `NUL name=value NUL`. One that is named for a signal says that it came."""

    def __init__(self, data: bytes) -> None:
        notes = (each.partition(b"=") for each in data.split(b"\0"))
        self._notes = {to_text(name): value for name, equals, value in notes if equals}
        if "begin" in self._notes:
            self._notes |= self._notes_of_bash(data)

    @property
    def is_withdrawn(self) -> bool:
        return WITHDRAWN in self._notes

    @property
    def is_missing(self) -> bool:
        return MISSING in self._notes

    @property
    def needs_engine(self) -> bool:
        """It does not tell the whole story, unless the engine has forgotten the rest."""
        is_plain = (
            not ({"TERM", "terminated"} & self._notes.keys()) and (self._returncode or 0) >= 0
        )
        return not ("ended" in self._notes and is_plain)

    @property
    def may_have_obeyed(self) -> bool:
        """False if the run has ended with no sign of an order to stop. Bash kept no such record."""
        return self.needs_engine or "USR2" in self._notes or "begin" in self._notes

    def run(self, job: Job, now: float) -> Run | None:
        """Return None if it has not started."""
        started_at = self._number("started")
        if not started_at:
            return None
        seconds = (self._number("ended") or now) - started_at
        seconds = max(min(seconds, now - job.submitted_at), 0.0)
        usage = Usage(
            max(seconds - self._number("paused"), 0.0),
            self._number("cpu"),
            int(self._number("kilobytes")) * limits.KIB,
        )
        paths = (self._notes.get(name, b"")[: limits.PATH_BYTES] for name in ("output3", "output4"))
        outputs = tuple(filter(None, paths))
        starts = tuple(int(self._number(name)) for name in ("start3", "start4"))[-len(outputs) :]
        return Run(
            min(started_at, now - seconds),
            self._shares(job),
            int(self._number("pid")),
            outputs,
            usage,
            output_starts=starts if any(starts) else (),
        )

    def outcome(self, standing: Standing | None, engine: str, now: float) -> Outcome | None:
        """Return None unless it is over. `standing` is None if the engine does not know the run.

        Where `needs_engine`, the engine must have been asked after the mark was read.
        """
        if standing and not standing.fate and self.needs_engine and not self.is_withdrawn:
            return None
        fate = standing.fate if standing and self.needs_engine else None
        said = f"{engine} ended job {standing.engine_id}: {standing.words}" if standing else ""
        ended_at, returncode = min(self._number("ended") or now, now), self._returncode
        if self.is_missing:
            detail = f"{self._text(MISSING)} has been removed, so its exit status is unknown"
            return Outcome(Cause.UNKNOWN, now, detail=detail)
        if self.is_withdrawn:
            return _without_run(fate, said, now)
        if UNREAD in self._notes:
            return None
        for cause in _OWN_CAUSES:
            if cause in self._notes:
                return Outcome(cause, ended_at, returncode, self._text(cause))
        if fate not in (None, Cause.EXITED, Cause.LAUNCH_FAILED):
            return Outcome(fate or Cause.UNKNOWN, ended_at, returncode, said)
        if returncode is None:
            detail = "its wrapper was killed or could not write, so its exit status is unknown"
            return Outcome(Cause.UNKNOWN, now, detail=detail)
        return Outcome(Cause.EXITED, ended_at, returncode, self._text("shortfall"))

    @property
    def _returncode(self) -> int | None:
        if "status" not in self._notes:
            return None
        return -(int(self._number("signal")) % 128) or int(self._number("status")) % 256

    def _notes_of_bash(self, data: bytes) -> dict[str, bytes]:
        """Return what the wrapper of 0.3.0, whose jobs may still be in the engine, says otherwise.

        Only by its complaint, between the notes, did bash tell most signals from an exit status.
        """
        times = _CPU_TIME.findall(self._notes.get("times", b""))[2:4]
        while_running = data.partition(b"\0begin=\0")[2].partition(b"\0status=")[0]
        number = max(int(self._number("status")) % 256 - _SHELL_SIGNALLED, 0)
        is_signal = any(while_running.split(b"\0")[::2]) or number in (SIGINT, SIGPIPE, SIGTERM)
        return {
            "cpu": b"%f" % sum(60 * int(minutes) + float(seconds) for minutes, seconds in times),
            "signal": b"%d" % (number * is_signal),
        }

    def _shares(self, job: Job) -> tuple[Share, ...]:
        left, shares = job.request.slots, []
        for name, count in zip(
            self._text("hosts", None).split(), self._text("slots", None).split(), strict=False
        ):
            if LABEL.fullmatch(name) and re.fullmatch("[1-9][0-9]{0,8}", count) and left:
                slots = min(int(count), left)
                memory_bytes = job.request.memory_bytes * slots // job.request.slots
                shares.append(Share(name, tuple(range(slots)), memory_bytes))
                left -= slots
        return tuple(shares) or (Share("unknown", (0,)),)

    def _number(self, name: str) -> float:
        with suppress(ValueError):
            if isfinite(number := float(self._notes.get(name, b""))):
                return min(max(number, 0.0), _LARGEST_NUMBER)
        return 0.0

    def _text(self, name: str, most: int | None = limits.PATH_BYTES) -> str:
        return printable(to_text(self._notes.get(name, b"")[:most]))


def _without_run(fate: Cause | None, said: str, now: float) -> Outcome:
    if fate is Cause.LAUNCH_FAILED:
        needs = "its node must have perl, and share the owner's home folder"
        return Outcome(fate, now, detail=f"{said}; {needs}")
    if fate is Cause.CANCELLED:
        return Outcome(fate, now, detail=said)
    return Outcome(Cause.NOT_STARTED, now)
