"""From what a Grid Engine job leaves open to the one queue and request that every job has.

Grid Engine chooses among queues, hosts, environments and slot counts when it starts a job. Here
that happens at submission: the job gets the first choice that has room at once, or else the
first that admits it.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from gridmill.dialects.circumstances import Circumstances
from gridmill.dialects.gridengine import resources
from gridmill.dialects.gridengine.expressions import matching, selected, wildcard
from gridmill.model.errors import Fault, RefusedError, suggestion
from gridmill.model.job import Spec
from gridmill.model.resources import merged
from gridmill.model.site import ParallelEnvironment, Site
from gridmill.model.units import parse_duration
from gridmill.server.draft import Draft
from gridmill.server.operations.submitting import examine

_MOST_CHOICES = 64


class Parallel(NamedTuple):
    """The value of `-pe`."""

    pattern: str
    counts: list[range]


@dataclass(slots=True)
class Requests:
    """The values of `-l` and `-q`, of one strength."""

    resources: dict[str, str] = field(default_factory=dict)
    queues: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.resources or self.queues)


@dataclass(slots=True)
class Demands:
    hard: Requests = field(default_factory=Requests)
    soft: Requests = field(default_factory=Requests)
    parallel: Parallel | None = None


class _Choice(NamedTuple):
    queue: str
    host: str = ""
    node_property: str = ""
    is_narrowed: bool = False
    """The job would have taken other hosts as well."""
    environment: ParallelEnvironment | None = None


def settle(draft: Draft, demands: Demands, given: Circumstances) -> None:
    """Give a draft its queue and resources. Soft requests count only if they can be met now."""
    hard, soft = demands.hard, demands.soft
    draft.spec = replace(draft.spec, soft_requests=tuple(sorted(soft.resources.items())))
    if soft:
        both = Requests(soft.resources | hard.resources, hard.queues)
        resources.translated(both.resources, given.site, 1, 0)
        if _Chooser(draft, both, demands.parallel, given).take_free(soft.queues):
            return
    _Chooser(draft, hard, demands.parallel, given).take_any()


def leave_open(draft: Draft, demands: Demands, site: Site) -> None:
    """Note in a draft what was asked for, at the fewest slots, with no choice made."""
    asked, parallel = demands.hard.resources, demands.parallel
    slots = min(span.start for span in parallel.counts) if parallel else resources.slots_in(asked)
    found = resources.translated(asked, site, slots, 0).resources
    if parallel or slots > 1:
        found["slots"] = str(slots)
    if "hostname" in asked:
        found["host"] = asked["hostname"]
    draft.spec = replace(
        draft.spec,
        queue=",".join(demands.hard.queues) or asked.get("qname", ""),
        resources=tuple(sorted(found.items())),
        environment=parallel.pattern if parallel else "",
    )


class _Chooser:
    def __init__(
        self, draft: Draft, requests: Requests, parallel: Parallel | None, given: Circumstances
    ) -> None:
        self._draft = draft
        self._requests = requests
        self._parallel = parallel
        self._session = given.session
        self._site = given.site

    def take_free(self, preferred: list[str]) -> bool:
        try:
            choices = self._choices(preferred)
        except RefusedError:
            return False
        return self._take_first(choices, must_have_room=True)

    def take_any(self) -> None:
        """If nothing admits the job it gets its first choice, whose refusal then says why."""
        choices = self._choices([])
        # With no queue named, a busy default queue is no reason to go elsewhere.
        has_alternatives = self._requests.queues or choices[0].is_narrowed
        if choices[1:] and has_alternatives and self._take_first(choices, must_have_room=True):
            return
        if not (choices[1:] and self._take_first(choices, must_have_room=False)):
            self._take(choices[0])

    def _take_first(self, choices: list[_Choice], *, must_have_room: bool) -> bool:
        for choice in choices:
            counts = self._counts(choice)
            room = self._room(choice, counts[0]) if counts else None
            if room or (room is not None and not must_have_room):
                self._take(choice)
                return True
        return False

    def _take(self, choice: _Choice) -> None:
        """Of a range of slots a job gets the most that are free, or else waits for the fewest."""
        counts = self._counts(choice)
        if not counts:
            assert choice.environment is not None
            raise RefusedError(
                Fault.UNSATISFIABLE,
                f'parallel environment "{choice.environment.name}" gives slots only in '
                f"multiples of {choice.environment.allocation_rule}",
            )
        free = bisect_left(counts, True, 1, key=lambda count: not self._room(choice, count))
        self._draft.spec = self._spec(choice, counts[free - 1])
        if choice.is_narrowed:
            self._draft.notices.append(
                f"the job is bound to {choice.host}; it can be left a choice of hosts only "
                "by a host group"
            )

    def _room(self, choice: _Choice, slots: int) -> bool | None:
        """Tell whether the job could start now. None: it would be refused."""
        trial = replace(self._draft, spec=self._spec(choice, slots))
        try:
            return examine(self._session, trial)
        except RefusedError:
            return None

    def _spec(self, choice: _Choice, slots: int) -> Spec:
        site, environment = self._site, choice.environment
        notify_seconds = _notify_seconds(site, choice.queue, self._requests.resources)
        found = resources.translated(self._requests.resources, site, slots, notify_seconds)
        asked = found.resources
        if environment:
            asked.pop("ncpus", None)
            asked |= geometry(environment, slots)
        if "procs" in asked and "gpus" in asked:
            raise RefusedError(
                Fault.CONFLICTING_RESOURCES,
                "gpu is for each node, so it needs a parallel environment whose allocation_rule "
                "is $pe_slots or a number",
            )
        if choice.host:
            asked["host"] = choice.host
        if choice.node_property:
            asked["feature"] = ":".join(filter(None, [asked.get("feature"), choice.node_property]))
        return replace(
            self._draft.spec,
            queue=choice.queue,
            resources=merged(tuple(asked.items())),
            environment=environment.name if environment else "",
            warning_seconds=found.warning_seconds,
            idle_requests=found.idle,
        )

    def _counts(self, choice: _Choice) -> Sequence[int]:
        """Return the numbers of slots that would do, in ascending order."""
        if not (self._parallel and choice.environment):
            return [resources.slots_in(self._requests.resources)]
        rule = choice.environment.allocation_rule
        step = int(rule) if rule.isdecimal() else 1
        spans = [range(-(-s.start // step) * step, s.stop, step) for s in self._parallel.counts]
        if len(spans) == 1:
            return spans[0]
        total = sum(node.slots for node in self._site.nodes.values())
        counts: list[int] = []
        for span in sorted(filter(None, spans), key=lambda each: each.start):
            start = max(span.start, counts[-1] + step) if counts else span.start
            counts += range(start, min(span.stop, max(total, span.start) + 1), step)
        return counts

    def _choices(self, preferred: list[str]) -> list[_Choice]:
        asked = self._requests.resources
        places = _places(self._site, self._requests.queues or ["*"], asked.get("hostname", ""))
        for entries in (preferred, [asked["qname"]] if "qname" in asked else []):
            if entries:
                others = _places(self._site, entries, "")
                places = {
                    name: hosts & others[name] for name, hosts in places.items() if name in others
                }
        choices = (
            choice._replace(environment=environment)
            for environment in self._environments()
            for queue, hosts in places.items()
            for choice in self._on_hosts(queue, hosts)
        )
        if found := list(islice(choices, _MOST_CHOICES)):
            return found
        raise RefusedError(Fault.UNSATISFIABLE, "no suitable queues: -q and -l rule out every host")

    def _environments(self) -> list[ParallelEnvironment | None]:
        if self._parallel is None:
            return [None]
        pattern, known = self._parallel.pattern, self._site.environments
        if names := matching(pattern, known):
            return [known[name] for name in names]
        raise RefusedError(
            Fault.UNKNOWN_RESOURCE,
            f'job rejected: the requested parallel environment "{pattern}" does not exist',
        )

    def _on_hosts(self, queue: str, hosts: set[str]) -> Iterator[_Choice]:
        nodes = self._site.nodes
        if len(hosts) == len(nodes):
            yield _Choice(queue)
        elif shared := _property_of(self._site, hosts):
            yield _Choice(queue, node_property=shared)
        else:
            loads = self._session.services.engine.cluster.loads
            for host in sorted(hosts, key=lambda name: (loads[name].used_slots, name)):
                yield _Choice(queue, host, is_narrowed=len(hosts) > 1)


def _notify_seconds(site: Site, queue_name: str, requests: dict[str, str]) -> int:
    """Return the time that follows `s_rt`, which must not put a job over its queue's limit."""
    queue = site.queues[queue_name]
    most = (site.settings.resources_max | queue.resources_max).get("walltime")
    if not (most and "s_rt" in requests):
        return queue.notify
    soft = resources.translated({"s_rt": requests["s_rt"]}, site, 1, 0).warning_seconds
    return max(min(queue.notify, parse_duration(most) - soft), 0)


def geometry(environment: ParallelEnvironment, slots: int) -> dict[str, str]:
    """Return the model's resources for some slots of a parallel environment."""
    rule = environment.allocation_rule
    if rule.isdecimal():
        return {"nodes": f"{slots // int(rule)}:ppn={rule}"}
    if rule == "$round_robin":
        return {"procs": str(slots), "place": "scatter"}
    return {"ncpus" if rule == "$pe_slots" else "procs": str(slots)}


def _places(site: Site, entries: list[str], host_expression: str) -> dict[str, set[str]]:
    """Return the queues that entries such as `long@n0*` mean, best first, each with its hosts."""
    allowed = _hosts(site, host_expression)
    if host_expression and not allowed:
        raise RefusedError(Fault.UNKNOWN_NODE, f'can\'t resolve hostname "{host_expression}"')
    default = site.settings.default_queue
    queues = sorted(site.queues, key=lambda name: (name != default, -site.queues[name].priority))
    places: dict[str, set[str]] = {}
    for entry in entries:
        pattern, _, where = entry.partition("@")
        names, hosts = matching(pattern or "*", queues), _hosts(site, where)
        if not names or (where and not hosts):
            hint = "" if names else suggestion(pattern, queues)
            raise RefusedError(
                Fault.UNKNOWN_QUEUE,
                f'Job was rejected because job requests unknown queue "{entry}"{hint}',
            )
        for name in names:
            places.setdefault(name, set()).update(hosts & allowed)
    return places


def _hosts(site: Site, expression: str) -> set[str]:
    def named(pattern: str) -> set[str]:
        if pattern.startswith("@"):
            return set(site.host_group(pattern[1:]))
        matches = wildcard(pattern.lower())
        spellings = ((name, name.lower()) for name in site.nodes)
        return {name for name, low in spellings if matches(low) or matches(low.partition(".")[0])}

    return selected(expression, site.nodes, named) if expression else set(site.nodes)


def _property_of(site: Site, hosts: set[str]) -> str:
    """Return a property that several hosts have, and no other."""
    if len(hosts) <= 1:
        return ""
    candidates = site.nodes[min(hosts)].properties
    return next((name for name in candidates if set(site.host_group(name)) == hosts), "")
