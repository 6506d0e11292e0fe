"""The text of `qconf`: `key value` lines, in which a value may differ by host."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from gridmill.dialects.lines import continued, lines_of
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.text import quoted

NONE = "NONE"
HEADING = "#"
"""The key of a line such as `#global:`, which names a configuration."""

_HEADING = re.compile(r"#([\w.-]+):")
_OVERRIDE = re.compile(r"[\s,]*+\[\s*+([^\s=\[\]]++)\s*+=([^\[\]]*+)\]")


class Entry(NamedTuple):
    line: int
    key: str
    value: str


class ByHost(NamedTuple):
    """A queue's value, such as `1,[n01=16],[@big=64]`."""

    default: str
    overrides: dict[str, str]

    def __str__(self) -> str:
        return ",".join([self.default, *(f"[{at}={own}]" for at, own in self.overrides.items())])


def entries(text: str) -> Iterator[Entry]:
    """Yield the lines, less comments and continuations. Keys are in lower case."""
    for number, line in continued(lines_of(text), " "):
        if found := _HEADING.fullmatch(line.strip()):
            yield Entry(number, HEADING, found[1])
        elif (words := line.split()) and not words[0].startswith("#"):
            yield Entry(number, words[0].lower(), " ".join(words[1:]).replace(", ", ","))


def formatted(values: Mapping[str, str], width: int) -> str:
    return "".join(f"{key.ljust(width - 1)} {value}\n" for key, value in values.items())


def by_host(text: str) -> ByHost:
    default, bracket, rest = text.partition("[")
    rest, position, overrides = (bracket + rest).rstrip(", "), 0, {}
    while position < len(rest):
        found = _OVERRIDE.match(rest, position)
        if found is None:
            raise RefusedError(Fault.BAD_VALUE, f"{quoted(rest[position:])} is not [HOST=VALUE]")
        overrides[found[1]], position = found[2].strip(), found.end()
    return ByHost(default.strip(", "), overrides)
