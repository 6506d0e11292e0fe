"""The fuzzer finds the faults that are planted for it."""

import re

import pytest

from harness.fuzzing import Hang, inflated, mutated


def test_a_number_that_only_looks_like_one_is_found(fuzz):
    with pytest.raises(BaseExceptionGroup) as found:
        fuzz(lambda random: mutated(random, ["12"]), lambda text: text.isdigit() and int(text), 300)
    assert found.group_contains(ValueError)


def test_a_pattern_that_backtracks_is_found(fuzz):
    careless = re.compile(r"(\w+,?)*;")
    with pytest.raises(BaseExceptionGroup) as found:
        fuzz(lambda random: inflated(random, ["ab"], 200), careless.fullmatch, 20, cpu_s=0.02)
    assert found.group_contains(Hang)
