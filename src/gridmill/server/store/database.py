"""What the store needs of a database. Statements are written as for SQLite."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

from gridmill.model.errors import GridmillError

Row = Sequence[Any]
Write = tuple[str, Iterable[Row]]
"""A statement, and the values for each time that it is to run. No two insert the same key."""


class StoreError(GridmillError):
    """The database is full, damaged or out of reach. It is as it was before."""


class Database(ABC):
    """One connection, for one thread at a time. Whatever fails raises `StoreError`."""

    name: str
    """What messages call it. It holds no password."""

    @abstractmethod
    def rows(self, query: str, *values: object) -> Iterator[Row]:
        """Yield a query's rows. Other queries may be made meanwhile."""

    def row(self, query: str, *values: object) -> Row | None:
        return next(self.rows(query, *values), None)

    def value(self, query: str, *values: object) -> Any:
        """Return the first value of the first row, or None if there is no row."""
        row = self.row(query, *values)
        return row[0] if row else None

    @abstractmethod
    def write(self, *writes: Write) -> None:
        """Do all of these or none, in a transaction of their own, and return once it is synced."""

    @abstractmethod
    def transaction(self) -> AbstractContextManager[None]:
        """Make one synced transaction of all that is run and loaded within."""

    @abstractmethod
    def snapshot(self) -> AbstractContextManager[None]:
        """Have all that is read within be as of one moment, without holding up the writer."""

    @abstractmethod
    def run(self, statement: str, *values: object) -> None: ...

    @abstractmethod
    def tables(self) -> list[str]: ...

    @abstractmethod
    def dump(self, table: str) -> Generator[Row, None, None]:
        """Yield a table's rows in any order, one at a time. Exhaust or close it before all else."""

    @abstractmethod
    def load(self, table: str, rows: Iterable[Row]) -> None:
        """Add rows to a table, holding few of them in memory."""

    @abstractmethod
    def version(self) -> int:
        """Return the version of the schema, or 0 if there is none."""

    @abstractmethod
    def set_version(self, version: int) -> None: ...

    @abstractmethod
    def close(self) -> None: ...
