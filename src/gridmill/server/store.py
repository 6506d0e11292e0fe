"""The server's durable state, in SQLite.

Everything that one turn of the event loop changed is written in one transaction, which is
synced before `commit` returns. Jobs and the site are MessagePack maps of their structs' fields.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import inf
from pathlib import Path
from typing import NamedTuple

from msgspec import msgpack

from gridmill.model.errors import SetupError
from gridmill.model.ids import WHOLE, JobKey
from gridmill.model.job import Job
from gridmill.model.site import Site
from gridmill.model.units import DAY_SECONDS
from gridmill.scheduler.parties import Party
from gridmill.server.core.cluster import Changes
from gridmill.server.usage import Used, used_in

_MIGRATIONS = [
    """
    CREATE TABLE site (site BLOB NOT NULL);
    CREATE TABLE next_number (number INTEGER NOT NULL);
    INSERT INTO next_number VALUES (1);
    CREATE TABLE jobs (
        number INTEGER NOT NULL,
        task INTEGER NOT NULL,
        ended_at REAL,
        record BLOB NOT NULL,
        PRIMARY KEY (number, task)
    ) WITHOUT ROWID;
    CREATE INDEX jobs_by_end ON jobs (ended_at);
    CREATE TABLE blobs (digest BLOB PRIMARY KEY, data BLOB NOT NULL);
    CREATE TABLE receipts (
        key BLOB NOT NULL,
        uid INTEGER NOT NULL,
        expires_at REAL,
        reply BLOB NOT NULL,
        PRIMARY KEY (key, uid)
    ) WITHOUT ROWID;
    CREATE TABLE usage (
        bucket INTEGER NOT NULL,
        user_name TEXT NOT NULL,
        group_name TEXT NOT NULL,
        account TEXT NOT NULL,
        queue TEXT NOT NULL,
        runs INTEGER NOT NULL,
        slot_seconds REAL NOT NULL,
        cpu_seconds REAL NOT NULL,
        PRIMARY KEY (bucket, user_name, group_name, account, queue)
    ) WITHOUT ROWID;
    CREATE TABLE accounting_lines (day TEXT NOT NULL, data BLOB NOT NULL);
    CREATE TABLE accounting_mark (day TEXT NOT NULL, length INTEGER NOT NULL);
    INSERT INTO accounting_mark VALUES ('', 0);
    """,
]
"""The script at position N takes the schema from version N to N + 1."""

SCHEMA_VERSION = len(_MIGRATIONS)
_CACHE_KIB = 1024
"""The kernel caches the file too."""
_PROBE_BYTES = 128 * 1024

_encode = msgpack.Encoder().encode
_decode_job = msgpack.Decoder(Job).decode


class StoreError(Exception):
    """A write failed, most likely on a full disk. The store is as it was before."""


class Receipt(NamedTuple):
    """The answer to a request that changed something, for when the request comes again."""

    expires_at: float | None
    reply: bytes


class Lines(NamedTuple):
    """Lines of the accounting log, and the day whose file they go in."""

    day: str
    data: bytes


@dataclass
class Attachments:
    """What goes into a commit besides the core's changes."""

    blobs: dict[bytes, bytes] = field(default_factory=dict)
    receipts: dict[tuple[bytes, int], Receipt] = field(default_factory=dict)
    accounting: Lines | None = None


class Store:
    def __init__(self, path: Path, new_site: Site) -> None:
        try:
            self._db = sqlite3.connect(path, isolation_level=None)
            # The server's lock already keeps others out, and this spares it shared memory.
            self._db.execute("PRAGMA locking_mode = EXCLUSIVE")
            self._migrate(path)
            if self._db.execute("SELECT 1 FROM site").fetchone() is None:
                self._db.execute("INSERT INTO site VALUES (?)", [_encode(new_site)])
        except sqlite3.Error as error:
            raise SetupError(f"cannot open {path}: {error}") from None

    def _migrate(self, path: Path) -> None:
        (version,) = self._db.execute("PRAGMA user_version").fetchone()
        if version > SCHEMA_VERSION:
            raise SetupError(
                f"{path} has version {version}, but this gridmill reads up to {SCHEMA_VERSION}; "
                "install the newer gridmill again"
            )
        self._db.execute("PRAGMA journal_mode = WAL")
        self._db.execute("PRAGMA synchronous = FULL")
        self._db.execute(f"PRAGMA cache_size = -{_CACHE_KIB}")
        for reached, script in enumerate(_MIGRATIONS[version:], version + 1):
            self._db.executescript(f"BEGIN; {script}; PRAGMA user_version = {reached}; COMMIT")

    def close(self) -> None:
        self._db.close()

    def site(self) -> Site:
        return msgpack.decode(self._db.execute("SELECT site FROM site").fetchone()[0], type=Site)

    def next_number(self) -> int:
        return int(self._db.execute("SELECT number FROM next_number").fetchone()[0])

    def listed_jobs(self, ended_after: float) -> Iterator[Job]:
        """Yield, in order, all that is unfinished and the jobs (not tasks) that ended lately."""
        rows = self._db.execute(
            "SELECT number, task, record FROM jobs INDEXED BY jobs_by_end WHERE ended_at IS NULL "
            "UNION ALL SELECT number, task, record FROM jobs INDEXED BY jobs_by_end "
            "WHERE ended_at > ? AND task = ? ORDER BY number, task",
            (ended_after, WHOLE),
        )
        return (_decode_job(record) for _, _, record in rows)

    def job(self, key: JobKey) -> Job | None:
        query = "SELECT record FROM jobs WHERE number = ? AND task = ?"
        row = self._db.execute(query, key).fetchone()
        return _decode_job(row[0]) if row else None

    def tasks(self, number: int, first: int, last: int) -> dict[int, Job]:
        query = "SELECT task, record FROM jobs WHERE number = ? AND task BETWEEN ? AND ?"
        rows = self._db.execute(query, (number, first, last))
        return {task: _decode_job(record) for task, record in rows}

    def blob(self, digest: bytes) -> bytes:
        row = self._db.execute("SELECT data FROM blobs WHERE digest = ?", [digest]).fetchone()
        return bytes(row[0])

    def receipt(self, key: bytes, uid: int) -> Receipt | None:
        query = "SELECT expires_at, reply FROM receipts WHERE key = ? AND uid = ?"
        row = self._db.execute(query, (key, uid)).fetchone()
        return Receipt(*row) if row else None

    def commit(self, changes: Changes, attachments: Attachments) -> None:
        if not (changes.jobs or changes.site or changes.records or attachments.receipts):
            return
        with self._transaction():
            write, write_many = self._db.execute, self._db.executemany
            if changes.site:
                write("UPDATE site SET site = ?", [_encode(changes.site)])
            if changes.next_number:
                write("UPDATE next_number SET number = ?", [changes.next_number])
            write_many(
                "INSERT OR REPLACE INTO jobs VALUES (?, ?, ?, ?)",
                (
                    (*job.key, job.outcome.ended_at if job.outcome else None, _encode(job))
                    for job in changes.jobs
                ),
            )
            if used := used_in(changes.records):
                write_many(
                    "INSERT INTO usage VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET "
                    "runs = runs + excluded.runs, "
                    "slot_seconds = slot_seconds + excluded.slot_seconds, "
                    "cpu_seconds = cpu_seconds + excluded.cpu_seconds",
                    ((each.bucket, *each.party, *each[2:]) for each in used),
                )
            if attachments.accounting:
                write("INSERT INTO accounting_lines VALUES (?, ?)", attachments.accounting)
            if attachments.blobs:
                write_many("INSERT OR IGNORE INTO blobs VALUES (?, ?)", attachments.blobs.items())
            if attachments.receipts:
                rows = ((*key, *receipt) for key, receipt in attachments.receipts.items())
                write_many("INSERT OR REPLACE INTO receipts VALUES (?, ?, ?, ?)", rows)

    def usage(self, since: float, until: float | None) -> Iterator[list[Used]]:
        """Yield, a day at a time, the buckets that begin in a period."""
        first_from = "SELECT min(bucket) FROM usage WHERE bucket >= ?"
        until = inf if until is None else until
        while (start := self._db.execute(first_from, [since]).fetchone()[0]) is not None:
            if start >= until:
                return
            since = min(start + DAY_SECONDS, until)
            rows = self._db.execute(
                "SELECT * FROM usage WHERE bucket >= ? AND bucket < ?", (start, since)
            )
            yield [Used(row[0], Party(*row[1:5]), *row[5:]) for row in rows]

    def accounting_lines(self) -> list[Lines]:
        return [
            Lines(*row) for row in self._db.execute("SELECT * FROM accounting_lines ORDER BY rowid")
        ]

    def accounting_mark(self) -> tuple[str, int]:
        """Return the accounting file last written, and its length before the lines held here."""
        day, length = self._db.execute("SELECT * FROM accounting_mark").fetchone()
        return day, length

    def mark_accounting(self, day: str, length: int, *, drop: bool) -> None:
        with self._transaction():
            self._db.execute("UPDATE accounting_mark SET day = ?, length = ?", (day, length))
            if drop:
                self._db.execute("DELETE FROM accounting_lines WHERE day = ?", [day])

    def purge(self, ended_before: float, most: int) -> int:
        """Drop old jobs, and tasks whose arrays have been dropped. Return how many."""
        query = (
            "SELECT number, task FROM jobs WHERE ended_at < :before AND (task = :whole OR NOT "
            "EXISTS "
            "(SELECT 1 FROM jobs AS whole WHERE whole.number = jobs.number AND whole.task = "
            ":whole)) "
            "LIMIT :most"
        )
        keys = self._db.execute(
            query, {"before": ended_before, "whole": WHOLE, "most": most}
        ).fetchall()
        if keys:
            with self._transaction():
                self._db.executemany("DELETE FROM jobs WHERE number = ? AND task = ?", keys)
        return len(keys)

    def all_jobs(self, at_a_time: int) -> Iterator[list[Job]]:
        query = (
            "SELECT record FROM jobs WHERE (number, task) > (?, ?) ORDER BY number, task LIMIT ?"
        )
        last = JobKey(0)
        while jobs := [_decode_job(row[0]) for row in self._db.execute(query, (*last, at_a_time))]:
            yield jobs
            last = jobs[-1].key

    def all_digests(self, at_a_time: int) -> Iterator[list[bytes]]:
        query, last = "SELECT digest FROM blobs WHERE digest > ? ORDER BY digest LIMIT ?", b""
        while digests := [row[0] for row in self._db.execute(query, (last, at_a_time))]:
            yield digests
            last = digests[-1]

    def drop_blobs(self, digests: list[bytes]) -> None:
        with self._transaction():
            self._db.executemany("DELETE FROM blobs WHERE digest = ?", zip(digests))

    def expire_receipts(self, now: float) -> None:
        with self._transaction():
            self._db.execute("DELETE FROM receipts WHERE expires_at < ?", [now])

    def probe(self) -> None:
        """Raise `StoreError` unless there is room again for some ordinary commits."""
        with self._transaction():
            self._db.execute("REPLACE INTO blobs VALUES (x'', randomblob(?))", [_PROBE_BYTES])
        with self._transaction():
            self._db.execute("DELETE FROM blobs WHERE digest = x''")

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        try:
            with self._db:
                self._db.execute("BEGIN")
                yield
        except sqlite3.OperationalError as error:
            raise StoreError(str(error)) from None
