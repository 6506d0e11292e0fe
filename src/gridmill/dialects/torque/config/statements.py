"""The grammar of `qmgr`: `VERB OBJECT [name,...] [attribute OP value,...]`."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gridmill.dialects.lines import continued, lines_of
from gridmill.model.errors import Fault, RefusedError, suggestion
from gridmill.model.text import quoted

VERBS = ("create", "delete", "set", "unset", "list", "print", "active", "help", "quit", "exit")
"""A prefix means the first of these that it fits."""
OBJECTS = ("server", "queue", "node", "environment")

_STATEMENT = re.compile(r"""((?>[^;#"']++|"[^"]*+"|'[^']*+'|["'].*+)*+)(?:;|#.*+|\Z)""")
_STATUS = re.compile(r"\s*set node \S+ (?:gpu_|mic_)?status \+?= ")
"""Torque prints these with bare semicolons and quotes in their values."""
_NAME = r"[A-Za-z_][\w.@$-]{0,300}?"
_ASSIGNMENT = re.compile(rf"[\s,]*+({_NAME})\s*+([+-]?=)\s*+")
_VALUE_PIECE = re.compile(r""""(?P<double>[^"]*+)"|'(?P<single>[^']*+)'|[^\s,"']++|[\s,]++""")
_NAMES = re.compile(r"(?>[^\s,=]++\s*+,\s*+)*+[^\s,=]++")


class Assignment(NamedTuple):
    attribute: str
    operator: str
    """`=`, `+=` or `-=`."""
    value: str


class Statement(NamedTuple):
    verb: str
    kind: str = ""
    names: Sequence[str] = ()
    assignments: Sequence[Assignment] = ()
    attributes: Sequence[str] = ()
    """Those that `unset`, `list` or `print` names."""


def split(text: str) -> Iterator[tuple[int, str]]:
    """Yield each statement with its line's number, less comments and continuations."""
    for number, line in continued(lines_of(text), ""):
        parts = [line] if _STATUS.match(line) else (each[1] for each in _STATEMENT.finditer(line))
        yield from ((number, part.strip()) for part in parts if part.strip())


def parse(text: str) -> Statement:
    if found := _STATUS.match(text):
        text = found[0] + "-"
    verb, kind, rest = [*text.split(maxsplit=2), "", ""][:3]
    verb = _expand(verb, VERBS)
    if verb in ("help", "quit", "exit"):
        return Statement(verb)
    kind = _expand(kind.lower().removesuffix("s") or kind, OBJECTS)
    names: list[str] = []
    if not _ASSIGNMENT.match(rest) and (found := _NAMES.match(rest)):
        names, rest = _words(found[0]), rest[found.end() :]
    if verb in ("create", "set"):
        assignments = _assignments(rest)
        if verb == "set" and not assignments:
            raise RefusedError(Fault.USAGE, "set needs ATTRIBUTE = VALUE")
        return Statement(verb, kind, names, assignments)
    if "=" in rest or (rest and verb in ("delete", "active")):
        raise RefusedError(Fault.USAGE, f"{verb} does not take {quoted(rest.strip())}")
    return Statement(verb, kind, names, attributes=_words(rest))


def _expand(word: str, choices: Sequence[str]) -> str:
    for choice in choices:
        if word and choice.startswith(word.lower()):
            return choice
    hint = suggestion(word.lower(), choices) or f": {', '.join(choices)}"
    raise RefusedError(Fault.USAGE, f"{quoted(word)} is not one of qmgr's words{hint}")


def _words(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _assignments(text: str) -> list[Assignment]:
    """A value runs up to the next `attribute =`, so a list with commas needs no quotes."""
    assignments, position, end = [], 0, len(text.rstrip())
    while position < end:
        head = _ASSIGNMENT.match(text, position)
        if head is None:
            raise RefusedError(
                Fault.USAGE, f"{quoted(text[position:].strip())} is not ATTRIBUTE = VALUE"
            )
        pieces, position = [], head.end()
        while position < end:
            piece = _VALUE_PIECE.match(text, position, end)
            if piece is None:
                raise RefusedError(Fault.USAGE, f"a quote ({text[position]}) is not closed")
            if not piece.lastgroup and not _words(piece[0]) and _ASSIGNMENT.match(text, position):
                break
            pieces.append(piece[piece.lastgroup or 0])
            position = piece.end()
        if not pieces:
            raise RefusedError(Fault.USAGE, f"{head[1]} needs a value; unset takes one away")
        assignments.append(Assignment(head[1], head[2], "".join(pieces)))
    return assignments


def as_value(text: str) -> str:
    """Return a value as a statement must write it."""
    if re.fullmatch(r"""[^\s,;#"'\\]+""", text):
        return text
    return f"'{text}'" if '"' in text else f'"{text}"'
