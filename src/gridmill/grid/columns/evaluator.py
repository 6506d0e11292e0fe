"""The evaluator's walk, for every row of a table at once."""

import random

import numpy as np

from gridmill.grid.classad import evaluator
from gridmill.grid.classad.evaluator import Budget, Evaluator, Scope, weight
from gridmill.grid.classad.functions import FUNCTIONS, Operation, draw
from gridmill.grid.classad.syntax import Call, ListOf, Node
from gridmill.grid.classad.values import UNDEFINED, Ad, Record, Value
from gridmill.grid.columns.column import Column, Part
from gridmill.grid.columns.kernels.numbers import ON_ITEMS
from gridmill.grid.columns.lifting import lift
from gridmill.grid.columns.table import Table


def evaluate(node: Node, scope: Scope, table: Table, budget: Budget | None = None) -> Column:
    """Return the value of an expression of the job `scope`, for each row of a table with rows."""
    budget = budget or Budget()
    steps = budget.steps
    try:
        result = _ColumnEvaluator(table, budget).evaluate(node, scope)
        if result is not _EACH_CE:
            return result if isinstance(result, Column) else Column.repeated(result, table.rows)
    except _NeedsRowsError:
        pass
    # Each row may spend what was left, and the job pays for the dearest.
    values = []
    for row in range(table.rows):
        own = Budget(steps)
        values.append(evaluator.evaluate(node, scope, table.ad(row), own))
        budget.steps = min(budget.steps, own.steps)
    return Column.of(values)


class _NeedsRowsError(Exception):
    """What is to be evaluated next differs from row to row, as in `eval(other.X)`."""


_EACH_CE = Record({})
"""Stands for `other` until an attribute is selected from it."""


def _holds_ads(value: object) -> bool:
    if isinstance(value, tuple):
        return any(map(_holds_ads, value))
    return isinstance(value, Ad)


class _ColumnEvaluator(Evaluator[Column]):
    def __init__(self, table: Table, budget: Budget) -> None:
        super().__init__(_EACH_CE, budget)
        self._table = table

    def apply(self, operation: Operation, *operands: Value | Column) -> Value | Column:
        if _EACH_CE in operands:
            raise _NeedsRowsError
        if Column not in map(type, operands):
            return operation(*operands)
        # Inside a column, the attributes of a job's ad could no longer be evaluated.
        if _holds_ads(operands):
            raise _NeedsRowsError
        return lift(operation, *operands)

    def longest(self, items: Value | Column) -> int:
        if not isinstance(items, Column):
            return len(items) if isinstance(items, tuple) else 0
        lengths = (int(part.lengths.max()) for part in items.parts if part.kind is tuple)
        return max(lengths, default=0)

    def heaviest(self, value: Value | Column) -> int:
        if not isinstance(value, Column):
            return weight(value)
        sized = (part for part in value.parts if part.kind in (tuple, str))
        return max((weight(each) for part in sized for each in part.data), default=0)

    def is_always(self, value: Value | Column, truth: bool) -> bool:
        if not isinstance(value, Column):
            return value is truth
        return value[0] is truth and bool(value.is_exactly(truth).all())

    def single(self, value: Value | Column) -> Value:
        if isinstance(value, Column):
            raise _NeedsRowsError
        return value

    def select(self, ad: Value | Column, key: str) -> Value | Column:
        if ad is _EACH_CE:
            return self._table.columns.get(key, UNDEFINED)
        return super().select(ad, key)

    def draw(self, bound: Value | Column) -> Column:
        rows = self._table.rows
        if isinstance(bound, Column):
            return Column.of(list(map(draw, bound.tolist())))
        # Seeded from `random`, so that one seed makes both evaluators repeatable.
        generator = np.random.default_rng(random.getrandbits(64))
        if type(bound) is int and bound > 0:
            return Column.whole(Part(int, generator.integers(bound, size=rows)))
        if type(bound) is float and bound > 0:
            return Column.whole(Part(float, generator.random(rows) * bound))
        return Column.repeated(draw(bound), rows)

    def call(self, node: Call, scope: Scope) -> Value | Column:
        function = FUNCTIONS.get(node.key)
        match node.arguments:
            case [ListOf(items=items)] if function and function.operation in ON_ITEMS:
                return self.apply(ON_ITEMS[function.operation], *self.each(items, scope))
        return super().call(node, scope)
