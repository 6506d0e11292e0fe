"""The files that the broker holds, in chunks in its store. It opens no file of a user's.

An input file is stored once for each user who has offered it, under its digest. Users share none,
so no one can learn what another has.
"""

import asyncio
from collections.abc import Iterable, Iterator, Sequence
from itertools import count

from gridmill.broker import limits
from gridmill.broker.api import CHUNK_BYTES, InputChunk, OutputChunk
from gridmill.broker.store import DROP_OUTPUT
from gridmill.model.attempt import InputFile, new_digest
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.limits import SANDBOX_BYTES, enforce
from gridmill.model.text import quoted
from gridmill.server.store.database import Database

_FIND = "SELECT id, size, is_whole FROM broker_inputs WHERE uid = ? AND digest = ?"
_TOTAL = "SELECT total(max(size, 4096)) FROM broker_inputs WHERE uid = ?"


class Inputs:
    def __init__(self, database: Database) -> None:
        self._database = database

    def lacking(self, uid: int, digests: Sequence[bytes], now: float) -> list[bytes]:
        """Return those that are not here. The others are kept for the jobs that are to come."""
        renew = "UPDATE broker_inputs SET offered_at = ? WHERE uid = ? AND digest = ?"
        self._database.write((renew, ((now, uid, digest) for digest in digests)))
        found = ((digest, self._database.row(_FIND, uid, digest)) for digest in digests)
        return [digest for digest, row in found if not (row and row[2])]

    async def take(self, uid: int, chunks: Sequence[InputChunk], now: float) -> None:
        """Store chunks, which come in order, and check each file that they complete."""
        database, completed = self._database, {}
        with database.transaction():
            for chunk in chunks:
                number, is_whole = self._entry(uid, chunk, now)
                if not is_whole:
                    put = "INSERT OR REPLACE INTO broker_input_chunks VALUES (?, ?, ?)"
                    database.run(put, number, chunk.offset, chunk.data)
                    if chunk.offset + len(chunk.data) == chunk.size:
                        completed[number] = chunk
            total = database.value(_TOTAL, uid)
            enforce(total, limits.INPUT_BYTES_PER_USER, "bytes in one user's input sandboxes")
        for number, chunk in completed.items():
            await self._check(number, chunk)
        whole = "UPDATE broker_inputs SET is_whole = TRUE WHERE id = ?"
        database.write((whole, ((number,) for number in completed)))

    def number(self, uid: int, file: InputFile) -> int:
        row = self._database.row(_FIND, uid, file.digest)
        if not (row and row[2] and row[1] == file.size):
            raise RefusedError(Fault.BAD_VALUE, f"{quoted(file.name)} has not been uploaded")
        return int(row[0])

    def read(self, uid: int, digest: bytes) -> Iterator[bytes]:
        return self._chunks(self._database.value(_FIND, uid, digest))

    def unneeded(self, now: float) -> list[int]:
        query = """SELECT id FROM broker_inputs
            WHERE offered_at < ? AND id NOT IN (SELECT input FROM broker_needs) LIMIT 100"""
        return [n for (n,) in self._database.rows(query, now - limits.KEPT_INPUT_SECONDS)]

    def drop(self, numbers: Iterable[int]) -> None:
        rows = [(number,) for number in numbers]
        self._database.write(
            ("DELETE FROM broker_inputs WHERE id = ?", rows),
            ("DELETE FROM broker_input_chunks WHERE input = ?", rows),
        )

    def _entry(self, uid: int, chunk: InputChunk, now: float) -> tuple[int, bool]:
        enforce(chunk.size, SANDBOX_BYTES, "bytes in a sandbox")
        add = "INSERT OR IGNORE INTO broker_inputs VALUES (NULL, ?, ?, ?, FALSE, ?)"
        self._database.run(add, uid, chunk.digest, chunk.size, now)
        number, size, is_whole = self._database.row(_FIND, uid, chunk.digest) or ()
        is_placed = chunk.offset in range(0, max(size, 1), CHUNK_BYTES)
        is_sized = size == chunk.size and len(chunk.data) == min(CHUNK_BYTES, size - chunk.offset)
        if not (is_placed and is_sized and len(chunk.digest) == new_digest().digest_size):
            raise RefusedError(Fault.USAGE, "malformed request: a chunk does not fit its file")
        return number, is_whole

    async def _check(self, number: int, last: InputChunk) -> None:
        digest = new_digest()
        for data in self._chunks(number):
            digest.update(data)
            await asyncio.sleep(0)
        if digest.digest() != last.digest:
            self.drop([number])
            raise RefusedError(Fault.BAD_VALUE, "an input file changed while it was being read")

    def _chunks(self, number: int | None) -> Iterator[bytes]:
        """Each is a query of its own, since the reader may take its time."""
        query = "SELECT data FROM broker_input_chunks WHERE input = ? AND start = ?"
        for start in count(0, CHUNK_BYTES):
            if not (data := self._database.value(query, number, start)):
                return
            yield data


class Outputs:
    """A job's chunks count only once it has ended with `outputs`, which is committed after them."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def write(self, chunks: Sequence[OutputChunk]) -> None:
        """`job` is the job's number here. Its first chunk replaces all that it had."""
        self._database.write(
            (DROP_OUTPUT, ((each.job,) for each in chunks if each.place == 0)),
            (
                "INSERT INTO broker_output_chunks VALUES (?, ?, ?, ?)",
                ((each.job, each.place, each.name, each.data) for each in chunks),
            ),
        )

    def read(self, numbers: Iterable[int], place: int) -> list[OutputChunk]:
        """Return about a chunk's worth, from a place of the first job on."""
        query = "SELECT name, data FROM broker_output_chunks WHERE job = ? AND place = ?"
        chunks, size = [], 0
        for index, number in enumerate(numbers):
            while row := self._database.row(query, number, place):
                chunks.append(OutputChunk(index, place, *row))
                place, size = place + 1, size + len(row[0]) + len(row[1])
                if size >= CHUNK_BYTES:
                    return chunks
            place = 0
        return chunks
