"""The items of `execd_params` that have an effect: exempt programs, and limits for every job.

What is stored may predate these rules. So reading passes over a value that `check` would refuse.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from msgspec import Struct

from gridmill.model import limits
from gridmill.model.budget import Rlimit
from gridmill.model.chunks import parse_memory
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.text import quoted
from gridmill.model.units import parse_integer, parse_size

LAUNCHERS = ("qrsh", "pbsdsh", "pbs_tmrsh")
"""gridmill's own, which are exempt without being listed."""
_RLIMITS = {
    "DESCRIPTORS": "NOFILE",
    "MAXPROC": "NPROC",
    "MEMORYLOCKED": "MEMLOCK",
}


class Exemptions(Struct, frozen=True, omit_defaults=True):
    programs: tuple[str, ...] = ()
    allowance_bytes: int = 4 * 1024 * limits.MIB
    """For each job on each host. What its exempt programs use beyond this counts after all."""


def check(parameters: Mapping[str, str]) -> None:
    for key in parameters.keys() & _READERS.keys():
        try:
            _READERS[key](parameters[key])
        except RefusedError as error:
            raise RefusedError(error.fault, f"{key}: {error}") from None


def without_effect(parameters: Mapping[str, str]) -> list[str]:
    return [key for key in parameters if key not in _READERS]


def exemptions_of(parameters: Mapping[str, str]) -> Exemptions:
    values = _values(parameters)
    allowance_bytes = values.get("EXEMPT_MEMORY", Exemptions().allowance_bytes)
    return Exemptions(values.get("EXEMPT_PROGRAMS", ()), allowance_bytes)


def rlimits_of(parameters: Mapping[str, str]) -> tuple[Rlimit, ...]:
    """As in Grid Engine, giving one of a pair sets both."""
    values = _values(parameters)
    pairs = (
        (name, values.get(f"S_{key}"), values.get(f"H_{key}")) for key, name in _RLIMITS.items()
    )
    return tuple(
        Rlimit(name, hard if soft is None else soft, soft if hard is None else hard)
        for name, soft, hard in pairs
        if (soft, hard) != (None, None)
    )


def _values(parameters: Mapping[str, str]) -> dict[str, Any]:
    values = {}
    for key in parameters.keys() & _READERS.keys():
        with suppress(RefusedError):
            values[key] = _READERS[key](parameters[key])
    return values


def _programs(text: str) -> tuple[str, ...]:
    limits.enforce(text.count(":") + 1, limits.EXEMPT_PROGRAMS, "programs")
    paths = [path for path in text.split(":") if path not in ("", "none", "NONE", *LAUNCHERS)]
    for path in paths:
        limits.enforce(len(path), limits.PATH_BYTES, "characters in a path")
        if not (path.startswith("/") and path.isprintable()):
            raise RefusedError(
                Fault.BAD_VALUE,
                f"{quoted(path)} is not an absolute path; write /path/one:/path/two",
            )
    return tuple(dict.fromkeys(paths))


def _or_infinity(read: Callable[[str], int]) -> Callable[[str], int]:
    return lambda text: -1 if text.lower() in ("infinity", "unlimited") else read(text)


_READERS: Mapping[str, Callable[[str], object]] = {
    "EXEMPT_PROGRAMS": _programs,
    "EXEMPT_MEMORY": parse_memory,
    **{
        f"{half}_{key}": _or_infinity(parse_size if key == "MEMORYLOCKED" else parse_integer)
        for key in _RLIMITS
        for half in "SH"
    },
}
