"""Setting, unsetting and showing the attributes of the server, a queue or a node."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import reduce
from typing import Any, NamedTuple, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from gridmill.dialects.torque.config.fields import FIELDS, Field, Form
from gridmill.dialects.torque.config.inert import INERT, REPORTED
from gridmill.dialects.torque.config.statements import Assignment
from gridmill.model import configuration
from gridmill.model.errors import Fault, RefusedError, suggestion
from gridmill.model.resources import DERIVED, HOOKS, STORED_ONLY, is_built_in, magnitude
from gridmill.model.settings import Settings
from gridmill.model.site import Node, ParallelEnvironment, Queue
from gridmill.model.text import quoted
from gridmill.server.operations.site import checked_note

Target = TypeVar("Target", Settings, Queue, Node, ParallelEnvironment)
Part = Settings | Queue | Node | ParallelEnvironment
Holder = TypeVar("Holder", bound=Struct)

_KINDS = {Settings: "server", Queue: "queue", Node: "node", ParallelEnvironment: "environment"}
_BLANK: Mapping[str, Struct] = {
    "server": Settings(),
    "queue": Queue(name=""),
    "node": Node(name=""),
    "environment": ParallelEnvironment(name=""),
}
_BY_LOWER_CASE = {kind: {name.lower(): name for name in fields} for kind, fields in FIELDS.items()}
_ALWAYS_PRINTED = ("queue_type", "enabled", "started", "np")
_LISTED_IF_SET = ("shell", "notify")
# `+` parts a list, except where it is the sign of an entry.
_LIST_SEPARATOR = re.compile(r",|(?<=[^\s,])\s*+\+\s*+(?=[^\s,])")


class Shown(NamedTuple):
    attribute: str
    values: list[str]
    """A list's items, or the one value."""
    is_set: bool
    """It was set, or differs from the default."""


def assigned(target: Target, assignment: Assignment, notices: list[str]) -> Target:
    attribute, operator, text = assignment
    name, member, field = _look_up(target, attribute)
    if field is None:
        if name in REPORTED:
            notices.append(f"{attribute} has no effect: it is reported, not set")
            return target
        notices.append(f"{attribute} is kept, but has no effect")
        key = f"{name}.{member}" if member else name
        values = _combined_list(target.inert.get(key, ()), operator, [checked_note(text)])
        return replace(target, inert=_with_member(target.inert, key, values))
    path = field.path or (name,)
    try:
        value = _new_value(field, _get(target, path), member, operator, text)
    except RefusedError as error:
        fault = Fault.BAD_ATTRIBUTE if error.fault is Fault.BAD_VALUE else error.fault
        raise RefusedError(fault, f"{attribute}: {error}") from None
    if name in ("configuration", "shell_start_mode"):
        if remark := configuration.caveat(member.lower().partition("@")[0] or name, text):
            notices.append(remark)
    elif _lacks_effect(name, member.lower(), text):
        notices.append(f"{attribute} is kept, but has no effect")
    explicit = (
        target.explicit | {name} if field.form is Form.ONE and name != "state" else target.explicit
    )
    return replace(_with(target, path, value), explicit=explicit)


def unassigned(target: Target, attribute: str) -> Target:
    """Return the target with an attribute, or one member of it, back at its default."""
    name, member, field = _look_up(target, attribute)
    if field is None:
        key = f"{name}.{member}" if member else name
        kept = {
            each: value
            for each, value in target.inert.items()
            if key not in (each, each.partition(".")[0])
        }
        return replace(target, inert=kept)
    path = field.path or (name,)
    value = _get(_BLANK[_KINDS[type(target)]], path)
    if member:
        value = {
            key: each
            for key, each in _get(target, path).items()
            if key not in (member, member.lower())
        }
    return replace(_with(target, path, value), explicit=target.explicit - {name})


def revived(settings: Settings) -> Settings:
    """Give effect to the attributes that were stored when they had none, if they can be read."""
    for name, values in settings.inert.items():
        if field := FIELDS["server"].get(name):
            settings = replace(settings, inert=_with_member(settings.inert, name, ()))
            text = ",".join(values) if field.form is Form.LIST else values[-1]
            with suppress(RefusedError):
                settings = assigned(settings, Assignment(name, "=", text), [])
    return settings


def shown(target: Part) -> Iterator[Shown]:
    """Yield every attribute that has a value, in a fixed order."""
    kind = _KINDS[type(target)]
    for name, field in FIELDS[kind].items():
        path = field.path or (name,)
        value = _get(target, path)
        if field.form is Form.MAP:
            yield from (
                Shown(f"{name}.{member}", [value[member]], True) for member in sorted(value)
            )
        elif value not in (None, "", ()) or value != _get(_BLANK[kind], path):
            is_set = (
                name in target.explicit
                or name in _ALWAYS_PRINTED
                or value != _get(_BLANK[kind], path)
            )
            if (
                is_set
                or (value and name not in _LISTED_IF_SET)
                or (kind == "server" and name == "scheduling")
            ):
                yield Shown(
                    name, list(value) if field.form is Form.LIST else [field.show(value)], is_set
                )
    yield from (Shown(name, list(target.inert[name]), True) for name in sorted(target.inert))


def is_attribute(kind: str, attribute: str) -> bool:
    name = attribute.partition(".")[0].lower()
    return name in _BY_LOWER_CASE[kind] or name in INERT[kind] or name in REPORTED


def _look_up(target: Part, attribute: str) -> tuple[str, str, Field | None]:
    kind = _KINDS[type(target)]
    name, _, member = attribute.partition(".")
    if not is_attribute(kind, name):
        hint = suggestion(name.lower(), [*FIELDS[kind], *INERT[kind]])
        raise RefusedError(
            Fault.UNKNOWN_ATTRIBUTE, f"a {kind} has no attribute {quoted(name)}{hint}"
        )
    name = _BY_LOWER_CASE[kind].get(name.lower(), name.lower())
    field = FIELDS[kind].get(name)
    if field and member and field.form is not Form.MAP:
        raise RefusedError(Fault.UNKNOWN_ATTRIBUTE, f"{name} takes nothing after a dot")
    return name, member, field


def _new_value(field: Field, old: Any, member: str, operator: str, text: str) -> object:
    if field.form is Form.LIST:
        items = filter(None, map(str.strip, _LIST_SEPARATOR.split(text)))
        return _combined_list(old, operator, list(map(field.parse, items)))
    if field.parse_member:
        if not member:
            raise RefusedError(
                Fault.BAD_VALUE, "it needs a name after a dot, as in resources_max.mem"
            )
        member, text = field.parse_member(member, text)
        if operator != "=":
            text = field.parse_member(
                member, _member_sum(member, old.get(member, "0"), operator, text)
            )[1]
        return _with_member(old, member, text)
    value = field.parse(text)
    if operator == "=":
        return value
    if field.path == ("offline",):
        return (operator == "+=") if value else old
    if type(value) is not int:
        raise RefusedError(Fault.BAD_VALUE, f"{operator} is for lists and numbers")
    return field.parse(str((old or 0) + (value if operator == "+=" else -value)))


def _member_sum(member: str, old: str, operator: str, text: str) -> str:
    amounts = [_amount(member, each) for each in (old, text)]
    total = amounts[0] + (amounts[1] if operator == "+=" else -amounts[1])
    return f"{total}b" if text.endswith("b") else str(total)


def _amount(member: str, text: str) -> int:
    with suppress(ValueError):  # Not every map's members are resources.
        if text.lstrip("-").isdecimal():
            return int(text)
        if is_built_in(member) and (amount := magnitude(member, text)) is not None:
            return amount
    raise RefusedError(Fault.BAD_VALUE, "+= and -= are for lists and whole numbers")


def _combined_list(old: tuple[str, ...], operator: str, items: list[str]) -> tuple[str, ...]:
    if operator == "-=":
        dropped = set(items)
        return tuple(item for item in old if item not in dropped)
    return tuple(dict.fromkeys([*old, *items] if operator == "+=" else items))


def _with_member(mapping: Mapping[str, Any], member: str, value: object) -> dict[str, Any]:
    changed = {**mapping, member: value}
    if not value:
        del changed[member]
    return changed


def _lacks_effect(name: str, member: str, text: str) -> bool:
    if name == "resources_default" and member in DERIVED:
        return text != "1"
    if name in ("resources_max", "resources_min"):
        return member in ("select", "place")
    if name == "resources_available":
        return is_built_in(member)
    is_idle = member in (*STORED_ONLY, *HOOKS) and member != "neednodes"
    return name == "resources_default" and is_idle


def _get(target: Struct, path: tuple[str, ...]) -> Any:
    return reduce(getattr, path, target)


def _with(target: Holder, path: tuple[str, ...], value: object) -> Holder:
    inner = _with(getattr(target, path[0]), path[1:], value) if path[1:] else value
    return replace(target, **{path[0]: inner})
