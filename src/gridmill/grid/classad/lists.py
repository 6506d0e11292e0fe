"""The functions on lists."""

from collections.abc import Callable
from functools import reduce

from gridmill.grid.classad.numbers import integer, real
from gridmill.grid.classad.operators import BINARY, ORDERINGS, Binary
from gridmill.grid.classad.values import ERROR, UNDEFINED, Ad, Value, failure, fold
from gridmill.model.text import to_bytes

COMPARISONS: dict[Value, Binary] = {
    **{symbol: BINARY[symbol] for symbol in ORDERINGS},
    "is": BINARY["=?="],
    "isnt": BINARY["=!="],
}


def size(value: Value) -> Value:
    if isinstance(value, str):
        return len(to_bytes(value))
    return len(value) if isinstance(value, tuple | Ad) else failure(value)


def member(wanted: Value, items: Value) -> Value:
    if wanted is UNDEFINED or items is UNDEFINED:
        return UNDEFINED
    if not isinstance(items, tuple):
        return ERROR
    if isinstance(wanted, str):
        return wanted in items or fold(wanted) in [fold(x) for x in items if isinstance(x, str)]
    if not isinstance(wanted, int | float):
        return ERROR
    return any(BINARY["=="](wanted, item) is True for item in items)


def identical_member(wanted: Value, items: Value) -> Value:
    if not isinstance(items, tuple):
        return failure(items)
    if isinstance(wanted, tuple | Ad):
        return ERROR
    return any(BINARY["=?="](wanted, item) is True for item in items)


def _quantifier(decisive: bool) -> Callable[[Value, Value, Value], Value]:
    """Return anyCompare if one comparison that holds decides the result, else allCompare."""

    def compare_each(symbol: Value, items: Value, wanted: Value) -> Value:
        if symbol not in COMPARISONS:
            return failure(symbol)
        if not isinstance(items, tuple):
            return failure(items)
        for item in items:
            verdict = COMPARISONS[symbol](item, wanted)
            if verdict is ERROR:
                return ERROR
            if verdict is UNDEFINED:
                return False
            if verdict is decisive:
                return decisive
        return not decisive

    return compare_each


any_compare, all_compare = _quantifier(decisive=True), _quantifier(decisive=False)


def _summary(summarise: Callable[[list[Value]], Value]) -> Callable[[Value], Value]:
    """Return a function of a list of numbers, which leaves out those that are undefined."""

    def summary(items: Value) -> Value:
        if not isinstance(items, tuple):
            return failure(items)
        numbers: list[Value] = [item for item in items if item is not UNDEFINED]
        if not all(isinstance(number, int | float) for number in numbers):
            return ERROR
        return summarise(numbers) if numbers else UNDEFINED

    return summary


def _extreme(beats: Binary) -> Callable[[list[Value]], Value]:
    def extreme(numbers: list[Value]) -> Value:
        best = reduce(lambda best, number: number if beats(number, best) else best, numbers)
        if float in map(type, numbers):
            return real(best)
        return integer(best) if len(numbers) > 1 else best

    return extreme


total = _summary(lambda numbers: reduce(BINARY["+"], numbers))
average = _summary(lambda numbers: BINARY["/"](reduce(BINARY["+"], numbers), float(len(numbers))))
smallest, largest = _summary(_extreme(BINARY["<"])), _summary(_extreme(BINARY[">"]))


def which_match(items: Value, *verdicts: Value) -> Value:
    """Return the items whose verdict is true. Any verdicts beyond the last item are ignored."""
    if not isinstance(items, tuple):
        return failure(items)
    pairs = zip(items, verdicts, strict=False)
    return tuple(item for item, verdict in pairs if verdict is True) or UNDEFINED


def any_match(items: Value, *verdicts: Value) -> Value:
    if not isinstance(items, tuple):
        return failure(items)
    return any(verdict is True for verdict in verdicts[: len(items)])


def all_match(items: Value, *verdicts: Value) -> Value:
    if not isinstance(items, tuple):
        return failure(items)
    return all(verdict is True for verdict in verdicts[: len(items)])
