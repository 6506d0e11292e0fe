"""Lists of attributes as text and as XML."""

from collections.abc import Iterable, Sequence

from gridmill.dialects.full.layout import Layout, plain_except
from gridmill.dialects.markup import xml_text
from gridmill.model.text import printable

XML_DECLARATION = '<?xml version="1.0"?>\n'
_LINE_COLUMNS = 77
_BREAK_COLUMN = 79
_TAB_COLUMN = 8
_LINE_CHARACTERS = _BREAK_COLUMN - _TAB_COLUMN


class Text(Layout):
    escaped = staticmethod(printable)

    def __init__(self, heading: str, *, wrap: bool) -> None:
        self._heading = heading
        self._wrap = wrap

    def around_record(self) -> tuple[str, str, str]:
        return self._heading, "\n", "\n"

    def around(self, name: str, value: object, group: str) -> tuple[str, str]:
        return f"    {group}.{name} = " if group else f"    {name} = ", "\n"

    def wrapped(self, before: str, texts: Sequence[str]) -> Sequence[str]:
        column, longest = len(before), max(map(len, texts))
        if not self._wrap or column + longest < _LINE_COLUMNS:
            return texts
        if 0 < (end := _BREAK_COLUMN - column) >= longest - _LINE_CHARACTERS:
            # The same, for the usual long path: one word, on two lines.
            return [
                f"{text[:end]}\n\t{text[end:]}"
                if len(text) > end and "," not in text
                else _wrapped(text, column)
                for text in texts
            ]
        return [_wrapped(text, column) for text in texts]


class Xml(Layout):
    plain = plain_except("&<>")
    escaped = staticmethod(xml_text)

    def around_record(self) -> tuple[str, str, str]:
        return "<Job><Job_Id>", "</Job_Id>", "</Job>"

    def around(self, name: str, value: object, group: str) -> tuple[str, str]:
        return self.around_group(name)

    def around_group(self, name: str) -> tuple[str, str]:
        return f"<{name}>", f"</{name}>"


def as_text(heading: str, attributes: Iterable[tuple[str, str]], *, wrap: bool) -> str:
    layout, text = Text("", wrap=wrap), f"{heading}\n"
    for name, value in attributes:
        before, after = layout.around(name, value, "")
        text += before + layout.wrapped(before, [printable(value)])[0] + after
    return text + "\n"


def as_xml(tag: str, attributes: Iterable[tuple[str, str]]) -> str:
    elements = (f"<{name}>{xml_text(value)}</{name}>" for name, value in attributes)
    return f"<{tag}>{''.join(elements)}</{tag}>"


def _wrapped(value: str, column: int) -> str:
    """Wrap as Torque does: at commas, which take no column, and else in the middle of a word."""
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
        start, end = end, end + _LINE_CHARACTERS
    return text + word[start:]
