"""Job ids: `41.head` is a job, `41[].head` an array and `41[3].head` one of its tasks."""

import re
from typing import NamedTuple

from gridmill.model.errors import Fault, RefusedError
from gridmill.model.text import quoted

WHOLE = -1
"""The task index of something that is not a task: a plain job, or an array as a whole."""

_JOB_ID = re.compile(r"([0-9]{1,15})(?:\[([0-9]{0,10})\])?(?:\.([^@\s]+))?(?:@(\S*))?")
_TASK = re.compile(r"[0-9]{1,10}")


class JobKey(NamedTuple):
    number: int
    task: int = WHOLE


def format_id(key: JobKey, server: str, *, array: bool = False) -> str:
    number, task = key
    if task != WHOLE:
        return f"{number}[{task}].{server}"
    return f"{number}[].{server}" if array else f"{number}.{server}"


def parse_id(text: str, server: str) -> JobKey:
    """Read an id as loosely as clients write it: the brackets and the server are optional.

    `41.3` is Grid Engine's way to write `41[3]`.
    """
    found = _JOB_ID.fullmatch(text.strip())
    if not found:
        raise RefusedError(Fault.UNKNOWN_JOB, f"{quoted(text)} is not a job id such as 41.{server}")
    number, task, *servers = found.groups()
    if task is None and servers[0] != server and _TASK.fullmatch(servers[0] or ""):
        task = servers.pop(0)
    if not all(names_host(name, server) for name in servers if name):
        raise RefusedError(Fault.UNKNOWN_JOB, f"{quoted(text)} belongs to another server")
    return JobKey(int(number), int(task) if task else WHOLE)


def is_jdl_id(text: str) -> bool:
    """Tell a broker's id, which is a URL, from a server's."""
    return "://" in text


def names_host(name: str, host: str) -> bool:
    """Tell whether `name` means `host`, with or without its domain."""
    return name.partition(".")[0].lower() in (host.partition(".")[0].lower(), "localhost")
