"""Job scripts: undoing what an editor added, and reading their directives."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from gridmill.model import limits
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.text import to_bytes, to_text

_BOM = b"\xef\xbb\xbf"
_FIRST_LINE = re.compile(rb"[^\r\n]*(\r+\n|\r|\n)?")
# The repeats are possessive, so that no input makes a pattern go back over what it has read.
# Their groups are atomic too, without which Python before 3.11.5 gets such repeats wrong.
_HEADER = re.compile(rb"(?>[ \t\r]*+(?:[#:][^\n]*+)?(?:\n|\Z))*+")
_PIECE = re.compile(
    r"""(?P<blank>\s++)|'(?P<single>[^']*+)'|"(?P<double>(?>[^"\\]|\\.)*+)"|\\(?P<escaped>.?)"""
    r"""|(?P<plain>[^\s'"\\]++)|(?P<unclosed>.)""",
    re.DOTALL,
)
_ESCAPE_IN_QUOTES = re.compile(r'\\(["\\])')
_CURLY_QUOTES = "\u2018\u2019\u201c\u201d"


class Directive(NamedTuple):
    line: int
    text: str


@contextmanager
def located(where: str) -> Iterator[None]:
    """Have a refusal start with where its cause stands."""
    try:
        yield
    except RefusedError as error:
        raise RefusedError(error.fault, where + error.detail) from None


def cleaned(script: bytes, notices: list[str]) -> bytes:
    """Return the script less a byte order mark, and with LF ends if its first line has others.

    A script whose first line ends in LF is not touched, whatever it holds further down.
    """
    limits.enforce(len(script), limits.SCRIPT_BYTES, "bytes of script")
    if script.startswith(_BOM):
        notices.append("the script starts with a byte order mark; the job's copy has none")
        script = script.removeprefix(_BOM)
    first_line = _FIRST_LINE.match(script)
    assert first_line is not None
    if script.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise RefusedError(Fault.BAD_SCRIPT, "the script is saved as UTF-16; save it as UTF-8")
    if b"\0" in first_line[0]:
        raise RefusedError(Fault.BAD_SCRIPT, "file must be an ascii script, not a binary file")
    if first_line[1] not in (None, b"\n"):
        kind = "old Mac" if first_line[1] == b"\r" else "DOS/Windows"
        notices.append(f"the script has {kind} line ends; the job's copy has been converted")
        script = script.replace(first_line[1], b"\n")
    return script


def header_of(script: bytes) -> bytes:
    """Return what comes before the first command."""
    found = _HEADER.match(script)
    return found[0] if found else b""


def directives(script: bytes, prefix: str, notices: list[str]) -> list[Directive]:
    """Return the lines that start with `prefix` and come before the first command."""
    found: list[Directive] = []
    marker = to_bytes(prefix)
    if not marker or marker.lower() not in script.lower():
        return found
    size = 0
    for line, text, after_command in _marked_lines(script, marker):
        if not text.startswith(marker):
            if not after_command and text[len(marker) :].lstrip().startswith(b"-"):
                notices.append(f"line {line}: this is a comment; a directive has {prefix}")
        elif after_command:
            notices.append(
                f"line {line}: ignoring {prefix} lines from here on, as a command comes before them"
            )
            break
        else:
            size += len(text)
            limits.enforce(size, limits.DIRECTIVE_BYTES, "bytes of directives")
            found.append(Directive(line, to_text(text[len(marker) :])))
    return found


def _marked_lines(script: bytes, marker: bytes) -> Iterator[tuple[int, bytes, bool]]:
    """Yield each line that starts with the marker in any case, with its continuation lines."""
    # A comment may well start with #PBS_O_WORKDIR.
    boundary = rb"(?!\w)" if marker[-1:].isalnum() else b""
    pattern = rb"^[ \t]*+(%b%b(?>[^\n\\]++|\\\r?\n|\\)*+)" % (re.escape(marker), boundary)
    line, end, after_command = 1, 0, False
    for found in re.finditer(pattern, script, re.MULTILINE | re.IGNORECASE):
        after_command = after_command or not _HEADER.fullmatch(script, end, found.start())
        line += script.count(b"\n", end, found.start())
        yield line, re.sub(rb"\\\r?\n", b"", found[1]), after_command
        line += found[0].count(b"\n")
        end = found.end()


def words_of(text: str, *, quoted_lists: str = "", comments: bool = True) -> list[str]:
    """Split a line as a shell would, but expand nothing.

    In the value of the option `quoted_lists`, quotes that follow `=` are kept, because they
    also protect commas from that option's own parser.
    """
    words: list[str] = []
    pieces: list[str] = []
    for found in _PIECE.finditer(text + " "):
        kind = found.lastgroup
        assert kind is not None
        if kind == "unclosed":
            raise RefusedError(Fault.BAD_SCRIPT, f"a quote ({found[0]}) is not closed")
        if kind == "plain" and not pieces and comments and found[0].startswith("#"):
            break
        if kind == "plain" and (curly := set(found[0]) & set(_CURLY_QUOTES)):
            raise RefusedError(Fault.BAD_SCRIPT, f'{min(curly)} is a curly quote; retype it as "')
        if kind == "blank":
            words += ["".join(pieces)] if pieces else []
            pieces = []
        elif kind != "plain" and _is_list_item(words, pieces, quoted_lists, found[0]):
            pieces.append(found[0])
        elif kind == "double":
            pieces.append(_ESCAPE_IN_QUOTES.sub(r"\1", found[kind]))
        else:
            pieces.append(found[kind])
    return words


def _is_list_item(words: list[str], pieces: list[str], option: str, piece: str) -> bool:
    if not option or not pieces or not (words[-1:] == [option] or pieces[0].startswith(option)):
        return False
    return piece == "\\," if piece.startswith("\\") else pieces[-1].endswith("=")
