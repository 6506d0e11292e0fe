"""Where LDIF comes from.

All that the rest of the package asks of a source is `Source`. Files and texts are here, an LDAP
server is in `ldap`, and a gridmill server is `LiveSite` in the gLite dialect.
"""

import os
from collections.abc import Iterator
from typing import Protocol

from gridmill.grid import limits
from gridmill.grid.errors import SourceError
from gridmill.model.limits import MIB


class Source(Protocol):
    @property
    def name(self) -> str:
        """What messages call it."""

    @property
    def has_lines(self) -> bool:
        """Whether a line number would help someone find an entry. If not, its DN is given."""

    def read(self) -> Iterator[str]:
        """Yield the LDIF as it is now, in pieces of any size, or raise `SourceError`."""


def pieces_of(source: Source) -> Iterator[str]:
    """Yield what a source has, until that proves to be no text, or too much."""
    characters = 0
    for piece in source.read():
        if "\0" in piece:
            raise SourceError(f"{source.name}: this is not UTF-8 text; unpack it, or save it so")
        enforce(source, characters := characters + len(piece), limits.LDIF_CHARACTERS, "characters")
        yield piece


def enforce(source: Source, amount: int, limit: int, what: str) -> None:
    if amount > limit:
        raise SourceError(f"{source.name}: over the limit of {limit:,} {what}")


class LdifFile:
    has_lines = True

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.name = os.fspath(path)

    def read(self) -> Iterator[str]:
        try:
            with open(self.name, encoding="utf-8-sig", errors="surrogateescape") as file:
                while piece := file.read(MIB):
                    yield piece
        except OSError as error:
            raise SourceError(f"{self.name}: {error.strerror}") from error


class LdifText:
    has_lines = True

    def __init__(self, text: str, name: str = "LDIF") -> None:
        self.name = name
        self._text = text

    def read(self) -> Iterator[str]:
        yield self._text
