"""The language against HTCondor's C++ library, on generated expressions."""

import random
from contextlib import suppress

import pytest

from grid.expressions import JOB, Generator
from grid.support import exactly, scope
from gridmill.grid.classad import lists, operators, patterns, strings
from gridmill.grid.classad.evaluator import Budget, RowEvaluator
from gridmill.grid.classad.operators import BINARY, UNARY
from gridmill.grid.classad.parser import parse_expression
from gridmill.grid.classad.values import ERROR, UNDEFINED, Record, literal

classad2 = pytest.importorskip("classad2", reason="classad2 (the extra 'oracle') is not installed")
pytest.importorskip("htcondor2", reason="htcondor2, which has stringListMember, is not installed")

TO_STRING = (
    strings.string,
    strings.strcat,
    strings.strcmp,
    strings.stricmp,
    strings.to_lower,
    strings.to_upper,
)


class KnownDifferenceError(Exception):
    """The expression does something that docs/jdl.md lists as different from classad2."""


def is_known_difference(operation, operands):
    kinds = [type(operand) for operand in operands]
    if operation in (BINARY["&&"], BINARY["||"], UNARY["!"]):
        return int in kinds or float in kinds
    if operation is operators.conditional:
        return kinds[0] in (int, float)
    if operation in (BINARY["=?="], BINARY["=!="]):
        return len(set(kinds)) > 1 and set(kinds) <= {bool, int, float}
    if operation is lists.identical_member and kinds[1] is tuple:
        return any(is_known_difference(BINARY["=?="], (operands[0], x)) for x in operands[1])
    if operation is operators.subscript:
        return kinds[1] is int and abs(operands[1]) >= 2**31
    if operation in (patterns.regexp, patterns.regexps):
        return kinds[1] is str and not operands[1].isascii()
    # classad2 turns a list into a string without evaluating its items.
    return operation in TO_STRING and tuple in kinds


class WatchfulEvaluator(RowEvaluator):
    def apply(self, operation, *operands):
        if is_known_difference(operation, operands):
            raise KnownDifferenceError
        return operation(*operands)

    def call(self, node, scope):
        result = super().call(node, scope)
        if node.key in ("sum", "avg") and result is UNDEFINED:
            raise KnownDifferenceError
        if node.key in ("int", "real", "floor", "ceiling", "round", "pow") and result is ERROR:
            argument = self.evaluate(node.arguments[0], scope)
            if isinstance(argument, str | float | int):
                raise KnownDifferenceError
        return result


def ours(text, ad):
    return WatchfulEvaluator(Record(ad), Budget()).evaluate(parse_expression(text), scope(JOB))


def theirs(text, ad):
    definitions = "; ".join(f"{key} = {literal(value)}" for key, value in ad.items())
    job, ce = classad2.ClassAd(f"[{JOB}]"), classad2.ClassAd(f"[{definitions}]")
    specials = {classad2.Value.Undefined: UNDEFINED, classad2.Value.Error: ERROR}

    def evaluated(text):
        if classad2.ExprTree(f"isList({text})").eval(job, ce):
            size = evaluated(f"size({text})")
            return tuple(evaluated(f"({text})[{index}]") for index in range(size))
        result = classad2.ExprTree(text).eval(job, ce)
        return specials[result] if isinstance(result, classad2.Value) else result

    return evaluated(text)


@pytest.mark.parametrize("seed", range(4))
def test_generated_expressions_have_the_value_and_type_that_classad2_gives(seed):
    generator = Generator(random.Random(seed))
    results = []
    for _ in range(2500):
        text, ad = generator.expression(), generator.ad()
        # classad2 cannot hand Python a string that substr has cut within a character.
        with suppress(KnownDifferenceError, UnicodeDecodeError):
            results.append(ours(text, ad))
            assert exactly(results[-1]) == exactly(theirs(text, ad)), (text, ad)

    assert len(results) > 2300
    assert sum(result not in (ERROR, UNDEFINED) for result in results) > 1200
