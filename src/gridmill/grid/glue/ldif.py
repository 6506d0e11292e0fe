"""Splitting LDIF into entries, leniently, since sites edit it by hand.

The LDIF libraries either refuse an entry that no blank line precedes, or silently merge it with
the one before, and they keep no line numbers. Lines are only unfolded here: most of them recur
thousands of times, so whoever parses them does so once each.
"""

import re
from binascii import a2b_base64
from collections.abc import Iterator, Sequence
from functools import lru_cache
from sys import intern

from msgspec import Struct

from gridmill.grid import limits
from gridmill.grid.errors import SourceError
from gridmill.grid.glue.report import Place, Report
from gridmill.grid.glue.sources import Source, enforce, pieces_of
from gridmill.model.text import quoted, to_bytes, to_text

_ATTRIBUTE = re.compile(r"([A-Za-z][\w.-]*)(?:;[\w;-]+)?\s*:([:<]?)(.*)", re.ASCII | re.DOTALL)
_DN = re.compile(r"dn\s*:", re.IGNORECASE)
_BLANK_LINE = re.compile(r"\n[ \t]*\n")
_NEEDS_CARE = re.compile(r"\n[\s#dD]")
# A space continues a line, unless what follows shows that someone has indented a new one.
_END_OF_LINE = re.compile(r"\n(?:(?! )|(?= +(?:dn|objectClass|Glue\w+): ))", re.IGNORECASE)
_OUTSIDE_ENTRIES = re.compile(r"(?:version|search|ref|control|pagedresults):|result: 0\b")
_RDN = re.compile(r"(?:\\.|[^,])*", re.DOTALL)
_DN_ESCAPE = re.compile(rb"\\([0-9a-fA-F]{2}|.)", re.DOTALL)


class Rdn(Struct, frozen=True, gc=False):
    key: str
    value: str


class Entry(Struct, frozen=True):
    source: Source
    lines: list[str]
    """Unfolded, with the DN first."""
    line_numbers: Sequence[int]

    def place(self, index: int = 0, dn: str = "") -> Place:
        if self.source.has_lines:
            return Place(self.source.name, self.line_numbers[index])
        return Place(self.source.name, None, dn)


def entries(source: Source, report: Report) -> Iterator[Entry]:
    """Yield the entries of a source, and report the lines that are in none."""
    found = has_strays = False
    for block in _blocks(source, report):
        if block.lines[0][:3] == "dn:" or _DN.match(block.lines[0]):
            found = True
            yield block
            continue
        for index, line in enumerate(block.lines):
            if line.startswith("result:") and not _OUTSIDE_ENTRIES.match(line):
                report.warn(block.place(index), f"the search did not finish: {quoted(line)}")
                break
            if not _OUTSIDE_ENTRIES.match(line):
                has_strays = True
                detail = f"{quoted(line)} is in no entry; ignored, up to the next dn: or blank line"
                report.warn(block.place(index), detail)
                break
    if has_strays and not found:
        raise SourceError(f"{source.name}: this is not LDIF: no line starts with 'dn:'")
    if not found:
        report.warn(Place(source.name, None), "it has no entries")


def _blocks(source: Source, report: Report) -> Iterator[Entry]:
    """Yield each run of lines that a blank line or the next DN ends."""
    number = 1
    for paragraph in _paragraphs(source):
        if paragraph[:3] == "dn:" and paragraph[-1] != "\n" and not _NEEDS_CARE.search(paragraph):
            lines = paragraph.split("\n")
            yield Entry(source, lines, range(number, number + len(lines)))
            number += len(lines) + 1
        else:
            yield from _with_care(paragraph, number, source, report)
            number += paragraph.count("\n") + 2


def _with_care(
    paragraph: str, first_number: int, source: Source, report: Report
) -> Iterator[Entry]:
    lines: list[str] = []
    numbers: list[int] = []
    next_number = first_number
    for folded in _END_OF_LINE.split(paragraph):
        number, next_number = next_number, next_number + folded.count("\n") + 1
        line = folded.replace("\n ", "").lstrip()
        if not line or line[0] == "#":
            continue
        if folded[0].isspace():
            report.warn(Place(source.name, number), "this line is indented; read as if it were not")
        if lines and _DN.match(line):
            yield Entry(source, lines, numbers)
            if _DN.match(lines[0]):
                detail = "no blank line before this dn:; it starts a new entry"
                report.warn(Place(source.name, number), detail)
            lines, numbers = [], []
        lines.append(line)
        numbers.append(number)
    if lines:
        yield Entry(source, lines, numbers)


def _paragraphs(source: Source) -> Iterator[str]:
    """Yield the text between one blank line and the next."""
    unfinished = ""
    for piece in pieces_of(source):
        # Files that have been joined with `cat` have byte-order marks in the middle.
        text = (unfinished + piece).replace("\r\n", "\n").replace("\ufeff", "")
        paragraphs = _BLANK_LINE.split(text)
        longest = max(map(len, paragraphs))
        enforce(source, longest, limits.LDIF_ENTRY_CHARACTERS, "characters in one entry")
        unfinished = paragraphs.pop()
        yield from paragraphs
    yield unfinished


def name_and_value(line: str) -> tuple[str, str]:
    """Split a line, or raise ValueError with what is wrong with it."""
    name, separator, value = line.partition(": ")
    if separator and name.isalnum():
        return name, value.strip()
    found = _ATTRIBUTE.match(line)
    if not found:
        raise ValueError(f"{quoted(line)} is not of the form 'name: value'")
    name, encoding, value = found[1], found[2], found[3].strip()
    if encoding == "<":
        raise ValueError(f"the value of {name} is at a URL, and those are never followed")
    try:
        return name, to_text(a2b_base64(value, strict_mode=True)) if encoding else value
    except ValueError:
        raise ValueError(f"the value of {name} follows '::' but is not base64") from None


def split_dn(dn: str) -> tuple[Rdn, str]:
    """Return the first part of a DN, without the spaces around it, and the rest."""
    first, _, rest = dn.partition(",")
    if "\\" in first and (escaped := _RDN.match(dn)):
        first, rest = escaped[0], dn[escaped.end() + 1 :]
    name, _, value = first.partition("=")
    value = value.strip()
    if "\\" in value:
        value = to_text(_DN_ESCAPE.sub(_unescaped, to_bytes(value)))
    return Rdn(_key(name), value), rest


@lru_cache(maxsize=64)
def _key(name: str) -> str:
    return intern(name.strip().lower())


@lru_cache(maxsize=64)
def parent_and_path(rest: str) -> tuple[Rdn, str]:
    """Return the first part of a DN, and all of it in a form that can be compared."""
    parts = _RDN.findall(rest) if "\\" in rest else rest.split(",")
    rdns = (split_dn(each)[0] for each in parts if each)
    path = ",".join(f"{rdn.key}={rdn.value}" for rdn in rdns)
    return split_dn(rest)[0], path.lower()


def _unescaped(escape: re.Match[bytes]) -> bytes:
    return bytes.fromhex(escape[1].decode()) if len(escape[1]) > 1 else escape[1]
