"""The server's reads and writes, the same in either database.

Everything that one turn of the event loop changed is written in one transaction, which is
synced before `commit` returns. The site is a MessagePack map of its fields.
"""

import os
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count, islice
from math import ceil
from operator import itemgetter
from typing import NamedTuple

from msgspec import msgpack

from gridmill.model.ids import WHOLE, JobKey
from gridmill.model.job import Job
from gridmill.model.site import Site
from gridmill.model.units import DAY_SECONDS
from gridmill.scheduler.parties import Party
from gridmill.server.core.cluster import Changes
from gridmill.server.store.attempts import Attempts
from gridmill.server.store.bundles import blobs_in
from gridmill.server.store.database import Database, Write
from gridmill.server.store.records import decode_job, decode_jobs, encode_job
from gridmill.server.store.schema import migrate, readable_version
from gridmill.server.usage import Used, used_in

_PROBE_BYTES = 128 * 1024
_END_OF_TIME = 2**62
_BLOBS_PER_QUERY = 50
"""psycopg parses a query with more values than this anew each time."""
_MOST_RECENT_KEYS = 1000

_HIGHEST_KEY = "SELECT key FROM receipts ORDER BY key DESC LIMIT 1"
_PUT_JOB = (
    "INSERT INTO jobs VALUES (?, ?, ?, ?) ON CONFLICT (number, task) "
    "DO UPDATE SET ended_at = excluded.ended_at, record = excluded.record"
)
_ADD_USAGE = (
    "INSERT INTO usage VALUES (?, ?, ?, ?, ?, ?, ?, ?) "
    "ON CONFLICT (bucket, user_name, group_name, account, queue) DO UPDATE SET "
    "runs = usage.runs + excluded.runs, "
    "slot_seconds = usage.slot_seconds + excluded.slot_seconds, "
    "cpu_seconds = usage.cpu_seconds + excluded.cpu_seconds"
)
_PUT_BLOB = "INSERT INTO blobs VALUES (?, ?) ON CONFLICT DO NOTHING"
_DROP_BLOB = "DELETE FROM blobs WHERE digest = ?"
_PUT_RECEIPT = (
    "INSERT INTO receipts VALUES (?, ?, ?, ?) ON CONFLICT (key, uid) "
    "DO UPDATE SET expires_at = excluded.expires_at, reply = excluded.reply"
)

_encode = msgpack.Encoder().encode
_last = itemgetter(-1)


class Receipt(NamedTuple):
    """The answer to a request that changed something, for when the request comes again."""

    expires_at: float | None
    reply: bytes


class Lines(NamedTuple):
    """Lines of the accounting log, and the day whose file they go in."""

    day: str
    data: bytes


class Mark(NamedTuple):
    """The file last written in one accounting folder, and how much of it is final."""

    day: str = ""
    length: int = 0
    relieved: bool = False
    """Lines have since been made final in another folder."""


@dataclass
class Attachments:
    """What goes into a commit besides the core's changes."""

    blobs: dict[bytes, bytes] = field(default_factory=dict)
    bundles: list[bytes] = field(default_factory=list)
    receipts: dict[tuple[bytes, int], Receipt] = field(default_factory=dict)
    accounting: Lines | None = None
    writes: list[Write] = field(default_factory=list)


def stored_site(database: Database) -> Site | None:
    """Return the site, if a server has ever used this database."""
    if not readable_version(database):
        return None
    return msgpack.decode(database.value("SELECT site FROM site"), type=Site)


class Store:
    epoch: int
    """Higher than that of every server before. It follows the clock, to outgrow a restore too."""

    def __init__(self, database: Database, new_site: Site) -> None:
        """Begin an epoch, in a database that no one else can write to."""
        self._db = database
        self.attempts = Attempts(database)
        with database.transaction():
            is_new = not database.version()
            migrate(database)
            if is_new:
                database.run("INSERT INTO site VALUES (?)", _encode(new_site))
            self.epoch = max(database.value("SELECT epoch FROM epoch") + 1, int(time.time() * 1000))
            database.run("UPDATE epoch SET epoch = ?", self.epoch)
            last_turn = database.value("SELECT max(turn) FROM accounting_lines") or 0
            self._highest_key: bytes = database.value(_HIGHEST_KEY) or b""
        self._turns = count(last_turn + 1)
        self._recent_keys: set[bytes] = set()
        """Every receipt's key is here, or is no higher than `_highest_key`."""

    def close(self) -> None:
        self._db.close()

    def site(self) -> Site:
        site = stored_site(self._db)
        assert site is not None
        return site

    def next_number(self) -> int:
        return int(self._db.value("SELECT number FROM next_number"))

    def listed_jobs(self, ended_after: float) -> Iterator[Job]:
        """Yield, in order, all that is unfinished and the jobs (not tasks) that ended lately."""
        query = (
            "SELECT number, task, record FROM jobs INDEXED BY jobs_by_end WHERE ended_at IS NULL "
            "UNION ALL SELECT number, task, record FROM jobs INDEXED BY jobs_by_end "
            "WHERE ended_at > ? AND task = ? ORDER BY number, task"
        )
        return self._jobs(query, ended_after, WHOLE)

    def job(self, key: JobKey) -> Job | None:
        record = self._db.value("SELECT record FROM jobs WHERE number = ? AND task = ?", *key)
        return decode_job(record) if record else None

    def tasks(self, number: int, first: int, last: int) -> dict[int, Job]:
        query = "SELECT record FROM jobs WHERE number = ? AND task BETWEEN ? AND ?"
        return {task.key.task: task for task in self._jobs(query, number, first, last)}

    def _jobs(self, query: str, *values: object) -> Iterator[Job]:
        """Yield the jobs whose records are in a query's last column."""
        return decode_jobs(map(_last, self._db.rows(query, *values)))

    def blob(self, digest: bytes) -> bytes:
        return bytes(self._db.value("SELECT data FROM blobs WHERE digest = ?", digest))

    def blobs(self, digests: Iterable[bytes]) -> dict[bytes, bytes]:
        """Return those that there are, by digest, in few round trips."""
        found, remaining = dict[bytes, bytes](), iter(digests)
        while some := list(islice(remaining, _BLOBS_PER_QUERY)):
            wanted = f"(VALUES {', '.join(['(?)'] * len(some))}) AS wanted"  # Quicker than IN.
            query = f"SELECT digest, data FROM {wanted} JOIN blobs ON digest = column1"
            found |= {row[0]: row[1] for row in self._db.rows(query, *some)}
        return found

    def receipt(self, key: bytes, uid: int) -> Receipt | None:
        """Requests' ids mostly rise, so that a new one can be told without a query."""
        if key > self._highest_key and key not in self._recent_keys:
            return None
        query = "SELECT expires_at, reply FROM receipts WHERE key = ? AND uid = ?"
        row = self._db.row(query, key, uid)
        return Receipt(*row) if row else None

    def commit(self, changes: Changes, attachments: Attachments) -> None:
        has_changed = changes.jobs or changes.site or changes.records
        if has_changed or attachments.receipts or attachments.writes:
            self._db.write(*self._writes(changes, attachments))

    def _writes(self, changes: Changes, attachments: Attachments) -> Iterator[Write]:
        if changes.site:
            yield "UPDATE site SET site = ?", [[_encode(changes.site)]]
        if changes.next_number:
            yield "UPDATE next_number SET number = ?", [[changes.next_number]]
        if jobs := changes.jobs:
            yield _PUT_JOB, ((*job.key, _ended_at(job), encode_job(job)) for job in jobs)
        if used := used_in(changes.records):
            yield _ADD_USAGE, [(each.bucket, *each.party[:4], *each[2:]) for each in used]
        if lines := attachments.accounting:
            yield "INSERT INTO accounting_lines VALUES (?, ?, ?)", [(next(self._turns), *lines)]
        if blobs := attachments.blobs:
            yield _PUT_BLOB, blobs.items()
        yield from ((_PUT_BLOB, blobs_in(bundle)) for bundle in attachments.bundles)
        if receipts := attachments.receipts:
            self._note_keys(key for key, _ in receipts)
            yield _PUT_RECEIPT, [(*key, *receipt) for key, receipt in receipts.items()]
        yield from attachments.writes

    def _note_keys(self, keys: Iterable[bytes]) -> None:
        self._recent_keys.update(keys)
        if len(self._recent_keys) > _MOST_RECENT_KEYS:
            self._highest_key = max(self._highest_key, *self._recent_keys)
            self._recent_keys.clear()

    def usage(self, since: float, until: float | None) -> Iterator[list[Used]]:
        """Yield, a day at a time, the buckets that begin in a period."""
        first_in = "SELECT min(bucket) FROM usage WHERE bucket >= ? AND bucket < ?"
        all_in = "SELECT * FROM usage WHERE bucket >= ? AND bucket < ?"
        reached, end = _whole_second(since), _END_OF_TIME if until is None else _whole_second(until)
        while (start := self._db.value(first_in, reached, end)) is not None:
            reached = min(start + DAY_SECONDS, end)
            rows = self._db.rows(all_in, start, reached)
            yield [Used(row[0], Party(*row[1:5]), *row[5:]) for row in rows]

    def accounting_lines(self) -> list[Lines]:
        """Return the lines that are not yet final in any file, in the order of their commits."""
        query = "SELECT day, data FROM accounting_lines ORDER BY turn"
        return [Lines(*row) for row in self._db.rows(query)]

    def accounting_mark(self, folder: str) -> Mark:
        """Return a folder's mark. Schema 1 left one with no name, for the only folder it knew."""
        query = "SELECT day, length, relieved <> 0 FROM accounting_marks WHERE folder IN (?, '')"
        row = self._db.row(query, folder)
        return Mark(*row) if row else Mark()

    def mark_accounting(self, folder: str, day: str, length: int, *, drop: bool) -> None:
        """Move a folder's mark. With `drop`, all of that day's lines are final before it."""
        writes: list[Write] = [("DELETE FROM accounting_marks WHERE folder IN (?, '')", [[folder]])]
        if drop:
            writes.append(("DELETE FROM accounting_lines WHERE day = ?", [[day]]))
            writes.append(("UPDATE accounting_marks SET relieved = 1 WHERE relieved = 0", [[]]))
        writes.append(("INSERT INTO accounting_marks VALUES (?, ?, ?, 0)", [(folder, day, length)]))
        self._db.write(*writes)

    def purge(self, ended_before: float, most: int) -> int:
        """Drop old jobs that no broker awaits, and tasks whose arrays are gone. Return how many."""
        query = (
            "SELECT number, task FROM jobs WHERE ended_at < ? AND (task = ? OR NOT EXISTS "
            "(SELECT 1 FROM jobs AS whole WHERE whole.number = jobs.number AND whole.task = ?)) "
            "AND NOT EXISTS (SELECT 1 FROM attempts "
            "WHERE attempts.number = jobs.number AND released_at IS NULL) LIMIT ?"
        )
        if keys := list(self._db.rows(query, ended_before, WHOLE, WHOLE, most)):
            self._db.write(("DELETE FROM jobs WHERE number = ? AND task = ?", keys))
        return len(keys)

    def all_jobs(self, at_a_time: int) -> Iterator[list[Job]]:
        query = (
            "SELECT record FROM jobs WHERE (number, task) > (?, ?) ORDER BY number, task LIMIT ?"
        )
        last = JobKey(0)
        while jobs := list(self._jobs(query, *last, at_a_time)):
            yield jobs
            last = jobs[-1].key

    def ended_jobs(self, since: float, at_a_time: int) -> Iterator[list[Job]]:
        query = (
            "SELECT record FROM jobs INDEXED BY jobs_by_end WHERE ended_at >= ? "
            "AND (ended_at, number, task) > (?, ?, ?) ORDER BY ended_at, number, task LIMIT ?"
        )
        last: tuple[float | None, int, int] = (since, *JobKey(0))
        while jobs := list(self._jobs(query, last[0], *last, at_a_time)):
            yield jobs
            last = (_ended_at(jobs[-1]), *jobs[-1].key)

    def all_digests(self, at_a_time: int) -> Iterator[list[bytes]]:
        query, last = "SELECT digest FROM blobs WHERE digest > ? ORDER BY digest LIMIT ?", b""
        while digests := [row[0] for row in self._db.rows(query, last, at_a_time)]:
            yield digests
            last = digests[-1]

    def drop_blobs(self, digests: list[bytes]) -> None:
        self._db.write((_DROP_BLOB, list(zip(digests))))

    def expire_receipts(self, now: float) -> None:
        self._db.write(("DELETE FROM receipts WHERE expires_at < ?", [[now]]))

    def probe(self) -> None:
        """Raise `StoreError` unless there is room again for some ordinary commits."""
        drop: Write = (_DROP_BLOB, [[b""]])
        self._db.write(drop, (_PUT_BLOB, [(b"", os.urandom(_PROBE_BYTES))]))
        self._db.write(drop)


def _ended_at(job: Job) -> float | None:
    return job.outcome.ended_at if job.outcome else None


def _whole_second(moment: float) -> int:
    """Round up to what PostgreSQL can look up in an index of integers."""
    return ceil(max(0, min(moment, _END_OF_TIME)))
