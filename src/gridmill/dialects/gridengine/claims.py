"""Telling the options of Grid Engine's `qsub` and `qalter` from those of PBS, before parsing."""

from collections.abc import Iterator

from gridmill.dialects.choice import Claim
from gridmill.dialects.gridengine import resources
from gridmill.dialects.syntax import Syntax
from gridmill.model.resources import BUILT_IN, GRID_ENGINE_LIMITS

_ALSO_PBS = frozenset({"dc", "dl", "ar", "ac", "js", "sc"})
"""These read as one of Torque's letters with a value."""
_OWN_VALUES = {
    "b": ("y", "yes", "n", "no"),
    "h": ("U", "O", "S"),
    "j": ("y", "yes", "no"),
    "R": ("y", "yes", "n", "no"),
    "w": ("e", "w", "n", "p", "v"),
}
_PBS_RESOURCES = (BUILT_IN | {"select", "place"}) - {"arch", "gpus", "ngpus", *GRID_ENGINE_LIMITS}
_OWN_RESOURCES = resources.NAMES - {"arch", "gpu"}


def claim(syntax: Syntax, words: list[str]) -> Claim:
    for name, value in _options(syntax, words):
        is_own_word = name in syntax.options and name not in _ALSO_PBS and (name[1:] or name == "@")
        if is_own_word or name == "help" or value in _OWN_VALUES.get(name, ()):
            return Claim.LIKELY
        if name == "l" and _OWN_RESOURCES.intersection(resources.names_in(value)):
            return Claim.LIKELY
    return Claim.NONE


def disowns(syntax: Syntax, words: list[str]) -> bool:
    return any(
        (name not in syntax.options and name not in ("-help", "-version"))
        or (name == "j" and value in ("oe", "eo"))
        or (name == "t" and any(sign in value for sign in ",%"))
        or (name == "l" and not _PBS_RESOURCES.isdisjoint(resources.names_in(value)))
        for name, value in _options(syntax, words)
    )


def _options(syntax: Syntax, words: list[str]) -> Iterator[tuple[str, str]]:
    """Yield what looks like options, with the first value of each, up to the first operand."""
    remaining = iter(words)
    for word in remaining:
        if word in ("-", "--") or not word.startswith("-"):
            return
        option = syntax.options.get(word[1:])
        values = [next(remaining, "") for _ in option.value.split()] if option else []
        yield word[1:], values[0] if values else ""
