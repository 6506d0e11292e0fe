"""The jobs that are free to run: by party, and within it in lines of jobs that are alike.

If the first job of a line cannot start, neither can the rest. If a shape does not fit for one
party, it fits for none. So a pass never looks at more than the first job of each line, and
tries each shape once, however many jobs wait.
"""

from bisect import bisect_left, insort
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from operator import attrgetter

from sortedcontainers import SortedList

from gridmill.model.ids import JobKey
from gridmill.model.job import Job
from gridmill.model.resources import Request
from gridmill.scheduler.parties import Party, Scope, scopes_of
from gridmill.scheduler.placement import Least, least_of
from gridmill.scheduler.priority import Growth, Weights

Rank = tuple[int, float, int, JobKey]
"""Lowest first: minus the owner's own priority, a matter of time or weights, the turn, the job."""

_RESORT_SECONDS = 60.0
_RESORTED_LINES = 250
_front = attrgetter("front")


@dataclass(eq=False, slots=True)
class Shape:
    """A queue and some resources. Each exists once, so that a set of them is quick."""

    key: Hashable
    request: Request
    growth: Growth
    of_gang: bool
    """If so, `request` is that of the gang's leader alone."""
    notify: bool
    least: Least
    lines: int = 0
    hopeless_in: int = -1
    hopeful_in: int = -1
    """The pool's generation in which it was found never to fit, or to fit on empty nodes."""


@dataclass(eq=False, slots=True)
class Line:
    shape: Shape
    of_array: bool
    jobs: SortedList[Rank]
    first: Rank
    front: Rank
    """Its first job's rank among the party's lines."""


@dataclass(eq=False, slots=True)
class Lines:
    """One party's lines, in order as of one moment."""

    as_of: float
    first_at_review: JobKey | None = None
    ordered: list[Line] = field(default_factory=list)
    by_likeness: dict[tuple[Shape, int], Line] = field(default_factory=dict)

    def place_of(self, shape: Shape, rank: Rank) -> Rank:
        """Return a job's rank among all of the party's, given its rank in its line."""
        own_priority, eligible_at, turn, key = rank
        growth, waited = shape.growth, self.as_of - eligible_at
        return (own_priority, -growth.at_first - growth.per_second * waited, turn, key)


class Backlog:
    def __init__(self, weights: Weights, party_of: Callable[[Job], Party]) -> None:
        self.parties: OrderedDict[Party, Lines] = OrderedDict()
        """Those that were sorted longest ago come first."""
        self.sharing: dict[Scope, set[Party]] = {}
        """Which of them count towards each scope, and so share its limits."""
        self.shapes: defaultdict[str, dict[Hashable, Shape]] = defaultdict(dict)
        """By queue."""
        self._weights = weights
        self._party_of = party_of

    def add(self, job: Job) -> None:
        self._enter(job, self._rank(job))

    def add_alike(self, jobs: list[Job]) -> None:
        """Add jobs that belong in one line, for a fraction of what `add` costs."""
        ranks = sorted(map(self._rank, jobs))
        self._enter(jobs[0], ranks.pop(0)).jobs.update(ranks)

    def _enter(self, job: Job, rank: Rank) -> Line:
        """Put a rank in the line of a job, and return that line."""
        party, key = self._party_of(job), _shape_key(job)
        lines = self.parties.get(party)
        if lines is None:
            lines = self.parties[party] = Lines(job.eligible_at)
            for scope in scopes_of(party):
                self.sharing.setdefault(scope, set()).add(party)
        shape = self.shapes[party.queue].get(key)
        if shape is None:
            shape = self.shapes[party.queue][key] = self._new_shape(job)
        line = lines.by_likeness.get((shape, _array_number(job)))
        if line is None:
            line = lines.by_likeness[shape, _array_number(job)] = Line(
                shape, bool(_array_number(job)), SortedList(), rank, rank
            )
            shape.lines += 1
        elif rank < line.first:
            _take_out(lines, line)
        else:
            line.jobs.add(rank)
            return line
        line.jobs.add(rank)
        _put_in(lines, line)
        return line

    def remove(self, job: Job) -> None:
        party, rank = self._party_of(job), self._rank(job)
        shape = self.shapes[party.queue][_shape_key(job)]
        lines = self.parties[party]
        line = lines.by_likeness[shape, _array_number(job)]
        line.jobs.remove(rank)
        if line.front[-1] != job.key:
            return
        _take_out(lines, line)
        if line.jobs:
            _put_in(lines, line)
            return
        del lines.by_likeness[shape, _array_number(job)]
        if not lines.ordered:
            del self.parties[party]
            for scope in scopes_of(party):
                self.sharing[scope].remove(party)
                if not self.sharing[scope]:
                    del self.sharing[scope]
        shape.lines -= 1
        if not shape.lines:
            del self.shapes[party.queue][shape.key]

    def refresh(self, now: float) -> None:
        """Sort some parties' lines anew, if time has changed their order.

        Waiting adds the same to every job, but by the expansion factor short jobs overtake.
        """
        budget = _RESORTED_LINES if self._weights.of["xfactor"] else 0
        while budget > 0 and self.parties:
            party, lines = next(iter(self.parties.items()))
            if abs(now - lines.as_of) < _RESORT_SECONDS:
                return
            self.parties.move_to_end(party)
            lines.as_of = now
            for line in lines.ordered:
                line.front = lines.place_of(line.shape, line.first)
            lines.ordered.sort(key=_front)
            budget -= len(lines.ordered)

    def entry_of(self, job: Job) -> tuple[Shape, Rank]:
        """Return what a job is ordered by. It need not be in the backlog."""
        shape = self.shapes[job.spec.queue].get(_shape_key(job)) or self._new_shape(job)
        return shape, self._rank(job)

    def _new_shape(self, job: Job) -> Shape:
        request, of_gang = job.request, bool(job.depends.gang_size)
        growth = self._weights.growth(request)
        return Shape(_shape_key(job), request, growth, of_gang, job.spec.notify, least_of(request))

    def _rank(self, job: Job) -> Rank:
        eligible_at = job.eligible_at if self._weights.uses_time else 0.0
        return (-job.spec.priority, eligible_at, job.turn or job.key.number, job.key)


def stays_in_place(old: Job, new: Job) -> bool:
    """Tell cheaply that a change, such as to an array's counts, does not move a job."""
    return (
        old.spec is new.spec
        and old.resources is new.resources
        and old.owner is new.owner
        and old.depends is new.depends
        and (old.eligible_at, old.turn) == (new.eligible_at, new.turn)
    )


def _put_in(lines: Lines, line: Line) -> None:
    line.first = line.jobs[0]
    line.front = lines.place_of(line.shape, line.first)
    insort(lines.ordered, line, key=_front)


def _take_out(lines: Lines, line: Line) -> None:
    del lines.ordered[bisect_left(lines.ordered, line.front, key=_front)]


def _shape_key(job: Job) -> Hashable:
    """A gang is a shape of its own."""
    return (job.resources, job.spec.notify, job.key.number if job.depends.gang_size else 0)


def _array_number(job: Job) -> int:
    """An array has lines of its own, since it may be at its own limit."""
    return job.key.number if job.array or job.is_task else 0
