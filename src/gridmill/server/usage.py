"""What has been used, added up by party and by the quarter of an hour in which each run ended."""

import time
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from gridmill.link.api import GetUsage
from gridmill.link.results import UsageRow
from gridmill.model.record import Happening, Record
from gridmill.scheduler.parties import KINDS, Party

BUCKET_SECONDS = 900
"""Every time zone's midnight falls on one of these."""
_PERIOD_FORMATS = {"day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m", "year": "%Y", None: ""}


class Used(NamedTuple):
    bucket: int
    """When the quarter of an hour began."""
    party: Party
    runs: int
    slot_seconds: float
    cpu_seconds: float


def used_in(records: Iterable[Record]) -> list[Used]:
    """Return one sum for each bucket and party, as the store tells those apart."""
    sums: dict[tuple[int, Party], tuple[int, float, float]] = {}
    for happening, at, job, _ in records:
        if happening in (Happening.ENDED, Happening.REQUEUED) and job.run and job.run.session:
            party = Party(job.owner.name, job.owner.group, job.spec.account, job.spec.queue)
            key, usage = (int(at // BUCKET_SECONDS) * BUCKET_SECONDS, party), job.run.usage
            runs, slot_seconds, cpu_seconds = sums.get(key, (0, 0.0, 0.0))
            slot_seconds += job.request.slots * usage.wall_seconds
            sums[key] = (runs + 1, slot_seconds, cpu_seconds + usage.cpu_seconds)
    return [Used(bucket, party, *amounts) for (bucket, party), amounts in sums.items()]


class Totals:
    """Usage added up as a request asks."""

    def __init__(self, request: GetUsage) -> None:
        self._request = request
        self._sums: defaultdict[tuple[str, ...], list[float]] = defaultdict(lambda: [0, 0, 0])

    def add(self, used: Used) -> None:
        period = time.strftime(_PERIOD_FORMATS[self._request.period], time.localtime(used.bucket))
        names = (
            name * (kind in self._request.by) for kind, name in zip(KINDS, used.party, strict=False)
        )
        sums = self._sums[period, *names]
        for position, amount in enumerate((used.runs, used.slot_seconds, used.cpu_seconds)):
            sums[position] += amount

    def rows(self) -> list[UsageRow]:
        return [
            UsageRow(period, user, group, account, queue, int(runs), slot_seconds, cpu_seconds)
            for (period, user, group, account, queue), (runs, slot_seconds, cpu_seconds) in sorted(
                self._sums.items()
            )
        ]
