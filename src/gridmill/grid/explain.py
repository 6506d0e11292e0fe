"""Why nothing matches: how many CEs each clause rules out, and what would have matched."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gridmill.grid import limits
from gridmill.grid.access import Identity
from gridmill.grid.classad import patterns
from gridmill.grid.classad.evaluator import Budget
from gridmill.grid.classad.syntax import (
    CE_NAMES,
    JOB_NAMES,
    Call,
    Chain,
    Literal,
    Name,
    Node,
    Select,
    conjuncts,
    walk,
)
from gridmill.grid.classad.values import ERROR, UNDEFINED, Value, literal
from gridmill.grid.columns.column import Column, Indices, Mask
from gridmill.grid.columns.evaluator import evaluate
from gridmill.grid.errors import JdlError
from gridmill.grid.glue.schema import ACCESS_RULES
from gridmill.grid.job import Clause, Job, standing_clauses
from gridmill.grid.matcher import Matcher
from gridmill.grid.reach import Reach
from gridmill.grid.spelling import nearest
from gridmill.model.text import printable

_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "=?=": "=?="}
_MEMBERSHIPS = ("member", "identicalmember", "ismember")
_MOST_HINTS = 20
# A hint evaluates its clause, or parts of it, a few more times.
_STEPS_FOR_HINTS = 4 * limits.EVALUATION_STEPS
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


def _spelled_out(job: Job) -> Iterator[Clause]:
    """Yield the job's clauses, with those of each attribute that stands as one in its place."""
    pending, followed = list(reversed(job.clauses)), set()
    while pending:
        clause = pending.pop()
        match clause.expression:
            case Name(key=key) if key in job.ad.definitions and key not in CE_NAMES | JOB_NAMES:
                parts = list(conjuncts(job.ad.definitions[key].expression))
                if key in followed or not any(map(_is_condition, parts)):
                    yield clause
                else:
                    followed.add(key)
                    pending += (Clause(part, job.text) for part in reversed(parts))
            case _:
                yield clause


def _clauses(job: Job) -> list[Clause]:
    """Return each clause once, since a repeat would hide that a CE fails nothing else."""
    own = {clause.text(): clause for clause in _spelled_out(job)}
    stated = set(map(str.lower, own))
    standing = standing_clauses(job.short_deadline)
    return [*own.values(), *(each for each in standing if each.text().lower() not in stated)]


def _is_condition(node: Node) -> bool:
    """A literal says less than the name that it is given."""
    return not isinstance(node, Literal)


class _Inquiry:
    def __init__(self, job: Job, identity: Identity | None, matcher: Matcher) -> None:
        self._job = job
        self._identity = identity
        self._ces = matcher.ces
        self._table, self._admitted, _ = matcher.outlook(job, identity)
        self._budget = Budget(_STEPS_FOR_HINTS)

    def obstacles(self) -> Iterator[Obstacle]:
        passing: list[tuple[Clause, Mask]] = []
        budget, failures = Budget(), np.zeros(self._table.rows, np.intp)
        failures += ~self._admitted
        for clause in _clauses(self._job):
            payer = None if clause.origin else budget
            mask = evaluate(clause.expression, self._job.scope, self._table, payer).is_true()
            passing.append((clause, mask))
            failures += ~mask
        limiting = [(n, clause, mask) for clause, mask in passing if (n := self._ruled_out(mask))]
        limiting.sort(key=lambda each: -each[0])
        for place, (count, clause, mask) in enumerate(limiting):
            text = f"{clause.text()} ({clause.origin})" if clause.origin else clause.text()
            hint = self._hint(clause, mask, failures) if place < _MOST_HINTS else ""
            yield Obstacle(text, count, hint)
        if self._identity and (count := self._ruled_out(self._admitted)):
            yield Obstacle(f"access for {self._identity.fqan}", count, self._about(self._identity))

    def _about(self, identity: Identity) -> str:
        """Suggest another VO only if no CE knows this one, since few users have a choice."""
        if self._admitted.any():
            return ""
        return _among(f"VO:{identity.vo}", _items(self._table.column(ACCESS_RULES)))

    def _column(self, node: Node) -> Column:
        return evaluate(node, self._job.scope, self._table, self._budget)

    def _reach(self, node: Node) -> Reach:
        return Reach([node], self._job.ad)

    def _ruled_out(self, passing: Mask) -> int:
        """Count the CEs of which no ad passes."""
        return len(self._ces.parts[0]) - len(np.unique(self._ces.codes[passing]))

    def _hint(self, clause: Clause, passing: Mask, failures: Indices) -> str:
        """Only a value from a CE that fails nothing but this clause would really match."""
        alone = ~passing & (failures == 1)
        rows = np.flatnonzero(alone if alone.any() else ~passing)
        node = clause.expression
        try:
            hint = (
                self._bad_pattern(node, rows)
                or (self._nearest_number(node, rows) if alone.any() else "")
                or (self._published_text(node, rows) if alone.any() or not passing.any() else "")
                or self._unanswered(clause, rows)
            )
        except JdlError:
            return ""  # A part that matching never came to is over the limit.
        is_partial = hint and alone.any() and not alone.all()
        return f"{hint} (of the CEs that meet the rest)" if is_partial else hint

    def _constant(self, node: Node, rows: Indices) -> Value:
        """Return the value of an expression that is not about the CE, else UNDEFINED."""
        return UNDEFINED if self._reach(node).reads_ce else self._column(node)[rows[0]]

    def _comparison(self, node: Node, rows: Indices) -> tuple[Column, str, Value] | None:
        """Return a comparison of the CE with a constant as: offers, symbol, what is wanted."""
        match node:
            case Chain(operators=[symbol], operands=[offer, demand]) if symbol in _MIRRORED:
                if self._reach(demand).reads_ce:
                    offer, symbol, demand = demand, _MIRRORED[symbol], offer
                if self._reach(offer).reads_ce:
                    return self._column(offer).take(rows), symbol, self._constant(demand, rows)
        return None

    def _bad_pattern(self, node: Node, rows: Indices) -> str:
        if ERROR not in self._column(node).take(rows).tolist():
            return ""
        for each in self._reach(node).nodes:
            if isinstance(each, Call) and each.key in patterns.OPTIONS_AT and each.arguments:
                pattern = self._column(each.arguments[0])[rows[0]]
                options = each.arguments[patterns.OPTIONS_AT[each.key] :]
                flags = self._column(options[0])[rows[0]] if options else ""
                if (
                    isinstance(pattern, str)
                    and isinstance(flags, str)
                    and isinstance(fault := patterns.compiled(pattern, flags), str)
                ):
                    return f"the pattern is not a regular expression: {fault}"
        return ""

    def _published_text(self, node: Node, rows: Indices) -> str:
        match node:
            case Call(key="regexp", arguments=[_, text, *_]) if self._reach(text).reads_ce:
                return _among(None, self._column(text).take(rows).tolist())
            case Call(key="regexpmember", arguments=[_, items, *_]) if self._reach(items).reads_ce:
                return _among(None, _items(self._column(items).take(rows)))
            case Call(key=key, arguments=[item, items]) if key in _MEMBERSHIPS:
                wanted = self._constant(item, rows)
                if isinstance(wanted, str) and self._reach(items).reads_ce:
                    return _among(wanted, _items(self._column(items).take(rows)))
        match self._comparison(node, rows):
            case offers, _, str(demand):
                return _among(demand, offers.tolist())
        return ""

    def _nearest_number(self, node: Node, rows: Indices) -> str:
        if not (comparison := self._comparison(node, rows)):
            return ""
        offers, symbol, wanted = comparison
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

    def _unanswered(self, clause: Clause, rows: Indices) -> str:
        """Say why a clause is neither true nor false, if that is so on all these rows."""
        results = self._column(clause.expression).take(rows).tolist()
        if any(result is False for result in results):
            return ""
        if self._is_undefined(clause.expression, rows):
            # Only the job's own clauses are in the text that its attributes are in.
            nodes = (
                walk(clause.expression) if clause.origin else self._reach(clause.expression).nodes
            )
            for node in nodes:
                match node:
                    case Select(ad=Name(key="other")) if self._is_undefined(node, rows):
                        return f"{clause.text(node)} is not published"
            return "it is undefined"
        if any(result is ERROR for result in results):
            return "it is an error, as when a string is compared with a number"
        return "it is not true or false"

    def _is_undefined(self, node: Node, rows: Indices) -> bool:
        return all(each is UNDEFINED for each in self._column(node).take(rows).tolist())


def _items(lists: Column) -> list[Value]:
    distinct = {id(each): each for each in lists.tolist() if type(each) is tuple}
    return [item for items in distinct.values() for item in items]


def _among(wanted: str | None, values: list[Value]) -> str:
    """Name the published string that is nearest to the one wanted, or else the commonest."""
    counts = Counter(value for value in values if isinstance(value, str))
    common = [value for value, _ in counts.most_common(_VALUES_COMPARED)]
    if wanted and (near := nearest(wanted, common, _LEAST_LIKENESS)) and near != wanted:
        return f"the nearest is {literal(near)}"
    shown = ", ".join(map(literal, common[:_VALUES_SHOWN]))
    more = f" and {len(counts) - _VALUES_SHOWN:,} more" if len(counts) > _VALUES_SHOWN else ""
    return shown and f"published instead: {shown}{more}"
