"""What every kind of object in `qconf` can do. Each is a view of part of the one site."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import ClassVar

from gridmill.dialects.gridengine.config.records import NONE, Entry, formatted
from gridmill.dialects.torque.config import edits
from gridmill.dialects.torque.config.edits import Target
from gridmill.dialects.torque.config.inert import FOREIGN
from gridmill.dialects.torque.config.statements import Assignment
from gridmill.model import limits
from gridmill.model.configuration import items_of
from gridmill.model.errors import Fault, RefusedError, suggestion
from gridmill.model.settings import Configurable, Guarded
from gridmill.model.site import Site
from gridmill.model.text import quoted

Note = Callable[[str], None]
"""Takes word of something that is accepted, but not honoured in full."""

GUARDS = ("user_lists", "xuser_lists")
_MOST_KEYS = 256


@dataclass
class Findings:
    """What there is to say of some lines, each with its number."""

    notes: list[tuple[int, str]] = field(default_factory=list)
    errors: list[tuple[int, RefusedError]] = field(default_factory=list)

    def noter(self, line: int) -> Note:
        return lambda text: self.notes.append((line, text))


class Kind(ABC):
    title: ClassVar[str]
    """As in `added "mpi" to parallel environment list`."""
    name_key: ClassVar[str]
    width: ClassVar[int]
    """The column at which values start."""
    template: ClassVar[Mapping[str, str]]
    """Every key, in order, with the value that it has in a new object."""
    lists: ClassVar[Mapping[str, str]] = {}
    """The keys whose values are lists, each with what parts its items."""
    missing: ClassVar[str]
    """The complaint about a name that does not exist."""

    @abstractmethod
    def names(self, site: Site) -> Collection[str]: ...

    @abstractmethod
    def values(self, site: Site, name: str) -> dict[str, str]:
        """Return those that may differ from the template's."""

    @abstractmethod
    def created(self, site: Site, name: str) -> Site:
        """Return the site with a new object, in place of any that has the name."""

    @abstractmethod
    def deleted(self, site: Site, name: str) -> Site: ...

    @abstractmethod
    def assigned(self, site: Site, name: str, key: str, value: str, note: Note) -> Site: ...

    def find(self, site: Site, name: str) -> str | None:
        """Return the full name of an object, if it exists."""
        return name if name in self.names(site) else None

    def existing(self, site: Site, name: str) -> str:
        found = self.find(site, name)
        if found is None:
            raise RefusedError(Fault.BAD_VALUE, self.missing.format(quoted(name)[1:-1]))
        return found

    def shown(self, site: Site, name: str) -> dict[str, str]:
        return {**self.template, **self.values(site, name)}

    def text(self, site: Site, name: str) -> str:
        return formatted({self.name_key: name, **self.shown(site, name)}, self.width)

    def check_key(self, key: str) -> None:
        if key not in self.template:
            hint = suggestion(key, self.template)
            raise RefusedError(
                Fault.UNKNOWN_ATTRIBUTE, f"no {self.title} has the key {quoted(key)}{hint}"
            )

    def loaded(self, site: Site, name: str, entries: Iterable[Entry], findings: Findings) -> Site:
        """Apply the values that differ from those shown.

        A view says less than the site knows, so saving it unchanged must change nothing.
        """
        shown, seen = self.shown(site, name), set[str]()
        order = {key: position for position, key in enumerate(self.template)}
        given = sorted(entries, key=lambda entry: order.get(entry.key, 0))
        limits.enforce(len(given), _MOST_KEYS, f"keys for one {self.title}")
        for line, key, value in given:
            try:
                self.check_key(key)
                if key in seen or not value:
                    fault = "is given twice" if value else f"has no value; for none, write {NONE}"
                    raise RefusedError(Fault.BAD_VALUE, f"{key} {fault}")
                seen.add(key)
                if value != shown.get(key):
                    site = self.assigned(site, name, key, value, findings.noter(line))
            except RefusedError as error:
                named = error.detail.startswith(key) or error.fault is Fault.UNKNOWN_ATTRIBUTE
                detail = error.detail if named else f"{key}: {error}"
                findings.errors.append((line, RefusedError(error.fault, detail)))
        return site

    def keeping(self, target: Target, key: str, value: str, note: Note) -> Target:
        """Return the target with a value that has no counterpart here."""
        if value.lower() == self.template[key].lower():
            return put(target, f"{FOREIGN}.{key}", None)
        if len(value) > limits.TEXT_CHARACTERS:
            note(f"{key} has no effect, and is too long to keep")
            return target
        note(f"{key} is kept, but has no effect")
        return put(target, f"{FOREIGN}.{key}", value)


def put(target: Target, attribute: str, value: str | None) -> Target:
    """Set or unset an attribute as `qmgr` does, so that one place checks its values."""
    if not value:
        return edits.unassigned(target, attribute)
    try:
        return edits.assigned(target, Assignment(attribute, "=", value), [])
    except RefusedError as error:
        # The user knows it by Grid Engine's name.
        raise RefusedError(error.fault, error.detail.removeprefix(f"{attribute}: ")) from None


def kept(target: Configurable) -> dict[str, str]:
    parts = ((name.partition("."), values) for name, values in target.inert.items())
    return {key: values[-1] for (prefix, _, key), values in parts if prefix == FOREIGN and key}


def joined(items: Iterable[str], separator: str = " ") -> str:
    return separator.join(items) or NONE


def truth(value: bool) -> str:
    return "TRUE" if value else "FALSE"


def guards_of(target: Guarded) -> dict[str, str]:
    return {key: joined(getattr(target, key)) for key in GUARDS}


def guarded(site: Site, target: Target, key: str, value: str) -> Target:
    names = items_of(value)
    for name in names:
        if name not in site.settings.access_lists:
            raise RefusedError(Fault.BAD_VALUE, f"there is no access list {quoted(name)}")
    return put(target, key, ",".join(names))


def refuse_if_used(what: str, users: Iterable[str]) -> None:
    if user := next(iter(users), None):
        raise RefusedError(Fault.WRONG_STATE, f"denied: {what} is still referenced in {user}")
