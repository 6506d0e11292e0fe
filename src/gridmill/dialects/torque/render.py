"""Lists of attributes as text and as XML."""

from collections.abc import Iterable
from datetime import datetime, tzinfo
from functools import lru_cache
from itertools import groupby

from gridmill.dialects.torque.attributes import Attribute, Moment
from gridmill.model.text import printable

XML_DECLARATION = '<?xml version="1.0"?>\n'
_XML_ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_LINE_COLUMNS = 77
_BREAK_COLUMN = 79
_TAB_COLUMN = 8


def as_text(
    heading: str, attributes: Iterable[Attribute], zone: tzinfo | None, *, wrap: bool
) -> str:
    lines = [heading]
    for name, value in attributes:
        text = date(int(value.seconds), zone) if isinstance(value, Moment) else printable(value)
        line = f"    {name} = {text}"
        lines.append(_wrapped(name, text) if wrap and len(line) >= _LINE_COLUMNS else line)
    return "\n".join(lines) + "\n\n"


@lru_cache(maxsize=256)
def date(seconds: int, zone: tzinfo | None) -> str:
    return datetime.fromtimestamp(seconds, zone).ctime()


def _wrapped(name: str, value: str) -> str:
    """Wrap as Torque does: at commas, which take no column, and else in the middle of a word."""
    parts = [f"    {name} = "]
    column = len(parts[0])
    for position, piece in enumerate(value.split(",")):
        parts.append("," if position else "")
        if position and column + len(piece) >= _LINE_COLUMNS:
            parts.append("\n\t")
            column = _TAB_COLUMN + 1
        start = 0
        while len(piece) - start > (room := max(_BREAK_COLUMN - column, 1)):
            parts += [piece[start : start + room], "\n\t"]
            start, column = start + room, _TAB_COLUMN
        parts.append(piece[start:])
        column += len(piece) - start
    return "".join(parts)


def as_xml(tag: str, attributes: Iterable[Attribute]) -> str:
    """Attributes named `group.member` are nested in one element for their group."""
    parts = []
    for group, members in groupby(attributes, key=lambda pair: pair[0].rpartition(".")[0]):
        inner = "".join(_element(name.rpartition(".")[2], value) for name, value in members)
        parts.append(f"<{group}>{inner}</{group}>" if group else inner)
    return f"<{tag}>{''.join(parts)}</{tag}>"


def _element(name: str, value: str | Moment) -> str:
    text = (
        int(value.seconds)
        if isinstance(value, Moment)
        else printable(value).translate(_XML_ESCAPES)
    )
    return f"<{name}>{text}</{name}>"
