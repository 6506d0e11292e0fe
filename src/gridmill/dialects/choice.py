"""Which dialect a command is in, where several have one of its name. It is decided before parsing.

1. What only one dialect can mean in any case, such as `-F json`.
2. The caller's `GRIDMILL_DIALECT`.
3. An option, or else a directive, that only one dialect has.
4. The dialect of the job from within which it is called; else the site's. But Torque's, if
   that dialect could not parse the arguments.
"""

from collections.abc import Mapping
from enum import IntEnum
from typing import Protocol

from gridmill.dialects.syntax import Syntax
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.settings import DIALECTS
from gridmill.model.text import quoted
from gridmill.server.invocation import Invocation


class Claim(IntEnum):
    """How sure a dialect is that some arguments are its own."""

    UNLIKELY = -1
    """It could not parse them."""
    NONE = 0
    LIKELY = 1
    CERTAIN = 2


class Command(Protocol):
    @property
    def syntax(self) -> Syntax: ...

    def about(self, option: str) -> tuple[str, str]:
        """Return stdout and stderr for `--help` or `--version`, which need no server."""

    def claim(self, words: list[str]) -> Claim: ...

    async def __call__(self, invocation: Invocation) -> int: ...


class Choice:
    """The commands of one name, by dialect. One that a dialect lacks is the first one's."""

    def __init__(self, commands: Mapping[str, Command]) -> None:
        self.commands = commands

    def of(self, dialect: str) -> Command:
        return self.commands.get(dialect) or next(iter(self.commands.values()))

    def claimant(self, words: list[str], setting: str) -> str | None:
        """Return the dialect, if the arguments or the caller's setting decide it."""
        claims = {name: command.claim(words) for name, command in self.commands.items()}
        surest = max(claims.values())
        claimants = [name for name, claim in claims.items() if claim is surest]
        if setting and surest is not Claim.CERTAIN:
            return checked(setting)
        return claimants[0] if surest > Claim.NONE and len(claimants) == 1 else None

    async def __call__(self, invocation: Invocation) -> int:
        dialect = self.claimant(invocation.arguments, invocation.dialect_setting)
        command = self.of(dialect or invocation.usual_dialect)
        if dialect is None and command.claim(invocation.arguments) is Claim.UNLIKELY:
            command = self.of("torque")
        return await command(invocation)


def checked(setting: str) -> str:
    dialect = setting.strip().lower()
    if dialect not in DIALECTS:
        raise RefusedError(
            Fault.BAD_VALUE, f"the dialect {quoted(setting)} is not one of {', '.join(DIALECTS)}"
        )
    return dialect
