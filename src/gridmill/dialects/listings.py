"""Two ways to render a long listing for less, whatever its layout. Both rest on immutable jobs."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator

from msgspec.structs import replace

from gridmill.model.job import Job

_MOST_DRAFTS = 32
_SHORTEST_PAGE_JOBS = 20
_BUSY_READINGS_PER_SECOND = 6
_KEPT_SECONDS = 5
_KEPT_CHARACTERS = 40_000_000


def stencilled(render: Callable[[Job], str], jobs: Iterable[Job]) -> Iterator[str]:
    """Yield `render(job)` for each job. It may show times to the second, and no finer.

    A long queue is mostly jobs that differ only in their numbers. Once two of them have come out
    the same around their numbers, that text is a stencil for the rest.
    """
    drafts: dict[Job, list[str]] = {}
    stencils: dict[Job, list[str]] = {}
    latest = (b"", 0)
    for job in jobs:
        # Only jobs that were submitted together are worth comparing.
        submission = (job.details, int(job.submitted_at))
        is_new, latest = submission != latest, submission
        if is_new or job.run or job.array or job.depends.gang_size:
            yield render(job)
            continue
        number = str(job.key.number)
        likeness = replace(
            job,
            key=(len(number), job.key.task),
            submitted_at=int(job.submitted_at),
            changed_at=int(job.changed_at),
            eligible_at=int(job.eligible_at),
        )
        if stencil := stencils.get(likeness):
            yield number.join(stencil)
            continue
        yield (text := render(job))
        parts = text.split(number)
        kept = stencils if drafts.get(likeness) == parts else drafts
        if len(kept) == _MOST_DRAFTS:
            kept.clear()
        kept[likeness] = parts


class _Page:
    def __init__(self) -> None:
        self.readings = deque[float](maxlen=_BUSY_READINGS_PER_SECOND)
        self.source: object = None
        self.texts: list[str] = []

    def is_polled(self) -> bool:
        readings = self.readings
        return bool(self.texts) or (
            len(readings) == readings.maxlen and readings[-1] - readings[0] < 1
        )


class _Pages:
    """The pieces of listings as they were last rendered, kept only while many clients poll."""

    def __init__(self) -> None:
        self._pages: dict[Hashable, _Page] = {}
        self._characters = 0

    def texts(
        self,
        style: Hashable,
        jobs: list[Job],
        texts: Iterable[str],
        circumstances: object = None,
        *,
        crowded: bool = False,
    ) -> Iterator[str]:
        """Yield the `texts`, which are lazy and depend only on the style, jobs and circumstances.

        If `crowded`, other listings wait for their turns, and so cannot be read as often as asked.
        """
        if len(jobs) < _SHORTEST_PAGE_JOBS:
            yield from texts
            return
        page, source = self._read((style, jobs[-1].key)), (jobs, circumstances)
        if page.source == source:  # Lists compare by identity first, so this takes microseconds.
            yield from page.texts
            return
        kept: list[str] = []
        room = self._room(page) if crowded or page.is_polled() else -1
        for text in texts:
            if (room := room - len(text)) >= 0:
                kept.append(text)
            yield text
        # Other listings have had turns meanwhile.
        if room >= 0 and (size := sum(map(len, kept))) <= self._room(page):
            self._characters += size - sum(map(len, page.texts))
            page.source, page.texts = source, kept

    def _room(self, page: _Page) -> int:
        return _KEPT_CHARACTERS - self._characters + sum(map(len, page.texts))

    def _read(self, key: Hashable) -> _Page:
        if not self._pages:
            asyncio.get_running_loop().call_later(_KEPT_SECONDS, self._sweep)
        page = self._pages.get(key) or self._pages.setdefault(key, _Page())
        page.readings.append(time.monotonic())
        return page

    def _sweep(self) -> None:
        since = time.monotonic() - _KEPT_SECONDS
        self._pages = {key: page for key, page in self._pages.items() if page.readings[-1] > since}
        self._characters = sum(len(text) for page in self._pages.values() for text in page.texts)
        if self._pages:
            asyncio.get_running_loop().call_later(_KEPT_SECONDS, self._sweep)


pages = _Pages().texts


def page(style: Hashable, jobs: list[Job], render: Callable[[list[Job]], str]) -> str:
    """Return `render(jobs)`, which must depend on nothing but `style` and those jobs."""
    return "".join(pages(style, jobs, map(render, [jobs])))
