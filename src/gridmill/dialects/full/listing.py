"""From jobs to their full listing, a batch at a time."""

import time
from collections.abc import Callable, Hashable, Iterator
from datetime import datetime, tzinfo
from functools import lru_cache
from typing import NamedTuple

from gridmill.dialects.full.column import Column
from gridmill.dialects.full.layout import Attributes, Layout
from gridmill.dialects.listings import pages
from gridmill.model.details import Details
from gridmill.model.job import Job, State
from gridmill.server.session import Session

_BATCH_BYTES = 256 * 1024
"""How much of a batch may be in attributes that can be very long."""
_ITEM_BYTES = 16
"""What a dependency or a slot adds to that."""


class Batch(NamedTuple):
    """All that the attributes of some jobs may depend on."""

    jobs: Column
    details: Column
    """None where the caller may not see them."""
    environments: Column
    """Likewise; as they are stored, for `unpack_environment`."""
    comments: Column
    server: str
    zone: tzinfo | None
    now: float

    def dates(self, times: Column) -> Column:
        """Return times as `ctime` writes them. 0 is no time."""
        return times.map(int).map_distinct(lambda at: date(at, self.zone) if at else None)


class FullListing:
    def __init__(
        self,
        session: Session,
        zone: tzinfo | None,
        describe: Callable[[Batch], Attributes],
        layout: Layout,
        style: Hashable,
    ) -> None:
        """Listings of the same `style` must give a batch the same text."""
        self._session = session
        self._zone = zone
        self._describe = describe
        self._layout = layout
        self._style = style
        self._now = time.time()

    def rows(self, jobs: list[Job]) -> Iterator[str]:
        """Yield the text of some jobs, in parts of no great length."""
        if not jobs:
            return
        session = self._session
        comments, owners = session.comments(jobs), session.inspectable_owners(jobs)
        is_timeless = State.RUNNING not in [job.state for job in jobs]
        yield from pages(
            (self._style, self._zone, owners),
            jobs,
            self._rendered(jobs, comments),
            (comments, is_timeless or int(self._now)),
        )

    def _rendered(self, jobs: list[Job], comments: list[str]) -> Iterator[str]:
        server, start = self._session.server_name, 0
        for details, environments in _in_batches(jobs, self._session.private_halves(jobs)):
            some, start = slice(start, start + len(details)), start + len(details)
            batch = Batch(
                Column(jobs[some]),
                Column(details),
                Column(environments),
                Column(comments[some]),
                server,
                self._zone,
                self._now,
            )
            ids = [job.id(server) for job in jobs[some]]
            yield self._layout.records(ids, self._describe(batch))


def _in_batches(
    jobs: list[Job], halves: Iterator[tuple[Details | None, bytes | None]]
) -> Iterator[tuple[list[Details | None], list[bytes | None]]]:
    all_details, environments, size_bytes = [], [], 0
    for job, (details, environment) in zip(jobs, halves, strict=True):
        all_details.append(details)
        environments.append(environment)
        if details and environment:
            size_bytes += len(environment) + len(details.submit_arguments)
        if job.run or job.depends.conditions:
            size_bytes += _ITEM_BYTES * (job.request.slots + len(job.depends.conditions))
        if size_bytes > _BATCH_BYTES:
            yield all_details, environments
            all_details, environments, size_bytes = [], [], 0
    if all_details:
        yield all_details, environments


@lru_cache(maxsize=512)
def date(seconds: int, zone: tzinfo | None) -> str:
    return datetime.fromtimestamp(seconds, zone).ctime()
