"""The state in a SQLite file. The server's lock keeps other writers out; a backup may read."""

import sqlite3
from collections.abc import Generator, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Literal

from gridmill.model.errors import SetupError
from gridmill.model.site import Site
from gridmill.server.store.database import Database, Row, StoreError, Write
from gridmill.server.store.schema import readable_version
from gridmill.server.store.state import Store

_CACHE_KIB = 512
"""The kernel caches the file too."""
_KEPT_LOG_BYTES = 16 * 2**20
"""The log grows for as long as a backup reads. Afterwards it is cut back to this."""


def open_file(path: Path, new_site: Site) -> Store:
    """Open the store for a server, which begins with `new_site` if the file is new."""
    try:
        with ExitStack() as on_failure:
            database = Sqlite(path)
            on_failure.callback(database.close)
            database.prepare_to_write()
            store = Store(database, new_site)
            on_failure.pop_all()
            return store
    except StoreError as error:
        raise SetupError(f"cannot open {path}: {error}") from None


class Sqlite(Database):
    def __init__(self, path: Path, mode: Literal["ro", "rw", "rwc"] = "rwc") -> None:
        self.name = str(path)
        uri = f"{path.absolute().as_uri()}?mode={mode}"
        with _reporting():
            self._connection = sqlite3.connect(
                uri, uri=True, isolation_level=None, check_same_thread=False
            )

    def prepare_to_write(self) -> None:
        readable_version(self)  # Even the choice of journal would change a newer file.
        self.run("PRAGMA journal_mode = WAL")
        self.run("PRAGMA synchronous = FULL")
        self.run(f"PRAGMA cache_size = -{_CACHE_KIB}")
        self.run(f"PRAGMA journal_size_limit = {_KEPT_LOG_BYTES}")

    def rows(self, query: str, *values: object) -> Iterator[Row]:
        with _reporting():
            yield from self._connection.execute(query, values)

    def row(self, query: str, *values: object) -> Row | None:
        with _reporting():
            row: Row | None = self._connection.execute(query, values).fetchone()
        return row

    def write(self, *writes: Write) -> None:
        with self.transaction():
            for statement, rows in writes:
                self._connection.executemany(statement, rows)

    def transaction(self) -> AbstractContextManager[None]:
        return self._within("BEGIN IMMEDIATE")

    def snapshot(self) -> AbstractContextManager[None]:
        return self._within("BEGIN DEFERRED")

    @contextmanager
    def _within(self, begin: str) -> Iterator[None]:
        with _reporting(), self._connection:
            self._connection.execute(begin)
            yield

    def run(self, statement: str, *values: object) -> None:
        self.row(statement, *values)

    def tables(self) -> list[str]:
        query = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
        return [name for (name,) in self.rows(query)]

    def dump(self, table: str) -> Generator[Row, None, None]:
        yield from self.rows(f'SELECT * FROM "{table}"')

    def load(self, table: str, rows: Iterable[Row]) -> None:
        places = ", ".join("?" * self.value("SELECT count(*) FROM pragma_table_info(?)", table))
        with _reporting():
            self._connection.executemany(f'INSERT INTO "{table}" VALUES ({places})', rows)

    def version(self) -> int:
        return int(self.value("PRAGMA user_version"))

    def set_version(self, version: int) -> None:
        self.run(f"PRAGMA user_version = {version}")

    def close(self) -> None:
        self._connection.close()


@contextmanager
def _reporting() -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise StoreError(str(error)) from None
