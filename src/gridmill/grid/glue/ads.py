"""What the joins of both schemas make."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from sys import intern
from typing import NamedTuple

from gridmill.grid.classad.values import Value
from gridmill.grid.glue.directory import Item
from gridmill.grid.glue.schema import ACCESS_RULES, CE_ID

CE_ID_FORM = re.compile(r"([^:/]+:[0-9]+/[^-]+-([^-]+))-(.+)")
"""`host:port/service-lrms-queue`."""


class CeAd(NamedTuple):
    """A CE as some VOs see it, in layers of which the later ones win."""

    queue: Mapping[str, Value]
    hardware: Mapping[str, Value]
    view: Mapping[str, Value]

    @property
    def ce(self) -> str:
        return str(self.queue[CE_ID])

    @property
    def rules(self) -> Value:
        return self.view.get(ACCESS_RULES, self.queue.get(ACCESS_RULES, ()))


def named_by(ce: str) -> dict[str, Value]:
    """Return the attributes that gLite derived from a CE's id."""
    values: dict[str, Value] = {CE_ID: ce, "ceid": ce}
    if parts := CE_ID_FORM.fullmatch(ce):
        values["globusresourcecontactstring"] = intern(parts[1])
        values["lrmstype"], values["queuename"] = intern(parts[2]), intern(parts[3])
    return values


def grouped(items: Iterable[Item], ids: Callable[[Item], Iterable[str]]) -> dict[str, list[Item]]:
    """Return the items that refer to each id."""
    groups = defaultdict(list)
    for item in items:
        for each in ids(item):
            groups[each].append(item)
    return dict(groups)


def by_path(items: Iterable[Item]) -> dict[str, list[Item]]:
    """Return the items under each entry, by its `own_path`."""
    return grouped(items, lambda item: [item.path])


def by_parent(items: Iterable[Item], parent_key: str) -> dict[str, list[Item]]:
    """Return the items under each entry of a class, by its id in lower case."""
    return grouped(
        items, lambda item: [item.parent.value.lower()] if item.parent.key == parent_key else []
    )
