"""Bringing ended attempts home: first the output, then the ending, and then the site may forget."""

import asyncio
from collections import Counter
from collections.abc import Mapping
from contextlib import aclosing
from itertools import islice

from msgspec.structs import replace

from gridmill.broker.api import CHUNK_BYTES, OutputChunk
from gridmill.broker.engine import Engine
from gridmill.broker.site import Site
from gridmill.model import limits
from gridmill.model.attempt import Ending, Verdict

_BYTES_PER_COMMIT = 4 * CHUNK_BYTES
_BYTES_PER_ROUND = 16 * limits.MIB


class Collector:
    def __init__(self, engine: Engine, site: Site) -> None:
        self._engine = engine
        self._site = site
        self._endings: dict[str, Ending] = {}
        self._to_release: dict[str, None] = {}
        self._has_news = asyncio.Event()

    def add(self, key: str, ending: Ending) -> None:
        self._endings[key] = ending
        self._has_news.set()

    def release(self, key: str) -> None:
        self._to_release[key] = None
        self._has_news.set()

    async def collect(self) -> None:
        """Deal with some of the news, once there is any."""
        if not (self._endings or self._to_release):
            self._has_news.clear()
            await self._has_news.wait()
        engine, site = self._engine, self._site
        endings, jobs = self._next_round(), engine.dispatcher.attempts[site.name]
        wanted = {
            key: ending
            for key, ending in endings.items()
            if ending.outputs and key in jobs and engine.ledger.is_final(jobs[key], ending)
        }
        whole = await self._fetch(wanted)
        with engine.changing():
            for key, ending in endings.items():
                engine.dispatcher.ended(site.name, key, ending if key in whole else _bare(ending))
                del self._endings[key]
                self._to_release[key] = None
        keys = list(islice(self._to_release, limits.ATTEMPTS_PER_REQUEST))
        await site.release(keys)
        for key in keys:
            del self._to_release[key]

    def _next_round(self) -> dict[str, Ending]:
        endings, size = {}, 0
        for key, ending in islice(self._endings.items(), limits.ATTEMPTS_PER_REQUEST):
            endings[key] = ending
            size += sum(size for _, size in ending.outputs)
            if size > _BYTES_PER_ROUND:
                break
        return endings

    async def _fetch(self, endings: Mapping[str, Ending]) -> set[str]:
        """Store what the endings list, and return the keys of those that came whole."""
        jobs = self._engine.dispatcher.attempts[self._site.name]
        numbers = {key: jobs[key].number for key, each in endings.items() if _is_sound(each)}
        if not numbers:
            return set()
        owed = {(key, name): size for key in numbers for name, size in endings[key].outputs}
        places: Counter[str] = Counter()
        seen, chunks, size = set(), [], 0
        async with aclosing(self._site.fetch(list(numbers))) as pieces:
            async for piece in pieces:
                file = piece.key, piece.name
                if owed.get(file, -1) >= len(piece.data) and (piece.data or file not in seen):
                    seen.add(file)
                    owed[file] -= len(piece.data)
                    place, places[piece.key] = places[piece.key], places[piece.key] + 1
                    chunks.append(OutputChunk(numbers[piece.key], place, piece.name, piece.data))
                    size += len(piece.data)
                if size >= _BYTES_PER_COMMIT:
                    self._engine.outputs.write(chunks)
                    chunks, size = [], 0
        self._engine.outputs.write(chunks)
        return numbers.keys() - {file[0] for file, left in owed.items() if left or file not in seen}


def _is_sound(ending: Ending) -> bool:
    """Another site is trusted with its jobs, and not with this one's disk."""
    names, sizes = zip(*ending.outputs, strict=True)
    return (
        len(set(names)) == len(names) <= limits.SANDBOX_FILES
        and min(sizes) >= 0
        and sum(sizes) <= limits.SANDBOX_BYTES
    )


def _bare(ending: Ending) -> Ending:
    """Return the ending of an attempt whose output, if it has any, is not here."""
    if ending.verdict is not Verdict.DONE or not ending.outputs:
        return replace(ending, outputs=())
    return Ending(Verdict.DEEP, ending.ended_at, None, "the site did not deliver its output whole")
