"""Every job that the server keeps in memory, and the way to those that it does not."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator

from msgspec.structs import replace

from gridmill.model.ids import WHOLE, JobKey
from gridmill.model.job import WAITING, Job, State
from gridmill.model.outcome import Cause, Outcome

Archive = Callable[[JobKey], Job | None]
"""Finds a job as it was last committed."""


class JobTable:
    """Unfinished jobs and tasks, and finished jobs until they leave the listing."""

    def __init__(self, archive: Archive) -> None:
        self.listed: dict[int, Job] = {}
        """Plain jobs and arrays, in order of number."""
        self.changed: dict[JobKey, Job] = {}
        """What the next commit must write."""
        self.counts: Counter[tuple[str, State]] = Counter()
        """Listed jobs by queue and state, an array counting as its tasks."""
        self.unfinished: Counter[tuple[str | None, int | None]] = Counter()
        """Unfinished jobs and tasks by queue and uid, None standing for any."""
        self.waiting: Counter[tuple[str, str]] = Counter()
        """Waiting jobs and tasks by queue and group."""
        self.gangs: defaultdict[JobKey, set[JobKey]] = defaultdict(set)
        """For each leader, the jobs that wait to start with it."""
        self._eligible_sums: Counter[str] = Counter()
        """By queue, the sum of its queued jobs' `eligible_at`: whole, so that it cannot drift."""
        self._tasks: dict[int, dict[int, Job]] = {}
        self._archive = archive

    def get(self, key: JobKey) -> Job | None:
        """Return a job that is in memory."""
        number, task = key
        if task == WHOLE:
            return self.listed.get(number)
        tasks = self._tasks.get(number)
        return tasks.get(task) if tasks else None

    def __getitem__(self, key: JobKey) -> Job:
        number, task = key
        return self.listed[number] if task == WHOLE else self._tasks[number][task]

    def find(self, key: JobKey) -> Job | None:
        """Return any job that there ever was, even a task that has no record of its own."""
        if job := self.get(key) or self.changed.get(key) or self._archive(key):
            return job
        if key.task == WHOLE:
            return None
        parent = self.find(JobKey(key.number))
        if parent and parent.array and key.task in parent.array.indices:
            return implied_task(parent, key.task)
        return None

    def tasks_of(self, number: int) -> list[Job]:
        """Return those of an array's unfinished tasks that have records of their own."""
        return list(self._tasks.get(number, {}).values())

    def gang_of(self, job: Job) -> list[Job]:
        """Return the job and any that are to start together with it."""
        members = self.gangs.get(job.key) if job.depends.gang_size else None
        return [job, *map(self.__getitem__, sorted(members))] if members else [job]

    def by_state(self, queue: str | None = None) -> Counter[State]:
        """Return how many listed jobs are in each state, in one queue or in all."""
        total: Counter[State] = Counter()
        for (name, state), count in self.counts.items():
            if queue in (None, name):
                total[state] += count
        return total

    def mean_wait_seconds(self, now: float, queue: str | None = None) -> float:
        """Return how long the queued jobs, of one queue or of all, have been free to run."""
        count, sums = self.by_state(queue)[State.QUEUED], self._eligible_sums
        return now - (sums.total() if queue is None else sums[queue]) / count if count else 0.0

    def __iter__(self) -> Iterator[Job]:
        yield from self.listed.values()
        for tasks in self._tasks.values():
            yield from tasks.values()

    def put(self, job: Job, old: Job | None) -> None:
        number, task = job.key
        if old:
            self._count(old, -1)
        if task == WHOLE:
            self.listed[number] = job
        elif job.state is not State.FINISHED:
            self._tasks.setdefault(number, {})[task] = job
        else:
            if old:
                del self._tasks[number][task]
                if not self._tasks[number]:
                    del self._tasks[number]
            return  # Its array counts it from now on.
        self._count(job, 1)

    def count_alike(self, jobs: list[Job]) -> None:
        """Count plain jobs of one queue, owner and state, which have been put in `listed`."""
        first = jobs[0]
        self._add(first, first.state, len(jobs), sum([int(job.eligible_at) for job in jobs]))

    def unlist(self, number: int) -> None:
        self._count(self.listed.pop(number), -1)

    def _count(self, job: Job, sign: int) -> None:
        for state, jobs in _weights(job):
            self._add(job, state, sign * jobs, sign * jobs * int(job.eligible_at))
        if leader := job.depends.gang_leader:
            (self.gangs[leader].add if sign > 0 else self.gangs[leader].discard)(job.key)
            if not self.gangs[leader]:
                del self.gangs[leader]

    def _add(self, like: Job, state: State, jobs: int, eligible_sum: int) -> None:
        queue, uid = like.spec.queue, like.owner.uid
        self.counts[queue, state] += jobs
        if state is State.QUEUED:
            self._eligible_sums[queue] += eligible_sum
        if state in WAITING:
            self.waiting[queue, like.owner.group] += jobs
        if state is not State.FINISHED:
            for scope in ((queue, None), (queue, uid), (None, uid)):
                self.unfinished[scope] += jobs


def implied_task(parent: Job, index: int) -> Job:
    """Return a task that has no record: it is as its array is, or was deleted with others."""
    assert parent.array is not None
    task = replace(parent, key=JobKey(parent.key.number, index), array=None, history=())
    if index in parent.array.pending:
        return task
    outcome = parent.array.first_failure
    if outcome is None or outcome.cause is not Cause.DEPENDENCY:
        outcome = Outcome(Cause.CANCELLED, parent.changed_at, detail="deleted before it started")
    return replace(task, state=State.FINISHED, outcome=outcome)


def _weights(job: Job) -> Iterable[tuple[State, int]]:
    if job.array is None:
        return ((job.state, 1),)
    pending = len(job.array.pending) if job.state in WAITING else 0
    return ((job.state, pending), (State.FINISHED, job.array.ended))
