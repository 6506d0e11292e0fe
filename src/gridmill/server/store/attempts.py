"""What a site keeps for brokers: which job each attempt is, and its sandboxes.

Files are kept in pieces, in the database: so they are committed, backed up and taken over with
their jobs. Changes are returned as writes, for the engine's next commit.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple, TypeVar

from gridmill.model.ids import WHOLE
from gridmill.model.job import Job
from gridmill.server.store.database import Database, Row, Write
from gridmill.server.store.records import decode_job

Value = TypeVar("Value")

NO_JOB = 0
"""The number of an attempt that was cancelled or released before it arrived."""

_VALUES_PER_QUERY = 48
_STANDINGS = (
    "SELECT key, record, harvest FROM attempts {index} LEFT JOIN jobs "
    f"ON jobs.number = attempts.number AND task = {WHOLE} WHERE broker = ? AND released_at IS NULL"
)
_DROP_PIECES = "DELETE FROM pieces WHERE name = ?"


class Entry(NamedTuple):
    number: int
    is_released: bool


class Standing(NamedTuple):
    """An attempt that has not been released, as of the last commit."""

    key: str
    job: Job | None
    harvest: bytes | None


class Attempts:
    def __init__(self, database: Database) -> None:
        self._db = database

    def entries(self, broker: str, keys: Iterable[str]) -> dict[str, Entry]:
        query = "SELECT key, number, released_at FROM attempts WHERE broker = ? AND key IN"
        rows = self._among(query, [broker], keys)
        return {key: Entry(number, released_at is not None) for key, number, released_at in rows}

    def standings(self, broker: str, at_a_time: int) -> Iterator[list[Standing]]:
        query, last = _STANDINGS.format(index="") + " AND key > ? ORDER BY key LIMIT ?", ""
        while found := list(map(_standing, self._db.rows(query, broker, last, at_a_time))):
            yield found
            last = found[-1].key

    def standings_of(self, broker: str, numbers: Iterable[int]) -> list[Standing]:
        query = _STANDINGS.format(index="INDEXED BY attempts_by_number") + " AND attempts.number IN"
        return list(map(_standing, self._among(query, [broker], numbers)))

    def is_awaited(self, number: int) -> bool:
        query = "SELECT 1 FROM attempts WHERE number = ? AND released_at IS NULL"
        return self._db.row(query, number) is not None

    def is_in_use(self) -> bool:
        query = "SELECT 1 FROM attempts UNION ALL SELECT 1 FROM inputs LIMIT 1"
        return self._db.row(query) is not None

    def brokers(self) -> list[str]:
        return [broker for (broker,) in self._db.rows("SELECT DISTINCT broker FROM attempts")]

    def input_sizes(self, names: Iterable[bytes]) -> dict[bytes, int]:
        """Return the size of each of these files that is here whole."""
        query = "SELECT name, size FROM inputs WHERE size IS NOT NULL AND name IN"
        return {row[0]: row[1] for row in self._among(query, [], names)}

    def input_bytes(self, prefix: bytes) -> int:
        """Return how much is kept, whole or in part, under names that start with this word."""
        query = "SELECT SUM(LENGTH(data)) FROM pieces WHERE name > ? AND name < ?"
        return int(self._db.value(query, prefix + b" ", prefix + b"!") or 0)

    def inputs_unused_since(self, moment: float) -> set[bytes]:
        query = "SELECT name FROM inputs WHERE used_at < ?"
        return {name for (name,) in self._db.rows(query, moment)}

    def piece(self, name: bytes, position: int) -> bytes | None:
        query = "SELECT data FROM pieces WHERE name = ? AND position = ?"
        data: bytes | None = self._db.value(query, name, position)
        return data

    def released_before(self, moment: float, most: int) -> list[Row]:
        query = "SELECT broker, key, number FROM attempts WHERE released_at < ? LIMIT ?"
        return list(self._db.rows(query, moment, most))

    def _among(self, query: str, first: list[str], values: Iterable[Value]) -> Iterator[Row]:
        """Every query has the same length, so that only one is prepared."""
        query, remaining = f"{query} ({', '.join('?' * _VALUES_PER_QUERY)})", iter(values)
        while some := list(islice(remaining, _VALUES_PER_QUERY)):
            some += some[:1] * (_VALUES_PER_QUERY - len(some))
            yield from self._db.rows(query, *first, *some)


def output_name(number: int) -> bytes:
    return b"output %d" % number


def adding(broker: str, numbers: dict[str, int]) -> Write:
    statement = "INSERT INTO attempts (broker, key, number) VALUES (?, ?, ?)"
    return statement, [(broker, key, number) for key, number in numbers.items()]


def releasing(broker: str, numbers: dict[str, int], now: float) -> list[Write]:
    statement = "UPDATE attempts SET released_at = ?, harvest = NULL WHERE broker = ? AND key = ?"
    return [(statement, [(now, broker, key) for key in numbers]), _dropping(numbers.values())]


def forgetting(rows: Sequence[Row]) -> list[Write]:
    statement = "DELETE FROM attempts WHERE broker = ? AND key = ?"
    return [(statement, [row[:2] for row in rows]), _dropping(row[2] for row in rows)]


def harvesting(number: int, harvest: bytes) -> Write:
    return "UPDATE attempts SET harvest = ? WHERE number = ?", [(harvest, number)]


def putting_piece(name: bytes, position: int, data: bytes) -> Write:
    statement = (
        "INSERT INTO pieces VALUES (?, ?, ?) "
        "ON CONFLICT (name, position) DO UPDATE SET data = excluded.data"
    )
    return statement, [(name, position, data)]


def opening_input(name: bytes, now: float) -> list[Write]:
    """Its row comes first, so that the pieces of a transfer that broke off are found and swept."""
    return [*dropping_inputs([name]), ("INSERT INTO inputs VALUES (?, ?, NULL)", [(name, now)])]


def closing_input(name: bytes, size: int) -> Write:
    return "UPDATE inputs SET size = ? WHERE name = ?", [(size, name)]


def using_inputs(names: Iterable[bytes], now: float) -> Write:
    return "UPDATE inputs SET used_at = ? WHERE name = ?", [(now, name) for name in names]


def dropping_inputs(names: Iterable[bytes]) -> list[Write]:
    rows = list(zip(names))
    return [("DELETE FROM inputs WHERE name = ?", rows), (_DROP_PIECES, rows)]


def _dropping(numbers: Iterable[int]) -> Write:
    return _DROP_PIECES, [[output_name(number)] for number in numbers]


def _standing(row: Row) -> Standing:
    key, record, harvest = row
    return Standing(key, decode_job(record) if record else None, harvest)
