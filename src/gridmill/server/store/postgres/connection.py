"""The store's `Database`, on one PostgreSQL session. Its tables are in the schema `gridmill`."""

import re
from collections.abc import Generator, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache
from itertools import chain, groupby

import psycopg

from gridmill.server.store.database import Database, Row, Write
from gridmill.server.store.postgres.session import open_session, reporting

_SPELLINGS = {
    r"\?": "%s",
    r"\bBLOB\b": "BYTEA",
    r"\bINTEGER\b": "BIGINT",
    r"\bREAL\b": "DOUBLE PRECISION",
    r" WITHOUT ROWID| INDEXED BY \w+": "",
}
"""All that differs between the store's SQL in SQLite and in PostgreSQL."""

# Whatever the site's own defaults are. A level of synchronous_commit other than off is its choice.
_SETTINGS = """
    SET search_path = gridmill;
    SET statement_timeout = 0;
    SET idle_session_timeout = 0;
    SET idle_in_transaction_session_timeout = 0;
    SELECT set_config('synchronous_commit', coalesce(nullif(level, 'off'), 'on'), false)
    FROM current_setting('synchronous_commit') AS level
"""
_VERSION_TABLE = "schema_version"
_ROW_OF_VALUES = re.compile(r"(?<=VALUES )\([?, ]+\)")
_ROWS_PER_INSERT = 12
"""Of jobs, as many as psycopg takes without parsing the statement anew each time."""


class Postgres(Database):
    def __init__(self, url: str) -> None:
        self._session = open_session(url)
        self.name = f"the PostgreSQL database {self._session.info.dbname}"
        with reporting():
            self._session.execute(_SETTINGS)

    def _reporting(self) -> AbstractContextManager[None]:
        return reporting()

    def rows(self, query: str, *values: object) -> Iterator[Row]:
        with self._reporting():
            return iter(self._session.execute(_respelled(query), values, binary=True))

    def write(self, *writes: Write) -> None:
        """It takes one round trip, however many statements there are."""
        with self._reporting():
            try:
                with self._session.pipeline(), self._session.cursor() as cursor:
                    cursor.execute("BEGIN")
                    for statement, rows in chain.from_iterable(map(_in_bulk, writes)):
                        cursor.executemany(_respelled(statement), rows)
                    cursor.execute("COMMIT")
            except BaseException:
                # If the session lives to answer this, the error means that nothing was committed.
                try:
                    self._session.execute("ROLLBACK", prepare=False)
                except psycopg.Error:
                    self._session.close()  # It may be stuck in the pipeline, and not seem lost.
                raise

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._reporting(), self._session.transaction():
            yield

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        with self.transaction():
            self.run("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
            self.run(
                "SET LOCAL lock_timeout = '3s'"
            )  # Only a restore or a migration is in its way.
            yield

    def run(self, statement: str, *values: object) -> None:
        with self._reporting():
            self._session.execute(_respelled(statement), values, prepare=False)

    def tables(self) -> list[str]:
        return [table for table in self._all_tables() if table != _VERSION_TABLE]

    def _all_tables(self) -> list[str]:
        query = "SELECT tablename FROM pg_tables WHERE schemaname = 'gridmill'"
        return [table for (table,) in self.rows(query)]

    def dump(self, table: str) -> Generator[Row, None, None]:
        with self._reporting():
            yield from self._session.cursor().stream(f'SELECT * FROM "{table}"', binary=True)

    def load(self, table: str, rows: Iterable[Row]) -> None:
        with self._reporting(), self._session.cursor().copy(f'COPY "{table}" FROM STDIN') as copy:
            for row in rows:
                copy.write_row(row)

    def version(self) -> int:
        if _VERSION_TABLE not in self._all_tables():
            return 0
        return int(self.value(f"SELECT version FROM {_VERSION_TABLE}"))

    def set_version(self, version: int) -> None:
        self.run(f"CREATE TABLE IF NOT EXISTS {_VERSION_TABLE} (version INTEGER NOT NULL)")
        self.run(f"DELETE FROM {_VERSION_TABLE}")
        self.run(f"INSERT INTO {_VERSION_TABLE} VALUES (?)", version)

    def close(self) -> None:
        self._session.close()


def _in_bulk(write: Write) -> Iterator[Write]:
    """Have an INSERT take several rows at a time: a statement costs more than a row does."""
    statement, rows, size = write[0], list(write[1]), _ROWS_PER_INSERT
    if len(rows) < size or not (values := _ROW_OF_VALUES.search(statement)):
        yield statement, rows
        return
    wide = statement.replace(values[0], ", ".join([values[0]] * size))
    # Each pattern of NULLs would be prepared as a statement of its own.
    for _, group in groupby(rows, key=lambda row: None in row):
        alike = list(group)
        whole = len(alike) - len(alike) % size
        yield wide, [[*chain(*alike[at : at + size])] for at in range(0, whole, size)]
        yield statement, alike[whole:]


@lru_cache(maxsize=128)
def _respelled(statement: str) -> str:
    for pattern, spelling in _SPELLINGS.items():
        statement = re.sub(pattern, spelling, statement)
    return statement
