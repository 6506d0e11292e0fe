"""Describing the site to the grid.

What a queue would do with a job is found by putting a probe, a job that asks for nothing, to the
code that admits and places real ones. So what is published cannot disagree with what happens.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from math import inf
from operator import or_
from typing import NamedTuple, TypeAlias

from msgspec.structs import replace

from gridmill.model import acl
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.ids import JobKey
from gridmill.model.job import WAITING, Job, Owner, Spec, State
from gridmill.model.offer import Load, NodeSet, Offer, QueueOffer, Wait
from gridmill.model.partition import Machine
from gridmill.model.resources import magnitude, request_of
from gridmill.model.site import Queue, Site
from gridmill.scheduler.forecast import Claim
from gridmill.scheduler.outlook import NEVER, Outlook, behind_limit, shortest
from gridmill.scheduler.parties import Party
from gridmill.server.core import policy
from gridmill.server.core.cluster import Cluster

_ANYONE = ""
"""A user or a group that no list names."""

_Route: TypeAlias = tuple[Queue, ...]
"""The queues that a job passes through, from where it is submitted to where it runs."""


class _Equipment(NamedTuple):
    nodes: int
    memory_bytes: int
    software_tags: tuple[str, ...]
    machines: frozenset[Machine]
    """An engine's, besides the site's own nodes."""


class _Prospect(NamedTuple):
    """What a probe meets in a queue that runs jobs, before any limit is applied."""

    claim: Claim
    free_slots: int
    wait: Wait


def describe(cluster: Cluster, version: str, machine: str) -> Offer:
    site, survey = cluster.site, _Survey(cluster)
    # A directory takes names that differ only in case for one and the same.
    published = _distinct(sorted(site.queues))
    equipment = {name: survey.equipment(site.queues[name]) for name in published}
    set_names = {each: name for name, each in reversed(equipment.items())}
    details = site.settings.details
    return Offer(
        time=cluster.now,
        version=version,
        machine=machine,
        details=replace(details, name=details.name or site.name),
        ce_prefix=site.settings.ce_prefix or f"{site.name}:2119/jobmanager-gridmill-",
        slots=survey.slots(cluster.scheduler.pool.in_service)
        + _in_service({machine for each in equipment.values() for machine in each.machines}),
        queues=[survey.queue(site.queues[name], set_names[equipment[name]]) for name in published],
        node_sets=sorted(survey.node_sets(set_names), key=lambda each: each.name),
        omissions=[
            f"queue {name} is not published: its name differs from another's only in case"
            for name in sorted(site.queues.keys() - published)
        ],
    )


class _Survey:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._site = cluster.site
        self._pool = cluster.scheduler.pool
        self._outlook = Outlook(cluster.scheduler, cluster.now)
        self._prospects: dict[str, _Prospect] = {}
        self._vos = {vo: text.split(",") for vo, text in self._site.settings.vo_groups.items()}
        self._waiting = +cluster.jobs.waiting if self._vos else Counter()

    def slots(self, nodes: int) -> int:
        return sum(load.node.slots for load in self._pool.loads_in(nodes))

    def equipment(self, queue: Queue) -> _Equipment:
        """A job cannot choose its route, so it can count only on what all of them have."""
        routes = _routes(self._site, queue)
        tags = [
            {tag for each in (self._site.settings, *route) for tag in each.software_tags}
            for route in routes or [(queue,)]
        ]
        common = set.intersection(*({tag.lower() for tag in each} for each in tags))
        return _Equipment(
            self._nodes(queue),
            _least(map(self._memory_bytes, routes)) or 0,
            _distinct(sorted(tag for tag in tags[0] if tag.lower() in common)),
            self._machines(queue),
        )

    def node_sets(self, names: dict[_Equipment, str]) -> Iterator[NodeSet]:
        """A node is counted in the narrowest of its sets, and of those in the largest by memory."""
        counted, counted_machines = 0, set[Machine]()
        for each in sorted(names, key=lambda each: (each.nodes.bit_count(), -each.memory_bytes)):
            own, counted = each.nodes & ~counted, counted | each.nodes
            machines = each.machines - counted_machines
            counted_machines |= machines
            sizes = [load.node.slots for load in self._pool.loads_in(each.nodes)]
            yield NodeSet(
                names[each],
                each.memory_bytes,
                _least(sizes + [machine.slots for machine in each.machines]) or 0,
                each.software_tags,
                own.bit_count() + len(machines),
                self.slots(own) + sum(machine.slots for machine in machines),
            )

    def queue(self, queue: Queue, node_set: str) -> QueueOffer:
        settings, routes = self._site.settings, _routes(self._site, queue)
        slots = self.slots(self._nodes(queue) & self._pool.in_service)
        slots += _in_service(self._machines(queue))
        limiting = routes or [(queue,)]
        widest = _greatest(map(self._widest, limiting))
        return QueueOffer(
            name=queue.name,
            node_set=node_set,
            accepts_jobs=_takes_jobs(queue) and not queue.from_route_only,
            starts_jobs=any(map(self._is_moving, routes)),
            priority=queue.priority,
            slots=slots,
            default_walltime_seconds=_least(map(self._default_seconds, limiting)),
            max_walltime_seconds=_greatest(map(self._longest, limiting)),
            max_running_jobs=_least([queue.max_running, settings.max_running]),
            max_jobs=queue.max_queuable,
            max_slots_per_job=min(slots, widest or slots),
            load=self._load(queue, [_ANYONE]),
            vos={
                vo: self._load(queue, groups)
                for vo, groups in sorted(self._vos.items())
                if any(self._admits(queue, group) for group in groups)
            },
            admits_any_vo=not self._vos and self._admits(queue, _ANYONE),
        )

    def _most(self, route: _Route, resource: str) -> int | None:
        """Return the most of a resource that every queue on a route allows."""
        maxima = self._site.settings.resources_max
        return _least(_amount(maxima | each.resources_max, resource) for each in route)

    def _longest(self, route: _Route) -> int | None:
        partition = self._cluster.delegated.partition(route[-1])
        engines = partition.max_walltime_seconds if partition else None
        return _least([self._most(route, "walltime"), engines])

    def _widest(self, route: _Route) -> int | None:
        maxima = (self._most(route, name) for name in ("procs", "procct", "ncpus"))
        return _least([*maxima, *(each.max_slots for each in route)])

    def _default_seconds(self, route: _Route) -> int | None:
        default = self._probe(route[-1]).request.walltime_seconds
        return _least([default, self._longest(route)])

    def _memory_bytes(self, route: _Route) -> int | None:
        runner = route[-1]
        sizes = [load.node.memory_bytes for load in self._pool.loads_in(self._nodes(runner))]
        sizes += [machine.memory_bytes for machine in self._machines(runner)]
        default = self._probe(runner).request.memory_bytes
        usual = default or self._most((runner,), "mem") or _least(sizes)
        return _least([usual, self._most(route, "mem"), max(sizes, default=None)])

    def _is_moving(self, route: _Route) -> bool:
        """Tell whether a job that is in the first queue of a route can get to run."""
        partition = self._cluster.delegated.partition(route[-1])
        return (
            self._site.settings.scheduling
            and (partition.is_up if partition else not route[-1].is_delegated)
            and all(each.started for each in route)
            and all(map(_takes_jobs, route[1:]))
        )

    def _nodes(self, queue: Queue) -> int:
        locks = self._cluster.scheduler.locks
        return reduce(
            or_, (locks.of_queue(each[-1].name) for each in _routes(self._site, queue)), 0
        )

    def _machines(self, queue: Queue) -> frozenset[Machine]:
        runners = (route[-1] for route in _routes(self._site, queue))
        return frozenset[Machine]().union(*map(self._cluster.delegated.machines, runners))

    def _probe(self, queue: Queue, group: str = _ANYONE) -> Job:
        now, resources = self._cluster.now, policy.resources_in(self._site, queue.name, ())
        try:
            request_of(resources)
        except RefusedError:
            # The defaults contradict each other, so real jobs have to bring their own.
            resources = ()
        owner = Owner(-1, _ANYONE, -1, group)
        return Job(JobKey(0), owner, Spec("probe", queue.name), b"", now, now, resources)

    def _admits(self, queue: Queue, group: str) -> bool:
        """Tell whether any member of a group may submit, given a job of the right size."""

        def is_open(each: Queue) -> bool:
            try:
                policy.admit(self._cluster, self._probe(each, group), each, routed=True)
            except RefusedError as error:
                return error.fault not in (Fault.UNAUTHORIZED, Fault.BAD_HOST)
            return True

        site, settings = self._site, self._site.settings
        if settings.acl_user_enable and not acl.allows_user(
            settings.acl_users, _ANYONE, site.names_of("")
        ):
            return False
        return is_open(queue) and bool(_routes_through(site, queue, is_open))

    def _load(self, queue: Queue, groups: Sequence[str]) -> Load:
        """A routing queue is as good as the best of the queues that it leads to."""
        chances = [
            self._chance(route[-1], group)
            for route in filter(self._is_moving, _routes(self._site, queue))
            for group in groups
            if not group or all(self._admits(each, group) for each in route)
        ]
        counts = zip(*(self._counts(queue, group) for group in groups), strict=True)
        running, waiting, used_slots = map(sum, counts)
        free_slots = max((free for free, _ in chances), default=0)
        return Load(running, waiting, used_slots, free_slots, shortest(wait for _, wait in chances))

    def _counts(self, queue: Queue, group: str) -> tuple[int, int, int]:
        """Return the running jobs, the waiting jobs and the slots in use."""
        scope = ("queue", queue.name, "group", group) if group else ("queue", queue.name)
        tally, by_state = (
            self._cluster.scheduler.ledger.tallies.get(scope),
            self._cluster.jobs.counts,
        )
        waiting = (
            self._waiting[queue.name, group]
            if group
            else sum(by_state[queue.name, state] for state in WAITING)
        )
        return (tally.jobs, waiting, tally.slots) if tally else (0, waiting, 0)

    def _chance(self, queue: Queue, group: str) -> tuple[int, Wait]:
        """Return how many slots a group could take at once, and how long it would wait."""
        claim, free_slots, wait = self._prospect(queue)
        room = self._outlook.headroom(Party(_ANYONE, group, "", queue.name))
        if room == 0:
            running, waiting, _ = self._counts(queue, group)
            return 0, behind_limit(wait, claim, running, waiting)
        return min(free_slots, room or free_slots), wait

    def _prospect(self, queue: Queue) -> _Prospect:
        if queue.is_delegated:
            return self._prospect_on_engine(queue)
        if queue.name not in self._prospects:
            claim = self._cluster.scheduler.claim(self._probe(queue))
            wait = self._outlook.wait(claim)
            free_slots = self._outlook.free_slots(claim) if wait.expected_seconds == 0 else 0
            self._prospects[queue.name] = _Prospect(claim, free_slots, wait)
        return self._prospects[queue.name]

    def _prospect_on_engine(self, queue: Queue) -> _Prospect:
        """Of the engine's other jobs, only the slots that they hold are known."""
        cluster, slots = self._cluster, _in_service(self._machines(queue))
        claim, at_once = cluster.scheduler.claim(self._probe(queue)), Wait(0, 0)
        spare = cluster.delegated.free_slots(queue) - cluster.jobs.counts[queue.name, State.QUEUED]
        if spare > 0:
            return _Prospect(claim, spare, at_once)
        return _Prospect(claim, 0, behind_limit(at_once, claim, slots, -spare) if slots else NEVER)


def _in_service(machines: Iterable[Machine]) -> int:
    return sum(machine.slots_in_service for machine in machines)


def _takes_jobs(queue: Queue) -> bool:
    return queue.enabled and queue.max_queuable != 0


def _routes(site: Site, queue: Queue) -> list[_Route]:
    """Return the routes that are open to a queue's jobs or, if none is, those that may open."""
    return _routes_through(site, queue, _takes_jobs) or _routes_through(site, queue, lambda _: True)


def _routes_through(site: Site, queue: Queue, is_open: Callable[[Queue], bool]) -> list[_Route]:
    """Return the shortest route to each queue in which the jobs of a queue may come to run."""
    routes: list[_Route] = [(queue,)]
    reached = {queue.name}
    for route in routes:
        for found in map(
            site.local_queue, route[-1].route_destinations if route[-1].routes else ()
        ):
            if found and found.name not in reached and is_open(found):
                reached.add(found.name)
                routes.append((*route, found))
    return [route for route in routes if not route[-1].routes]


def _amount(resources: dict[str, str], name: str) -> int | None:
    return magnitude(name, resources[name]) if name in resources else None


def _least(amounts: Iterable[int | None]) -> int | None:
    """Return the least of those that are set."""
    return min(filter(None, amounts), default=None)


def _greatest(limits: Iterable[int | None]) -> int | None:
    """Return the greatest of some limits, where None is no limit."""
    return max(limits, key=lambda limit: inf if limit is None else limit)


def _distinct(names: Iterable[str]) -> tuple[str, ...]:
    """Return the first of each set of names that differ only in case."""
    first: dict[str, str] = {}
    for name in names:
        first.setdefault(name.lower(), name)
    return tuple(first.values())
