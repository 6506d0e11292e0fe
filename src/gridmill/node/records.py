"""What the launcher remembers of a run, and what only it and its shepherds say to each other."""

import os
from signal import SIGTERM
from typing import Self

from msgspec import Struct, msgpack

from gridmill.link.node import (
    Attend,
    Ended,
    Execute,
    Executed,
    Halt,
    HangUp,
    Hooks,
    Measured,
    Meet,
    Payload,
    RunId,
    SandboxPlan,
    Signal,
    Start,
    Started,
)
from gridmill.model.budget import Budget
from gridmill.model.job import Owner, Stop


class RunRecord(Struct, frozen=True, gc=False, tag=True, omit_defaults=True):
    """A line of the journal. A new field needs a default."""

    run: RunId
    owner: Owner
    token: str
    """Random. It is in the environment of the run's processes, and in its TMPDIR's name."""
    scratch: bytes
    spool: str
    """The folder that holds the run's script, named after the shepherd that started it."""
    shepherd: str
    """Both are empty while it awaits one."""
    boot_id: str
    began: float
    """In seconds since the boot, which setting the clock does not change."""
    grace_seconds: int
    overtime_seconds: int = 0
    anchor: tuple[int, int] | None = None
    """The pid and start time of the process that holds its orphans if its shepherd dies."""
    walltime_seconds: int | None = None
    stop: Stop | None = None
    started: Started | None = None
    ended: Ended | None = None
    stop_signal: int = int(SIGTERM)
    warn_after_seconds: int = 0
    was_warned: bool = False
    awaits_script: bool = False
    """A sister's walltime does not run while the job's other nodes get ready."""
    sandbox: SandboxPlan | None = None
    budget: Budget = Budget()
    hooks: Hooks | None = None
    is_suspended: bool | None = None
    """None if it has never been."""

    @classmethod
    def of(cls, start: Start, scratch_root: bytes, boot_id: str) -> Self:
        """Return the record of a run that has no shepherd yet."""
        token = os.urandom(6).hex()
        return cls(
            run=start.run,
            owner=start.owner,
            token=token,
            scratch=b"%b/gridmill-%d-%b" % (scratch_root, start.run.number, token.encode()),
            spool="",
            shepherd="",
            boot_id=boot_id,
            began=0.0,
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

    @property
    def leeway_seconds(self) -> int:
        """For how long its hooks may keep its shepherd from reporting a start or an end."""
        return self.hooks.most_seconds if self.hooks and not self.started else 0


class Begin(Struct, frozen=True, tag=True):
    """Run the latest `Payload`."""

    record: RunRecord
    start: Start


class Adopt(Struct, frozen=True, tag=True):
    """Find what is left of a run whose shepherd has gone, and see it to its end."""

    record: RunRecord


class Deliver(Struct, frozen=True, tag=True):
    """Take the parcel of a run that has ended to where it belongs."""

    record: RunRecord


class Done(Struct, frozen=True, tag=True):
    """The end of an errand."""

    executed: Executed | None = None
    outputs: dict[int, bytes] = {}
    """Of a delivery: where each output went; or what went wrong, with its path and without."""
    trouble: str = ""
    reason: str = ""
    has_leftovers: bool = False
    """A program has left processes, which the shepherd would take for those of its next run."""


class Retire(Struct, frozen=True, tag=True):
    """The last report is safe elsewhere, and no more work is coming."""


class Holding(Struct, frozen=True, tag=True):
    """A shepherd's first words to a launcher. Its latest report on that run follows."""

    pid: int
    run: RunId | None


Errand = Attend | Execute | Deliver
ShepherdOrder = Payload | Begin | Adopt | Errand | Halt | Signal | Meet | HangUp | Retire
ShepherdReport = Holding | Started | Measured | Ended | Done
SHEPHERD_ORDERS: msgpack.Decoder[ShepherdOrder] = msgpack.Decoder(ShepherdOrder)
SHEPHERD_REPORTS: msgpack.Decoder[ShepherdReport] = msgpack.Decoder(ShepherdReport)
