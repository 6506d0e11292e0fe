"""Taking over a Grid Engine site from what `qconf` prints of it, in whatever order."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from msgspec.structs import replace

from gridmill.dialects.gridengine.config import complexes, dump, queues, quotas, scheduler, users
from gridmill.dialects.gridengine.config.configurations import CONFIGURATIONS
from gridmill.dialects.gridengine.config.dump import Record
from gridmill.dialects.gridengine.config.environments import ENVIRONMENTS
from gridmill.dialects.gridengine.config.hosts import (
    GLOBAL,
    HOST_GROUPS,
    HOSTS,
    amounts_of,
    nodes_in,
)
from gridmill.dialects.gridengine.config.kind import GUARDS, Findings, Kind, Note, joined, put
from gridmill.dialects.gridengine.config.queues import QUEUES, with_queue
from gridmill.dialects.gridengine.config.records import HEADING, NONE, Entry, by_host
from gridmill.dialects.gridengine.config.routes import router_to, with_default_queue
from gridmill.dialects.gridengine.config.splitting import parts_of
from gridmill.dialects.torque.config.fields import QUEUE_NAME_CHARACTERS, node_label, queue_name
from gridmill.model import limits
from gridmill.model.configuration import items_of
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.site import Node, Site
from gridmill.model.text import quoted
from gridmill.model.units import parse_integer
from gridmill.scheduler.state import countables

_OF_NODES = ("slots", "complex_values")
"""A queue's keys that become its nodes' attributes."""


class Remark(NamedTuple):
    file: str
    line: int
    text: str


class Adopter:
    """Reading the same files twice gives the same site."""

    def __init__(self, site: Site) -> None:
        self.site = site
        self.errors: list[Remark] = []
        self._notes: defaultdict[str, list[tuple[str, int]]] = defaultdict(list)
        self._records: defaultdict[str, dict[str, Record]] = defaultdict(dict)
        self._hosts: dict[str, Record] = {}
        self._slots: dict[str, dict[str, int]] = {}
        """By queue and node."""
        self._amounts: defaultdict[str, dict[str, str]] = defaultdict(dict)
        """By node: the `complex_values` of its queues."""
        self._sources: dict[str, Record] = {}
        """Of each queue that runs jobs, and of each node."""
        self._ranks: dict[str, tuple[bool, int, str]] = {}

    @property
    def is_empty(self) -> bool:
        return not (self._notes or any(self._records.values()))

    @property
    def queue_names(self) -> set[str]:
        return set(self._records["qname"])

    @property
    def notes(self) -> list[Remark]:
        """What holds for a thousand hosts is said once."""
        return sorted(
            Remark(*first, f"{text} (and in {len(more)} more)" if more else text)
            for text, places in self._notes.items()
            for first, *more in [sorted(set(places))]
        )

    def read(self, file: str, text: str) -> None:
        for record in dump.records_in(file, text):
            if record.kind == dump.UNKNOWN:
                problem = f"{quoted(record.name)} starts nothing that qconf prints"
                self.errors.append(Remark(file, record.line, problem))
                return
            if record.kind in dump.UNSUPPORTED:
                self._noter(record)(f"{dump.UNSUPPORTED[record.kind]} has no counterpart")
                continue
            first = self._records[record.kind].setdefault(record.name, record)
            if [each[1:] for each in first.entries] != [each[1:] for each in record.entries]:
                problem = f"{quoted(record.name)} differs from that at {first.file}:{first.line}"
                self.errors.append(Remark(file, record.line, problem))

    def adopt(self, site: Site) -> None:
        """Define each thing that has been read, after those that it can refer to."""
        self.site, records = site, self._records
        self._define(users.ACCESS_LISTS, records[dump.ACCESS_LIST].values())
        for record in records[dump.COMPLEXES].values():
            with self._reading(record) as findings:
                self.site = complexes.loaded(self.site, record.entries, findings)
        self._add_nodes()
        self._define(HOST_GROUPS, self._host_groups())
        self._define(ENVIRONMENTS, records["pe_name"].values())
        self._configure(records[HEADING])
        for record in records["qname"].values():
            with self._reading(record):
                self._add_queue(record)
        self._equip_nodes()
        for name, slots in self._slots.items():
            with self._reading(record := self._sources[name]):
                note = self._noter(record, record.entry("slots", "").line)
                queue = queues.confined(self.site, self.site.queues[name], slots, note)
                self.site = with_queue(self.site, queue)
        self._add_quotas()
        for record in records[dump.SCHEDULER].values():
            with self._reading(record, record.entry("maxujobs", "").line) as findings:
                self.site = scheduler.loaded(self.site, record, findings)
        for attribute in dump.LISTED:
            self._add_listed(attribute)
        self._choose_default_queue()

    def _add_quotas(self) -> None:
        found = []
        for record in self._records[dump.QUOTAS].values():
            with self._reading(record) as findings:
                found.append(quotas.quota_of(self.site, record, findings))
        held = {name: self.site.queues[name].max_slots for name in self._slots}
        self.site = quotas.with_quotas(self.site, found, held)

    def _add_listed(self, attribute: str) -> None:
        """Each line is checked by itself, and then all are added at once, in linear time."""
        blank, checked = Site(self.site.name), list[str]()
        for record in self._records[attribute].values():
            with self._reading(record):
                names = [name for name in items_of(record.name) if name != "root"]
                users.with_listed(blank, attribute, names)
                checked += names
        if checked:
            self.site = users.with_listed(self.site, attribute, checked)

    def _choose_default_queue(self) -> None:
        names = sorted(self._ranks, key=self._ranks.__getitem__)
        if names:
            note = self._noter(self._records["qname"][names[0]])
            self.site = with_default_queue(self.site, names, note)

    def _noter(self, record: Record, line: int = 0) -> Note:
        return lambda text: self._notes[text].append((record.file, line or record.line))

    @contextmanager
    def _reading(self, record: Record, line: int = 0) -> Iterator[Findings]:
        """Note what is found in a record. Other forks' keys are unknown here, but no errors."""
        findings = Findings()
        try:
            yield findings
        except RefusedError as error:
            findings.errors.append((line, error))
        for at, text in findings.notes:
            self._noter(record, at)(text)
        for at, refusal in findings.errors:
            if refusal.fault is Fault.UNKNOWN_ATTRIBUTE:
                self._noter(record, at)(refusal.detail)
            else:
                self.errors.append(Remark(record.file, at or record.line, refusal.detail))

    def _define(self, kind: Kind, records: Iterable[Record]) -> None:
        for record in records:
            with self._reading(record) as findings:
                # Others name it, even if it cannot be read.
                self.site = kind.created(self.site, record.name)
                self.site = kind.loaded(self.site, record.name, record.entries, findings)

    def _configure(self, records: dict[str, Record]) -> None:
        """Each host's entries are read by themselves, so that thousands take linear time."""
        self._define(CONFIGURATIONS, [each for each in records.values() if each.name == GLOBAL])
        settings, hosts = self.site.settings, records.keys() - {GLOBAL}
        entries = {
            key: value
            for key, value in settings.configuration.items()
            if key.partition("@")[2] not in hosts
        }
        blank = Site(self.site.name)
        for name in sorted(hosts):
            with self._reading(records[name]) as findings:
                alone = CONFIGURATIONS.created(blank, name)
                alone = CONFIGURATIONS.loaded(alone, name, records[name].entries, findings)
                entries |= alone.settings.configuration
        self.site = replace(self.site, settings=replace(settings, configuration=entries))

    def _add_nodes(self) -> None:
        """As in Grid Engine, to name a host in a list is to make it an execution host."""
        nodes = dict(self.site.nodes)
        by_short_name = {name.partition(".")[0]: name for name in nodes}
        for kind in ("hostname", "group_name", "qname"):
            for record in self._records[kind].values():
                line, _, hostlist = record.entry("hostlist", record.name * (kind == "hostname"))
                with self._reading(record, line):
                    for host in items_of(hostlist):
                        if host.startswith("@") or host == GLOBAL:
                            continue
                        short = node_label(host).partition(".")[0]
                        known = by_short_name.setdefault(short, host)
                        name = known if short in (host, known) else host
                        nodes.setdefault(name, Node(name=name))
                        self._sources.setdefault(f"node {name}", record)
                        if kind == "hostname":
                            self._hosts[name] = record
        self.site = replace(self.site, nodes=nodes)

    def _host_groups(self) -> list[Record]:
        groups = self._records["group_name"]
        graph = {
            name: groups.keys() & items_of(record.entry("hostlist", NONE).value)
            for name, record in groups.items()
        }
        try:
            return [groups[name] for name in TopologicalSorter(graph).static_order()]
        except CycleError as error:
            record = groups[error.args[1][0]]
            self.errors.append(Remark(record.file, record.line, f"{record.name} contains itself"))
            return []

    def _add_queue(self, record: Record) -> None:
        name, hostlist = queue_name(record.name), record.entry("hostlist", NONE)
        errors, nodes = len(self.errors), list[str]()
        with self._reading(record, hostlist.line):
            nodes = list(dict.fromkeys(nodes_in(self.site, items_of(hostlist.value))))
        for line, _, value in record.entries:
            with self._reading(record, line):
                queues.values_by_node(self.site, (), value)
        if len(self.errors) > errors:
            return
        parts = parts_of(self.site, record, nodes, self._hosts, self._noter(record))
        names = [name]
        if len(parts) > 1:
            suffixes = (f"-{number}" for number in range(1, len(parts) + 1))
            names = [name[: QUEUE_NAME_CHARACTERS - len(each)] + each for each in suffixes]
            if taken := {*self.queue_names, *self._slots}.intersection(names):
                raise RefusedError(Fault.QUEUE_EXISTS, f"it must be split, but {min(taken)} exists")
            self.site = with_queue(self.site, router_to(name, names))
            self._noter(record)(
                f"{name} has rules that differ by host, so it routes each job to the first of "
                f"{', '.join(names)} that takes it"
            )
        for own, part in zip(names, parts, strict=True):
            hosts = hostlist if part.nodes == nodes else hostlist._replace(value=joined(part.nodes))
            self._add_part(own, record, [hosts, *part.rules], part.nodes)
        seq_no = parse_integer(by_host(record.entry("seq_no", "0").value).default)
        self._ranks[name] = (self._is_forced(nodes, record), seq_no, name)

    def _add_part(self, name: str, record: Record, rules: list[Entry], nodes: list[str]) -> None:
        used = {"hostlist", "initial_state", "seq_no", *_OF_NODES, *queues.EFFECTIVE}
        rest = (entry for entry in record.entries if entry.key not in used)
        self._define(QUEUES, [record._replace(name=name, entries=[*rules, *rest])])
        queue, self._sources[name] = self.site.queues[name], record
        is_disabled = by_host(record.entry("initial_state", "").value).default.lower() == "disabled"
        self.site = with_queue(self.site, replace(queue, started=not is_disabled))
        line, _, slots = record.entry("slots", "1")
        with self._reading(record, line):
            self._slots[name] = queues.slots_by_node(self.site, queue, slots)
        line, _, amounts = record.entry("complex_values", NONE)
        with self._reading(record, line):
            for node, text in queues.values_by_node(self.site, nodes, amounts).items():
                if own := amounts_of(text):
                    self._amounts[node] |= own
                    self._noter(record, line)(
                        "complex_values go to the hosts, for all their queues"
                    )

    def _is_forced(self, nodes: list[str], record: Record) -> bool:
        """Tell whether it is only for jobs that ask for something. Such a queue is tried last."""
        forced = {
            name
            for name, row in self._records[dump.COMPLEXES].items()
            if complexes.complex_of(row.entries[0]).requestable == "FORCED"
        }

        def has_forced(holder: Record | None) -> bool:
            text = by_host(holder.entry("complex_values", NONE).value).default if holder else NONE
            return any(item.partition("=")[0] in forced for item in items_of(text))

        return has_forced(record) or all(has_forced(self._hosts.get(node)) for node in nodes)

    def _equip_nodes(self) -> None:
        totals, counted = Counter[str](), countables(self.site.settings)
        nodes = dict(self.site.nodes)
        for name, node in self.site.nodes.items():
            if (source := self._sources.get(f"node {name}")) is None:
                continue
            host = self._hosts.get(name) or source._replace(entries=[])
            line, key, text = host.entry("complex_values", NONE)
            with self._reading(host, line) as findings:
                amounts = self._amounts[name] | amounts_of(text)
                for each in sorted(amounts.keys() & counted.keys()):
                    totals[each] += parse_integer(amounts.pop(each))
                    findings.noter(line)(f"{each} is counted for the whole site, not for each host")
                amounts["slots"] = str(self._slots_of(node, host, amounts.get("slots")))
                if name not in self._hosts:  # Nothing says that it lacks what it has now.
                    amounts = amounts_of(HOSTS.shown(self.site, name)[key]) | amounts
                entries = [Entry(line, key, ",".join(map("=".join, amounts.items())))]
                entries += [entry for entry in host.entries if entry.key not in (key, *GUARDS)]
                # A site of one node, so that ten thousand of them take linear time.
                alone = replace(self.site, nodes={name: put(node, "np", amounts["slots"])})
                nodes[name] = HOSTS.loaded(alone, name, entries, findings).nodes[name]
        self.site = replace(self.site, nodes=nodes)
        self._equip_site(totals)

    def _equip_site(self, totals: Counter[str]) -> None:
        if record := self._records["hostname"].get(GLOBAL):
            # Its lists add to those of the global configuration; having none takes none away.
            entries = [entry for entry in record.entries if items_of(entry.value)]
            with self._reading(record) as findings:
                self.site = HOSTS.loaded(self.site, GLOBAL, entries, findings)
                for name, count in amounts_of(record.entry("complex_values", NONE).value).items():
                    if name in totals:
                        totals[name] = min(totals[name], parse_integer(count))
        counts = self.site.settings.resources_available | {k: str(n) for k, n in totals.items()}
        self.site = replace(
            self.site, settings=replace(self.site.settings, resources_available=counts)
        )

    def _slots_of(self, node: Node, host: Record, own: str | None) -> int:
        """Queues' slots add up, but only as far as the host's own limit, or its processors."""
        counts = [slots[node.name] for slots in self._slots.values() if node.name in slots]
        processors = parse_integer(host.entry("processors", "0").value)
        if own is not None:
            most = parse_integer(own, 0, limits.NODE_SLOTS)
        else:
            most = max([processors, *counts]) if processors or counts else node.slots
        return min(sum(counts), most) if counts else most
