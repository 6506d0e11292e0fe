"""Which rows a listing has. A row is a job, a task, or an array that stands for some tasks."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from operator import attrgetter

from msgspec.structs import replace

from gridmill.dialects.gridengine.targets import format_tasks, united
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.ids import WHOLE, JobKey
from gridmill.model.indices import IndexSet
from gridmill.model.job import Array, Job, State
from gridmill.model.outcome import Cause
from gridmill.model.text import quoted

STATE_LIST = re.compile("(?:h[uosdja]?|[prsza])+")
_PRIORITY_RANGE = 2048
_STATE_TESTS: dict[str, Callable[[Job], object]] = {
    "p": lambda job: not (job.run or job.outcome),
    "r": lambda job: job.state is State.RUNNING and not job.is_suspended,
    "s": lambda job: job.is_suspended,
    "z": lambda job: job.outcome,
    "a": lambda job: not job.outcome,
    "h": lambda job: not job.outcome and (is_held(job) or job.state is State.DEFERRED),
    "hu": lambda job: not job.outcome and "u" in job.holds,
    "ho": lambda job: not job.outcome and "o" in job.holds,
    "hs": lambda job: not job.outcome and "s" in job.holds and not job.error,
    "hd": lambda job: (job.array or job.is_task) and job.depends.conditions,
    "hj": lambda job: job.depends.conditions,
    "ha": lambda job: job.state is State.DEFERRED,
}


def is_held(job: Job) -> bool:
    """The system hold of the error state is not shown as a hold."""
    if job.error:
        return job.holds.strip("s") != "" or bool(job.depends.conditions)
    return job.state is State.HELD or job.holds != ""


def state_letters(job: Job) -> str:
    if job.outcome:
        return "z"
    if run := job.run:
        is_deleted = run.stop is not None and run.stop.cause is Cause.CANCELLED
        marks = "d" * is_deleted + "h" * bool(job.holds) + "R" * (job.run_count > 1)
        return marks + ("s" if job.is_suspended else "r")
    if job.error:
        return "Ehqw" if is_held(job) else "Eqw"
    if job.run_count:
        return "hRq" if job.state is State.HELD else "Rq"
    return "hqw" if job.state is State.HELD else "qw"


def priority(job: Job) -> float:
    """Return the job's `-p` on a scale from 0 to 1."""
    return 0.5 + job.spec.priority / _PRIORITY_RANGE


def tasks_text(job: Job) -> str:
    if job.array:
        return format_tasks(job.array.indices if job.outcome else job.array.pending)
    return "" if job.key.task == WHOLE else str(job.key.task)


def in_states(jobs: list[Job], states: str | None) -> list[Job]:
    """Return the jobs that `-s` chooses: by default, all that are unfinished."""
    if states is None:
        return [job for job in jobs if not job.outcome]
    if not STATE_LIST.fullmatch(states):
        detail = f"-s takes any of {', '.join(_STATE_TESTS)}, not {quoted(states)}"
        raise RefusedError(Fault.BAD_VALUE, detail)
    tests = [_STATE_TESTS[name] for name in set(re.findall("h[uosdja]?|.", states))]
    if len(tests) == 1:
        return list(filter(tests[0], jobs))
    return [job for job in jobs if any(test(job) for test in tests)]


def running_rows(jobs: list[Job]) -> list[Job]:
    return sorted([job for job in jobs if job.run and not job.outcome], key=attrgetter("key"))


def waiting_rows(jobs: list[Job]) -> list[Job]:
    """Return a row for each plain job, and for each set of an array's tasks that look alike."""
    rows = [job for job in jobs if not job.run or job.outcome]
    members = [job for job in rows if job.array or job.key.task != WHOLE]
    if not members:
        return rows
    groups: defaultdict[object, list[Job]] = defaultdict(list)
    for job in members:
        if job.array is None or job.array.pending or job.outcome:
            groups[job.key.number, state_letters(job), job.spec].append(job)
    rows = [job for job in rows if not job.array and job.key.task == WHOLE]
    return sorted([*rows, *map(_as_one, groups.values())], key=attrgetter("key"))


def _as_one(members: list[Job]) -> Job:
    """An array comes before its tasks, if it is among them."""
    first = members[0]
    if first.outcome:
        return first
    pending = first.array.pending if first.array else IndexSet()
    tasks = united(pending, (member.key.task for member in members if member.is_task))
    return replace(first, key=JobKey(first.key.number), array=Array(tasks, tasks))


def task_by_task(rows: list[Job]) -> Iterator[Job]:
    for row in rows:
        if row.array and not row.outcome:
            for index in row.array.pending:
                yield replace(row, key=JobKey(row.key.number, index), array=None)
        else:
            yield row
