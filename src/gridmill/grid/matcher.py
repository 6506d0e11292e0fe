"""Matching one job against a table of ads."""

from typing import NamedTuple

import numpy as np

from gridmill.grid.access import Identity
from gridmill.grid.classad.evaluator import Budget
from gridmill.grid.classad.values import UNDEFINED, literal
from gridmill.grid.columns.column import Column, Indices, Mask
from gridmill.grid.columns.evaluator import evaluate
from gridmill.grid.columns.lifting import lift
from gridmill.grid.columns.table import Table
from gridmill.grid.errors import RankError
from gridmill.grid.glue import storage
from gridmill.grid.glue.schema import ACCESS_RULES, CE_ID, STORAGE
from gridmill.grid.job import Job, standing_clauses
from gridmill.grid.matches import Matches
from gridmill.grid.memo import Memo
from gridmill.model.text import printable, quoted

_OUTLOOKS_REMEMBERED = 64


class Outlook(NamedTuple):
    """The grid as one identity sees it, which is the same for all its jobs."""

    table: Table
    admitted: Mask
    eligible: Mask
    """Admitted, and meeting the standing clauses."""


class Matcher:
    """Its table has at least one row, and is in the order of the CEs' ids."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self.ces = table.column(CE_ID)
        self._ids = self.ces.parts[0].data
        self._outlooks: Memo[tuple[Identity | None, bool], Outlook] = Memo(_OUTLOOKS_REMEMBERED)

    def match(self, job: Job, identity: Identity | None) -> Matches:
        outlook, budget = self.outlook(job, identity), Budget()
        passing = _passing(job, outlook, budget)
        ranks = evaluate(job.rank.expression, job.scope, outlook.table, budget)
        rows, unranked = self._best_first(passing, ranks, job)
        # Only the ranks that are shown are kept, since the result may be remembered.
        shown = ranks.take(rows)
        if sum(map(len, ranks.parts)) > 2 * len(rows):
            shown = shown.compacted()
        return Matches(self._ids.take(self.ces.codes.take(rows)), shown, job.fuzzy_factor, unranked)

    def suited(self, job: Job, identity: Identity | None) -> list[str]:
        rows = _passing(job, self.outlook(job, identity), Budget())
        return list(dict.fromkeys(self._ids.take(self.ces.codes.take(rows)).tolist()))

    def outlook(self, job: Job, identity: Identity | None) -> Outlook:
        key = identity, job.short_deadline
        if found := self._outlooks.get(key):
            return found
        table = self._table
        admitted = np.ones(table.rows, bool)
        if identity:
            admitted = lift(identity.is_admitted, table.column(ACCESS_RULES)).is_true()
        eligible = admitted
        for clause in standing_clauses(job.short_deadline):
            eligible = eligible & evaluate(clause.expression, job.scope, table).is_true()
        areas = lift(storage.seen_by, table.column(STORAGE), identity.vo if identity else UNDEFINED)
        table = Table({**table.columns, STORAGE: areas}, table.rows)
        return self._outlooks.keep(key, Outlook(table, admitted, eligible))

    def _best_first(
        self, rows: Indices, ranks: Column, job: Job
    ) -> tuple[Indices, tuple[str, ...]]:
        """Return each CE's best row in the order of rank, and the CEs whose rank is no number."""
        unranked: tuple[str, ...] = ()
        reals = ranks.take(rows).as_reals()
        is_ranked = np.isfinite(reals)
        if not is_ranked.all():
            if not is_ranked.any():
                raise RankError(
                    printable(
                        f"some CEs match, but Rank {quoted(job.rank.text())} is a number on none; "
                        f"on {self.ces[rows[0]]} it is {literal(ranks[rows[0]])}"
                    )
                )
            is_left_out = np.zeros(len(self._ids), bool)
            is_left_out[self.ces.codes.take(rows)] = True
            is_left_out[self.ces.codes.take(rows[is_ranked])] = False
            unranked = tuple(self._ids[is_left_out].tolist())
            rows, reals = rows[is_ranked], reals[is_ranked]
        rows = rows.take(np.argsort(-reals, kind="stable"))
        if len(self._ids) == self._table.rows:
            return rows, unranked
        ces, places = self.ces.codes.take(rows), np.arange(len(rows))
        first_place = np.full(len(self._ids), len(rows))
        np.minimum.at(first_place, ces, places)
        return rows[first_place.take(ces) == places], unranked


def _passing(job: Job, outlook: Outlook, budget: Budget) -> Indices:
    table, _, passing = outlook
    for clause in job.clauses:
        passing = passing & evaluate(clause.expression, job.scope, table, budget).is_true()
    return passing.nonzero()[0]
