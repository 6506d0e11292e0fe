"""Why a job that is free to run has not started: its nodes, its limits, or the jobs ahead of it.

It is put to the same checks as in a pass, so the reason given is the real one.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from gridmill.link.results import Explanation
from gridmill.model.errors import RefusedError
from gridmill.model.ids import JobKey
from gridmill.model.job import Job
from gridmill.model.resources import merged
from gridmill.model.units import LARGEST_COUNT, format_duration, format_time
from gridmill.scheduler.amounts import FORESEEABLE
from gridmill.scheduler.estimate import LOOK_AHEAD_JOBS, estimate
from gridmill.scheduler.forecast import Claim
from gridmill.scheduler.obstacles import lacking_countables
from gridmill.scheduler.passes import Pass
from gridmill.scheduler.placement import place
from gridmill.scheduler.promises import Promise, Promises
from gridmill.scheduler.state import Breach
from gridmill.scheduler.views import Empty, Now, View
from gridmill.server.core import policy, wording
from gridmill.server.core.cluster import Cluster
from gridmill.server.core.wording import counted, some_of


@dataclass(frozen=True)
class Namer:
    """Gives away the ids of only those jobs that `may_see` allows."""

    cluster: Cluster
    may_see: Callable[[Job], bool]

    def __call__(self, key: JobKey, prefix: str = "") -> str:
        job = self.cluster.jobs.find(key)
        if job and self.may_see(job):
            return prefix + job.id(self.cluster.site.name)
        return "another user's job"


class Contention:
    """As of one moment. It calls each job what `name` does."""

    def __init__(self, cluster: Cluster, name: Namer) -> None:
        self._cluster = cluster
        self._scheduler = cluster.scheduler
        self._name = name

    def explain(self, job: Job, *, brief: bool) -> Explanation:
        scheduler, now = self._scheduler, self._cluster.now
        gang = self._cluster.jobs.gang_of(job)
        claims = list(map(scheduler.claim, gang))
        lock = claims[0]._replace(allowed=scheduler.locks.of_queue(job.spec.queue))
        try:
            policy.check_feasible(
                self._cluster, [policy.Entry(each.spec.queue, each.resources) for each in gang]
            )
        except RefusedError:
            details = wording.of_nodes(self._cluster, job.spec.queue, lock, None)
            remedy = "ask for less with qalter -l, or move it with qmove"
            return Explanation("no nodes of its queue could ever run it", details, remedy)
        if scheduler.is_throttled(job):
            option = "-tc N" if job.spec.dialect == "sge" else "-t %N"
            remedy = f"raise the limit with: qalter {option} {self._name(JobKey(job.key.number))}"
            return Explanation("its array runs as many tasks as it may at once", [], remedy)
        if not scheduler.are_started(gang):
            return Explanation("a job that starts with it is in a stopped queue")
        if breach := self._promises.breach(gang):
            return self._of_breach(breach, job)
        summary, remedy = self._cause(job, gang, claims)
        if brief:
            return Explanation(summary)
        fits = self._fits(claims, Now(scheduler.pool))
        details = [] if fits else wording.of_nodes(self._cluster, job.spec.queue, lock, now)
        details += [] if fits else self._holders(job, claims[0])
        found = estimate(scheduler, job, now)
        if found and found.jobs_ahead:
            more = f", among the first {LOOK_AHEAD_JOBS:,}" if found.is_lower_bound else ""
            details.append(f"jobs ahead of it that want the same nodes: {found.jobs_ahead:,}{more}")
        if found and found.time is None:
            details.append("its start cannot be foreseen: a job in its way has no walltime")
        return Explanation(summary, details, remedy, found and found.time)

    def _cause(self, job: Job, gang: list[Job], claims: list[Claim]) -> tuple[str, str]:
        """Take away one kind of obstacle after another, until the job fits."""
        pool, now = self._scheduler.pool, self._cluster.now
        unreserved = [claim._replace(closures=()) for claim in claims]
        if not self._fits(unreserved, Empty(pool)):
            return "nodes that it needs are down or offline", "an operator must bring them back"
        if self._fits(claims, Now(pool)):
            promise = self._promises.in_the_way(gang)
            return self._of_promise(promise, job) if promise else ("it is about to start", "")
        closures = [each for each in claims[0].closures if each.overlaps(now, claims[0].seconds)]
        closures = [each for each in closures if each.mask & claims[0].allowed]
        if closures and (self._fits(unreserved, Now(pool)) or not self._fits(claims, Empty(pool))):
            first = min((each.reservation for each in closures), key=lambda each: each.start)
            if first.start > now:
                summary = (
                    f"it would run into the reservation {first.name}, at {format_time(first.start)}"
                )
                return summary, self._shorter(job, first.start)
            until = (
                f"until {format_time(first.end)}" if first.end else "until an operator releases it"
            )
            return f"the reservation {first.name} has its nodes {until}", ""
        if lacking_countables(job.request, Now(pool)):
            names = ", ".join(name for name, _ in job.request.countables)
            return f"other jobs hold what it needs of {names}", "it starts when they end"
        is_least = job.request.slots == 1 and not (
            job.request.memory_bytes or job.request.exclusive
        )
        remedy = (
            "it starts when its turn comes" if is_least else "a smaller request would fit sooner"
        )
        return "the nodes that could run it are busy", remedy

    def _of_promise(self, promise: Promise, job: Job) -> tuple[str, str]:
        summary = f"it would delay {self._name(promise.gang[0].key, 'job ')}, which goes first"
        if promise.time < FORESEEABLE:
            summary += f", at {format_time(promise.time)}"
        return summary, self._shorter(job, promise.time)

    def _of_breach(self, breach: Breach, job: Job) -> Explanation:
        limit, unit = breach.limit, "slot" if breach.limit.of_slots else "job"
        summary = f"it is at the limit {limit.attribute} = {limit.hard}"
        whose = " ".join(limit.scope) or "the server"
        details = [f"running for {whose}: {counted(breach.in_use, unit)}"]
        if limit.of_slots and job.request.slots > limit.hard:
            return Explanation(summary, details, "ask for fewer slots: it can never run like this")
        if breach.kept_for:
            details.append(f"the rest is kept for {self._name(breach.kept_for.key, 'job ')}")
        return Explanation(summary, details, "it starts when those end, or if the limit is raised")

    def _shorter(self, job: Job, deadline: float) -> str:
        """Suggest a walltime that ends by `deadline`, if the job really would start with that."""
        warning = self._cluster.site.queues[job.spec.queue].notify * job.spec.notify
        seconds = int(min(deadline - self._cluster.now - warning, LARGEST_COUNT))
        walltime = (("walltime", format_duration(max(seconds, 1))),)
        gang = [replace(job, resources=merged(job.resources, walltime))]
        if seconds < 1 or not self._promises.fit(gang) or self._promises.breach(gang):
            return ""
        which = "any walltime" if deadline >= FORESEEABLE else f"a walltime under {walltime[0][1]}"
        name = "h_rt" if job.spec.dialect == "sge" else "walltime"
        return f"with {which} it would start now: qalter -l {name}=TIME {self._name(job.key)}"

    def _holders(self, job: Job, claim: Claim) -> list[str]:
        """Name the running jobs in its way that must end first."""
        pool = self._scheduler.pool
        loads = pool.loads_in(claim.allowed & pool.occupied)
        keys = {key: None for load in loads for key in load.shares}
        if short := lacking_countables(job.request, Now(pool)):
            keys = {key: None for name, _, _ in short for key in pool.holders[name]}
        return [f"in its way: {some_of(map(self._name, keys), len(keys))}"] if keys else []

    def _fits(self, claims: list[Claim], view: View) -> bool:
        demands = [claim.starting_at(self._cluster.now) for claim in claims]
        return place(self._scheduler.pool, view, demands) is not None

    @cached_property
    def _promises(self) -> Promises:
        return Pass.with_promises(self._scheduler, self._cluster.now).promises
