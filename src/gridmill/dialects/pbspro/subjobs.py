"""`41[1-9:2].head`, which names several subjobs of an array."""

import re
from collections.abc import Awaitable, Callable
from typing import TypeVar

from gridmill.dialects.syntax import Arguments
from gridmill.dialects.torque.values import parse_array
from gridmill.model import limits
from gridmill.server.invocation import Invocation

_RANGE = re.compile(r"\s*([0-9]{1,15})\[([0-9]+[-,][-,:0-9]+)\](\S{0,300})\s*")
_MOST_SUBJOBS = 10_000
_Result = TypeVar("_Result")


def names_range(arguments: Arguments) -> bool:
    return any(map(_RANGE.fullmatch, arguments.operands))


def taking_ranges(
    run: Callable[[Invocation, Arguments], Awaitable[_Result]],
) -> Callable[[Invocation, Arguments], Awaitable[_Result]]:
    """Return a command that is given each subjob's id in the place of a range."""
    return lambda invocation, arguments: run(
        invocation, Arguments(arguments.options, _spelled_out(arguments.operands))
    )


def _spelled_out(operands: list[str]) -> list[str]:
    job_ids: list[str] = []
    for operand in operands:
        found = _RANGE.fullmatch(operand)
        if found and (indices := parse_array(found[2])[0]):
            limits.enforce(len(job_ids) + len(indices), _MOST_SUBJOBS, "subjobs")
            job_ids += (f"{found[1]}[{index}]{found[3]}" for index in indices)
        else:
            job_ids.append(operand)
    return job_ids
