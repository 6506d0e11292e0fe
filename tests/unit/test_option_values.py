from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gridmill import RefusedError
from gridmill.dialects.script import words_of
from gridmill.dialects.torque.render import as_text
from gridmill.dialects.values import parse_time, parse_variables

NOW = datetime(2027, 1, 31, 12, 30, 20, tzinfo=UTC)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1300", (2027, 1, 31, 13, 0)),
        ("1230", (2027, 1, 31, 12, 30)),
        ("1100.05", (2027, 2, 1, 11, 0, 5)),
        ("301100", (2027, 3, 30, 11, 0)),
        ("06151100", (2027, 6, 15, 11, 0)),
        ("2806151100", (2028, 6, 15, 11, 0)),
        ("202001010000", (2020, 1, 1, 0, 0)),
    ],
)
def test_a_start_time_is_the_next_such_moment(text, expected):
    assert parse_time(text, NOW.timestamp(), UTC) == datetime(*expected, tzinfo=UTC).timestamp()


@pytest.mark.parametrize("text", ["", "noon", "130", "2500", "1260", "02301200", "000001010000"])
def test_a_bad_start_time_is_refused_with_the_form(text):
    with pytest.raises(RefusedError, match="hhmm"):
        parse_time(text, NOW.timestamp(), UTC)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("L='red,green',N=2", {b"L": b"red,green", b"N": b"2"}),
        ('L="a,b"', {b"L": b"a,b"}),
        (r"L=a\,b,E=,Q=x=y", {b"L": b"a,b", b"E": b"", b"Q": b"x=y"}),
        ("OWN, UNSET,", {b"OWN": b"x,y"}),
        ("S=it's,T='a'b", {b"S": b"it's", b"T": b"'a'b"}),
    ],
)
def test_variables_are_split_at_commas_outside_quotes(text, expected):
    assert parse_variables(text, {b"OWN": b"x,y"}) == expected


def test_an_unquoted_list_of_numbers_is_refused_rather_than_cut_short():
    with pytest.raises(RefusedError, match="needs quotes"):
        parse_variables("L=1,2,3", {})


@pytest.mark.parametrize(
    "line", ["-v L='a,b',N=2", '-vL="a,b",N=2', "-v \"L='a,b',N=2\"", r"-v L=a\,b,N=2"]
)
def test_quotes_in_a_directive_protect_commas(line):
    value = words_of(line, quoted_lists="-v")[-1].removeprefix("-v")
    assert parse_variables(value, {}) == {b"L": b"a,b", b"N": b"2"}


@given(st.lists(st.text("ab/=", max_size=200), min_size=1, max_size=6).map(",".join))
def test_deleting_newline_and_tab_undoes_the_wrapping(value):
    wrapped = as_text("Job Id: 1", [("Variable_List", value)], wrap=True)
    assert wrapped.replace("\n\t", "") == f"Job Id: 1\n    Variable_List = {value}\n\n"
    assert all(len(line.replace(",", "").expandtabs()) <= 80 for line in wrapped.splitlines())
