"""Keeping the text of listings that many clients poll, whatever their layout.

Jobs are immutable, so a text is good for as long as it is asked for with equal jobs. Those are as
the caller may see them, so two callers share a text only if they would each have got the same.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator

from gridmill.model.job import Job

_SHORTEST_PAGE_JOBS = 20
_BUSY_READINGS_PER_SECOND = 6
_KEPT_SECONDS = 5
_KEPT_CHARACTERS = 40_000_000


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
