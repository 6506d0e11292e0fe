"""The ways in which Grid Engine's commands name jobs and tasks."""

from contextlib import suppress

from hypothesis import given
from hypothesis import strategies as st

from gridmill.dialects.gridengine.targets import format_tasks, parse_targets, parse_tasks, united
from gridmill.model.errors import RefusedError
from gridmill.model.indices import IndexSet

indices = st.sets(st.integers(0, 40), min_size=1)


@given(indices, indices)
def test_tasks_that_are_printed_as_ranges_read_back_the_same(some, others):
    tasks = united(IndexSet.of(range(index, index + 1) for index in some), others)
    read = [index for part in format_tasks(tasks).split(",") for index in parse_tasks(part)]
    assert read == sorted(some | others)


@given(st.text("0123456789.-:,[]*a \n\u0663"), st.none() | st.text("019-:"))
def test_any_text_names_jobs_or_is_refused(text, tasks):
    with suppress(RefusedError):
        for target in parse_targets([text], "head", tasks):
            assert target.tasks is None or len(target.tasks) > 0
