import pytest
from hypothesis import given
from hypothesis import strategies as st

from gridmill import RefusedError
from gridmill.dialects.torque.values import parse_array
from gridmill.model import limits
from gridmill.model.indices import IndexSet

ranges = st.lists(
    st.builds(range, st.integers(0, 40), st.integers(0, 60), st.integers(1, 5)), max_size=5
)


def members(spans):
    return {index for span in spans for index in span}


@given(ranges, ranges)
def test_an_index_set_behaves_as_a_set(spans, others):
    indices, expected = IndexSet.of(spans), members(spans)
    assert (list(indices), len(indices)) == (sorted(expected), len(expected))
    assert {index for index in range(-1, 62) if index in indices} == expected
    assert set(indices.difference(IndexSet.of(others))) == expected - members(others)
    for index in expected:
        assert list(indices.without(index)) == sorted(expected - {index})
    if expected:
        assert list(parse_array(str(indices))[0]) == sorted(expected)


def test_lists_steps_and_the_limit_are_read():
    indices, limit = parse_array("9,1-5:2,3%2")
    assert (list(indices), limit) == ([1, 3, 5, 9], 2)


@pytest.mark.parametrize(
    "text", ["", "5-1", "1-5:0", "-1", "a", "1-5%", "1-5%0", "1,,2", "1%2,3", "9999999999"]
)
def test_a_bad_range_is_refused_with_examples(text):
    with pytest.raises(RefusedError, match="such as 0-99"):
        parse_array(text)


def test_the_largest_array_is_one_span_and_one_more_task_is_refused():
    assert len(parse_array(f"1-{limits.ARRAY_TASKS}")[0].spans) == 1
    with pytest.raises(RefusedError, match="1,000,000 tasks"):
        parse_array(f"0-{limits.ARRAY_TASKS}")
