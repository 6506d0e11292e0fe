"""The grid at one moment."""

import gc
import os
from collections.abc import Collection, Hashable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Self

from gridmill.grid import access, explain
from gridmill.grid.classad.values import Record
from gridmill.grid.columns.table import Table
from gridmill.grid.glue.ads import CeAd
from gridmill.grid.glue.load import load
from gridmill.grid.glue.report import Report
from gridmill.grid.glue.schema import CE_ID
from gridmill.grid.glue.sources import LdifFile, Source
from gridmill.grid.job import Job
from gridmill.grid.likeness import JobReader
from gridmill.grid.matcher import Matcher
from gridmill.grid.matches import NO_MATCHES, Matches
from gridmill.grid.memo import Memo
from gridmill.model.limits import KIB, MIB

_REMEMBERED_BYTES = 16 * MIB
_BYTES_PER_RESULT = 2 * KIB
_BYTES_PER_MATCH = 32

# What it learns is about jobs alone, so it outlives every snapshot.
_READER = JobReader()


class Snapshot:
    """What the grid published at one moment. It never changes, so threads share it with no lock.

    `ces` holds the ids that can be matched, `dropped` the CEs that cannot, and `warnings` the
    faults that were worked around.
    """

    def __init__(self, sources: Iterable[Source], only_vos: Collection[str] | None = None) -> None:
        """Read the sources, or raise `SourceError`. With `only_vos`, keep what they may use."""
        report = Report()
        with _collector_paused():
            self.table = Table.of(_usable_by(only_vos, load(sources, report)))
        self.ces: tuple[str, ...] = tuple(dict.fromkeys(self.table.column(CE_ID).tolist()))
        self.warnings = tuple(report.warnings)
        self.dropped = tuple(report.dropped)
        self._matcher = Matcher(self.table) if self.ces else None
        self._results: Memo[Hashable, Matches] = Memo(_REMEMBERED_BYTES)

    @classmethod
    def from_ldif(
        cls, *paths: str | os.PathLike[str], only_vos: Collection[str] | None = None
    ) -> Self:
        return cls(map(LdifFile, paths), only_vos)

    def match(self, jdl: str | Job, vo: str | None = None, fqan: str | None = None) -> Matches:
        """Return the CEs that match a job, best first, or raise `JdlError`.

        `vo` takes the place of the job's VirtualOrganisation. With neither, and no `fqan`, no
        access rule is applied. Like jobs are matched once.
        """
        job = _READER.like(jdl) if isinstance(jdl, str) else jdl
        if job.is_volatile:
            return self.match_afresh(job, vo, fqan)
        key = job.key, vo, fqan
        if (matches := self._results.get(key)) is not None:
            return matches
        matches = self.match_afresh(job, vo, fqan)
        ces = len(matches) + len(matches.unranked)
        cost = _BYTES_PER_RESULT + _BYTES_PER_MATCH * ces + sum(map(len, job.key))
        return self._results.keep(key, matches, cost)

    def match_afresh(self, job: Job, vo: str | None = None, fqan: str | None = None) -> Matches:
        """Match as `match` does, but neither use nor keep an earlier result."""
        job, identity = job.submitted_as(vo, fqan)
        return self._matcher.match(job, identity) if self._matcher else NO_MATCHES

    def suited(self, job: Job) -> list[str]:
        """Return the ids of the CEs that meet a job's requirements, whatever their ranks."""
        return self._matcher.suited(*job.submitted_as(None, None)) if self._matcher else []

    def ads(self, job: Job) -> dict[str, Record]:
        """Return by id the CEs that admit a job, each as the first view that does so has it."""
        if self._matcher is None:
            return {}
        table, admitted, _ = self._matcher.outlook(*job.submitted_as(None, None))
        ids, rows = self._matcher.ces.tolist(), admitted.nonzero()[0].tolist()
        return {ids[row]: table.ad(row) for row in reversed(rows)}

    def explain(
        self, jdl: str | Job, vo: str | None = None, fqan: str | None = None
    ) -> list[explain.Obstacle]:
        """Return the clauses that rule out any CE, the most limiting first."""
        job, identity = (Job(jdl) if isinstance(jdl, str) else jdl).submitted_as(vo, fqan)
        return explain.obstacles(job, identity, self._matcher) if self._matcher else []


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Loading makes many objects and no cycles, so looking for those wastes a fifth of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _usable_by(vos: Collection[str] | None, ads: list[CeAd]) -> list[CeAd]:
    if vos is None:
        return ads
    names = [vos] if isinstance(vos, str) else vos
    concerns_them = cache(lambda rules: any(access.concerns(rules, vo) for vo in names))
    return [ad for ad in ads if concerns_them(ad.rules)]
