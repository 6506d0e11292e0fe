"""A classic command's options: one table gives both its parser and its `--help`."""

import textwrap
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

from gridmill.model.errors import Fault, RefusedError
from gridmill.model.text import quoted

_FALSE_DASHES = "\u2010\u2011\u2012\u2013\u2014\u2015\u2212\ufe63\uff0d"
_WINDOWS_DASHES = str.maketrans("\udc96\udc97", "\u2013\u2014")
_HELP_COLUMN = 24
_HELP_WIDTH = 79


class Option(NamedTuple):
    letter: str
    value: str
    """What `--help` calls its value. Empty: it takes none."""
    help: str


class Arguments(NamedTuple):
    options: list[tuple[str, str]]
    """Letters and values, in the order given."""
    operands: list[str]

    def has(self, letters: Container[str]) -> bool:
        """Options that are whole words must be given as a set or a list, not as one string."""
        return any(letter in letters for letter, _ in self.options)

    def get(self, wanted: str) -> str | None:
        """Return the last value given for an option."""
        return dict(self.options).get(wanted)

    def all(self, wanted: str) -> list[str]:
        return [value for letter, value in self.options if letter == wanted]


class Syntax:
    operands_end_options = False
    """The first operand is a program, and all that follows is for that."""

    def __init__(self, name: str, operands: str, summary: str, options: Iterable[Option]) -> None:
        self.name = name
        self.summary = summary
        self.options = {option.letter: option for option in options}
        self.usage = " ".join(
            filter(None, [f"usage: {name}", "[options]" * bool(self.options), operands])
        )

    def parse(self, words: Sequence[str]) -> Arguments:
        """Parse as GNU getopt does: letters may be bunched, and operands may come anywhere."""
        parsed = Arguments([], [])
        remaining = iter(words)
        for word in remaining:
            if word == "--":
                parsed.operands.extend(remaining)
            elif word in ("--help", "--version"):
                parsed.options.append((word, ""))
            elif word.startswith("--"):
                raise RefusedError(Fault.USAGE, f"unknown option {quoted(word)}")
            elif word.startswith("-") and word != "-":
                self._parse_letters(word, remaining, parsed)
            else:
                check_dash(word)
                parsed.operands.append(word)
                if self.operands_end_options:
                    parsed.operands.extend(remaining)
        return parsed

    def _parse_letters(self, word: str, remaining: Iterable[str], parsed: Arguments) -> None:
        for position, letter in enumerate(word[1:], 2):
            option = self.options.get(letter)
            if option is None:
                raise RefusedError(Fault.USAGE, f"unknown option {quoted('-' + letter)}")
            if not option.value:
                parsed.options.append((letter, ""))
                continue
            value = word[position:] or next(iter(remaining), None)
            if value is None:
                raise RefusedError(Fault.USAGE, f"-{letter} needs a value: {option.value}")
            parsed.options.append((letter, value))
            return

    def help(self) -> str:
        lines = [self.usage, "", textwrap.fill(self.summary, _HELP_WIDTH), ""]
        entries = [(f"-{letter} {value}", text) for letter, value, text in self.options.values()]
        for name, text in [*entries, ("--help", "print this"), ("--version", "print the version")]:
            indent = " " * _HELP_COLUMN
            first = f"  {name} ".ljust(_HELP_COLUMN)
            lines.append(
                textwrap.fill(text, _HELP_WIDTH, initial_indent=first, subsequent_indent=indent)
            )
        return "\n".join(lines) + "\n"


def alphabetical(options: Iterable[Option]) -> list[Option]:
    return sorted(options, key=lambda option: (option.letter.lower(), option.letter.swapcase()))


def check_dash(word: str) -> None:
    """A word processor or web page turns the hyphen of an option into a dash that looks alike."""
    word = word[:1].translate(_WINDOWS_DASHES) + word[1:]
    if len(word) > 1 and word[0] in _FALSE_DASHES:
        from unicodedata import name  # A megabyte of tables, for this message alone.

        raise RefusedError(
            Fault.USAGE,
            f"{quoted(word)} starts with '{word[0]}' (U+{ord(word[0]):04X} {name(word[0])}), "
            "not with a hyphen; retype it as -",
        )
