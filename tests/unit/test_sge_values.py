"""The small languages of Grid Engine's options."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gridmill.dialects.gridengine import resources
from gridmill.dialects.gridengine.expressions import matching
from gridmill.dialects.gridengine.joboptions import parse_tasks
from gridmill.model.errors import RefusedError
from gridmill.model.resources import merged
from gridmill.model.site import new_site

SITE = new_site("head")
NAMES = ["a1", "a2", "b1"]


@given(st.integers(0, 2**60))
def test_a_size_reads_back_as_it_is_printed(size_bytes):
    assert resources.bytes_of(resources.format_bytes(size_bytes)) == size_bytes


@given(st.integers(1, 10**8), st.integers(1024, 2**50), st.integers(1024, 2**50))
def test_requests_come_back_from_the_model_unchanged(seconds, virtual, free):
    sizes = {"h_vmem": virtual, "mem_free": free}
    asked = {"h_rt": str(seconds)} | {k: resources.format_bytes(v) for k, v in sizes.items()}
    model = merged(tuple(resources.translated(asked, SITE, 1, 60).resources.items()))
    assert dict(resources.requests_of(model)) == asked


@pytest.mark.parametrize(
    ("text", "names"),
    [("a*", "a1 a2"), ("!a*|a2", "a2 b1"), ("!(a1|b?)", "a2"), ("*1&[!b]*", "a1"), ("c", "")],
)
def test_an_expression_selects_names(text, names):
    assert matching(text, NAMES) == names.split()


@given(st.text("ab1*?[]!|&()- \\", max_size=20))
def test_an_expression_and_its_negation_share_out_the_names(text):
    with suppress(RefusedError):
        assert sorted(matching(text, NAMES) + matching(f"!({text})", NAMES)) == NAMES


@given(st.text("019-:,", max_size=10))
def test_a_range_of_tasks_is_ascending_or_refused(text):
    with suppress(RefusedError):
        first, last, step = parse_tasks(text)
        assert 1 <= first <= last
        assert step > 0
