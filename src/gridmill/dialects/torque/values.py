"""The small languages in the values of Torque's options."""

import re
from collections.abc import Collection

from gridmill.dialects.joboptions import Form
from gridmill.dialects.values import parse_span
from gridmill.model import limits
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.indices import IndexSet
from gridmill.model.resources import Resources, canonical
from gridmill.model.text import quoted

_LIMIT = re.compile(r"[0-9]{1,9}")
_GENERIC = re.compile(r"(\w+)(?:[:+]([0-9]+))?")
_GPU_MODES = ("default", "exclusive_process", "exclusive_thread", "reseterr", "shared")


def parse_resources(text: str, countables: Collection[str] = ()) -> Resources:
    """Read `-l`. Maui's `gres=NAME:N` and `software=NAME+N` ask for what the site has defined."""
    resources = []
    for item in filter(None, map(str.strip, text.split(","))):
        name, _, value = (part.strip() for part in item.partition("="))
        name = "gpus" if name.lower() == "ngpus" else name.lower()
        generic = _GENERIC.fullmatch(value.lower()) if name in ("gres", "software") else None
        if generic and (generic[1] in countables or generic[1] == "gpus"):
            name, value = generic[1], generic[2] or "1"
        resources.append((name, canonical(name, value, countables)))
    return tuple(resources)


def without_gpu_modes(asked: Resources, form: Form) -> Resources:
    """In `nodes=1:gpus=2:shared` the last word is a mode for the GPUs, unless a node has it."""

    def kept(part: str) -> str:
        if "gpus=" not in part.lower():
            return part
        first, *words = part.split(":")
        modes = [mode for mode in _GPU_MODES if mode in words and not form.is_label(mode)]
        form.draft.notices += [f"the GPU mode {mode} has no effect" for mode in modes]
        return ":".join([first, *(word for word in words if word not in modes)])

    return tuple(
        (name, "+".join(map(kept, value.split("+"))) if name == "nodes" else value)
        for name, value in asked
    )


def parse_array(text: str) -> tuple[IndexSet | None, int | None]:
    """Read `1,10,50-100:5%4` as indices and a limit on running tasks; either may be missing."""
    spans, percent, limit = text.replace(" ", "").partition("%")
    if not (spans or percent) or (percent and not (_LIMIT.fullmatch(limit) and int(limit))):
        raise _bad_array(text)
    ranges = []
    for part in spans.split(",") if spans else ():
        span = parse_span(part)
        if not (span and span[0] <= span[1] <= limits.ARRAY_INDEX):
            raise _bad_array(part)
        first, last, step = span
        ranges.append(range(first, last + 1, step))
    if sum(map(len, ranges)) > limits.ARRAY_TASKS:
        raise RefusedError(Fault.BAD_ARRAY, f"over the limit of {limits.ARRAY_TASKS:,} tasks")
    return IndexSet.of(ranges) or None, int(limit) if percent else None


def _bad_array(text: str) -> RefusedError:
    return RefusedError(
        Fault.BAD_ARRAY,
        f"{quoted(text)} is not a range such as 0-99, 1,5,10-20, 0-99:2 or 1-300%5, "
        f"with indices up to {limits.ARRAY_INDEX}",
    )


def parse_users(text: str) -> set[str]:
    """Read `ana,ben@host` as the users' names."""
    return {entry.partition("@")[0].strip() for entry in text.split(",")}
