"""Regular expressions, on RE2, whose time is linear whatever pattern a user writes."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import pairwise
from operator import getitem

import re2

from gridmill.grid import limits
from gridmill.grid.classad.values import ERROR, UNDEFINED, Value, failure
from gridmill.model.text import printable, to_bytes, to_text

# RE2 lacks the option x, so spaces and comments are removed from outside escapes and classes.
_LAYOUT = re.compile(r"(\\.|\[\^?\]?(?:\[:\w+:\]|\\.|[^\]\\])*\]?)|\s+|#.*")
_SEES_PAST_A_LINE = re.compile(rb"\\[AzCQ]|\(\?[a-zA-Z]*-")
_GROUP_REFERENCE = re.compile(rb"\\([0-9])")
_CHARACTER_BY_NUMBER = re.compile(rb"\\[0-9x]")
# No named class, such as \w or [:xdigit:], tells the characters of one of these apart.
_KINDRED = (b"0123456789", b"abcdef", b"ghijklmnopqrstuvwxyz", b"ABCDEF", b"GHIJKLMNOPQRSTUVWXYZ")
_INSTRUCTIONS_PER_STEP = 10
_STEPS_FOR_A_BAD_PATTERN = 2_000
"""RE2 finds that a pattern is too large only by compiling as much of it as fits."""

OPTIONS_AT = {"regexp": 2, "regexpmember": 2, "regexps": 3}
"""The functions whose first argument is a pattern, and where each takes its options."""


def _options(*, within_lines: bool) -> re2.Options:
    options = re2.Options()
    options.log_errors = False
    options.max_mem = limits.PATTERN_MEMORY_BYTES
    options.never_nl = options.never_capture = within_lines
    return options


_PLAIN, _WITHIN_LINES = _options(within_lines=False), _options(within_lines=True)


class Pattern:
    """A compiled pattern. Making one from a bad pattern raises `re2.error`."""

    def __init__(self, pattern: str, options: str) -> None:
        if "x" in options:
            pattern = _LAYOUT.sub(lambda found: found[1] or "", pattern)
        flags = "".join(flag for flag in "ims" if flag in options)
        self._source = to_bytes(f"(?{flags}){pattern}" if flags else pattern)
        self._compiled = re2.compile(self._source, _PLAIN)

    @property
    def instructions(self) -> int:
        return int(self._compiled.programsize)

    def is_in(self, text: str) -> bool:
        return self._compiled.search(to_bytes(text)) is not None

    def rewriter(self, template: str) -> Callable[[str], Value]:
        r"""Return what fills in `\1` and the like from a text, or gives "" if that has no match."""
        pieces = _GROUP_REFERENCE.split(to_bytes(template))
        groups = list(map(int, pieces[1::2]))
        is_sound = max(groups, default=0) <= self._compiled.groups

        def rewrite(text: str) -> Value:
            if (found := self._compiled.search(to_bytes(text))) is None:
                return ""
            if not is_sound or len(text) * len(groups) > limits.STRING_CHARACTERS:
                return ERROR
            pieces[1::2] = [found[group] or b"" for group in groups]
            return to_text(b"".join(pieces))

        return rewrite

    def rewritten(self, lines: bytes, template: str) -> list[str] | None:
        """Return what `rewriter` makes of each ASCII line, or None if this way cannot tell.

        Lines that differ only in characters which the pattern cannot tell apart match at the same
        places. So one search serves all the lines of an outline, however many ids they are.
        """
        pieces = _GROUP_REFERENCE.split(to_bytes(template))
        groups = list(map(int, pieces[1::2]))
        table = self._outline_table()
        if (
            table is None
            or not template.isascii()
            or max(groups, default=0) > self._compiled.groups
        ):
            return None
        texts = lines.decode().split("\n")[:-1]
        outlines = lines.translate(table).split(b"\n")[:-1]
        found = {outline: self._compiled.search(outline) for outline in set(outlines)}
        if max(map(len, found)) * len(groups) > limits.STRING_CHARACTERS:
            return None
        columns: list[Iterable[str]] = []
        for position, piece in enumerate(pieces):
            if position % 2:
                spans = {
                    outline: slice(*match.span(int(piece))) if match else slice(0)
                    for outline, match in found.items()
                }
                columns.append(map(getitem, texts, map(spans.__getitem__, outlines)))
            elif piece or not groups:
                fixed = {
                    outline: piece.decode() if match else "" for outline, match in found.items()
                }
                columns.append(map(fixed.__getitem__, outlines))
        return list(map("".join, zip(*columns, strict=True)) if columns[1:] else columns[0])

    def _outline_table(self) -> bytes | None:
        """Return a translation of each character to the first that the pattern takes it for.

        A pattern can single out a letter or a digit, or end a range at it, only by naming it.
        """
        if not self._source.isascii() or _CHARACTER_BY_NUMBER.search(self._source):
            return None
        named, table = self._source + self._source.swapcase(), bytearray(range(256))
        for kindred in _KINDRED:
            for before, character in pairwise(kindred):
                if before not in named and character not in named:
                    table[character] = table[before]
        return bytes(table)

    def runs(self, lines: bytes) -> Iterator[tuple[int, int]] | None:
        r"""Return the spans of the runs of matching lines, or None if that cannot be done.

        A call into RE2 costs as much as scanning a thousand bytes, so one scan of many values is
        far quicker than a search in each. Each line must end in a newline, which nothing in the
        pattern can match here except the `\C` that is added.
        """
        if _SEES_PAST_A_LINE.search(self._source):
            return None
        try:
            scanner = re2.compile(rb"(?m)(?:^.*(?:%b).*$\C)+" % self._source, _WITHIN_LINES)
        except re2.error:
            return None
        return (found.span() for found in scanner.finditer(lines))


@lru_cache(maxsize=64)
def compiled(pattern: str, options: str) -> Pattern | str:
    """Return the compiled pattern, or what is wrong with it."""
    try:
        return Pattern(pattern, options)
    except re2.error as error:
        return printable(to_text(error.args[0])[:200])


def steps_to_compile(pattern: str, options: str) -> int:
    """A few characters, such as `.{900}`, can take milliseconds."""
    if isinstance(found := compiled(pattern, options), str):
        return _STEPS_FOR_A_BAD_PATTERN
    return found.instructions // _INSTRUCTIONS_PER_STEP


def regexp(pattern: Value, text: Value, options: Value = "") -> Value:
    if not (isinstance(pattern, str) and isinstance(text, str) and isinstance(options, str)):
        return failure(pattern, text, options)
    found = compiled(pattern, options)
    return found.is_in(text) if isinstance(found, Pattern) else ERROR


def regexp_member(pattern: Value, items: Value, options: Value = "") -> Value:
    if not (isinstance(pattern, str) and isinstance(items, tuple) and isinstance(options, str)):
        return failure(pattern, items, options)
    for item in items:
        if not isinstance(item, str) and item is not UNDEFINED:
            return ERROR
        if regexp(pattern, item, options) is True:
            return True
    return UNDEFINED if UNDEFINED in items else False


def regexps(pattern: Value, text: Value, template: Value, options: Value = "") -> Value:
    match pattern, text, template, options:
        case str(pattern), str(text), str(template), str(options):
            found = compiled(pattern, options)
            return found.rewriter(template)(text) if isinstance(found, Pattern) else ERROR
    return failure(pattern, text, template, options)
