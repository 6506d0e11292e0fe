"""What was wrong with the information that was read."""

from typing import NamedTuple

from msgspec import Struct

from gridmill.grid import limits
from gridmill.model.text import printable


class Place(Struct, frozen=True, gc=False):
    source: str
    line: int | None
    dn: str = ""

    def __str__(self) -> str:
        if self.line is not None:
            return printable(f"{self.source}:{self.line}")
        return printable(f"{self.source} ({self.dn})" if self.dn else self.source)


class Notice(NamedTuple):
    """A fault that was worked around."""

    place: Place
    detail: str

    def __str__(self) -> str:
        return f"{self.place}: {printable(self.detail)}"


class Dropped(NamedTuple):
    """A CE that is published, but that no job can match."""

    place: Place
    ce: str
    reason: str

    def __str__(self) -> str:
        return f"{self.place}: " + printable(f"dropped {self.ce}: {self.reason}")


class Report:
    def __init__(self) -> None:
        self.warnings: list[Notice] = []
        self.dropped: list[Dropped] = []

    def warn(self, place: Place, detail: str) -> None:
        if len(self.warnings) < limits.WARNINGS:
            self.warnings.append(Notice(place, detail))
        elif len(self.warnings) == limits.WARNINGS:
            detail = f"over the limit of {limits.WARNINGS:,} warnings; no more are recorded"
            self.warnings.append(Notice(place, detail))

    def drop(self, place: Place, ce: str, reason: str) -> None:
        self.dropped.append(Dropped(place, ce, reason))
