"""`qdel`, `qhold` and `qrls`. As in Grid Engine, what became of each job is told on stdout."""

import re
from collections.abc import Iterator
from functools import partial

from gridmill.dialects.gridengine.command import Command, WordSyntax
from gridmill.dialects.gridengine.selection import USERS, Selection
from gridmill.dialects.gridengine.targets import (
    Reply,
    Target,
    act_on,
    claim_by,
    format_tasks,
    job_named,
    listed,
    members,
    remaining,
    tasks_named,
)
from gridmill.dialects.syntax import Arguments, Option
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.indices import IndexSet
from gridmill.model.job import Job
from gridmill.model.outcome import Cause
from gridmill.model.text import quoted
from gridmill.server.access import Verb, verb_for_holds
from gridmill.server.core import control, loss
from gridmill.server.core.cluster import Cluster
from gridmill.server.invocation import Invocation
from gridmill.server.operations.jobs import make_room

_OPERANDS = "JOB[.TASKS]|NAME|PATTERN..."
_TASKS = Option("t", "TASKS", "only these tasks of an array: N[-M[:STEP]]")
_HOLDS = Option("h", "u|o|s", "user (the default), operator or system hold")
_NO_JOB_TO_HOLD_STATUS = 3
_HOLD_DENIED_STATUS = 10


async def _qdel(invocation: Invocation, arguments: Arguments) -> int:
    session, force = invocation.session, arguments.has(["f"])
    choice, by = Selection(session, arguments), session.caller.name

    def delete(cluster: Cluster, target: Target) -> list[Reply]:
        job = choice.job(target)
        if job is None:
            return [Reply(choice.absence(target, with_owners=isinstance(target.job, str)), 1)]
        tasks = _tasks_of(cluster, job, target, 1)
        if isinstance(tasks, Reply):
            return [tasks]
        replies = list(map(Reply, _deletions(cluster, job, tasks, by)))
        control.cancel(cluster, job, tasks, by, grace_seconds=0 if force else None)
        if force:
            for member in members(cluster, job, tasks):
                loss.purge(cluster, member, by, running_too=session.may(Verb.OPERATE))
        return replies

    make_room(session)
    return await act_on(invocation, choice.targets, choice.users, delete)


def _deletions(cluster: Cluster, job: Job, tasks: IndexSet | None, by: str) -> Iterator[str]:
    number, chosen = job.key.number, members(cluster, job, tasks)
    running = [member for member in chosen if member.run]
    for member in running:
        name = job_named(member)
        if member.run and member.run.stop and member.run.stop.cause is Cause.CANCELLED:
            yield f"{name} is already in deletion"
        else:
            yield f"{by} has registered the {name} for deletion"
    if tasks is None:
        if len(running) < len(chosen) or (job.array and job.array.pending):
            yield f"{by} has deleted job {number}"
        return
    waiting = tasks.difference(IndexSet.of(range(j.key.task, j.key.task + 1) for j in running))
    if waiting:
        yield f"{by} has deleted {tasks_named(number, waiting)}"


def _tasks_of(cluster: Cluster, job: Job, target: Target, status: int) -> IndexSet | Reply | None:
    """Return those that are meant, or that none is left. None is the whole job."""
    tasks = target.tasks and remaining(cluster, job, target.tasks)
    if target.tasks and not tasks:
        named = f'job "{job.key.number}" task "{format_tasks(target.tasks)}"'
        return Reply(f"{named} does not exist", status)
    return tasks if job.array else None


async def _change_holds(invocation: Invocation, arguments: Arguments, *, adding: bool) -> int:
    session, holds = invocation.session, "".join(listed(arguments, "h")) or "u"
    if not re.fullmatch("[uos]+", holds):
        raise RefusedError(Fault.BAD_VALUE, f"-h takes u, o or s, not {quoted(holds)}")
    choice, by = Selection(session, arguments), session.caller.name
    add, remove = (holds, "") if adding else ("", holds)
    if (verb := verb_for_holds(set(holds))) and not session.may(verb):
        role, kind = ("manager", "system") if "s" in holds else ("operator", "operator")
        deed = "set" if adding else "remove"
        invocation.write(f'denied: "{by}" must be {role} to {deed} {kind} hold\n')
        return _HOLD_DENIED_STATUS

    def change(cluster: Cluster, target: Target) -> list[Reply]:
        job = choice.job(target)
        if job is None:
            return [Reply(choice.absence(target, with_owners=False), _NO_JOB_TO_HOLD_STATUS)]
        tasks = _tasks_of(cluster, job, target, _NO_JOB_TO_HOLD_STATUS)
        if isinstance(tasks, Reply):
            return [tasks]
        before = cluster.jobs[job.key], members(cluster, job, tasks)
        control.set_holds(cluster, job, tasks, by, add=add, remove=remove)
        if before == (cluster.jobs[job.key], members(cluster, job, tasks)):
            return []
        return [Reply(f"modified hold of {tasks_named(job.key.number, tasks)}")]

    return await act_on(invocation, choice.targets, choice.users, change)


COMMANDS = [
    Command(
        WordSyntax(
            "qdel",
            _OPERANDS,
            "Delete jobs, or tasks of arrays. A name or pattern means your own jobs.",
            [
                Option(
                    "f",
                    "",
                    "kill at once, and do not wait for output that cannot be delivered or, as an "
                    "operator, for a node that is down",
                ),
                _TASKS,
                USERS,
            ],
        ),
        _qdel,
        claim_by("-f", "-u", "-help"),
    ),
    Command(
        WordSyntax(
            "qhold",
            _OPERANDS,
            "Keep jobs from starting. A running job goes on.",
            [_HOLDS, _TASKS, USERS],
        ),
        partial(_change_holds, adding=True),
        claim_by("-u", "-help"),
    ),
    Command(
        WordSyntax("qrls", _OPERANDS, "Release held jobs.", [_HOLDS, _TASKS, USERS]),
        partial(_change_holds, adding=False),
        claim_by("-u", "-help"),
    ),
]
