"""Everything that the scheduler knows, kept in step with the jobs and the site."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from heapq import nsmallest
from math import inf
from typing import NamedTuple, Protocol

from msgspec import Struct

from gridmill.model.ids import JobKey
from gridmill.model.job import Job, State
from gridmill.model.resources import Request, is_built_in
from gridmill.model.settings import UNNAMED, Settings
from gridmill.model.site import Site
from gridmill.scheduler.amounts import UNLIMITED_SECONDS
from gridmill.scheduler.backlog import Backlog, stays_in_place
from gridmill.scheduler.forecast import Claim, Forecasts
from gridmill.scheduler.ledger import Ledger
from gridmill.scheduler.locks import Locks
from gridmill.scheduler.parties import Limit, Party, party_of, scopes_of, terms_for
from gridmill.scheduler.pool import Pool
from gridmill.scheduler.priority import Profile, Weights


class Jobs(Protocol):
    def __getitem__(self, key: JobKey) -> Job: ...

    def __iter__(self) -> Iterator[Job]: ...

    def gang_of(self, job: Job) -> list[Job]:
        """Return the job and any that are to start together with it."""


class Breach(Struct, frozen=True):
    limit: Limit
    in_use: int
    kept_for: Job | None = None
    """The job that goes first, if there would be room but for that."""


class Owed(NamedTuple):
    job: JobKey
    until: float


@dataclass
class Standings:
    """What passes remember of who is owed a turn. A restart loses it, which only costs time."""

    protected: dict[str, JobKey] = field(default_factory=dict)
    """For each queue, the job for whose sake others have been kept waiting. It wins ties."""
    overtaken: dict[Party, JobKey] = field(default_factory=dict)
    """Wide jobs that narrow ones keep getting ahead of. They win ties next."""
    owed: dict[Party, Owed] = field(default_factory=dict)
    """Promised jobs, and until when jobs that were let pass them may fill their limits."""
    slots_started: int = 0
    reviewed_at: int = 0
    """What `slots_started` was when `overtaken` was last worked out."""


class Scheduler:
    def __init__(self, site: Site, jobs: Jobs) -> None:
        self.jobs = jobs
        self.pool = Pool(site.name)
        self.ledger = Ledger(site.settings)
        self.standings = Standings()
        self._order_settings: object = None
        self.site = site
        self.pool.configure(site.nodes)
        self.configure(site)

    def configure(self, site: Site) -> None:
        if site.nodes is not self.site.nodes:
            self.pool.configure(site.nodes)
        if site.settings is not self.site.settings:
            self.ledger.configure(site.settings)
        self.site = site
        self.pool.totals = countables(site.settings)
        self.pool.generation += 1
        self.locks = Locks(site, self.pool)
        self.forecasts = Forecasts(self.pool)
        self._profiles: dict[Party, Profile] = {}
        accounts = site.settings.accounts
        named = {
            *accounts.priority,
            *accounts.fairshare_target,
            *accounts.max_jobs,
            *accounts.max_slots,
        }
        named.update(*(each.accounts for each in site.reservations.values()))
        limited = {name for name, each in site.environments.items() if each.slots is not None}
        if self._order_settings != (site.settings.priority_weight, named, limited):
            self._order_settings = (site.settings.priority_weight, named, limited)
            # A method would make a cycle, and so keep every job of a state that has been replaced.
            self.ranked_party = partial(_ranked_party, named, limited)
            self.weights = Weights(site.settings.priority_weight)
            self.backlog = Backlog(self.weights, self.ranked_party)
            for job in filter(is_candidate, self.jobs):
                self.backlog.add(job)

    def replace(self, old: Job | None, new: Job) -> None:
        was_candidate = old is not None and is_candidate(old)
        if old and was_candidate and is_candidate(new) and stays_in_place(old, new):
            return
        if old and was_candidate:
            self.backlog.remove(old)
        elif old and old.state is State.RUNNING:
            self._count_run(old, -1)
        if is_candidate(new):
            self.backlog.add(new)
        elif new.state is State.RUNNING:
            self._count_run(new, 1)

    def profile(self, party: Party) -> Profile:
        profile = self._profiles.get(party)
        if profile is None:
            terms, relative = terms_for(self.site, party), self.site.settings.fairshare_relative
            profile = self.weights.profile(party, terms, self.ledger, relative=relative)
            self._profiles[party] = profile
        return profile

    def claim(self, job: Job, within: int = -1) -> Claim:
        request = job.request
        allowed = self.locks.of_queue(job.spec.queue) & self.pool.in_service & within
        if request.labels:
            allowed &= self.pool.labelled(request.labels)
        return Claim(request, allowed, self.locks.closed_to(job))

    def seconds_held(self, request: Request, queue: str, *, notify: bool) -> float:
        """Return how long a run may keep its nodes: with `-notify`, the warning comes on top."""
        seconds = request.walltime_seconds or inf
        return seconds + self.site.queues[queue].notify if notify else seconds

    def breach(self, party: Party, slots: int, also: Sequence[Job] = ()) -> Breach | None:
        """Return a limit that one more job would break, if the jobs `also` were running too."""
        for limit, tally in self.profile(party).limits:
            in_use, more = (tally.slots, slots) if limit.of_slots else (tally.jobs, 1)
            if in_use + more > limit.hard:
                return Breach(limit, in_use)
            for job in also:
                if limit.scope in scopes_of(party_of(job)):
                    more += job.request.slots if limit.of_slots else 1
                    if in_use + more > limit.hard:
                        return Breach(limit, in_use, job)
        return None

    def room_at(self, gang: list[Job]) -> float:
        """Return by when its limits are sure to have room for a gang: -inf if they have now."""
        wanted: Counter[Limit] = Counter()
        for job in gang:
            for limit, _ in self.profile(self.ranked_party(job)).limits:
                wanted[limit] += job.request.slots if limit.of_slots else 1
        time = -inf
        for limit, more in wanted.items():
            tally = self.ledger.tallies[limit.scope]
            excess = (tally.slots if limit.of_slots else tally.jobs) + more - limit.hard
            for end, slots in nsmallest(excess, tally.runs.values()):
                if excess > 0:
                    time, excess = max(time, end), excess - (slots if limit.of_slots else 1)
            if excess > 0:
                return inf
        return time

    def awaits_turn(self, job: Job) -> bool:
        """Tell whether a waiting job lacks nothing but its turn and its nodes."""
        queue = self.site.queues.get(job.spec.queue)
        return (
            is_candidate(job)
            and queue is not None
            and queue.started
            and not queue.routes
            and not self.breach(self.ranked_party(job), job.request.slots)
        )

    def are_started(self, gang: list[Job]) -> bool:
        return all(self.site.queues[job.spec.queue].started for job in gang)

    def note_start(self, job: Job) -> None:
        """A job, or an array's next task, is about to start: it is owed nothing more."""
        standings, party = self.standings, self.ranked_party(job)
        standings.slots_started += job.request.slots
        if (owed := standings.owed.get(party)) and owed.job == job.key:
            del standings.owed[party]
        if standings.protected.get(party.queue) == job.key:
            del standings.protected[party.queue]
        if standings.overtaken.get(party) == job.key:
            del standings.overtaken[party]
        if (lines := self.backlog.parties.get(party)) and lines.first_at_review == job.key:
            lines.first_at_review = None

    def is_throttled(self, job: Job) -> bool:
        """Tell whether it belongs to an array that runs as many tasks as it may."""
        array = self.jobs[JobKey(job.key.number)].array if job.is_task else job.array
        return array is not None and 0 < array.running_limit <= array.running

    def _count_run(self, job: Job, sign: int) -> None:
        assert job.run is not None
        request, started_at = job.request, job.run.started_at
        if job.handover:  # An engine's nodes are not in the pool.
            end = started_at + (request.walltime_seconds or UNLIMITED_SECONDS)
        elif sign > 0:
            seconds = self.seconds_held(request, job.spec.queue, notify=job.spec.notify)
            end = started_at + min(seconds + job.run.paused_seconds, UNLIMITED_SECONDS)
            self.pool.take(job.key, job.run.shares, request.countables, end)
        else:
            end = self.pool.give_back(job.key, job.run.shares, request.countables)
        self.ledger.count_running(job, started_at, end, sign)


def _ranked_party(accounts: set[str], environments: set[str], job: Job) -> Party:
    """An account or environment with no terms makes no difference, and so no party."""
    spec = job.spec
    account = spec.account if spec.account in accounts or UNNAMED in accounts else ""
    environment = spec.environment * (spec.environment in environments)
    return Party(job.owner.name, job.owner.group, account, spec.queue, environment)


def is_candidate(job: Job) -> bool:
    is_free = job.state is State.QUEUED and job.handover is None
    return is_free and (job.array is None or job.array.pending.size > 0)


def countables(settings: Settings) -> dict[str, int]:
    """Return how many the site has of each resource of its own."""
    available = settings.resources_available
    return {name: int(count) for name, count in available.items() if not is_built_in(name)}
