"""What a run may use of one host."""

from typing import NamedTuple

from msgspec import Struct


class Bound(NamedTuple):
    """An amount of bytes or seconds, and the resource that it comes from, as its user calls it."""

    name: str
    amount: int

    def passed_by(self, seconds: float) -> str:
        return f"{self.name} {int(seconds) + 1} exceeded limit {self.amount}"


class Rlimit(NamedTuple):
    """A limit on each process. None leaves that half as it is, and -1 is no limit."""

    resource: str
    """What follows `RLIMIT_` in its name."""
    soft: int | None
    hard: int | None


class Budget(Struct, frozen=True, gc=False, omit_defaults=True):
    """It is in the journal: a new field needs a default."""

    slots: int = 0
    node_slots: int = 0
    """The run gets a core for each slot, if the node has one for each of these. 0: all cores."""
    reserved_bytes: int = 0
    memory: Bound | None = None
    cpu: Bound | None = None
    soft_memory: Bound | None = None
    soft_cpu: Bound | None = None
    """Past a soft bound, the run gets SIGXCPU."""
    rlimits: tuple[Rlimit, ...] = ()
    """The job's own, which can only lower what it would have had."""
    site_rlimits: tuple[Rlimit, ...] = ()
    has_launchers: bool = False
    """It may start so many `qrsh` at once that they pass its limit before the first is known."""
