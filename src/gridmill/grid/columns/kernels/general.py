"""Kernels for operands of more than one type: comparing, choosing and taking apart."""

import operator
from collections.abc import Callable

import numpy as np

from gridmill.grid.classad import operators
from gridmill.grid.classad.functions import TYPE_TESTS, Operation
from gridmill.grid.classad.operators import BINARY, ORDERINGS, UNARY
from gridmill.grid.classad.values import UNDEFINED, Record, Special
from gridmill.grid.columns.column import Array, Column, Part
from gridmill.grid.columns.kernels.numbers import are_numbers
from gridmill.grid.columns.kernels.registry import Result, kernel_of, kernel_of_each


def _regardless(operation: Operation, left: Part, right: Part) -> Result:
    """Compare values whose types clash, which gives the same result for all of them."""
    if any(part.kind is Special and len(part) > 1 for part in (left, right)):
        return None
    return Column.of([operation(left.data.item(0), right.data.item(0))])


@kernel_of_each({BINARY[symbol]: symbol for symbol in ORDERINGS})
def _compare(symbol: str, left: Part, right: Part) -> Result:
    if left.kind is right.kind is str:
        if symbol in ("==", "!="):
            return Part(bool, left.equals_without_case(right) == (symbol == "=="))
        return Part(bool, ORDERINGS[symbol](left.folded, right.folded))
    if are_numbers(left, right):
        return Part(bool, ORDERINGS[symbol](left.data, right.data))
    return _regardless(BINARY[symbol], left, right)


@kernel_of_each({BINARY["=?="]: operator.eq, BINARY["=!="]: operator.ne})
def _identical(holds: Callable[[Array, Array], Array], left: Part, right: Part) -> Result:
    if left.kind is right.kind is str or are_numbers(left, right):
        return Part(bool, holds(left.data, right.data))
    return _regardless(BINARY["=?=" if holds is operator.eq else "=!="], left, right)


@kernel_of(UNARY["!"])
def _not(part: Part) -> Result:
    return Part(bool, ~part.data) if part.kind is bool else None


@kernel_of_each({test: test for test in TYPE_TESTS.values()})
def _type_test(test: Operation, part: Part) -> Result:
    return None if part.kind is Special else Column.of([test(part.data.item(0))])


@kernel_of(BINARY["?:"])
def _unless_undefined(first: Part, second: Part) -> Result:
    if first.kind is not Special:
        return first
    return second if first.constant is UNDEFINED else None


@kernel_of(operators.conditional)
def _conditional(condition: Part, if_true: Part, if_false: Part) -> Result:
    if condition.kind is not bool:
        return None
    both = Column.joined([Column.whole(if_true), Column.whole(if_false)])
    return Column(both.parts, np.where(condition.data, *np.split(both.codes, [len(if_true)])))


@kernel_of(operators.select)
def _select(ads: Part, key: Part) -> Result:
    if ads.kind is not Record or (name := key.constant) is None:
        return None
    return Column.of([ad.values.get(name, UNDEFINED) for ad in ads.data])
