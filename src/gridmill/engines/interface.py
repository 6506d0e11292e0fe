"""All that gridmill needs of an engine, and the way in which one runs its commands."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple, Protocol

from gridmill.link.node import Ran
from gridmill.model.errors import GridmillError
from gridmill.model.job import Job, Owner
from gridmill.model.outcome import Cause
from gridmill.model.partition import Partition
from gridmill.model.text import to_bytes
from gridmill.server.programs import Programs

BASH = b"/bin/bash"

Slip = tuple[str, int]
"""A run as an engine knows it: its bundle's ticket, and its position there."""


class EngineError(GridmillError):
    """A command failed, and there is no telling whether it had its effect."""


class Consignment(NamedTuple):
    """Runs of one bundle, which ask for the same."""

    ticket: str
    positions: list[int]
    command: tuple[bytes, ...]
    """The wrapper's path and arguments."""
    sample: Job
    partition: Partition


class Receipt(NamedTuple):
    engine_ids: Sequence[str] = ()
    """One for each position, if the engine has taken them."""
    complaint: str = ""
    is_final: bool = False
    """It would be refused again."""


class Standing(NamedTuple):
    """What an engine says of a run."""

    engine_id: str
    is_waiting: bool
    words: str
    """Why it waits; or else its state."""
    fate: Cause | None = None
    """How it ended, if it has."""


class BatchEngine(Protocol):
    """Each method raises `EngineError`."""

    prelude: bytes
    seldom: bytes
    """The start of `wrapper.pl`, which tells the rest where it is; and that of `seldom.pl`."""

    async def survey(self) -> dict[str, Partition]:
        """Return the partitions by name, and the default one under the empty name too."""

    async def submit(self, owner: Owner, consignments: Sequence[Consignment]) -> list[Receipt]: ...

    async def poll(self, uids: Collection[int], *, ended: bool) -> dict[tuple[int, Slip], Standing]:
        """Return all of these users' runs, by uid; if asked, with those that ended of late."""

    async def cancel(self, owner: Owner, engine_ids: Collection[str]) -> None: ...

    async def signal(self, owner: Owner, engine_ids: Collection[str], number: int) -> None: ...


async def run_script(programs: Programs, owner: Owner, lines: Iterable[str]) -> Ran:
    """On standard input a script may be of any length, and no other user can see it."""
    return await programs.run(owner, [BASH, b"-s"], to_bytes("\n".join(lines) + "\n"))


def checked(ran: Ran, action: str) -> bytes:
    """Return what a command has printed, if it has succeeded."""
    if ran.returncode:
        said = ran.stderr[-1] if ran.stderr else f"exit status {ran.returncode}"
        raise EngineError(f"cannot {action}: {said}")
    return ran.stdout
