"""The columnar path gives the answers that the row-wise one defines."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from grid.expressions import JOB, Generator
from grid.support import exactly, scope
from gridmill.grid.classad import evaluator as by_row
from gridmill.grid.classad.functions import FUNCTIONS, VOLATILE
from gridmill.grid.classad.operators import BINARY, UNARY
from gridmill.grid.classad.parser import parse_expression
from gridmill.grid.classad.values import ERROR, UNDEFINED, Record
from gridmill.grid.columns import evaluator as by_column
from gridmill.grid.columns.table import Table

SCALARS = st.one_of(
    st.sampled_from([UNDEFINED, ERROR, True, False, "==", "<"]),
    st.integers(-(2**63), 2**63 - 1),
    st.integers(-3, 3),
    st.floats(),
    st.text("aAb é\n", max_size=3),
)
VALUES = SCALARS | st.lists(SCALARS, max_size=3).map(tuple)
FORMS = [
    *(f"{symbol}other.x" for symbol in UNARY),
    *(f"other.x {symbol} other.y" for symbol in BINARY),
    *(f"{name}({{other.x, other.y}})" for name in ("sum", "avg", "min", "max")),
    *(
        f"{key}({', '.join(['other.x', 'other.y', 'other.z'][:count])})"
        for key, function in FUNCTIONS.items()
        for count in (1, 2, 3)
        if function.takes(count) and key not in VOLATILE
    ),
]
SCOPE = scope(JOB)


def assert_paths_agree(text, ads, table=None):
    node = parse_expression(text)
    column = by_column.evaluate(node, SCOPE, table or Table.of([[ad] for ad in ads]))
    expected = [exactly(by_row.evaluate(node, SCOPE, Record(ad))) for ad in ads]
    assert list(map(exactly, column.tolist())) == expected, text


@pytest.mark.parametrize("rows", [1, 2, 7, 40])
def test_generated_expressions_have_the_same_value_on_both_paths(rows):
    chance = random.Random(rows)
    generator = Generator(chance, beyond_the_library=True)
    for _ in range(30):
        ads = [generator.ad() for _ in range(rows)]
        for ad in ads[1:]:
            ad["ses"] = tuple(
                Record({"size": n}) for n in chance.sample(range(5), chance.randrange(3))
            )
        table = Table.of([[ad] for ad in ads])
        for _ in range(40):
            assert_paths_agree(generator.expression(), ads, table)


@settings(max_examples=60)
@given(st.lists(st.fixed_dictionaries(dict.fromkeys("xyz", VALUES)), min_size=1, max_size=8))
def test_every_operation_agrees_on_columns_of_any_values(ads):
    table = Table.of([[ad] for ad in ads])
    for text in FORMS:
        assert_paths_agree(text, ads, table)


@settings(max_examples=300)
@given(
    st.lists(st.sampled_from([*"ab.*+?|()^$", "[^a]", r"\\s", r"\\W", r"\\n", r"\\z", "(?s)"])),
    st.lists(st.text("ab \r", max_size=3), min_size=2, max_size=8),
)
def test_scanning_all_values_at_once_finds_what_a_search_in_each_does(pieces, texts):
    assert_paths_agree(f'RegExp("{"".join(pieces)}", other.x)', [{"x": text} for text in texts])


ATOMS = [*"acK35.-", "[b-h]", "[^2-7]", "[X-c]", "[[:xdigit:]]", "[[:upper:]]"]
ATOMS += [r"\\d", r"\\w", r"\\b", r"\\x62", r"\\142", r"\\p{Lu}", "\u212a"]


@pytest.mark.parametrize("options", ["", "i"])
def test_one_search_for_values_of_one_outline_rewrites_each_as_its_own_would(options):
    chance = random.Random(options)
    letters = "abcdefghijklxyzABCDEFGHIJKLXYZ0123456789-"
    ads = [{"x": "".join(chance.choices(letters, k=chance.randrange(5)))} for _ in range(150)]
    table = Table.of([[ad] for ad in ads])
    for _ in range(200):
        first, second = (chance.choice(ATOMS) + chance.choice(["", *"+*?"]) for _ in range(2))
        pattern = f"({first}){chance.choice(['', '|'])}({second})"
        template = chance.choice([r"\\1", r"<\\2:\\0>", "", "fixed", r"é\\1", r"\\3"])
        assert_paths_agree(f'regexps("{pattern}", other.x, "{template}", "{options}")', ads, table)


def test_more_values_than_a_byte_can_count_keep_their_places():
    ads = [{"x": n if n % 3 else str(n), "y": n % 256, "z": n % 255} for n in range(700)]
    paired = "{other.y, other.z}", "RegExp(string(other.y % 3), other.x)"
    for text in ("other.x + other.y", "other.y > 9 ? other.x : other.z", *paired):
        assert_paths_agree(text, ads)


@pytest.mark.parametrize("bound", ["1.0", "1000", "other.x"])
def test_random_is_drawn_anew_for_each_row(bound):
    table = Table.of([[{"x": 1000}]] * 200)
    random.seed(0)
    drawn = by_column.evaluate(parse_expression(f"random({bound})"), SCOPE, table).tolist()
    assert len(set(drawn)) > 150
    assert 0 <= min(drawn) < max(drawn) < (1 if bound == "1.0" else 1000)
