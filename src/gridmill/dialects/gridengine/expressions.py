"""Grid Engine's expressions over names, such as `node0[1-4]|gpu*` and `!(n01|n02)`."""

import re
from collections import deque
from collections.abc import Callable, Collection
from fnmatch import translate

from gridmill.model import limits
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.text import quoted

_TOKEN = re.compile(r"[|&!()]|(?:\[[^\[\]]*\]|[^|&!()\s])+")
_MOST_TOKENS = 256


def wildcard(pattern: str) -> Callable[[str], object]:
    """Return what tells whether a name matches a pattern with `*`, `?` and `[]`."""
    limits.enforce(len(pattern), limits.TEXT_CHARACTERS, "characters in a pattern")
    return re.compile(translate(pattern)).match


def selected(text: str, names: Collection[str], named: Callable[[str], set[str]]) -> set[str]:
    """Return those of `names` that an expression means, given what each of its patterns means."""
    limits.enforce(len(text), limits.PATH_BYTES, "characters in an expression")
    tokens = deque(_TOKEN.findall(text))
    limits.enforce(len(tokens), _MOST_TOKENS, "words in an expression")
    error = RefusedError(Fault.BAD_ATTRIBUTE, f"{quoted(text)} is not an expression such as a*|b")

    def take(token: str) -> bool:
        return bool(tokens and tokens[0] == token and tokens.popleft())

    def either() -> set[str]:
        found = both()
        while take("|"):
            found = found | both()
        return found

    def both() -> set[str]:
        found = operand()
        while take("&"):
            found = found & operand()
        return found

    def operand() -> set[str]:
        if take("!"):
            return set(names) - operand()
        if take("("):
            found = either()
            if not take(")"):
                raise error
            return found
        if not tokens or tokens[0] in "|&)":
            raise error
        return named(tokens.popleft())

    found = either()
    if tokens:
        raise error
    return found


def matching(text: str, names: Collection[str]) -> list[str]:
    """Return, in their order, the names that an expression matches."""
    found = selected(text, names, lambda pattern: set(filter(wildcard(pattern), names)))
    return [name for name in names if name in found]
