"""Kernels for lists. A question about items is put once to each distinct item of all the lists."""

import numpy as np

from gridmill.grid.classad import lists, operators, patterns
from gridmill.grid.classad.values import ERROR, Value, fold
from gridmill.grid.columns.column import Column, Mask, Part
from gridmill.grid.columns.kernels.registry import KERNELS, Result, kernel_of, kernel_of_each
from gridmill.grid.columns.kernels.strings import found_in

_SHORT_LIST = 4


def _having(part: Part, by_part: list[Mask]) -> Mask:
    """Return which lists hold one of the chosen items."""
    found = np.zeros(len(part), bool)
    if by_part:
        found[part.owners[part.items.spread(by_part)]] = True
    return found


def _hold_only_strings(part: Part) -> bool:
    return part.kind is tuple and [each.kind for each in part.items.parts] == [str]


@kernel_of_each({lists.member: True, lists.identical_member: False})
def _member(ignores_case: bool, wanted: Part, among: Part) -> Result:
    if wanted.kind is not str or among.kind is not tuple:
        return None
    texts = wanted.folded if ignores_case else wanted.data
    if len(wanted) == 1:
        hits = [
            (each.folded if ignores_case else each.data) == texts
            if each.kind is str
            else np.zeros(len(each), bool)
            for each in among.items.parts
        ]
        return Part(bool, _having(among, hits))
    if len(among) > 1:
        return _member_of_own_list(wanted, among) if ignores_case else None
    listed = {fold(item) if ignores_case else item for item in among.constant if type(item) is str}
    return Part.of(bool, map(listed.__contains__, texts))


def _member_of_own_list(wanted: Part, among: Part) -> Result:
    if among.lengths.mean() > _SHORT_LIST or not _hold_only_strings(among):
        return None
    items = among.items.parts[0].take(among.items.codes)
    found = np.zeros(len(among), bool)
    found[among.owners[items.equals_without_case(wanted.take(among.owners))]] = True
    return Part(bool, found)


@kernel_of(patterns.regexp_member)
def _regexp_member(pattern: Part, among: Part, *options: Part) -> Result:
    if not _hold_only_strings(among):
        return None
    hits = found_in(pattern, among.items.parts[0], *options)
    return None if hits is None else Part(bool, _having(among, [hits]))


@kernel_of_each({lists.any_compare: True, lists.all_compare: False})
def _compare_each(decisive: bool, symbol: Part, among: Part, wanted: Part) -> Result:
    comparison = lists.COMPARISONS.get(symbol.constant)
    if not (comparison and _hold_only_strings(among) and isinstance(wanted.constant, str)):
        return None
    verdicts = KERNELS[comparison](among.items.parts[0], wanted)
    if not isinstance(verdicts, Part):
        return None
    return Part(bool, _having(among, [verdicts.data == decisive]) == decisive)


@kernel_of(lists.size)
def _size(part: Part) -> Result:
    if part.kind is tuple or (part.kind is str and part.is_ascii):
        return Part(int, part.lengths)
    return None


@kernel_of(operators.subscript)
def _subscript(containers: Part, index: Part) -> Result:
    if not (containers.kind is tuple and index.kind is int and len(index) == 1):
        return None
    at = index.constant
    items: list[Value] = [each[at] if 0 <= at < len(each) else ERROR for each in containers.data]
    return Column.of(items)


@kernel_of_each({lists.any_match: True, lists.all_match: False})
def _gang_match(decisive: bool, items: Part, *verdicts: Part) -> Result:
    if items.kind is not tuple:
        return None
    decided = np.zeros(len(items), bool)
    for index, verdict in enumerate(verdicts):
        holds = verdict.data if verdict.kind is bool else np.False_
        decided = decided | ((holds == decisive) & (index < items.lengths))
    return Part(bool, decided == decisive)
