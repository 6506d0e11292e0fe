"""Why a job waits, or how it ended, and what would change that.

A queued job is put to the same checks as in a pass, so the reason given is the real one.
"""

from collections.abc import Callable, Hashable, Iterator
from functools import cached_property
from itertools import groupby
from operator import attrgetter

from msgspec.structs import replace

from gridmill.link.api import Explanation
from gridmill.model.errors import RefusedError
from gridmill.model.ids import WHOLE, JobKey
from gridmill.model.job import NO_DEPENDS, WAITING, Event, Job, State
from gridmill.model.outcome import Cause, Outcome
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
from gridmill.server.core import delegation, dependencies, overruns, policy, routing, wording
from gridmill.server.core.cluster import Cluster
from gridmill.server.core.wording import counted, some_of

_HOLDS = {"u": "user", "o": "operator", "s": "system"}
_AWAITED = {
    Event.STARTED: "start",
    Event.SUCCEEDED: "succeed",
    Event.FAILED: "fail",
    Event.ENDED: "end",
}
_REMEDIES = {
    Cause.WALLTIME: "submit it again with a longer -l walltime",
    Cause.NO_OUTPUT: "submit it again with -o and -e paths that you can write",
    Cause.LAUNCH_FAILED: "check its #! line, -S and -d, and submit it again",
    Cause.ABORTED: "see what the prologue wrote to the job's output",
    Cause.DEPENDENCY: "see why that job did not do as expected, and submit both again",
    Cause.REBOOT: "submit it again; with -r y it would have been rerun",
    Cause.LOST: "see whether it did its work; with -r y it would have been rerun",
    Cause.UNKNOWN: "look at its output to see whether it did its work",
}
_CONDITIONS_SHOWN = 10
_FIELDS = (
    *("state", "holds", "error", "owner", "resources", "handover"),
    *("spec.queue", "spec.account", "spec.start_after"),
)
_CIRCUMSTANCES = attrgetter(*_FIELDS)
_CIRCUMSTANCES_AND_PECULIARITIES = attrgetter(
    *_FIELDS, "run", "outcome", "array", "key.task", "depends"
)


def comment_likeness(job: Job) -> Hashable:
    """Waiting jobs that share this wait for the same reason."""
    key, depends = job.key, job.depends
    own: Hashable = key.number if job.array or key.task != WHOLE else 0
    if depends != NO_DEPENDS:
        own = key if own or depends.gang_size or depends.gang_leader else depends
    return _CIRCUMSTANCES(job), own


def with_one_comment(jobs: list[Job]) -> Iterator[list[Job]]:
    """Yield the jobs in runs that share a comment. This is quicker than hashing each likeness."""
    for _, group in groupby(jobs, _CIRCUMSTANCES_AND_PECULIARITIES):
        first, *_ = alike = list(group)
        if first.run or first.array or first.is_task or first.depends != NO_DEPENDS:
            yield from ([job] for job in alike)
        else:
            yield alike


def run_comment(cluster: Cluster, job: Job) -> str:
    """Return what is unusual about a running job, if anything."""
    assert job.run is not None
    run = job.run
    if job.handover:
        return delegation.run_comment(cluster, job)
    silent = [
        share.node
        for share in run.shares[: 1 if run.ending else None]
        if (load := cluster.loads.get(share.node)) and not load.connected
    ]
    if silent:
        state = "its output is still there" if run.ending else "the job may still be running"
        return f"out of touch with {some_of(silent, len(silent))}; {state}"
    if run.undelivered:
        return f"its output is kept on {run.shares[0].node}: {run.undelivered}"
    return "its output is on its way" if run.ending else ""


class Explainer:
    """Explains jobs as of one moment. It names only the jobs that `may_see` allows."""

    def __init__(
        self,
        cluster: Cluster,
        may_see: Callable[[Job], bool],
        may_inspect: Callable[[Job], bool] = lambda _: False,
    ) -> None:
        self._cluster = cluster
        self._scheduler = cluster.scheduler
        self._may_see = may_see
        self._may_inspect = may_inspect

    def comment(self, job: Job) -> str:
        """Return the short form, for a job that was waiting a moment ago."""
        current = self._cluster.jobs.find(job.key)
        if (
            current is None
            or current.state not in WAITING
            or (current.array and not current.array.pending)
        ):
            return ""
        return "Not Running: " + self._of_waiting(current, brief=True).summary

    def explain(self, job: Job) -> Explanation:
        if job.outcome:
            return self._of_finished(job, job.outcome)
        if job.state is State.RUNNING:
            return self._of_running(job)
        if not job.array:
            return self._of_waiting(job, brief=False)
        array = job.array
        progress = (
            f"of {counted(len(array.indices), 'task')}, {array.running} run, "
            f"{array.succeeded} have succeeded and {array.failed} have failed"
        )
        tasks = self._cluster.jobs.tasks_of(job.key.number)
        waiting = [task for task in tasks if task.error] or ([job] if array.pending else tasks)
        first = next((task for task in waiting if task.state is not State.RUNNING), None)
        found = self._of_waiting(first, brief=False) if first else Explanation("it is running")
        return Explanation(
            found.summary, [progress, *found.details], found.remedy, found.expected_start
        )

    def _of_finished(self, job: Job, outcome: Outcome) -> Explanation:
        summary = (
            f"it ended at {format_time(outcome.ended_at)} with exit status {outcome.exit_status}"
        )
        details = [outcome.detail] if outcome.detail else []
        if outcome.cause is Cause.EXITED and (outcome.returncode or 0) < 0:
            details.append(f"its script was killed by signal {-(outcome.returncode or 0)}")
        remedy = _REMEDIES.get(outcome.cause) or overruns.remedy(self._cluster.site, job, outcome)
        if job.spec.dialect == "sge":
            remedy = remedy.replace("walltime", "h_rt")
        if job.array:
            details.insert(
                0, f"{job.array.failed} of {counted(len(job.array.indices), 'task')} failed"
            )
            remedy = remedy or "qstat -f -t shows each task" * bool(job.array.failed)
        elif outcome.cause is Cause.EXITED and outcome.returncode and job.run and job.run.outputs:
            remedy = f"see its errors in {job.run.outputs[-1].decode(errors='backslashreplace')}"
        return Explanation(summary, details, remedy)

    def _of_running(self, job: Job) -> Explanation:
        assert job.run is not None
        run, comment = job.run, run_comment(self._cluster, job)
        details, remedy = [comment] if comment else [], ""
        if run.ending:
            summary = f"it ended at {format_time(run.ending.ended_at)}, but is not complete"
            if run.undelivered:
                remedy = f"it is tried again and again; to give up: qdel -p {self._name(job.key)}"
            return Explanation(summary, details, remedy)
        if comment and not job.handover:
            remedy = "it is settled when its nodes return, or an operator runs: gridmill lost NODE"
        if run.suspension and job.is_suspended:
            who = "an operator" if run.is_paused else "its owner"
            details.append(f"{who} suspended it at {format_time(run.suspension.since)}")
            remedy = remedy or f"have {who} run: qsig -s resume {self._name(job.key)}"
        if seconds := job.deadline_seconds:
            details.append(f"its walltime is up at {format_time(run.started_at + seconds)}")
        if run.stop:
            details.append("it is being ended")
        nodes = some_of((share.node for share in run.shares), len(run.shares))
        return Explanation(
            f"it has been running on {nodes} since {format_time(run.started_at)}", details, remedy
        )

    def _of_waiting(self, job: Job, *, brief: bool) -> Explanation:
        cluster, name = self._cluster, self._name(job.key)
        queue = cluster.site.queues[job.spec.queue]
        if job.error:
            remedy = f"remove the cause, then run: qmod -cj {_task_id(job.key)}"
            details = [job.error] if self._may_inspect(job) else []
            return Explanation("it is in the error state", details, remedy)
        if job.holds:
            kinds = " and ".join(_HOLDS[kind] for kind in job.holds)
            who = "" if job.holds == "u" else "have an operator "
            return Explanation(
                f"it has a hold ({kinds})", [], f"{who}run: qrls -h {job.holds} {name}"
            )
        if job.state is State.HELD:
            return self._of_dependent(job)
        if job.state is State.DEFERRED:
            summary = f"it was asked not to start before {format_time(job.spec.start_after)}"
            last = job.history[-1][1] if job.history else ""
            if job.attempt > job.run_count and last.startswith("requeued: "):
                summary = "it has been put off, since it could not be started"
                details = [last.removeprefix("requeued: ")] if self._may_inspect(job) else []
                return Explanation(summary, details, "", job.spec.start_after)
            return Explanation(
                summary, [], f"change that with: qalter -a TIME {name}", job.spec.start_after
            )
        if not queue.started:
            return Explanation(
                f"queue {queue.name} is stopped", [], f"have an operator run: qstart {queue.name}"
            )
        if queue.routes:
            try:
                routing.destination(cluster, job, queue, now=True)
            except RefusedError as error:
                summary = f"no destination of the routing queue {queue.name} takes it now"
                return Explanation(
                    summary, error.detail.split("; "), "it is tried again every second"
                )
            return Explanation("it is about to be routed")
        if not cluster.site.settings.scheduling:
            remedy = 'have an operator run: qmgr -c "set server scheduling = true"'
            return Explanation("scheduling is switched off", [], remedy)
        if queue.is_delegated or job.handover:
            return delegation.explain_wait(cluster, job)
        return self._of_queued(job, brief=brief)

    def _of_dependent(self, job: Job) -> Explanation:
        depends, conditions = job.depends, dependencies.unmet(self._cluster, job)
        reasons = [
            f"it waits for {_how_much(each.tasks)} {self._name(each.target)} to "
            f"{_AWAITED[each.event]}"
            for each in conditions[:_CONDITIONS_SHOWN]
        ]
        if len(conditions) > _CONDITIONS_SHOWN:
            reasons.append(f"and for {len(conditions) - _CONDITIONS_SHOWN:,} more jobs")
        if missing := max(0, depends.awaited - sum(each.counted for each in depends.conditions)):
            reasons.append(
                f"it waits for {counted(missing, 'job')} to be submitted with depend=before"
            )
        reasons += [
            f"it waits, task by task, for job {self._name(JobKey(number))}"
            for number in depends.paired
        ]
        if depends.gang_leader:
            reasons.append(f"it starts together with job {self._name(depends.gang_leader)}")
        if depends.gang_size:
            joined = len(self._cluster.jobs.gang_of(job)) - 1
            reasons.append(
                f"it starts with {counted(depends.gang_size, 'other job')}, once all have joined "
                f"({joined} have) and none is held"
            )
        targets = (self._cluster.jobs.get(each.target) for each in conditions[:_CONDITIONS_SHOWN])
        reasons += [
            f"job {self._name(target.key)} is in the error state"
            for target in targets
            if target and target.error and self._may_see(target)
        ]
        remedy = f"drop its dependencies with: qalter -W depend=on:0 {self._name(job.key)}"
        if job.spec.dialect == "sge":
            remedy = f"drop its dependencies with: qalter -hold_jid NONE {_task_id(job.key)}"
        return Explanation(reasons[0], reasons[1:], remedy)

    def _of_queued(self, job: Job, *, brief: bool) -> Explanation:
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

    def _name(self, key: JobKey, prefix: str = "") -> str:
        job = self._cluster.jobs.find(key)
        return (
            prefix + job.id(self._cluster.site.name)
            if job and self._may_see(job)
            else "another user's job"
        )


def _task_id(key: JobKey) -> str:
    """Return an id as Grid Engine's commands take it."""
    return f"{key.number}" if key.task == WHOLE else f"{key.number}.{key.task}"


def _how_much(tasks: int | None) -> str:
    return "job" if tasks is None else f"{tasks or 'all'} tasks of"
