"""Telling apart, by their content, the objects in what `qconf` has printed."""

from collections.abc import Iterator
from typing import NamedTuple

from gridmill.dialects.gridengine.config import complexes
from gridmill.dialects.gridengine.config.records import HEADING, Entry, entries

COMPLEXES = "complexes"
SCHEDULER = "algorithm"
QUOTAS = "{"
UNKNOWN = ""
LISTED = ("managers", "operators", "submit_hosts")
"""`qconf` prints these as bare names, so the shell lines that collect them add the word."""
UNSUPPORTED = {
    "calendar_name": "a calendar",
    "ckpt_name": "a checkpointing environment",
    "name": "a project or a user",
}
ACCESS_LIST = "access list"

_FIRST_KEYS = {
    "qname",
    "hostname",
    "group_name",
    "pe_name",
    HEADING,
    SCHEDULER,
    QUOTAS,
    *LISTED,
    *UNSUPPORTED,
}


class Record(NamedTuple):
    file: str
    line: int
    kind: str
    """The key that it starts with, or one of this module's constants."""
    name: str
    entries: list[Entry]

    def entry(self, key: str, default: str) -> Entry:
        found = (entry for entry in self.entries if entry.key == key)
        return next(found, Entry(self.line, key, default))


def records_in(file: str, text: str) -> Iterator[Record]:
    found: list[Record] = []
    for entry in entries(text):
        last = found[-1] if found else None
        if last and last.kind == QUOTAS and not (last.entries and last.entries[-1].key == "}"):
            last.entries.append(entry)
        elif complexes.is_row(entry):
            found.append(Record(file, entry.line, COMPLEXES, entry.key, [entry]))
        elif entry.key in _FIRST_KEYS:
            found.append(Record(file, entry.line, entry.key, entry.value, []))
        elif last and last.kind not in (COMPLEXES, *LISTED):
            last.entries.append(entry)
        else:
            found.append(Record(file, entry.line, UNKNOWN, entry.key, []))
    for record in found:
        if record.kind == QUOTAS:
            yield record._replace(name=record.entry("name", "").value)
        elif record.kind == "name" and any(entry.key == "entries" for entry in record.entries):
            yield record._replace(kind=ACCESS_LIST)
        else:
            yield record
