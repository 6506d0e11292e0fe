"""The options of `pbsdsh`. It reads them itself, since a job must not depend on the server."""

from typing import NamedTuple

from gridmill.dialects.syntax import Arguments, Option, Syntax
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.text import host_named, quoted

SYNTAX = Syntax(
    "pbsdsh",
    "[--] program [argument...]",
    "Inside a job, run a copy of a program for each line of the node file, on that host. "
    "The exit status is that of the first copy that fails.",
    [
        Option("c", "COPIES", "only on the first so many slots"),
        Option("e", "NAME[=VALUE],...", "variables for the tasks"),
        Option("E", "", "pass on the whole environment"),
        Option("h", "HOST", "one copy, on this host"),
        Option("n", "INDEX", "one copy, on this slot; the first is 0"),
        Option("o", "", "send the tasks' output to that of pbsdsh, as by default"),
        Option("s", "", "one after the other"),
        Option("u", "", "one copy on each host"),
        Option("v", "", "report every task's exit status, and not only failures"),
    ],
)
SYNTAX.operands_end_options = True
_FIRST_TASK_NUMBER = 2
"""The script is the first task."""
_LONGEST_NUMBER = 20


class Slot(NamedTuple):
    number: int
    host: str


def chosen_slots(arguments: Arguments, hosts: list[str]) -> list[Slot]:
    """`hosts` are the lines of the node file."""
    if len({letter for letter, _ in arguments.options} & set("chn")) > 1:
        raise RefusedError(Fault.USAGE, "only one of -c, -h and -n can be given")
    slots = [Slot(*each) for each in enumerate(hosts)]
    if arguments.has("u"):
        slots = sorted({slot.host: slot for slot in reversed(slots)}.values())
    if (host := arguments.get("h")) is not None:
        if (named := host_named(host, hosts)) is None:
            raise RefusedError(Fault.BAD_VALUE, f"the job has no slot on {quoted(host)}")
        return [Slot(hosts.index(named), named)]
    if (index := arguments.get("n")) is not None:
        return [slots[_number("n", index, 0, len(slots) - 1)]]
    if (copies := arguments.get("c")) is not None:
        return slots[: _number("c", copies, 1, len(slots))]
    return slots


def task_variables(slot: Slot) -> list[bytes]:
    return [
        b"PBS_VNODENUM=%d" % slot.number,
        b"PBS_TASKNUM=%d" % (_FIRST_TASK_NUMBER + slot.number),
    ]


def _number(letter: str, text: str, lowest: int, highest: int) -> int:
    is_number = text.isascii() and text.isdigit() and len(text) <= _LONGEST_NUMBER
    if not (is_number and lowest <= int(text) <= highest):
        raise RefusedError(
            Fault.BAD_VALUE,
            f"in this job -{letter} takes {lowest} to {highest}, not {quoted(text)}",
        )
    return int(text)
