"""`qselect`."""

import operator
import re
import time
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from gridmill.dialects.syntax import Arguments, Option, Syntax
from gridmill.dialects.torque.attributes import resource_list, state_letter
from gridmill.dialects.torque.command import Command, queue_in
from gridmill.dialects.torque.jobcontrol import parse_holds
from gridmill.dialects.torque.values import parse_users
from gridmill.dialects.values import parse_time
from gridmill.model import limits
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.job import Job
from gridmill.model.resources import Resources, canonical, magnitude
from gridmill.model.text import quoted
from gridmill.model.units import parse_boolean, parse_integer
from gridmill.server.invocation import Invocation

_SYNTAX = Syntax(
    "qselect",
    "",
    "Print the id of each job that meets all the conditions. OP is eq, ne, lt, le, gt or ge.",
    [
        Option("a", "[.OP.]TIME", "by earliest start time"),
        Option("A", "ACCOUNT", "by account"),
        Option("h", "n|[uos]", "by holds"),
        Option("l", "NAME.OP.VALUE,...", "by resources"),
        Option("N", "NAME", "by name"),
        Option("p", "[.OP.]N", "by priority"),
        Option("P", "PROJECT", "by project"),
        Option("q", "QUEUE", "by queue"),
        Option("r", "y|n", "by whether it can be rerun"),
        Option("s", "STATES", "in any of these states, such as QW"),
        Option("u", "USER,...", "of any of these users"),
    ],
)
_COMPARISON = re.compile(r"(\w*)(?:\.(eq|ne|lt|le|gt|ge)\.|=)(.*)", re.IGNORECASE | re.DOTALL)
_MOST_CONDITIONS = 100

Test = Callable[[Job], bool]


class Vocabulary(NamedTuple):
    """A dialect's names for states and resources."""

    states: str
    state_of: Callable[[Job], str]
    resource_list: Callable[[Resources], Mapping[str, str]]


async def _qselect(invocation: Invocation, arguments: Arguments) -> int:
    tests = tests_of(invocation, arguments, Vocabulary("CEHQRSTW", state_letter, resource_list))
    async for piece in invocation.session.jobs():
        await write_ids(invocation, piece, tests)
    return 0


def tests_of(invocation: Invocation, arguments: Arguments, words: Vocabulary) -> list[Test]:
    if arguments.operands:
        raise RefusedError(Fault.USAGE, f"{quoted(arguments.operands[0])} is not an option")
    conditions = len(arguments.options) + sum(text.count(",") for text in arguments.all("l"))
    limits.enforce(conditions, _MOST_CONDITIONS, "conditions")
    return [_test(invocation, letter, value, words) for letter, value in arguments.options]


async def write_ids(invocation: Invocation, jobs: list[Job], tests: list[Test]) -> None:
    server = invocation.session.server_name
    chosen = (job for job in jobs if all(test(job) for test in tests))
    invocation.write("".join(f"{job.id(server)}\n" for job in chosen))
    await invocation.flush_if_long()


QSELECT = Command(_SYNTAX, _qselect)


def _test(invocation: Invocation, letter: str, value: str, words: Vocabulary) -> Test:
    session = invocation.session
    _, compare, operand = _comparison(value)
    match letter:
        case "a":
            moment = parse_time(operand, time.time(), invocation.zone)
            return lambda job: bool(job.spec.start_after) and compare(job.spec.start_after, moment)
        case "p":
            priority = parse_integer(operand, -1024, 1023)
            return lambda job: compare(job.spec.priority, priority)
        case "l":
            tests = [
                _resource_test(item.strip(), session.site.settings.resources_available, words)
                for item in value.split(",")
            ]
            return lambda job: all(test(job) for test in tests)
        case "s":
            if not re.fullmatch(f"[{words.states}]+", value.upper()):
                raise RefusedError(
                    Fault.BAD_VALUE, f"{quoted(value)} is not some of {words.states}"
                )
            return lambda job: words.state_of(job) in value.upper()
        case "u":
            users = parse_users(value)
            return lambda job: job.owner.name in users
        case "q":
            name = queue_in(value, session.server_name)
            return _equals("spec.queue", session.site.queue(name).name) if name else lambda _: True
        case "P":
            return _equals("spec.project", value)
        case "h":
            return _equals("holds", parse_holds(value))
        case "r":
            return _equals("spec.rerunnable", parse_boolean(value))
        case _:
            return _equals("spec.name" if letter == "N" else "spec.account", value)


def _equals(field: str, wanted: object) -> Test:
    value_of = operator.attrgetter(field)
    return lambda job: bool(value_of(job) == wanted)


def _comparison(text: str) -> tuple[str, Callable[[Any, Any], bool], str]:
    found = _COMPARISON.fullmatch(text)
    if not found:
        return "", operator.eq, text
    return found[1].lower(), getattr(operator, (found[2] or "eq").lower()), found[3]


def _resource_test(text: str, countables: Collection[str], words: Vocabulary) -> Test:
    name, compare, operand = _comparison(text)
    if not name:
        raise RefusedError(Fault.BAD_VALUE, f"{quoted(text)} is not of the form mem.gt.4gb")
    spelt = canonical({"nodect": "procs", "ngpus": "gpus"}.get(name, name), operand, countables)

    def key(value: str) -> object:
        amount = magnitude(name, value)
        return value if amount is None else amount

    wanted = key(spelt)
    return lambda job: (
        (have := words.resource_list(job.resources).get(name)) is not None
        and compare(key(have), wanted)
    )
