"""The lines of a file of configuration, however it was saved."""

import codecs
import re
from collections.abc import Iterable, Iterator

from gridmill.model.errors import Fault, RefusedError
from gridmill.model.text import to_text

_LINE_END = re.compile(r"\r{0,2}\n|\r")
_UTF_16_MARKS = (to_text(codecs.BOM_UTF16_LE), to_text(codecs.BOM_UTF16_BE))
_EQUALS_SIGN = re.compile(" ?= ?")


def lines_of(text: str) -> list[str]:
    if "\0" in text or text.startswith(_UTF_16_MARKS):
        raise RefusedError(Fault.BAD_VALUE, "this is not text in UTF-8")
    # Files that were concatenated may each have begun with a byte order mark.
    return _LINE_END.split(text.replace("\ufeff", ""))


def continued(lines: Iterable[str], glue: str) -> Iterator[tuple[int, str]]:
    """Join to the next each line that ends in a backslash, unless it is a comment.

    Each result comes with the number of its first line.
    """
    pieces: list[str] = []
    for number, line in enumerate([*lines, ""], 1):
        if line.rstrip().endswith("\\") and not line.lstrip().startswith("#"):
            pieces.append(line.rstrip()[:-1])
        else:
            yield number - len(pieces), glue.join([*pieces, line])
            pieces = []


def uncommented(text: str) -> list[str]:
    """Return the lines of a file in which a `#` anywhere starts a comment."""
    return [line.partition("#")[0] for line in lines_of(text)]


def settings_in(line: str) -> list[str]:
    """Split a line at its blanks, other than those around an equals sign."""
    return _EQUALS_SIGN.sub("=", " ".join(line.split())).split()
