"""Resource quota sets, as far as they limit the slots of each user or of a queue.

In a set the first rule that matches a job decides. All the sets apply, so the lowest limit wins.
"""

import re
from collections.abc import Collection, Mapping
from operator import itemgetter
from typing import NamedTuple

from msgspec.structs import replace

from gridmill.dialects.gridengine.config import values
from gridmill.dialects.gridengine.config.dump import Record
from gridmill.dialects.gridengine.config.kind import Findings, put
from gridmill.dialects.gridengine.config.queues import with_queue
from gridmill.dialects.gridengine.config.records import NONE
from gridmill.model.configuration import items_of
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.settings import UNNAMED, soft_and_hard
from gridmill.model.site import Site
from gridmill.model.text import quoted

_KEYS = ("name", "description", "enabled", "limit", "}")
_OTHERS = "*"
_IDLE_TAG = re.compile(r"(?<!\S)(?:name \S+|(?:users|queues|hosts) \*) ")
_RULE = re.compile(r"(users|queues) (\{[^\s{}]+\}|[^\s{},@*]+) to slots=([1-9][0-9]{0,8})")
_PLAIN_NAME = re.compile(r"\w(?:[\w.$-]{0,254}[\w$])?")


class Quota(NamedTuple):
    kind: str
    """`users` or `queues`."""
    slots: dict[str, int]
    """For each of them."""


def sets_of(site: Site) -> dict[str, str]:
    """Return the text of each set that says what the site enforces."""
    own = site.settings.users.max_slots
    named = {name: soft_and_hard(own[name])[1] for name in sorted(own) if name != UNNAMED}
    users = {name: slots or values.UNLIMITED_SLOTS for name, slots in named.items()}
    if usual := soft_and_hard(own.get(UNNAMED, ""))[1]:
        users["{*}"] = usual
    queues = {
        name: queue.max_slots
        for name, queue in sorted(site.queues.items())
        if queue.max_slots and not queue.routes
    }
    sets = {"queue_slots": Quota("queues", queues), "user_slots": Quota("users", users)}
    return {name: _text(name, quota) for name, quota in sets.items() if quota.slots}


def _text(name: str, quota: Quota) -> str:
    lines = [("name", name), ("description", NONE), ("enabled", "TRUE")]
    lines += [("limit", f"{quota.kind} {each} to slots={n}") for each, n in quota.slots.items()]
    return "{\n" + "".join(f"   {key:12} {value}\n" for key, value in lines) + "}\n"


def quota_of(site: Site, record: Record, findings: Findings) -> Quota:
    """Read a set up to its first rule that has no counterpart, which could hide the later ones."""
    quota = Quota("", {})
    if stray := next((entry for entry in record.entries if entry.key not in _KEYS), None):
        problem = f"{quoted(stray.key)} is in a quota set, which has only: {' '.join(_KEYS)}"
        findings.errors.append((stray.line, RefusedError(Fault.BAD_VALUE, problem)))
        return quota
    if record.entry("enabled", "false").value.lower() not in ("true", "1"):
        findings.noter(record.line)(f"the quota set {record.name} is not enabled, and is not kept")
        return quota
    for line, _, text in (entry for entry in record.entries if entry.key == "limit"):
        found = _RULE.fullmatch(_IDLE_TAG.sub("", text))
        names = _names(site, found[1], found[2]) if found else None
        if not found or names is None or quota.kind not in ("", found[1]):
            findings.noter(line)(
                "a quota set is not kept from this rule on: it can limit only the slots of each "
                "user, or of each queue"
            )
            break
        if _OTHERS not in quota.slots:
            quota = Quota(found[1], quota.slots)
            for name in names:
                quota.slots.setdefault(name, int(found[3]))
    return quota


def _names(site: Site, kind: str, scope: str) -> list[str] | None:
    """Return the users or queues that a rule limits one by one, if all can be."""
    items = items_of(scope.strip("{}"))
    if kind == "queues":
        running = {name for name, queue in site.queues.items() if not queue.routes}
        return sorted(running) if items == ["*"] else items if running.issuperset(items) else None
    if items == ["*"]:
        return [_OTHERS]
    lists = site.settings.access_lists
    names = [
        name
        for item in items
        for name in (items_of(lists.get(item[1:], item)) if item[0] == "@" else [item])
    ]
    return names if all(map(_PLAIN_NAME.fullmatch, names)) and UNNAMED not in names else None


def with_quotas(site: Site, quotas: Collection[Quota], held: Mapping[str, int]) -> Site:
    """`held` has the queues that their own `slots` already hold to a total."""
    users = _lowest([each.slots for each in quotas if each.kind == "users"])
    terms = site.settings.users
    own = {
        UNNAMED if name == _OTHERS else name: str(0 if slots == values.UNLIMITED_SLOTS else slots)
        for name, slots in users.items()
    }
    terms = replace(terms, max_slots=terms.max_slots | own)
    site = replace(site, settings=replace(site.settings, users=terms))
    queues = _lowest([each.slots for each in quotas if each.kind == "queues"])
    for name, slots in queues.items():
        most = min(slots, held.get(name) or slots)
        site = with_queue(site, put(site.queues[name], "max_slots", str(most)))
    return site


def _lowest(sets: list[dict[str, int]]) -> dict[str, int]:
    """A name that a set leaves out has that set's limit for all others."""
    lowest: dict[str, int] = {}
    for slots in sets:
        for name, count in slots.items():
            lowest[name] = min(count, lowest.get(name, count))
    general = sorted((each for each in sets if _OTHERS in each), key=itemgetter(_OTHERS))
    for name, count in lowest.items():
        usual = next((each[_OTHERS] for each in general if name not in each), count)
        lowest[name] = min(count, usual)
    return lowest
