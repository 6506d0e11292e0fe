"""Two ways to render a long listing for less, whatever its layout. Both rest on immutable jobs."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator

from msgspec.structs import replace

from gridmill.model.job import Job

_MOST_DRAFTS = 32
_SHORTEST_PAGE_JOBS = 100
_BUSY_READINGS_PER_SECOND = 6
_KEPT_SECONDS = 10
_KEPT_CHARACTERS = 16_000_000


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


class _Pages:
    """The pieces of listings as they were last rendered, kept only while many clients poll."""

    def __init__(self) -> None:
        self._readings: dict[Hashable, deque[float]] = {}
        self._kept: dict[Hashable, tuple[list[Job], str]] = {}
        self._characters = 0

    def text(self, layout: Hashable, jobs: list[Job], render: Callable[[list[Job]], str]) -> str:
        """Return `render(jobs)`, which must depend on nothing but `layout` and those jobs."""
        if len(jobs) < _SHORTEST_PAGE_JOBS:
            return render(jobs)
        key = (layout, jobs[-1].key)
        kept_jobs, kept_text = self._kept.get(key, (None, ""))
        if kept_jobs == jobs:  # Lists compare by identity first, so this takes microseconds.
            return kept_text
        text = render(jobs)
        growth = len(text) - len(kept_text)
        if self._is_busy(key) and text and self._characters + growth <= _KEPT_CHARACTERS:
            self._kept[key] = (jobs, text)
            self._characters += growth
        return text

    def _is_busy(self, key: Hashable) -> bool:
        if not self._readings:
            asyncio.get_running_loop().call_later(_KEPT_SECONDS, self._forget)
        readings = self._readings.setdefault(key, deque(maxlen=_BUSY_READINGS_PER_SECOND))
        readings.append(time.monotonic())
        return len(readings) == readings.maxlen and readings[-1] - readings[0] < 1

    def _forget(self) -> None:
        self._readings, self._kept, self._characters = {}, {}, 0


page = _Pages().text
