"""The jobs that have not ended, and every way in which one can change.

    Submitted > Waiting > Ready > Scheduled > Running > Done > Cleared
                   ^________|__________|_________|

A job goes back to Waiting only when its site has refused the attempt or reported its end, which is
why none is ever at two sites. Aborted and Cancelled can follow any state before Done.

What one change means for many nodes is left as a chore, which `catch_up` does a node at a time.
Chores are not stored: `admit` finds them again from the jobs.
"""

from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from gridmill.broker import limits
from gridmill.broker.api import USUAL_REASONS, Event, EventKind, GridState
from gridmill.broker.core.job import Batch, Job, Want
from gridmill.broker.core.lines import Lines
from gridmill.model.attempt import Ending, Report, Verdict

EXPIRED = "request expired"
_CANCELLED = "Cancelled by user"
_DEPENDS = "it depends on node "
_LAST_EVENTS: dict[GridState, EventKind] = {
    GridState.ABORTED: "Abort",
    GridState.CANCELLED: "Cancel",
}

_Chore = tuple[Callable[[Job], None], Iterator[int]]
"""What is to be done, and the numbers of the jobs to which it has yet to be."""


class Ledger:
    def __init__(self) -> None:
        self.now = 0.0
        self.jobs: dict[int, Job] = {}
        self.batches: dict[int, Batch] = {}
        self.lines = Lines()
        self.changed: dict[int, Job] = {}
        self.closed: list[int] = []
        """Batches whose last job has ended. Whoever stores these two empties them."""
        self._wants: dict[int, Sequence[Want]] = {}
        self._unended: Counter[int] = Counter()
        self._throttled: defaultdict[int, deque[Job]] = defaultdict(deque)
        self._registered: dict[int, float] = {}
        """By batch, the soonest that one of its jobs expires if it has not been started."""
        self._chores: OrderedDict[int, deque[_Chore]] = OrderedDict()
        """By user, in the order of their turns."""

    def want(self, job: Job) -> Want:
        return self._wants[job.batch][job.want]

    def live(self, numbers: Iterable[int]) -> list[Job]:
        return [self.jobs[number] for number in numbers if number in self.jobs]

    def admit(self, batch: Batch, wants: Sequence[Want], jobs: Sequence[Job]) -> None:
        """Take over a batch's jobs as they are stored. Only a DAG's nodes need those that ended."""
        self.batches[batch.first], self._wants[batch.first] = batch, wants
        waiting, submitted, before = defaultdict(list), [], len(self.jobs)
        for job in jobs:
            if job.has_ended:
                self._tell_successors(job)
                continue
            self.jobs[job.number] = job
            if job.is_held:
                self._registered[batch.first] = 0
            if job.state is GridState.SUBMITTED:
                submitted.append(job.number)
            elif job.state is GridState.WAITING and not job.nodes:
                waiting[job.want].append(job)
        self._unended[batch.first] = len(self.jobs) - before
        for index, alike in waiting.items():
            self.lines.add(wants[index], *alike)
        self._defer(batch.first, self._release_if_free, submitted)

    def catch_up(self) -> bool:
        """Do the next step of one user's chores. Return False if no one has any."""
        if not self._chores:
            return False
        uid, chores = next(iter(self._chores.items()))
        self._chores.move_to_end(uid)
        action, numbers = chores[0]
        if (number := next(numbers, None)) is None:
            chores.popleft()
            if not chores:
                del self._chores[uid]
        elif (job := self.jobs.get(number)) and job.state is GridState.SUBMITTED:
            action(job)
        return True

    def start(self, job: Job) -> None:
        if job.is_held and not job.has_ended:
            job.is_held = False
            if job.nodes:
                job.state = GridState.WAITING
                self._log(job, "EnQueued")
                self._defer(job.batch, self._release_if_free, job.node_numbers)
            else:
                self._release_if_free(job)

    def expire_registered(self) -> None:
        for batch in [batch for batch, due in self._registered.items() if due <= self.now]:
            del self._registered[batch]
            self._defer(batch, self._expire_if_held, self.batches[batch].numbers)

    def assign(self, job: Job, site: str, queue: str, ce: str) -> None:
        job.state, job.site, job.queue, job.ce = GridState.READY, site, queue, ce
        job.attempt, job.id_at_site = job.attempt + 1, ""
        self._log(job, "Match", ce)

    def accepted(self, job: Job) -> None:
        if job.state is GridState.READY:
            job.state = GridState.SCHEDULED
            self._log(job, "Transfer", job.ce)

    def refused(self, job: Job, reason: str) -> None:
        """The CE would not take it. That costs no retry, since the job was never there."""
        detail = f"{job.ce}: {reason}"
        if any(each.failed and each.detail == detail for each in job.events):
            job.events = job.events[:-1]  # It may be refused for a day, and one entry says that.
        else:
            self._log(job, "Transfer", detail, failed=True)
        if job.is_cancelling:
            self._end(job, GridState.CANCELLED, _CANCELLED)
        else:
            self._enqueue(job)

    def observed(self, job: Job, report: Report) -> None:
        self.accepted(job)
        if report.started_at is not None and job.state is GridState.SCHEDULED:
            job.state, job.id_at_site = GridState.RUNNING, report.job_id
            self._log(job, "Running", report.node)
            if (parent := self.jobs.get(job.parent)) and parent.state is GridState.WAITING:
                parent.state = GridState.RUNNING
                self._log(parent, "Running")

    def is_final(self, job: Job, ending: Ending) -> bool:
        """Tell whether an attempt that ends so is the job's last."""
        if job.is_cancelling or ending.verdict in (Verdict.DONE, Verdict.CANCELLED):
            return True
        if _is_shallow(job, ending):
            return job.shallow_failures >= job.shallow_retries
        return job.failures >= job.retries

    def ended(self, job: Job, ending: Ending) -> None:
        has_failed = ending.verdict is not Verdict.DONE
        if ending.verdict is not Verdict.CANCELLED:
            self._log(job, "Done", ending.reason, failed=has_failed)
        if not self.is_final(job, ending):
            self._retry(job, ending)
            return
        job.outputs = ending.outputs
        if not has_failed:
            job.exit_code = ending.exit_code
            self._end(job, GridState.DONE, ending.reason or USUAL_REASONS[job.exit_code != 0])
        elif job.is_cancelling:
            self._end(job, GridState.CANCELLED, _CANCELLED)
        elif ending.verdict is Verdict.CANCELLED:
            self._end(job, GridState.CANCELLED, f"Cancelled at the site: {ending.reason}")
        elif _is_shallow(job, ending):
            self.abort(job, f"hit job shallow retry count ({job.shallow_retries})")
        else:
            self.abort(job, f"hit job retry count ({job.retries})")

    def abort(self, job: Job, reason: str) -> None:
        self._end(job, GridState.ABORTED, reason)

    def cancel(self, job: Job) -> None:
        """One that is at a site ends when the site says so, and a compound job with its nodes."""
        if not (job.is_cancelling or job.has_ended):
            job.is_cancelling = True
            self._log(job, "Cancel", "requested")
            if not (job.nodes or job.is_at_site):
                self._end(job, GridState.CANCELLED, _CANCELLED)

    def clear(self, job: Job) -> None:
        """Its output has been fetched. One that failed goes on saying so."""
        if job.state is GridState.DONE or job.outputs:
            job.state = GridState.CLEARED if job.state is GridState.DONE else job.state
            job.outputs = ()
            self._log(job, "Clear")

    def _retry(self, job: Job, ending: Ending) -> None:
        if is_shallow := _is_shallow(job, ending):
            job.shallow_failures += 1
        else:
            job.failures, job.shallow_failures = job.failures + 1, 0
        job.failed_at = tuple(dict.fromkeys((*job.failed_at, job.ce)))
        self._log(job, "Resubmission", "shallow" if is_shallow else "deep")
        self._enqueue(job)

    def _enqueue(self, job: Job) -> None:
        job.state = GridState.WAITING
        self._log(job)
        self.lines.add(self.want(job), job)

    def _defer(self, batch: int, action: Callable[[Job], None], numbers: Sequence[int]) -> None:
        """Have something done to those of these jobs that are still Submitted by then."""
        if numbers:
            chores = self._chores.setdefault(self.batches[batch].uid, deque())
            chores.append((action, iter(numbers)))

    def _tell_successors(self, job: Job) -> None:
        self._defer(job.batch, partial(self._follow, job), job.successors)

    def _follow(self, ended: Job, successor: Job) -> None:
        if ended.exit_code == 0:
            successor.blockers -= 1
            self._release_if_free(successor)
        elif not self.jobs[successor.parent].is_cancelling:
            is_passed_on = not ended.attempt and ended.reason.startswith(_DEPENDS)
            own = f"{_DEPENDS}{ended.name}, which did not succeed"
            self.abort(successor, ended.reason if is_passed_on else own)

    def _expire_if_held(self, job: Job) -> None:
        """A compound job ends with its nodes, each of which has its own time."""
        if job.nodes or not self.jobs.get(job.parent, job).is_held:
            return
        usual = job.events[0].time + limits.REGISTERED_SECONDS
        if (due := usual if job.expires_at is None else job.expires_at) <= self.now:
            self.abort(job, EXPIRED)
        else:
            self._registered[job.batch] = min(due, self._registered.get(job.batch, due))

    def _release_if_free(self, job: Job) -> None:
        parent = self.jobs.get(job.parent)
        if job.state is not GridState.SUBMITTED or job.blockers or (parent or job).is_held:
            return
        if parent:
            if parent.is_cancelling:
                return
            if 0 < parent.max_running <= parent.active_nodes:
                self._throttled[parent.number].append(job)
                return
            parent.active_nodes += 1
            self._log(parent)
        self._log(job, "EnQueued")
        self._enqueue(job)

    def _end(self, job: Job, state: GridState, reason: str) -> None:
        """End a job, and its parent if it is the last node."""
        parent = self.jobs.get(job.parent)
        self._close(job, state, reason)
        if parent is None:
            return
        self._tell_successors(job)
        throttled = self._throttled.get(parent.number)
        while throttled and parent.active_nodes < parent.max_running:
            self._release_if_free(throttled.popleft())
        if parent.ended_nodes == parent.nodes:
            self._conclude(parent)

    def _conclude(self, parent: Job) -> None:
        self._throttled.pop(parent.number, None)
        if parent.is_cancelling and parent.failed_nodes:
            self._close(parent, GridState.CANCELLED, _CANCELLED)
            return
        if not parent.failed_nodes:
            parent.exit_code = int(parent.nonzero_nodes > 0)
        self._log(parent, "Done", failed=parent.exit_code is None)
        self._close(parent, GridState.DONE, tally(parent))

    def _close(self, job: Job, state: GridState, reason: str) -> None:
        if parent := self.jobs.get(job.parent):
            parent.active_nodes -= job.state is not GridState.SUBMITTED
            parent.ended_nodes += 1
            parent.failed_nodes += job.exit_code is None
            parent.nonzero_nodes += bool(job.exit_code)
            self._log(parent)
        job.state, job.reason = state, reason
        self._log(job, _LAST_EVENTS.get(state), reason)
        del self.jobs[job.number]
        self._unended[job.batch] -= 1
        if not self._unended[job.batch]:
            del self._unended[job.batch], self.batches[job.batch], self._wants[job.batch]
            self._registered.pop(job.batch, None)
            self.closed.append(job.batch)

    def _log(
        self, job: Job, kind: EventKind | None = None, detail: str = "", *, failed: bool = False
    ) -> None:
        """Have the job stored, with one more event if a kind is given."""
        if kind:
            job.events = (*job.events, Event(kind, self.now, detail, failed))
        self.changed[job.number] = job


def tally(parent: Job) -> str:
    succeeded = parent.ended_nodes - parent.failed_nodes - parent.nonzero_nodes
    others = (
        (parent.nonzero_nodes, "exited with another code"),
        (parent.failed_nodes, "aborted or cancelled"),
        (parent.nodes - parent.ended_nodes, "not yet ended"),
    )
    rest = "".join(f", {count:,} {what}" for count, what in others if count)
    return f"{succeeded:,} of {parent.nodes:,} nodes succeeded{rest}"


def _is_shallow(job: Job, ending: Ending) -> bool:
    return ending.verdict is Verdict.SHALLOW and job.shallow_retries >= 0
