"""Grid Engine's resources (`-l`), and how they map onto the model's, in both directions.

Memory and the site's countables are asked for per slot. `k`, `m`, `g` and `t` are powers of
1000, and their capitals powers of 1024.
"""

import re
from collections.abc import Container, Iterable
from fractions import Fraction
from math import ceil
from typing import NamedTuple

from gridmill.model import limits
from gridmill.model.errors import Fault, RefusedError, suggestion
from gridmill.model.job import Spec
from gridmill.model.resources import GRID_ENGINE_LIMITS, Resources, is_built_in, request_of
from gridmill.model.site import Site
from gridmill.model.text import quoted
from gridmill.model.units import (
    LARGEST_COUNT,
    format_duration,
    format_size,
    parse_boolean,
    parse_duration,
    parse_integer,
    parse_size,
)
from gridmill.scheduler.state import countables

MODEL_NAMES = {
    "h_rt": "walltime",
    "h_vmem": "pvmem",
    "mem_free": "pmem",
    "virtual_free": "pmem",
    "m_mem_free": "pmem",
    "h_rss": "pmem",
    "hostname": "host",
    "gpu": "gpus",
    "slots": "ncpus",
}
"""Where several mean the same, the first is the one that is shown."""
_ALIASES = {
    "a": "arch",
    "core": "m_core",
    "excl": "exclusive",
    "gpus": "gpu",
    "h": "hostname",
    "mf": "mem_free",
    "mfree": "m_mem_free",
    "mt": "mem_total",
    "ngpus": "gpu",
    "p": "num_proc",
    "q": "qname",
    "s": "slots",
    "sf": "swap_free",
    "socket": "m_socket",
    "st": "swap_total",
    "thread": "m_thread",
    "vf": "virtual_free",
    "vt": "virtual_total",
}
_TIMES = ("h_cpu", "s_cpu")
_IDLE_SIZES = ("mem_total", "swap_free", "swap_total", "virtual_total")
_IDLE_COUNTS = ("num_proc", "m_core", "m_socket", "m_thread")
IDLE = frozenset({*_IDLE_SIZES, *_IDLE_COUNTS, "arch"})
"""These are checked and kept with the job, but have no effect."""
NAMES = frozenset({*MODEL_NAMES, *GRID_ENGINE_LIMITS, *IDLE, "s_rt", "qname", "exclusive"})

_NUMBER = r"(?:[0-9]{1,19}(?:\.[0-9]{0,19})?|\.[0-9]{1,19})"
_TIME = re.compile(rf"{_NUMBER}|(?:{_NUMBER}?:){{2}}{_NUMBER}?")
_MEMORY = re.compile(rf"({_NUMBER})([kmgtKMGT]?)")
_LARGEST_BYTES = 2**60
_MOST_REQUESTS = 256


class Translation(NamedTuple):
    """What some requests come to. `hostname` and `qname` are patterns, and are left out."""

    resources: dict[str, str]
    warning_seconds: int
    idle: Resources


def seconds_of(text: str) -> int | None:
    """Read seconds or `h:m:s`. None is `INFINITY`."""
    if text.lower() == "infinity":
        return None
    if not _TIME.fullmatch(text) or text == "::":
        raise _bad(f"{quoted(text)} is not a time value; write seconds or HH:MM:SS")
    return parse_duration(text)


def bytes_of(text: str) -> int | None:
    """Read a size such as `4G` or `500m`. None is `INFINITY`."""
    if text.lower() == "infinity":
        return None
    if found := _MEMORY.fullmatch(text):
        base: int = 1024 if found[2].isupper() else 1000
        power = " kmgt".index(found[2].lower() or " ")
        size: int = ceil(Fraction(found[1]) * base**power)
        if size <= _LARGEST_BYTES:
            return size
    raise _bad(f"{quoted(text)} is not a memory value; write a number and K, M, G or T, such as 4G")


def format_bytes(size_bytes: int) -> str:
    """Return the size exactly, in the largest unit that divides it."""
    units = [(1024**power, unit) for power, unit in enumerate("KMGT", 1)]
    units += [(1000**power, unit) for power, unit in enumerate("kmgt", 1)]
    scale, unit = max((each for each in units if size_bytes % each[0] == 0), default=(1, ""))
    return f"{size_bytes // scale}{unit}" if size_bytes else "0"


def names_in(text: str) -> list[str]:
    """Return the names in the value of `-l`, without judging them."""
    return [_ALIASES.get(name, name) for name, _ in _items(text)]


def parse_requests(text: str, site: Site, known: Container[str] = ()) -> dict[str, str]:
    """Read `h_rt=1:00:00,mf=2G,fast`, and return the values by their full names.

    Looking a name up can take a pass over the nodes, which those that are `known` are spared.
    """
    requests: dict[str, str] = {}
    own = countables(site.settings)
    for written, value in _items(text):
        name = written if written in own else _ALIASES.get(written, written)
        if not any(name in names for names in (NAMES, own, known, requests)):
            _check_property(name, site)
        requests[name] = "true" if value is None else value
    limits.enforce(len(requests), _MOST_REQUESTS, "resources in one request")
    return requests


def translated(
    requests: dict[str, str], site: Site, slots: int, notify_seconds: int
) -> Translation:
    """Return the model's resources for a job of so many slots, other than the slots themselves."""
    amounts: dict[str, int] = {}
    resources, idle, features, warning_seconds = {}, [], [], 0
    own = countables(site.settings)
    for name, text in requests.items():
        try:
            limits.enforce(len(text), limits.PATH_BYTES, "characters in one resource")
            if name in GRID_ENGINE_LIMITS and (limit := limit_of(name, text)):
                resources[name] = limit
            if name in own:
                resources[name] = str(min(parse_integer(text) * slots, LARGEST_COUNT))
            elif name in IDLE:
                _check_idle(name, text)
                idle.append((name, text))
            elif name == "s_rt":
                warning_seconds = _limit_seconds(text)
            elif name in MODEL_NAMES and name != "hostname":
                amount = _amount(name, text)
                amounts[MODEL_NAMES[name]] = max(amount, amounts.get(MODEL_NAMES[name], 0))
            elif name == "exclusive":
                resources["naccesspolicy"] = "singlejob" if parse_boolean(text) else "shared"
            elif name not in NAMES:
                features.append(name) if parse_boolean(text) else idle.append((name, text))
        except RefusedError as error:
            raise _bad(f'attribute "{name}": {error}') from None
    if warning_seconds:
        soft_end = min(warning_seconds + notify_seconds, LARGEST_COUNT)
        amounts["walltime"] = min(amounts.get("walltime") or soft_end, soft_end)
    spellers = {"walltime": format_duration, "pmem": format_size, "pvmem": format_size}
    resources |= {name: spellers.get(name, str)(each) for name, each in amounts.items() if each}
    if features:
        resources["feature"] = ":".join(sorted(features))
    return Translation(resources, warning_seconds, tuple(sorted(idle)))


def limit_of(name: str, text: str) -> str | None:
    """Return one of `GRID_ENGINE_LIMITS` as the model spells it. None is no limit."""
    if name in _TIMES:
        seconds = _limit_seconds(text)
        return format_duration(seconds) if seconds else None
    size_bytes = bytes_of(text) if name.endswith("core") else _amount(name, text) or None
    return None if size_bytes is None else format_size(size_bytes)


def shown_limit(name: str, value: str) -> str:
    return str(parse_duration(value)) if name in _TIMES else format_bytes(parse_size(value))


def slots_in(requests: dict[str, str]) -> int:
    """Return the slots of a job that has no parallel environment."""
    return max(_amount("slots", requests.get("slots", "1")), 1)


def requests_of(resources: Resources) -> list[tuple[str, str]]:
    """Return any job's resources as Grid Engine shows them. Its slots are not among them."""
    asked, request = dict(resources), request_of(resources)
    shown = []
    if request.walltime_seconds:
        shown.append(("h_rt", str(request.walltime_seconds)))
    for name, per_slot, per_job in (("h_vmem", "pvmem", "vmem"), ("mem_free", "pmem", "mem")):
        share = -(-parse_size(asked.get(per_job, "0")) // request.slots)
        if size_bytes := max(share, parse_size(asked.get(per_slot, "0"))):
            shown.append((name, format_bytes(size_bytes)))
    shown += [
        (name, shown_limit(name, asked[name])) for name in GRID_ENGINE_LIMITS if name in asked
    ]
    if "host" in asked:
        shown.append(("hostname", asked["host"]))
    if request.gpus:
        shown.append(("gpu", str(request.gpus // max(request.nodes, 1))))
    if request.exclusive:
        shown.append(("exclusive", "true"))
    shown += [(name, "true") for name in asked.get("feature", "").split(":") if name]
    counts = ((name, int(value)) for name, value in resources if not is_built_in(name))
    return shown + [(name, str(-(-count // request.slots))) for name, count in counts]


def hard_requests(spec: Spec) -> list[tuple[str, str]]:
    """Return a job's `hard resource_list`."""
    soft = dict(spec.soft_requests)
    shown = [each for each in requests_of(spec.resources) if each[0] not in soft]
    if spec.warning_seconds:
        shown.append(("s_rt", str(spec.warning_seconds)))
    return [*shown, *spec.idle_requests]


def _items(text: str) -> Iterable[tuple[str, str | None]]:
    for item in text.replace(",", " ").split():
        name, equals, value = item.partition("=")
        yield name, value if equals else None


def _check_property(name: str, site: Site) -> None:
    if not any(name in node.properties for node in site.nodes.values()):
        hint = suggestion(name, [*NAMES, *countables(site.settings)], 0.75)
        raise RefusedError(Fault.UNKNOWN_RESOURCE, f'unknown resource "{name[:80]}"{hint}')


def _amount(name: str, text: str) -> int:
    """0 is no limit, or no need."""
    if name == "h_rt":
        return _limit_seconds(text)
    if name in ("gpu", "slots"):
        return 1 if text == "true" else parse_integer(text)
    size_bytes = bytes_of(text) or 0
    if text[-1].isdigit() and 0 < size_bytes < limits.KIB:
        raise _bad(f"{text} would be bytes; did you mean {text}G?")
    return size_bytes


def _limit_seconds(text: str) -> int:
    seconds = seconds_of(text)
    if seconds == 0:
        raise _bad("no job can run in 0 seconds; leave the limit out")
    return seconds or 0


def _check_idle(name: str, text: str) -> None:
    if name in _IDLE_SIZES:
        bytes_of(text)
    elif name in _IDLE_COUNTS:
        parse_integer(text)
    elif not text.isprintable():
        raise _bad(f"{quoted(text)} has a control character")


def _bad(detail: str) -> RefusedError:
    return RefusedError(Fault.BAD_ATTRIBUTE, detail)
