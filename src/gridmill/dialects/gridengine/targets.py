"""The ways in which a command names jobs and tasks, and acting on all that it has named."""

import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from gridmill.dialects.choice import Claim
from gridmill.dialects.gridengine.expressions import wildcard
from gridmill.dialects.syntax import Arguments
from gridmill.dialects.values import SPAN, parse_span
from gridmill.model import limits
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.ids import WHOLE, parse_id
from gridmill.model.indices import IndexSet
from gridmill.model.job import Job, Owner
from gridmill.model.text import printable, quoted
from gridmill.server.access import Verb
from gridmill.server.core.cluster import Cluster
from gridmill.server.invocation import Invocation
from gridmill.server.session import Session

_TASKS_OF_JOB = re.compile(rf"([0-9]{{1,15}})\.({SPAN.pattern})")
_SHARED_OPTIONS = ("-h", "-t", "--help", "--version")
_MOST_PATTERNS = 100
_MOST_REMEMBERED = 10_000
_JOBS_PER_COMMIT = 500


class Target(NamedTuple):
    job: int | str
    """Its number, or a pattern for its name."""
    tasks: IndexSet | None = None


class Reply(NamedTuple):
    text: str
    status: int = 0


class Patterns:
    """Names with wildcards. Each value is judged once, however many jobs have it."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self._names = set(patterns)
        wild = [each for each in self._names if re.search(r"[*?[]", each)]
        limits.enforce(len(wild), _MOST_PATTERNS, "patterns")
        self._wild = {each: wildcard(each) for each in wild}
        self._found: dict[str, list[str]] = {}

    def matching(self, value: str) -> list[str]:
        if value not in self._found:
            if len(self._found) == _MOST_REMEMBERED:
                self._found.clear()
            found = [each for each, fits in self._wild.items() if each != value and fits(value)]
            self._found[value] = found + [value] * (value in self._names)
        return self._found[value]

    def expanded(self, values: Iterable[str]) -> set[str]:
        """Return the names, and the values that match. With no wildcard, none is looked at."""
        distinct = set(values) if self._wild else set()
        return self._names.union(*(filter(fits, distinct) for fits in self._wild.values()))


class Users:
    """Names, patterns and `@group`s."""

    def __init__(self, entries: Iterable[str], caller: str) -> None:
        self.entries = tuple(caller if entry == "$user" else entry for entry in entries)
        self._patterns = Patterns(self.entries)

    def include(self, owner: Owner) -> bool:
        matching = self._patterns.matching
        return bool(matching(owner.name) or matching(f"@{owner.group}"))

    def own(self, jobs: list[Job]) -> list[Job]:
        """Return those of the jobs that are theirs."""
        if "*" in self.entries:
            return jobs
        if len(self.entries) == 1 and (name := self.entries[0]).isidentifier():
            return [job for job in jobs if job.owner.name == name]
        return [job for job in jobs if self.include(job.owner)]


def split(lists: Iterable[str]) -> list[str]:
    return [word for text in lists for word in text.replace(",", " ").split()]


def listed(arguments: Arguments, option: str) -> list[str]:
    """Return all that was given for an option which takes a list, and may be repeated."""
    return split(arguments.all(option))


def parse_tasks(text: str) -> IndexSet:
    if (span := parse_span(text.strip())) and span[0] <= span[1]:
        first, last, step = span
        return IndexSet.of([range(first, last + 1, step)])
    raise RefusedError(Fault.BAD_ARRAY, f"{quoted(text)} is not a range such as 3, 1-5 or 1-9:2")


def format_tasks(tasks: IndexSet) -> str:
    """Return `3`, `1,2` or `1-4:1,7`: it takes three tasks to make a range."""
    parts: list[str] = []
    for first, last, step in tasks.spans:
        span = range(first, last + 1, step)
        parts += [f"{first}-{last}:{step}"] if len(span) > 2 else map(str, span)
    return ",".join(parts)


def job_named(job: Job) -> str:
    number, task = job.key
    return f"job-array task {number}.{task}" if job.is_task else f"job {number}"


def tasks_named(number: int, tasks: IndexSet | None) -> str:
    if not tasks:
        return f"job {number}"
    if len(tasks) == 1:
        return f"job-array task {number}.{tasks.first}"
    return f"job-array tasks {format_tasks(tasks)} of job {number}"


def parse_target(word: str, server: str) -> Target:
    """Read `41`, `41.3`, `41.1-5`, a name or a pattern; or an id as Torque's `qsub` prints it."""
    if found := _TASKS_OF_JOB.fullmatch(word):
        return Target(int(found[1]), parse_tasks(found[2]))
    try:
        number, task = parse_id(word, server)
    except RefusedError:
        if re.match(r"[0-9]+\.", word):
            detail = f"ERROR! {quoted(word)} is an invalid job-task identifier; write 41 or 41.1-5"
            raise RefusedError(Fault.BAD_VALUE, detail) from None
        return Target(printable(word))
    return Target(number, None if task == WHOLE else IndexSet.of([range(task, task + 1)]))


def parse_targets(lists: Iterable[str], server: str, tasks: str | None = None) -> list[Target]:
    targets = [parse_target(word, server) for word in dict.fromkeys(split(lists))]
    limits.enforce(len(targets), limits.JOBS_PER_REQUEST, "jobs in one command")
    if tasks is None:
        return targets
    if len(targets) != 1 or targets[0].tasks:
        raise RefusedError(Fault.USAGE, "-t goes with one job; for more, write 41.1-5 42.3")
    return [Target(targets[0].job, parse_tasks(tasks))]


def claim_by(*options: str) -> Callable[[list[str]], Claim]:
    """Return the claim of a command that only here has these options, and ids such as `41.3`."""

    def claim(words: list[str]) -> Claim:
        if any(word in options or _TASKS_OF_JOB.fullmatch(word) for word in words):
            return Claim.LIKELY
        is_foreign = any(word[:1] == "-" and word not in _SHARED_OPTIONS for word in words)
        return Claim.UNLIKELY if is_foreign else Claim.NONE

    return claim


async def by_name(session: Session, targets: list[Target], users: Users) -> list[Target]:
    """Replace each pattern with these users' unfinished jobs that match it, if there are any."""
    found: dict[int | str, list[int | str]] = {
        each.job: [] for each in targets if isinstance(each.job, str)
    }
    if found:
        patterns = Patterns(map(str, found))
        async for piece in session.jobs():
            for job in users.own(piece):
                for pattern in () if job.outcome else patterns.matching(job.spec.name):
                    found[pattern].append(job.key.number)
    return [Target(job, tasks) for name, tasks in targets for job in found.get(name) or [name]]


def unfinished(session: Session, target: Target, verb: Verb) -> Job | None:
    """Return a target's job, or its array. One that is finished, or hidden, does not exist."""
    if isinstance(target.job, str):
        return None
    try:
        job = session.find(str(target.job), Verb.LIST)
    except RefusedError as error:
        if error.fault not in (Fault.UNKNOWN_JOB, Fault.UNAUTHORIZED):
            raise
        return None
    session.require(verb, job)
    return None if job.outcome else job


def members(cluster: Cluster, job: Job, tasks: IndexSet | None) -> list[Job]:
    """Return a plain job, or those of an array's chosen tasks that have records."""
    recorded = cluster.jobs.tasks_of(job.key.number) if job.array else [job]
    return [each for each in recorded if tasks is None or each.key.task in tasks]


def remaining(cluster: Cluster, job: Job, tasks: IndexSet) -> IndexSet:
    """Return those of these tasks that are unfinished. A plain job is its own task 1."""
    if job.array is None:
        return IndexSet.of([range(1, 2)] if 1 in tasks else [])
    recorded = (task.key.task for task in cluster.jobs.tasks_of(job.key.number))
    pending = job.array.pending.difference(job.array.pending.difference(tasks))
    return united(pending, (index for index in recorded if index in tasks))


def united(tasks: IndexSet, others: Iterable[int]) -> IndexSet:
    """Return both, with neighbours joined into ranges."""
    spans = [*tasks.spans, *((index, index, 1) for index in others)]
    joined: list[range] = []
    for first, last, step in IndexSet.of(range(a, b + 1, c) for a, b, c in spans).spans:
        span = range(first, last + 1, step)
        if joined:
            before = joined[-1]
            gap = first - before[-1]
            steps = {each.step for each in (before, span) if len(each) > 1} or {1}
            if steps == {gap}:
                span = range(joined.pop()[0], last + 1, gap)
        joined.append(span)
    return IndexSet.of(joined)


async def act_on(
    invocation: Invocation,
    targets: list[Target],
    users: Users,
    act: Callable[[Cluster, Target], list[Reply]],
) -> int:
    """Print what `act` says of each target, and return the first failure's exit status.

    The replies are committed with the changes, so a request that is retried gets the same ones.
    """
    session = invocation.session

    def act_on_all(piece: list[Target], cluster: Cluster) -> list[Reply]:
        replies = []
        for target in piece:
            try:
                replies += act(cluster, target)
            except RefusedError as error:
                replies.append(Reply(f"denied: job {target.job}: {error}", 1))
        return [Reply(printable(text), status) for text, status in replies]

    if any(isinstance(target.job, str) for target in targets):
        named = list(dict.fromkeys(await by_name(session, targets, users)))
        targets = await session.once(lambda _: named, list[Target])
    status = 0
    for start in range(0, len(targets), _JOBS_PER_COMMIT):
        piece = targets[start : start + _JOBS_PER_COMMIT]
        for reply in await session.once(partial(act_on_all, piece), list[Reply]):
            invocation.write(reply.text + "\n")
            status = status or reply.status
    return status
