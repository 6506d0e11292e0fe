"""Torque's nodes file: `n01 np=16 gpus=2 fast bigmem`, one node or range of nodes to a line."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from gridmill.dialects.lines import settings_in, uncommented
from gridmill.dialects.torque.config import fields
from gridmill.model import limits
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.site import Declaration
from gridmill.model.text import quoted

_RANGE = re.compile(r"([^\[]*)\[([0-9]{1,9})-([0-9]{1,9})\]([^\[]*)")
_MOST_NODES = 20_000


class NodesFile(NamedTuple):
    nodes: dict[str, Declaration]
    unhonoured: list[tuple[int, str]]
    errors: list[tuple[int, str]]


def parse_nodes_file(text: str) -> NodesFile:
    found = NodesFile({}, [], [])
    for number, words in enumerate(map(settings_in, uncommented(text)), 1):
        if not words:
            continue
        try:
            declaration, ignored = _declaration(words[1:])
            for name in _names(words[0]):
                if name in found.nodes:
                    raise RefusedError(Fault.BAD_VALUE, f"{name} is listed twice")
                limits.enforce(len(found.nodes) + 1, _MOST_NODES, "nodes")
                found.nodes[name] = declaration
        except RefusedError as error:
            found.errors.append((number, error.detail))
        else:
            found.unhonoured.extend((number, f"{quoted(word)} has no effect") for word in ignored)
    return found


def _names(word: str) -> Iterator[str]:
    word = word.removesuffix(":ts")
    if found := _RANGE.fullmatch(word):
        before, first, last, after = found.groups()
        if int(first) > int(last):
            raise RefusedError(Fault.BAD_VALUE, f"the range in {quoted(word)} runs backwards")
        for index in range(int(first), int(last) + 1):
            yield fields.node_label(f"{before}{index:0{len(first)}}{after}")
    else:
        yield fields.node_label(word)


def _declaration(words: list[str]) -> tuple[Declaration, list[str]]:
    counts, properties, ignored = {"np": 1, "gpus": 0}, list[str](), []
    for word in words:
        name, equals, value = word.partition("=")
        if not equals or name.lower() == "properties":
            properties += map(fields.node_label, filter(None, (value or name).split(",")))
        elif name.lower() in counts:
            counts[name.lower()] = fields.NODE[name.lower()].parse(value)
        else:
            ignored.append(word)
    return Declaration(counts["np"], counts["gpus"], tuple(dict.fromkeys(properties))), ignored
