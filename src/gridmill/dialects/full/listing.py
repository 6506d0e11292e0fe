"""From jobs to their full listing, a batch at a time."""

import time
from collections.abc import Callable, Hashable, Iterator
from datetime import datetime, tzinfo
from typing import NamedTuple

from gridmill.dialects.full.column import Column
from gridmill.dialects.full.layout import Attributes, Layout
from gridmill.dialects.listings import pages
from gridmill.model.job import Job, State
from gridmill.server.session import Session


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
        zone = self.zone
        date = (lambda at: datetime.fromtimestamp(at, zone).ctime()) if zone else time.ctime
        return times.otherwise(None).map(int).map_distinct(date)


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
        """Yield some jobs' records for `Invocation.write_rows`, in parts of no great length."""
        if not jobs:
            return
        session = self._session
        comments, owners = session.comments(jobs), session.inspectable_owners(jobs)
        is_timeless = State.RUNNING not in [job.state for job in jobs]
        yield from pages(
            (self._style, self._zone, owners),
            jobs,
            self._rendered(jobs, comments, owners),
            (comments, is_timeless or int(self._now)),
        )

    def _rendered(
        self, jobs: list[Job], comments: list[str], owners: frozenset[int]
    ) -> Iterator[str]:
        server, start = self._session.server_name, 0
        for details, environments in self._session.private_halves(jobs, owners):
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
