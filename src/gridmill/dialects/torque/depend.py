"""`-W depend=`, read and printed."""

import re
from collections import defaultdict

from msgspec.structs import replace

from gridmill.model import limits
from gridmill.model.errors import Fault, RefusedError, suggestion
from gridmill.model.ids import JobKey, format_id, parse_id
from gridmill.model.job import Condition, Depends, Event
from gridmill.model.text import quoted
from gridmill.model.units import parse_integer
from gridmill.server.draft import Draft

_WORD_OF = {Event.STARTED: "", Event.SUCCEEDED: "ok", Event.FAILED: "notok", Event.ENDED: "any"}
_TASK_COUNT = re.compile(r"([^\[]*+\[\][^\[]*+)\[([0-9]{1,9})\](.*)")


def _type_name(direction: str, event: Event, *, array: bool) -> str:
    word = _WORD_OF[event]
    return direction + (f"{word or 'start'}array" if array else word)


_CONDITION_TYPES = {
    _type_name(direction, event, array=array): (direction, event, array)
    for direction in ("after", "before")
    for event in Event
    for array in (False, True)
}
_TYPES = (*_CONDITION_TYPES, "on", "synccount", "syncwith")


def add_dependency(draft: Draft, text: str, server: str) -> None:
    """Add one `TYPE:ARGUMENT[:ARGUMENT...]` to what the draft has already."""
    kind, *arguments = (word.strip() for word in text.split(":"))
    kind, arguments, depends = kind.lower(), list(filter(None, arguments)), draft.depends
    if kind not in _TYPES:
        hint = suggestion(kind, _TYPES) or "; write afterok:ID, afterany:ID or the like"
        raise RefusedError(Fault.BAD_VALUE, f"{quoted(kind)} is not a kind of dependency{hint}")
    if not arguments or (kind not in _CONDITION_TYPES and len(arguments) > 1):
        wanted = "one count" if kind in ("on", "synccount") else "a job id"
        raise RefusedError(Fault.BAD_VALUE, f"{kind} needs {wanted} after a colon")
    if kind == "on":
        draft.depends = replace(depends, awaited=depends.awaited + parse_integer(arguments[0]))
    elif kind == "synccount":
        draft.depends = replace(depends, gang_size=parse_integer(arguments[0], 1, limits.GANG_JOBS))
    elif kind == "syncwith":
        draft.depends = replace(depends, gang_leader=_job_key(arguments[0], server))
    else:
        direction, event, array = _CONDITION_TYPES[kind]
        count = len(depends.conditions) + len(draft.precedes) + len(arguments)
        limits.enforce(count, limits.DEPENDENCIES, "dependencies")
        added = tuple(_condition(event, each, server, array=array) for each in arguments)
        if direction == "after":
            draft.depends = replace(depends, conditions=depends.conditions + added)
        else:
            draft.precedes += added


def _condition(event: Event, argument: str, server: str, *, array: bool) -> Condition:
    if found := _TASK_COUNT.fullmatch(argument):
        return Condition(event, _job_key(found[1] + found[3], server), parse_integer(found[2], 1))
    return Condition(event, _job_key(argument, server), 0 if array else None)


def _job_key(text: str, server: str) -> JobKey:
    try:
        return parse_id(text, server)
    except RefusedError as error:
        raise RefusedError(Fault.BAD_DEPENDENCY, error.detail) from None


def format_depends(depends: Depends, server: str) -> str:
    arguments: defaultdict[str, list[str]] = defaultdict(list)
    for condition in depends.conditions:
        array = condition.tasks is not None
        target = format_id(condition.target, server, array=array)
        if condition.tasks:
            target = target.replace("[]", f"[][{condition.tasks}]")
        arguments[_type_name("after", condition.event, array=array)].append(target)
    if depends.awaited:
        arguments["on"].append(str(depends.awaited))
    if depends.gang_size:
        arguments["synccount"].append(str(depends.gang_size))
    if depends.gang_leader:
        arguments["syncwith"].append(format_id(depends.gang_leader, server))
    return ",".join(":".join([kind, *values]) for kind, values in arguments.items())
