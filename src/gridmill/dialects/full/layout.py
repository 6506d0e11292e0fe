"""Records of attributes as text, in whichever layout."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from gridmill.dialects.full.column import Column

Attributes = Iterable[tuple[str, Column | str | Mapping[str, Column]]]
"""Each has a value for each job or one for all, or is a group. None and "" are left out."""

_Part = str | Sequence[str]
"""Some of each record's text: the same for all, or one for each."""
_SHORT_CHARACTERS = 150
"""Longer texts are worth searching for repeats."""


def plain_except(special: str) -> bytes:
    return bytes(code for code in range(ord(" "), ord("~") + 1) if chr(code) not in special)


class Layout(ABC):
    plain = plain_except("")
    """The characters that need no escape."""
    separator = ""
    """What each record, and each entry of a record or a group, starts with unless it is first."""

    @abstractmethod
    def around_record(self) -> tuple[str, str, str]:
        """Return what comes before a record's id, after that, and after its attributes."""

    @abstractmethod
    def around(self, name: str, value: object, group: str) -> tuple[str, str]:
        """Return what comes before and after a value of this type."""

    @abstractmethod
    def escaped(self, text: str) -> str: ...

    def around_group(self, name: str) -> tuple[str, str]:
        return "", ""

    def wrapped(self, before: str, texts: Sequence[str]) -> Sequence[str]:
        return texts

    def literals(self, values: Sequence[Any]) -> list[str]:
        """Return values that are not text as they are written."""
        return list(map(str, values))

    def records(self, ids: list[str], attributes: Attributes) -> str:
        """Return them for `Invocation.write_rows`. Every layout escapes a NUL."""
        start, opening, end = self.around_record()
        body = self._enclosed(opening, self._entries(attributes, ""), end, len(ids))
        parts = _merged([start, self._shown(ids), *body])
        template = [part.replace("%", "%%") if isinstance(part, str) else "%b" for part in parts]
        columns = ["\0".join(part) for part in parts if not isinstance(part, str)]
        return "\0".join([str(len(ids)), "".join(template), *columns])

    def _entries(self, attributes: Attributes, group: str) -> list[_Part]:
        parts: list[_Part] = []
        for name, value in attributes:
            if isinstance(value, Column):
                parts += self._entry(name, value.values, group)
            elif isinstance(value, str):
                parts += self._entry(name, [value], group)
            elif members := self._entries(value.items(), name):
                opening, end = self.around_group(name)
                size = max(len(each.values) for each in value.values())
                parts += self._enclosed(opening, members, end, size) if opening else members
        return parts

    def _entry(self, name: str, values: Sequence[Any], group: str) -> list[_Part]:
        present = values if all(values) else [each for each in values if each or each == 0]
        if not present:
            return []
        before, after = self.around(name, present[0], group)
        is_text = isinstance(present[0], str)
        texts = self._shown(present, before) if is_text else self.literals(present)
        if len(present) == len(values):
            return [before, texts if len(texts) > 1 else texts[0], after]
        following = iter(texts).__next__
        return [[f"{before}{following()}{after}" if each or each == 0 else "" for each in values]]

    def _shown(self, texts: Sequence[str], before: str = "") -> Sequence[str]:
        """Most need no escapes, which one look at them all can tell."""
        whole = "".join(texts)
        if len(whole) > _SHORT_CHARACTERS * len(texts) and len(distinct := set(texts)) < len(texts):
            shown = dict(zip(distinct, self._shown(list(distinct), before), strict=True))
            return list(map(shown.__getitem__, texts))
        if not whole.isascii() or whole.encode().translate(None, self.plain):
            texts = list(map(self.escaped, texts))
        return self.wrapped(before, texts) if before else texts

    def _enclosed(self, opening: str, parts: list[_Part], end: str, size: int) -> list[_Part]:
        first, separator = parts[0], self.separator
        if isinstance(first, str):
            return [opening, first.removeprefix(separator), *parts[1:], end]
        columns = ([part] * size if isinstance(part, str) else part for part in _merged(parts))
        bodies = map("".join, zip(*columns, strict=True))
        return [[body and f"{opening}{body.removeprefix(separator)}{end}" for body in bodies]]


def _merged(parts: list[_Part]) -> list[_Part]:
    merged: list[_Part] = [""]
    for part in parts:
        if isinstance(part, str) and isinstance(merged[-1], str):
            merged[-1] += part
        else:
            merged.append(part)
    return merged
