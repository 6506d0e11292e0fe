"""Why a job waits, or how it ended, and what would change that."""

from collections.abc import Callable

from gridmill.link.results import Explanation
from gridmill.model.errors import RefusedError
from gridmill.model.ids import WHOLE, JobKey
from gridmill.model.job import WAITING, Event, Job, State
from gridmill.model.outcome import Cause, Outcome
from gridmill.model.units import format_time
from gridmill.server.core import delegation, dependencies, overruns, routing
from gridmill.server.core.cluster import Cluster
from gridmill.server.core.comments import run_comment
from gridmill.server.core.contention import Contention, Namer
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


class Explainer:
    """Explains jobs as of one moment. It names only the jobs that `may_see` allows."""

    def __init__(
        self,
        cluster: Cluster,
        may_see: Callable[[Job], bool],
        may_inspect: Callable[[Job], bool] = lambda _: False,
    ) -> None:
        self._cluster = cluster
        self._may_see = may_see
        self._may_inspect = may_inspect
        self._name = Namer(cluster, may_see)
        self._contention = Contention(cluster, self._name)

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
        return self._contention.explain(job, brief=brief)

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


def _task_id(key: JobKey) -> str:
    """Return an id as Grid Engine's commands take it."""
    return f"{key.number}" if key.task == WHOLE else f"{key.number}.{key.task}"


def _how_much(tasks: int | None) -> str:
    return "job" if tasks is None else f"{tasks or 'all'} tasks of"
