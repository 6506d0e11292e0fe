"""A queue has one set of rules. One whose rules differ by host becomes a queue for each set."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from gridmill.dialects.gridengine.config.dump import Record
from gridmill.dialects.gridengine.config.kind import GUARDS, Note, joined
from gridmill.dialects.gridengine.config.queues import EFFECTIVE, values_by_node
from gridmill.dialects.gridengine.config.records import NONE, Entry, by_host
from gridmill.model.configuration import items_of
from gridmill.model.site import Site


class Part(NamedTuple):
    nodes: list[str]
    rules: list[Entry]

    @property
    def is_restricted(self) -> bool:
        return any(key == "user_lists" and items_of(value) for _, key, value in self.rules)


def parts_of(
    site: Site, queue: Record, nodes: list[str], hosts: Mapping[str, Record], note: Note
) -> list[Part]:
    """Group a queue's nodes by the rules that hold on them, the hosts' own access lists included.

    Those that are for some users only come first, so that their users' jobs go there.
    """
    given = [entry for entry in queue.entries if entry.key in EFFECTIVE]
    given += [Entry(queue.line, key, NONE) for key in GUARDS if key not in (e.key for e in given)]
    columns = [values_by_node(site, nodes, entry.value) for entry in given]
    groups: defaultdict[tuple[Entry, ...], list[str]] = defaultdict(list)
    for node in nodes:
        rules = [e._replace(value=column[node]) for e, column in zip(given, columns, strict=True)]
        combined = [_on_host(rule, hosts.get(node)) for rule in rules]
        if None in combined:
            note(f"{node} is left out: it and the queue have different user_lists")
        else:
            groups[tuple(filter(None, combined))].append(node)
    parts = [Part(members, list(rules)) for rules, members in groups.items()]
    usual = Part([], [entry._replace(value=by_host(entry.value).default) for entry in given])
    return sorted(parts, key=lambda part: (not part.is_restricted, -len(part.nodes))) or [usual]


def _on_host(rule: Entry, host: Record | None) -> Entry | None:
    """Return None if a user would have to be in two lists at once, which no queue can ask."""
    own = items_of(host.entry(rule.key, NONE).value) if host and rule.key in GUARDS else []
    if not own:
        return rule
    names = items_of(rule.value)
    if rule.key == "xuser_lists" or not names:
        return rule._replace(value=joined(dict.fromkeys([*names, *own])))
    narrower = min(names, own, key=len)
    return rule._replace(value=joined(narrower)) if set(narrower) <= {*names} & {*own} else None
