"""The broker's state, in a SQLite file of its own. Sandboxes are in it too: see `sandboxes`.

A large batch is written in several transactions, so that other users are served meanwhile. The last
makes it whole, and one that is not whole is dropped when the broker starts.
"""

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

from msgspec import msgpack

from gridmill.broker.core.job import Batch, Job, Want
from gridmill.model.attempt import Work
from gridmill.model.errors import SetupError
from gridmill.server.store.database import Database, StoreError
from gridmill.server.store.sqlite import Sqlite

VERSION = 1
# The names begin alike, and the version is in a table: a backup has these beside the server's.
_TABLES = {
    "broker_meta": "(version INTEGER NOT NULL, identity TEXT NOT NULL)",
    "broker_batches": """(first INTEGER PRIMARY KEY, token BLOB NOT NULL UNIQUE,
        uid INTEGER NOT NULL, is_whole INTEGER NOT NULL, closed_at REAL, record BLOB NOT NULL)""",
    "broker_wants": "(batch INTEGER PRIMARY KEY, record BLOB NOT NULL)",
    "broker_jobs": """(number INTEGER PRIMARY KEY, is_node INTEGER NOT NULL,
        has_ended INTEGER NOT NULL, record BLOB NOT NULL)""",
    "broker_works": "(number INTEGER PRIMARY KEY, record BLOB NOT NULL)",
    "broker_inputs": """(id INTEGER PRIMARY KEY, uid INTEGER NOT NULL, digest BLOB NOT NULL,
        size INTEGER NOT NULL, is_whole INTEGER NOT NULL, offered_at REAL NOT NULL,
        UNIQUE (uid, digest))""",
    "broker_input_chunks": """(input INTEGER NOT NULL, start INTEGER NOT NULL, data BLOB NOT NULL,
        PRIMARY KEY (input, start))""",
    "broker_needs": "(batch INTEGER NOT NULL, input INTEGER NOT NULL, PRIMARY KEY (batch, input))",
    "broker_output_chunks": """(job INTEGER NOT NULL, place INTEGER NOT NULL, name TEXT NOT NULL,
        data BLOB NOT NULL, PRIMARY KEY (job, place))""",
}
_INDEXES = (
    "broker_batches_by_end ON broker_batches (closed_at)",
    "broker_batches_by_user ON broker_batches (uid)",
)
_PUT_JOB = "INSERT OR REPLACE INTO broker_jobs VALUES (?, ?, ?, ?)"
_CLOSE = ("DELETE FROM broker_needs WHERE batch = ?", "DELETE FROM broker_wants WHERE batch = ?")
DROP_OUTPUT = "DELETE FROM broker_output_chunks WHERE job = ?"

_encode = msgpack.Encoder().encode
_decode_job = msgpack.Decoder(Job).decode
_decode_batch = msgpack.Decoder(Batch).decode
_decode_wants = msgpack.Decoder(list[Want]).decode
_decode_work = msgpack.Decoder(Work).decode


class Store:
    """Its methods raise `StoreError`, and each that writes returns once that is synced."""

    def __init__(self, database: Database) -> None:
        self.database = database
        with database.transaction():
            if not has_state(database):
                _create(database)
                database.run("INSERT INTO broker_meta VALUES (?, ?)", VERSION, os.urandom(8).hex())
            for index in _INDEXES:
                database.run(f"CREATE INDEX IF NOT EXISTS {index}")
        self.identity: str = database.value("SELECT identity FROM broker_meta")
        self._next_number: int = (database.value("SELECT max(number) FROM broker_jobs") or 0) + 1
        for batch in self._batches("closed_at IS NULL AND NOT is_whole"):
            self.drop(batch)

    def reserve(self, count: int) -> int:
        """Return the first of so many numbers for jobs."""
        self._next_number += count
        return self._next_number - count

    def add(
        self,
        batch: Batch,
        jobs: Sequence[Job],
        works: Iterable[tuple[int, Work]],
        inputs: Iterable[int],
        wants: Sequence[Want] | None,
    ) -> None:
        """Write some of a batch's jobs. Its wants come with the last."""
        row = (batch.first, batch.token, batch.uid, wants is not None, _encode(batch))
        last = [] if wants is None else [(batch.first, _encode(wants))]
        self.database.write(
            ("INSERT OR REPLACE INTO broker_batches VALUES (?, ?, ?, ?, NULL, ?)", [row]),
            ("INSERT INTO broker_wants VALUES (?, ?)", last),
            (
                "INSERT OR IGNORE INTO broker_needs VALUES (?, ?)",
                ((batch.first, n) for n in inputs),
            ),
            ("INSERT INTO broker_works VALUES (?, ?)", ((n, _encode(work)) for n, work in works)),
            (_PUT_JOB, map(_row, jobs)),
        )

    def commit(self, jobs: Collection[Job], closed: Iterable[int], now: float) -> None:
        ended, firsts = [job for job in jobs if job.has_ended], [(first,) for first in closed]
        self.database.write(
            (_PUT_JOB, map(_row, jobs)),
            ("DELETE FROM broker_works WHERE number = ?", ((job.number,) for job in ended)),
            (DROP_OUTPUT, ((job.number,) for job in ended if not job.outputs)),
            (
                "UPDATE broker_batches SET closed_at = ? WHERE first = ?",
                ((now, *n) for n in firsts),
            ),
            *((statement, firsts) for statement in _CLOSE),
        )

    def drop(self, batch: Batch, numbers: range | None = None) -> None:
        """Drop a batch's jobs, or the next of them. It is hidden now, and goes with the last."""
        numbers, first = numbers or batch.numbers, [(batch.first,)]
        span, is_last = [(numbers[0], numbers[-1])], numbers.stop == batch.numbers.stop
        self.database.write(
            ("DELETE FROM broker_jobs WHERE number BETWEEN ? AND ?", span),
            ("DELETE FROM broker_works WHERE number BETWEEN ? AND ?", span),
            ("DELETE FROM broker_output_chunks WHERE job BETWEEN ? AND ?", span),
            ("UPDATE broker_batches SET is_whole = FALSE WHERE first = ?", first),
            ("DELETE FROM broker_batches WHERE first = ?", first if is_last else []),
            *((statement, first) for statement in _CLOSE),
        )

    def unended(self) -> Iterator[tuple[Batch, list[Want], list[Job]]]:
        """Yield the open batches. Jobs that have ended come too, where others depend on any."""
        for batch in self._batches("closed_at IS NULL"):
            wants = self.database.value(
                "SELECT record FROM broker_wants WHERE batch = ?", batch.first
            )
            jobs = self._jobs(batch.numbers, "NOT has_ended")
            if any(job.blockers for job in jobs):
                jobs += self._jobs(batch.numbers, "has_ended")
            yield batch, _decode_wants(wants), jobs

    def batch(self, token: bytes) -> Batch | None:
        return next(iter(self._batches("token = ? AND is_whole", token)), None)

    def batches_of(self, uid: int) -> list[Batch]:
        return self._batches("uid = ? AND is_whole", uid)

    def closed_before(self, time: float) -> list[Batch]:
        return self._batches("closed_at < ?", time)

    def jobs(self, numbers: range, *, with_nodes: bool = True) -> list[Job]:
        return self._jobs(numbers, "TRUE" if with_nodes else "NOT is_node")

    def work(self, number: int) -> Work:
        query = "SELECT record FROM broker_works WHERE number = ?"
        return _decode_work(self.database.value(query, number))

    def _batches(self, condition: str, *values: object) -> list[Batch]:
        query = f"SELECT record FROM broker_batches WHERE {condition} ORDER BY +first"
        return [_decode_batch(record) for (record,) in self.database.rows(query, *values)]

    def _jobs(self, numbers: range, condition: str) -> list[Job]:
        query = f"SELECT record FROM broker_jobs WHERE number >= ? AND number < ? AND {condition}"
        rows = self.database.rows(query, numbers.start, numbers.stop)
        return [_decode_job(record) for (record,) in rows]


def open_store(path: Path) -> Store:
    try:
        database = Sqlite(path)
        has_state(database)  # Even the choice of journal would change a newer file.
        database.prepare_to_write()
        return Store(database)
    except StoreError as error:
        raise SetupError(f"cannot open {path}: {error}") from None


def copy(source: Database, target: Database) -> None:
    if has_state(source):
        _create(target)
        for table in _TABLES:
            with closing(source.dump(table)) as rows:
                target.load(table, rows)


def _create(database: Database) -> None:
    for table, columns in _TABLES.items():
        database.run(f"CREATE TABLE {table} {columns}")


def has_state(database: Database) -> bool:
    if "broker_meta" not in database.tables():
        return False
    if (version := database.value("SELECT version FROM broker_meta")) > VERSION:
        raise StoreError(f"a later gridmill wrote the broker's state (format {version}); upgrade")
    return True


def _row(job: Job) -> tuple[int, bool, bool, bytes]:
    return job.number, bool(job.parent), job.has_ended, _encode(job)
