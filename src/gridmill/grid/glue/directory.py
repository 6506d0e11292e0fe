"""The entries of all sources, typed and sorted into classes by their DNs.

Wherever something is published twice, the first wins.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from sys import intern
from typing import Any

from msgspec import Struct

from gridmill.grid import limits
from gridmill.grid.classad.values import UNDEFINED, Value
from gridmill.grid.glue.ldif import Entry, Rdn, entries, name_and_value, parent_and_path, split_dn
from gridmill.grid.glue.report import Place, Report
from gridmill.grid.glue.schema import ATTRIBUTES, Attribute
from gridmill.grid.glue.sources import Source, enforce
from gridmill.grid.spelling import did_you_mean
from gridmill.model.text import quoted

_WORDS: dict[str, Value] = {"true": True, "false": False, "undefined": UNDEFINED}
_LONGEST_WORD = max(map(len, _WORDS))
_MOST_DIGITS = 18
_INTEGER = re.compile(rf"[+-]?[0-9]{{1,{_MOST_DIGITS}}}")
_STRAY_SPACE = re.compile(r"\s[,=]|[,=]\s")
# GLUE's own names are much alike: GlueServiceUniqueID is no slip for GlueSEUniqueID.
_LEAST_LIKENESS = 0.9
_LINES_REMEMBERED = 2**17
_OBJECT_CLASS = "objectclass"
_CHUNK_KEY = "gluechunkkey"


class Item(Struct, frozen=True):
    """One entry."""

    key: str
    """Of the attribute that names it."""
    id: str
    parent: Rdn
    path: str
    """The parent's DN, in a form that can be compared."""
    values: dict[str, Value]
    place: Place

    @property
    def own_path(self) -> str:
        """The `path` of its children. One id may be in several parts of the tree."""
        return f"{self.key}={self.id.lower()},{self.path}"

    def text(self, key: str) -> str:
        value = self.values.get(key)
        return value if isinstance(value, str) else ""

    def texts(self, key: str) -> list[str]:
        """Return the strings of an attribute, whether or not it is a list."""
        value = self.values.get(key)
        found = value if isinstance(value, tuple) else (value,)
        return [each for each in found if isinstance(each, str)]


class _Field(Struct, frozen=True, gc=False):
    """A parsed line."""

    key: str
    value: Value | None
    is_list: bool = False
    complaint: str = ""
    is_ordinary: bool = False
    """Whether it is a single value with nothing wrong with it."""


class Directory:
    def __init__(self, wanted: Iterable[str], report: Report) -> None:
        """`wanted` holds the keys of the attributes that name the entries to keep."""
        self.report = report
        self.items: dict[str, list[Item]] = {key: [] for key in wanted}
        self._dns: set[tuple[str, str, str]] = set()
        self._unknown: dict[str, str] = {}
        """The complaint about each attribute that is not in the schema."""
        # Equal values become one object, which saves memory and lets columns tell them quickly.
        self._fields = _Fields(self._unknown)
        self._lists: dict[tuple[Value, ...], tuple[Value, ...]] = {}

    def read(self, source: Source) -> None:
        for entry in entries(source, self.report):
            self._add(entry)
            unknown = len(self._unknown)
            enforce(source, unknown, limits.ATTRIBUTE_NAMES, "attributes that are not GLUE's")

    def shared(self, items: Iterable[Value]) -> tuple[Value, ...]:
        """Return the one tuple of these items, which must not be numbers."""
        found = tuple(items)
        return self._lists.setdefault(found, found)

    def _add(self, entry: Entry) -> None:
        try:
            _, dn = name_and_value(entry.lines[0])
        except ValueError as error:
            self.report.warn(entry.place(), f"{error}; the entry is ignored")
            return
        (own, rest), place = split_dn(dn), entry.place(0, dn)
        if own.key not in self.items:
            if own.key not in ATTRIBUTES and (advice := _advice(own.key, tuple(self.items))):
                self.report.warn(place, f"an entry named by {quoted(own.key)} is ignored{advice}")
            return
        if " " in dn and _STRAY_SPACE.search(dn):
            self.report.warn(place, "the DN has a space beside a ',' or '='; read without it")
        parent, path = parent_and_path(rest)
        if (normalised := (own.key, own.value.lower(), path)) in self._dns:
            self.report.warn(place, f"the DN of {quoted(own.value)} is repeated; the first is used")
            return
        self._dns.add(normalised)
        values = self._values(entry, dn)
        item = Item(own.key, own.value, parent, path, values, place)
        if values.setdefault(own.key, own.value) != own.value or _CHUNK_KEY in values:
            self._check_keys(item, entry)
            values[own.key] = own.value
        self.items[own.key].append(item)

    def _values(self, entry: Entry, dn: str) -> dict[str, Value]:
        fields = list(map(self._fields.__getitem__, entry.lines[1:]))
        values: dict[str, Any] = {}
        lists: dict[str, list[Value]] = {}
        others = 0
        for field in fields:
            if field.is_ordinary:
                values[field.key] = field.value
            elif not field.complaint:
                others += 1
                if field.value is None:
                    continue
                if field.key in lists:
                    lists[field.key].append(field.value)
                else:
                    lists[field.key] = [field.value]
        # A line that is not accounted for has a complaint, or repeats a single value.
        if len(values) + others < len(fields):
            values = self._single_values(fields, entry, dn)
        for key, items in lists.items():
            values[key] = self.shared(items)
        return values

    def _single_values(self, fields: list[_Field], entry: Entry, dn: str) -> dict[str, Value]:
        """Go through a faulty entry line by line, to say where its faults are."""
        values: dict[str, Value] = {}
        for index, field in enumerate(fields, 1):
            if field.complaint:
                self.report.warn(entry.place(index, dn), field.complaint)
            if field.value is None or field.is_list:
                continue
            if field.key in values:
                detail = f"{_name(field.key)} is repeated; the first value is used"
                self.report.warn(entry.place(index, dn), detail)
            values.setdefault(field.key, field.value)
        return values

    def _check_keys(self, item: Item, entry: Entry) -> None:
        """Warn where an entry says otherwise than its DN does, as copied entries tend to."""
        in_dn: dict[tuple[str, Value | None], str] = {}
        stated = item.text(item.key)
        if stated and stated != item.id and stated.lower() != item.id.lower():
            in_dn[item.key, stated] = item.id
        for chunk_key in item.texts(_CHUNK_KEY) if _CHUNK_KEY in item.values else ():
            name, _, value = chunk_key.lower().partition("=")
            if name.strip() == item.parent.key and value.strip() != item.parent.value.lower():
                in_dn[_CHUNK_KEY, chunk_key] = item.parent.value
        for index, line in enumerate(entry.lines[1:] if in_dn else (), 1):
            field = self._fields[line]
            if (right := in_dn.pop((field.key, field.value), None)) is not None:
                self.report.warn(
                    entry.place(index, item.place.dn),
                    f"{_name(field.key)} says {quoted(str(field.value))}, but the DN says "
                    f"{quoted(right)}; the DN is used",
                )


class _Fields(dict[str, _Field]):
    """What each line means, worked out when it is first met."""

    def __init__(self, unknown: dict[str, str]) -> None:
        self._unknown = unknown
        self._spellings: dict[str, tuple[str, Attribute]] = {}
        """GLUE's attributes, as they have been spelt, with their keys."""

    def __missing__(self, line: str) -> _Field:
        if len(self) > _LINES_REMEMBERED:
            self.clear()
        try:
            field = self._plain(line) or self._parsed(line)
        except ValueError as error:
            field = _Field("", None, complaint=f"{error}; ignored")
        self[line] = field
        return field

    def _plain(self, line: str) -> _Field | None:
        """Take the short way with a known name and a value that needs no care, as most ids are."""
        name, _, text = line.partition(": ")
        if name not in self._spellings:
            return None
        key, attribute = self._spellings[name]
        if attribute.is_integer:
            if len(text) > _MOST_DIGITS or not (text.isascii() and text.isdigit()):
                return None
            return _Field(key, int(text), attribute.is_list, "", not attribute.is_list)
        if len(text := text.strip()) <= _LONGEST_WORD:
            return None
        return _Field(key, text, attribute.is_list, "", not attribute.is_list)

    def _parsed(self, line: str) -> _Field:
        name, text = name_and_value(line)
        key, complaint = name.lower(), ""
        if key == _OBJECT_CLASS:
            return _Field(key, None)
        if not text:
            raise ValueError(f"{name} has no value")
        attribute = ATTRIBUTES.get(key)
        if attribute is None:
            attribute, complaint = Attribute(name), self._complaint_about(name)
        elif len(self._spellings) < len(ATTRIBUTES):
            self._spellings[name] = intern(key), attribute
        value = _WORDS.get(text.lower(), text)
        if attribute.is_integer and value is text:
            if not _INTEGER.fullmatch(text):
                raise ValueError(f"{name} must be a whole number, not {quoted(text)}")
            value = int(text)
        return _Field(
            intern(key), value, attribute.is_list, complaint, not (attribute.is_list or complaint)
        )

    def _complaint_about(self, name: str) -> str:
        if name not in self._unknown and len(self._unknown) <= limits.ATTRIBUTE_NAMES:
            advice = _advice(name, tuple(ATTRIBUTES))
            self._unknown[name] = f"{quoted(name)} is not in GLUE, and is kept as a string{advice}"
        return self._unknown.get(name, "")


@lru_cache(maxsize=256)
def _advice(word: str, keys: tuple[str, ...]) -> str:
    return did_you_mean(word, map(_name, keys), _LEAST_LIKENESS)


def _name(key: str) -> str:
    return ATTRIBUTES[key].name if key in ATTRIBUTES else key
