"""From jobs to their full listing, a batch at a time."""

import time
from collections.abc import Callable, Hashable, Iterator
from datetime import datetime, tzinfo
from typing import NamedTuple

from gridmill.dialects.full.column import Column
from gridmill.dialects.full.layout import Attributes, Layout
from gridmill.dialects.pages import pages
from gridmill.link import dial
from gridmill.model.job import Job, State
from gridmill.model.text import to_bytes, to_text
from gridmill.server.access import Verb
from gridmill.server.invocation import Invocation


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
        invocation: Invocation,
        describe: Callable[[Batch], Attributes],
        layout: Layout,
        style: Hashable,
    ) -> None:
        """Listings of the same `style` must give a batch the same text."""
        self._invocation = invocation
        self._session, self._zone = invocation.session, invocation.zone
        self._describe = describe
        self._layout = layout
        self._style = style
        self._now = time.time()
        self._is_first = True

    async def show(self, jobs: list[Job]) -> None:
        invocation, separator = self._invocation, self._layout.separator
        if jobs and separator and self._is_first:
            (first,), jobs, self._is_first = await self._records(jobs[:1]), jobs[1:], False
            text = to_text(b"".join(dial.expanded(to_bytes(first))))
            invocation.write(text.removeprefix(separator))
        for records in await self._records(jobs) if jobs else ():
            invocation.write_rows(records)
            await invocation.flush_if_long()

    async def _records(self, jobs: list[Job]) -> Iterator[str]:
        comments = await self._session.comments(jobs)
        owners = self._session.owners_open_to(Verb.INSPECT, jobs)
        is_timeless = State.RUNNING not in [job.state for job in jobs]
        return pages(
            (self._style, self._zone, owners),
            jobs,
            self._rendered(jobs, comments, owners),
            (comments, is_timeless or int(self._now)),
            crowded=self._session.services.turns.waiting > 1,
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
