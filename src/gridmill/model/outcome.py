"""How a run or a job ended."""

from enum import StrEnum
from operator import add, sub
from signal import SIGTERM

from msgspec import Struct
from msgspec.structs import astuple, replace

_LARGEST_FIGURE = 2**56


class Cause(StrEnum):
    EXITED = "exited"
    """The script ended by itself, with whatever status."""
    CANCELLED = "cancelled"
    DEPENDENCY = "dependency"
    """Something that the job waited for can no longer happen."""
    WALLTIME = "walltime"
    MEMORY = "memory"
    CPU_TIME = "cpu_time"
    FILE_SIZE = "file_size"
    SHORTAGE = "shortage"
    """Its node ran out of memory, and the kernel chose one of its processes."""
    NO_OUTPUT = "no_output"
    """An output file could not be opened."""
    LAUNCH_FAILED = "launch_failed"
    ABORTED = "aborted"
    """A prologue has exited with status 1, so the script was not run."""
    REBOOT = "reboot"
    UNKNOWN = "unknown"
    """The job outlived its parent process, the only one that could learn its status."""
    LOST = "lost"
    """One of its nodes fell silent, and has been given up."""
    RERUN = "rerun"
    """Ends a run but not its job."""
    NOT_STARTED = "not_started"
    """The node could not start the run. Nothing ran, so the job goes back to its queue."""
    NO_ACCOUNT = "no_account"
    """The node does not know the owner as the server does. The server decides who is at fault."""
    POSTPONED = "postponed"
    """A host from which it stages files in is out of touch, or a prologue has failed."""


DECLINED = frozenset({Cause.NOT_STARTED, Cause.NO_ACCOUNT, Cause.POSTPONED})
"""The node gives the run back, with nothing of the job having run."""
OVERRUNS = frozenset(
    {Cause.WALLTIME, Cause.MEMORY, Cause.CPU_TIME, Cause.FILE_SIZE, Cause.SHORTAGE}
)
"""The run was ended for what it used."""
SIGNALLED = 256
_STATUS_OF_CAUSE = {
    Cause.ABORTED: -2,
    Cause.REBOOT: -4,
    Cause.UNKNOWN: -4,
    Cause.LOST: -4,
    Cause.LAUNCH_FAILED: -8,
    Cause.NO_OUTPUT: -9,
    Cause.MEMORY: -10,
    Cause.SHORTAGE: -10,
    Cause.WALLTIME: -11,
    Cause.CPU_TIME: -12,
}


class Usage(Struct, frozen=True, gc=False, array_like=True):
    wall_seconds: float = 0.0
    cpu_seconds: float = 0.0
    peak_memory_bytes: int = 0
    exempt_cpu_seconds: float = 0.0
    exempt_memory_bytes: int = 0
    """What exempt programs used, which is no part of the figures above."""

    @property
    def has_exempt(self) -> bool:
        return bool(self.exempt_cpu_seconds or self.exempt_memory_bytes)

    def highest(self, other: "Usage") -> "Usage":
        """Combine two reports on the same processes. Whatever the other says, it can be stored."""
        highest = map(max, astuple(self), astuple(other))
        return Usage(*[min(each, _LARGEST_FIGURE) for each in highest])

    def beside(self, other: "Usage") -> "Usage":
        """Combine reports from different hosts."""
        total = Usage(*map(add, astuple(self), astuple(other)))
        return replace(total, wall_seconds=max(self.wall_seconds, other.wall_seconds))

    def beyond(self, earlier: "Usage") -> "Usage":
        """Return what to set `beside` a total that has an earlier report from the same host."""
        gain = Usage(*map(sub, astuple(self), astuple(earlier)))
        return replace(gain, wall_seconds=self.wall_seconds)


class Outcome(Struct, frozen=True, gc=False, omit_defaults=True):
    cause: Cause
    ended_at: float
    returncode: int | None = None
    """The script's exit code, or minus the signal that ended it; None if neither is known."""
    detail: str = ""
    """The cause in words. It may name a path, so it is for the owner and operators only."""

    def with_remark(self, remark: str) -> "Outcome":
        return replace(self, detail="; ".join(filter(None, [self.detail, remark])))

    @property
    def succeeded(self) -> bool:
        return self.cause is Cause.EXITED and self.returncode == 0

    @property
    def overrun(self) -> str:
        """The limit on memory, CPU time or files for which it was ended, and what it had used."""
        is_overrun = self.cause in OVERRUNS and self.cause is not Cause.WALLTIME
        return self.detail.partition(";")[0] if is_overrun else ""

    @property
    def exit_status(self) -> int:
        """The outcome as one number, Torque's, which is 0 only if the job succeeded."""
        if self.cause in _STATUS_OF_CAUSE:
            return _STATUS_OF_CAUSE[self.cause]
        if self.returncode:
            return self.returncode if self.returncode > 0 else SIGNALLED - self.returncode
        return 0 if self.succeeded else SIGNALLED + SIGTERM
