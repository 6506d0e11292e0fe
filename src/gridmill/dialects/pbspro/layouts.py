"""PBS Pro's own full layouts: `-F json` and `-F dsv`."""

from collections.abc import Iterable, Sequence
from typing import Any

from msgspec import json

from gridmill.dialects.full.layout import Layout, plain_except
from gridmill.model.text import printable

_INDENT = 4
_RECORD, _ATTRIBUTE, _MEMBER = ("\n" + " " * _INDENT * depth for depth in (2, 3, 4))


def indented(value: object, depth: int) -> str:
    text = json.format(json.encode(value), indent=_INDENT).decode()
    return text.replace("\n", "\n" + " " * _INDENT * depth)


class Json(Layout):
    """Each record is a member of the document's collection, and starts with a comma."""

    plain = plain_except('"\\')
    separator = ","

    @staticmethod
    def member(name: str, value: object) -> str:
        return f"{_RECORD}{indented(name, 0)}: {indented(value, 2)}"

    def around_record(self) -> tuple[str, str, str]:
        return f',{_RECORD}"', '": {', _RECORD + "}"

    def around(self, name: str, value: object, group: str) -> tuple[str, str]:
        quote = '"' if isinstance(value, str) else ""
        return f',{_MEMBER if group else _ATTRIBUTE}"{name}": {quote}', quote

    def around_group(self, name: str) -> tuple[str, str]:
        return f',{_ATTRIBUTE}"{name}": {{', _ATTRIBUTE + "}"

    def escaped(self, text: str) -> str:
        return json.encode(text.encode(errors="backslashreplace").decode()).decode()[1:-1]

    def literals(self, values: Sequence[Any]) -> list[str]:
        if isinstance(values[0], int):
            return super().literals(values)
        distinct = {id(each): each for each in values}
        texts = {identity: indented(each, 3) for identity, each in distinct.items()}
        return [texts[id(each)] for each in values]


class Lines(Layout):
    """Each record is a line, with a delimiter before each attribute."""

    def __init__(self, heading: str, delimiter: str) -> None:
        self._heading = heading
        self._delimiter = delimiter
        self.plain = plain_except(delimiter)

    def line(self, name: str, attributes: Iterable[tuple[str, str]]) -> str:
        cells = (self.around(key, text, "")[0] + self.escaped(text) for key, text in attributes)
        return f"{self._heading}{name}{''.join(cells)}\n"

    def around_record(self) -> tuple[str, str, str]:
        return self._heading, "", "\n"

    def around(self, name: str, value: object, group: str) -> tuple[str, str]:
        return self._delimiter + (f"{group}.{name}=" if group else f"{name}="), ""

    def escaped(self, text: str) -> str:
        return printable(text).replace(self._delimiter, "\\" + self._delimiter)

    def literals(self, values: Sequence[Any]) -> list[str]:
        return [self.escaped(str(each)) for each in values]
