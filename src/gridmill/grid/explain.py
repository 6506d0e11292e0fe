"""Why nothing matches: how many CEs each clause rules out, and what would have matched."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gridmill.grid.access import Identity
from gridmill.grid.classad.syntax import CE_NAMES, Call, Chain, Name, Node, Select, walk
from gridmill.grid.classad.values import ERROR, UNDEFINED, Value, literal
from gridmill.grid.columns.column import Column, Indices, Mask
from gridmill.grid.columns.evaluator import evaluate
from gridmill.grid.glue.schema import ACCESS_RULES
from gridmill.grid.job import Clause, Job, standing_clauses
from gridmill.grid.matcher import Matcher
from gridmill.grid.spelling import nearest
from gridmill.model.text import printable

_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "=?=": "=?="}
_MEMBERSHIPS = ("member", "identicalmember", "ismember")
_VALUES_SHOWN = 3
_VALUES_COMPARED = 2_000
_LEAST_LIKENESS = 0.6


class Obstacle(NamedTuple):
    """A clause that rules out some CEs."""

    clause: str
    ruled_out: int
    hint: str
    """What the CEs offer instead, or nothing."""

    def __str__(self) -> str:
        return printable(f"{self.clause}: {self.hint}" if self.hint else self.clause)


def obstacles(job: Job, identity: Identity | None, matcher: Matcher) -> list[Obstacle]:
    """Return the clauses that rule out any CE, the most limiting first."""
    return sorted(_Inquiry(job, identity, matcher).obstacles(), key=lambda each: -each.ruled_out)


class _Inquiry:
    def __init__(self, job: Job, identity: Identity | None, matcher: Matcher) -> None:
        self._job = job
        self._identity = identity
        self._ces = matcher.ces
        self._table, self._admitted, _ = matcher.outlook(job, identity)

    def obstacles(self) -> Iterator[Obstacle]:
        clauses = (*self._job.clauses, *standing_clauses(self._job.short_deadline))
        passing = [self._column(clause.expression).is_true() for clause in clauses]
        failures = np.sum([~mask for mask in (self._admitted, *passing)], axis=0)
        stated = {clause.text().lower() for clause in self._job.clauses}
        for clause, mask in zip(clauses, passing, strict=True):
            is_repeat = clause not in self._job.clauses and clause.text().lower() in stated
            if (count := self._ruled_out(mask)) and not is_repeat:
                rows, scope = self._candidates(mask, failures)
                text = f"{clause.text()} ({clause.origin})" if clause.origin else clause.text()
                hint = self._hint(clause, rows)
                yield Obstacle(text, count, hint + scope if hint else "")
        if self._identity and (count := self._ruled_out(self._admitted)):
            yield Obstacle(f"access for {self._identity.fqan}", count, self._about(self._identity))

    def _about(self, identity: Identity) -> str:
        """Suggest another VO only if no CE knows this one, since few users have a choice."""
        if self._admitted.any():
            return ""
        rules = self._table.column(ACCESS_RULES)
        return self._among_items(f"VO:{identity.vo}", rules, np.arange(self._table.rows))

    def _column(self, node: Node) -> Column:
        return evaluate(node, self._job.scope, self._table)

    def _ruled_out(self, passing: Mask) -> int:
        """Count the CEs of which no ad passes."""
        return len(self._ces.parts[0]) - len(np.unique(self._ces.codes[passing]))

    def _candidates(self, passing: Mask, failures: Indices) -> tuple[Indices, str]:
        """Return the failing rows to take a hint from, and words that say which those are.

        A value from a CE that fails only this clause is one that would really match.
        """
        alone = ~passing & (failures == 1)
        if not alone.any():
            return np.flatnonzero(~passing), ""
        return np.flatnonzero(alone), "" if alone.all() else " (of the CEs that meet the rest)"

    def _hint(self, clause: Clause, rows: Indices) -> str:
        match clause.expression:
            case Chain(operators=[symbol], operands=[left, right]) if symbol in _MIRRORED:
                hint = self._compared(symbol, left, right, rows) or self._compared(
                    _MIRRORED[symbol], right, left, rows
                )
            case Call(key=key, arguments=[item, items]) if key in _MEMBERSHIPS:
                wanted = self._constant(item, rows)
                is_text = isinstance(wanted, str)
                hint = self._among_items(str(wanted), self._column(items), rows) if is_text else ""
            case _:
                hint = ""
        return hint or self._unanswered(clause, rows)

    def _constant(self, node: Node, rows: Indices) -> Value:
        """Return the value of an expression that is not about the CE, else UNDEFINED."""
        if any(isinstance(each, Name) and each.key in CE_NAMES for each in walk(node)):
            return UNDEFINED
        return self._column(node)[rows[0]]

    def _compared(self, symbol: str, offer: Node, demand: Node, rows: Indices) -> str:
        wanted, offers = self._constant(demand, rows), self._column(offer).take(rows)
        if isinstance(wanted, str):
            return self._among(wanted, offers.tolist())
        reals = offers.as_reals()
        if isinstance(wanted, bool) or not isinstance(wanted, int | float) or np.isnan(reals).all():
            return ""
        if symbol[0] == "=":
            word, best = "nearest", np.argsort(abs(reals - wanted), kind="stable")[0]
        elif symbol[0] == ">":
            word, best = "largest", np.nanargmax(reals)
        else:
            word, best = "smallest", np.nanargmin(reals)
        return f"the {word} is {literal(offers[best])}, on {self._ces[rows[best]]}"

    def _among_items(self, wanted: str, lists: Column, rows: Indices) -> str:
        distinct = {id(each): each for each in lists.take(rows).tolist() if type(each) is tuple}
        return self._among(wanted, [item for items in distinct.values() for item in items])

    def _among(self, wanted: str, values: list[Value]) -> str:
        counts = Counter(value for value in values if isinstance(value, str))
        common = [value for value, _ in counts.most_common(_VALUES_COMPARED)]
        if (near := nearest(wanted, common, _LEAST_LIKENESS)) and near != wanted:
            return f"the nearest is {literal(near)}"
        shown = ", ".join(map(literal, common[:_VALUES_SHOWN]))
        more = f" and {len(counts) - _VALUES_SHOWN:,} more" if len(counts) > _VALUES_SHOWN else ""
        return shown and f"published instead: {shown}{more}"

    def _unanswered(self, clause: Clause, rows: Indices) -> str:
        """Say why a clause is neither true nor false, if that is so on all these rows."""
        results = self._column(clause.expression).take(rows).tolist()
        if any(result is False for result in results):
            return ""
        if self._is_undefined(clause.expression, rows):
            for node in walk(clause.expression):
                match node:
                    case Select(ad=Name(key="other")) if self._is_undefined(node, rows):
                        return f"{clause.text(node)} is not published"
            return "it is undefined"
        if any(result is ERROR for result in results):
            return "it is an error, as when a string is compared with a number"
        return "it is not true or false"

    def _is_undefined(self, node: Node, rows: Indices) -> bool:
        return all(each is UNDEFINED for each in self._column(node).take(rows).tolist())
