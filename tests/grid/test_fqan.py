"""The patterns that sites write for FQANs."""

from fnmatch import fnmatchcase
from itertools import product

from gridmill.grid.classad.fqan import fits


def words(letters, longest):
    return ["".join(each) for n in range(longest + 1) for each in product(letters, repeat=n)]


def test_a_star_stands_for_any_text_as_in_a_shell():
    for group, pattern in product(words("ab", 4), words("ab*", 4)):
        assert fits(group, pattern) == fnmatchcase(group, pattern), (group, pattern)


def test_no_other_character_is_a_wildcard():
    assert [fits("/a", pattern) for pattern in ("/?", "/[a]", "/.")] == [False] * 3
    assert fits("/[a]?", "/[a]?")
