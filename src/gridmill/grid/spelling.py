"""Telling a misspelt name from one that is just unknown."""

from collections.abc import Iterable
from difflib import get_close_matches

_LEAST_LIKENESS = 0.8
_LONGEST_NAME = 100


def nearest(word: str, known: Iterable[str], likeness: float = _LEAST_LIKENESS) -> str | None:
    """Return what `word` is a near miss of. Unlike in the batch system, case is no mistake here."""
    by_key = {name.lower(): name for name in known}
    found = get_close_matches(word[:_LONGEST_NAME].lower(), by_key, n=1, cutoff=likeness)
    return by_key[found[0]] if found else None


def did_you_mean(word: str, known: Iterable[str], likeness: float = _LEAST_LIKENESS) -> str:
    name = nearest(word, known, likeness)
    return f"; did you mean {name}?" if name else ""
