"""The table of functions."""

import random
import time
from collections.abc import Callable
from sys import maxsize
from typing import NamedTuple, TypeAlias

from gridmill.grid.classad import fqan, lists, numbers, operators, patterns, strings
from gridmill.grid.classad.values import ERROR, UNDEFINED, Ad, Value

Operation: TypeAlias = Callable[..., Value]


class Function(NamedTuple):
    name: str
    operation: Operation
    fewest_arguments: int = 1
    most_arguments: int = 1

    def takes(self, count: int) -> bool:
        return self.fewest_arguments <= count <= self.most_arguments


def draw(bound: Value) -> Value:
    """Return a random number from 0 up to the bound, and of its type."""
    if type(bound) is int and bound > 0:
        return random.randrange(bound)
    return random.random() * bound if isinstance(bound, float) and bound > 0 else ERROR


TYPE_TESTS: dict[str, Operation] = {
    "isUndefined": lambda value: value is UNDEFINED,
    "isError": lambda value: value is ERROR,
    "isString": lambda value: isinstance(value, str),
    "isInteger": lambda value: type(value) is int,
    "isReal": lambda value: isinstance(value, float),
    "isBoolean": lambda value: isinstance(value, bool),
    "isList": lambda value: isinstance(value, tuple),
    "isClassAd": lambda value: isinstance(value, Ad),
}
GANG_MATCHES = frozenset({"anymatch", "allmatch", "whichmatch"})
ITEM_BY_ITEM = frozenset({"anycompare", "allcompare", "fqanmember"})
"""The functions that go through a string again for each item of a list."""
VOLATILE = frozenset({"random", "time"})
"""The functions whose results must not be remembered."""

FUNCTIONS = {
    function.name.lower(): function
    for function in (
        *(Function(name, test) for name, test in TYPE_TESTS.items()),
        Function("int", numbers.integer),
        Function("real", numbers.real),
        Function("bool", numbers.boolean),
        Function("floor", numbers.floor),
        Function("ceiling", numbers.ceiling),
        Function("round", numbers.nearest),
        Function("pow", numbers.power, 2, 2),
        Function("string", strings.string),
        Function("strcat", strings.strcat, 0, maxsize),
        Function("substr", strings.substr, 2, 3),
        Function("toLower", strings.to_lower),
        Function("toUpper", strings.to_upper),
        Function("strcmp", strings.strcmp, 2, 2),
        Function("stricmp", strings.stricmp, 2, 2),
        Function("stringListMember", strings.string_list_member, 2, 3),
        Function("RegExp", patterns.regexp, 2, 3),
        Function("regexpMember", patterns.regexp_member, 2, 3),
        Function("regexps", patterns.regexps, 3, 4),
        Function("size", lists.size),
        Function("sum", lists.total),
        Function("avg", lists.average),
        Function("min", lists.smallest),
        Function("max", lists.largest),
        Function("Member", lists.member, 2, 2),
        Function("identicalMember", lists.identical_member, 2, 2),
        Function("isMember", lists.identical_member, 2, 2),
        Function("anyCompare", lists.any_compare, 3, 3),
        Function("allCompare", lists.all_compare, 3, 3),
        Function("fqanMember", fqan.fqan_member, 2, 2),
        Function("time", lambda: int(time.time()), 0, 0),
        # The evaluator does part of the work of each of these.
        Function("random", draw, 0, 1),
        Function("ifThenElse", operators.conditional, 3, 3),
        Function("eval", strings.string),
        Function("anyMatch", lists.any_match, 2, 2),
        Function("allMatch", lists.all_match, 2, 2),
        Function("whichMatch", lists.which_match, 2, 2),
    )
}
