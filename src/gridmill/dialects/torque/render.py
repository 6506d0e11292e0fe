"""Lists of attributes as text and as XML."""

from collections.abc import Callable, Iterable
from datetime import datetime, tzinfo
from functools import lru_cache
from typing import TypeVar

from gridmill.dialects.markup import xml_text
from gridmill.dialects.torque.attributes import Attribute, Moment
from gridmill.model.text import printable

Rendered = TypeVar("Rendered")
Renderer = Callable[[str, Iterable[Attribute]], str]
"""Takes a heading or a tag, and the attributes. It is for one listing."""

XML_DECLARATION = '<?xml version="1.0"?>\n'
_MEMO_CHARACTERS = 256 * 1024
_LINE_COLUMNS = 77
_BREAK_COLUMN = 79
_TAB_COLUMN = 8
_AROUND_NAME_COLUMNS = len("     = ")


class _Memo(dict[Attribute, Rendered]):
    """Jobs have most of their attributes in common, so a listing renders each of those once."""

    def __init__(self, render: Callable[[str, str | Moment], Rendered]) -> None:
        self._render = render
        self._characters = 0

    def __missing__(self, attribute: Attribute) -> Rendered:
        self._characters += len(str(attribute[1])) + _LINE_COLUMNS
        if self._characters > _MEMO_CHARACTERS:
            self.clear()
            self._characters = 0
        rendered = self[attribute] = self._render(*attribute)
        return rendered


def text_renderer(zone: tzinfo | None, *, wrap: bool) -> Renderer:
    shown = value_renderer(wrap=wrap)

    def line(name: str, value: str | Moment) -> str:
        text = date(value, zone) if isinstance(value, Moment) else value
        return f"    {name} = {shown(name, text)}\n"

    line_of = _Memo(line).__getitem__
    return lambda heading, attributes: f"{heading}\n{''.join(map(line_of, attributes))}\n"


def value_renderer(*, wrap: bool) -> Callable[[str, str], str]:
    """Return what takes an attribute's name and value, and gives the text after its ` = `."""
    return _wrapped if wrap else lambda _, value: printable(value)


def as_text(
    heading: str, attributes: Iterable[Attribute], zone: tzinfo | None, *, wrap: bool
) -> str:
    return text_renderer(zone, wrap=wrap)(heading, attributes)


@lru_cache(maxsize=256)
def date(seconds: int, zone: tzinfo | None) -> str:
    return datetime.fromtimestamp(seconds, zone).ctime()


def date_renderer(zone: tzinfo | None, escaped: Callable[[str], str] = str) -> Callable[[int], str]:
    """Return `date` for one listing, in which most times are the same as one just before."""
    return lru_cache(maxsize=16)(lambda at: escaped(datetime.fromtimestamp(at, zone).ctime()))


def _wrapped(name: str, value: str) -> str:
    """Wrap as Torque does: at commas, which take no column, and else in the middle of a word."""
    value = value if value.isprintable() else printable(value)
    column = len(name) + _AROUND_NAME_COLUMNS
    if column + len(value) < _LINE_COLUMNS:
        return value
    if "," not in value:
        return _broken(value, column)
    pieces = value.split(",")
    for position, piece in enumerate(pieces):
        lead = ""
        if position and column + len(piece) >= _LINE_COLUMNS:
            lead, column = "\n\t", _TAB_COLUMN + 1
        column += len(piece)
        if column > _BREAK_COLUMN:
            broken = _broken(piece, column - len(piece))
            if broken != piece:
                column = _TAB_COLUMN + len(broken.rpartition("\t")[2])
            pieces[position] = lead + broken
        elif lead:
            pieces[position] = lead + piece
    return ",".join(pieces)


def _broken(word: str, column: int) -> str:
    text, start = "", 0
    end = _BREAK_COLUMN - column if column < _BREAK_COLUMN else 1
    while end < len(word):
        text += word[start:end] + "\n\t"
        start, end = end, end + _BREAK_COLUMN - _TAB_COLUMN
    return text + word[start:]


def xml_renderer() -> Renderer:
    """Attributes named `group.member` are nested in one element for their group."""
    element_of = _Memo(_element).__getitem__

    def render(tag: str, attributes: Iterable[Attribute]) -> str:
        parts, open_group = [], ""
        for group, element in map(element_of, attributes):
            if group != open_group:
                parts += [open_group and f"</{open_group}>", group and f"<{group}>"]
                open_group = group
            parts.append(element)
        return f"<{tag}>{''.join(parts)}{open_group and f'</{open_group}>'}</{tag}>"

    return render


def as_xml(tag: str, attributes: Iterable[Attribute]) -> str:
    return xml_renderer()(tag, attributes)


def _element(name: str, value: str | Moment) -> tuple[str, str]:
    group, _, member = name.rpartition(".")
    text = value if isinstance(value, Moment) else xml_text(value)
    return group, f"<{member}>{text}</{member}>"
