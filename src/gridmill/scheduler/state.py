"""Everything that the scheduler knows, kept in step with the jobs and the site."""

from collections.abc import Collection, Iterator
from typing import NamedTuple, Protocol

from gridmill.model.ids import JobKey
from gridmill.model.job import Job, State
from gridmill.model.resources import is_built_in
from gridmill.model.site import Settings, Site
from gridmill.scheduler.amounts import UNLIMITED_SECONDS
from gridmill.scheduler.backlog import Backlog, stays_in_place
from gridmill.scheduler.forecast import Claim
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


class Breach(NamedTuple):
    limit: Limit
    in_use: int


class Scheduler:
    def __init__(self, site: Site, jobs: Jobs) -> None:
        self.jobs = jobs
        self.pool = Pool(site.name)
        self.ledger = Ledger(site.settings)
        self.protected: dict[str, JobKey] = {}
        """For each queue, the job for whose sake others have been kept waiting. It wins ties."""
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
        self.locks = Locks(site, self.pool)
        self._profiles: dict[Party, Profile] = {}
        accounts = site.settings.accounts
        named = {
            *accounts.priority,
            *accounts.fairshare_target,
            *accounts.max_jobs,
            *accounts.max_slots,
        }
        named.update(*(each.accounts for each in site.reservations.values()))
        if self._order_settings != (site.settings.priority_weight, named):
            self._order_settings = (site.settings.priority_weight, named)
            self._named_accounts = named
            self.weights = Weights(site.settings.priority_weight)
            self.backlog = Backlog(self.weights, self.party_of)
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

    def party_of(self, job: Job) -> Party:
        """An account that the site has no terms for makes no difference, and so no party."""
        account, named = job.spec.account, self._named_accounts
        account = account if account in named or "DEFAULT" in named else ""
        return Party(job.owner.name, job.owner.group, account, job.spec.queue)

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

    def breach(
        self, party: Party, slots: int, also: Collection[tuple[Party, int]] = ()
    ) -> Breach | None:
        """Return a limit that one more job would break, counting `also` (parties and slots)."""
        for limit, tally in self.profile(party).limits:
            in_use, more = (tally.slots, slots) if limit.of_slots else (tally.jobs, 1)
            for other, other_slots in also:
                if limit.scope in scopes_of(other):
                    in_use += other_slots if limit.of_slots else 1
            if in_use + more > limit.hard:
                return Breach(limit, in_use)
        return None

    def is_throttled(self, job: Job) -> bool:
        """Tell whether it belongs to an array that runs as many tasks as it may."""
        array = self.jobs[JobKey(job.key.number)].array if job.is_task else job.array
        return array is not None and 0 < array.running_limit <= array.running

    def _count_run(self, job: Job, sign: int) -> None:
        assert job.run is not None
        request, started_at = job.request, job.run.started_at
        end = started_at + (request.walltime_seconds or UNLIMITED_SECONDS)
        change = self.pool.take if sign > 0 else self.pool.give_back
        change(job.key, job.run.shares, request.countables, end)
        self.ledger.count_running(party_of(job), request.slots, started_at, sign)


def is_candidate(job: Job) -> bool:
    return job.state is State.QUEUED and (job.array is None or job.array.pending.size > 0)


def countables(settings: Settings) -> dict[str, int]:
    """Return how many the site has of each resource of its own."""
    available = settings.resources_available
    return {name: int(count) for name, count in available.items() if not is_built_in(name)}
