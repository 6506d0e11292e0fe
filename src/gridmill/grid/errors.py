"""The ways in which reading a job or a grid, or matching one to the other, can fail."""

from typing import NamedTuple, Self

from gridmill.model.errors import GridmillError


class Position(NamedTuple):
    """A place in a text, counted from 1 as editors do."""

    line: int
    column: int

    @classmethod
    def of(cls, offset: int, text: str) -> Self:
        return cls(text.count("\n", 0, offset) + 1, offset - text.rfind("\n", 0, offset))

    def __str__(self) -> str:
        return f"line {self.line}, column {self.column}"


class JdlError(GridmillError):
    """A job's description cannot be used as it is written."""

    def __init__(self, detail: str, position: Position | None = None) -> None:
        super().__init__(detail, position)
        self.detail = detail
        self.position = position

    def __str__(self) -> str:
        return f"{self.position}: {self.detail}" if self.position else self.detail


class RankError(JdlError):
    """Some CEs meet the requirements, but Rank is a number on none of them."""


class SourceError(GridmillError):
    """A source of information about the grid cannot be read, or is not LDIF."""
