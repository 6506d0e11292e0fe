"""`qmod`: clear jobs' errors, rerun or suspend jobs, and take queues or hosts out of service."""

from msgspec.structs import replace

from gridmill.dialects.gridengine.command import Command, WordSyntax, check_options, requester
from gridmill.dialects.gridengine.instances import Queues, instances
from gridmill.dialects.gridengine.targets import (
    Reply,
    Target,
    Users,
    act_on,
    job_named,
    listed,
    members,
    parse_targets,
    split,
    unfinished,
)
from gridmill.dialects.syntax import Arguments, Option
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.job import Job
from gridmill.model.site import Site
from gridmill.model.text import printable
from gridmill.server.access import Verb
from gridmill.server.core import control, suspension
from gridmill.server.core.cluster import Cluster
from gridmill.server.invocation import Invocation
from gridmill.server.operations import site
from gridmill.server.session import Session

_SYNTAX = WordSyntax(
    "qmod",
    "",
    "Change the state of jobs or queues. A disabled queue accepts jobs but starts none.",
    [
        Option("cj", "JOB,...", "clear the error state, so that they are tried again"),
        Option("rj", "JOB,...", "end running jobs and queue them again"),
        Option("sj", "JOB,...", "suspend running jobs"),
        Option("usj", "JOB,...", "resume them"),
        Option("s", "JOB,...", "the same as -sj"),
        Option("us", "JOB,...", "the same as -usj"),
        Option("f", "", "with -rj, even if they are not rerunnable (for operators)"),
        Option("d", "QUEUE,...", "disable queues or, as '*@HOST', hosts (for operators)"),
        Option("e", "QUEUE,...", "enable them again"),
        Option("c", "LIST", "clear jobs or queues; see -cj (refused)"),
        Option("cq", "QUEUE,...", "clear queues, which have no error state here (refused)"),
        Option("r", "LIST", "rerun jobs or queues; see -rj (refused)"),
        Option("rq", "QUEUE,...", "rerun all of a queue's jobs; see -rj (refused)"),
        Option("sq", "QUEUE,...", "suspend queues; see -sj and -d (refused)"),
        Option("usq", "QUEUE,...", "resume queues; see -usj and -e (refused)"),
    ],
)


async def _qmod(invocation: Invocation, arguments: Arguments) -> int:
    check_options(_SYNTAX, arguments)
    actions = {name for name, _ in arguments.options} - {"f"}
    if len(actions) != 1:
        raise RefusedError(Fault.USAGE, "give one of -cj, -rj, -sj, -usj, -d and -e")
    action = actions.pop()
    names = listed(arguments, action) + split(arguments.operands)
    if not names:
        raise RefusedError(Fault.USAGE, f"-{action} needs a value")
    if action in ("d", "e"):
        return await _switch(invocation, names, enable=action == "e")
    session, force = invocation.session, arguments.has(["f"])
    session.require(Verb.OPERATE if force and action == "rj" else None)
    by = session.caller.name

    def act(cluster: Cluster, target: Target) -> list[Reply]:
        job = unfinished(session, target, Verb.CONTROL)
        if job is None:
            return [Reply(f'invalid queue or job "{target.job}"', 1)]
        chosen = members(cluster, job, target.tasks if job.array else None)
        if action == "cj":
            replies = [
                _clear(cluster, each, requester(session), by) for each in chosen if each.error
            ]
            return replies or [Reply(f"Job {job.key.number} is not in error state", 1)]
        if action == "rj":
            replies = [_rerun(cluster, each, by, force=force) for each in chosen if each.run]
            return replies or [Reply(f"Job {job.key.number} is not running", 1)]
        wanted = action.startswith("s")
        replies = [_suspend(session, cluster, each, wanted) for each in chosen if each.run]
        name = "job array" if job.array else f"job-array task {job.key.number}.1"
        idle = f"Modify operation can not be applied on {name} in pending/hold state"
        return replies or [Reply(idle)]

    return await act_on(invocation, parse_targets(names, session.server_name), Users([by], by), act)


QMOD = Command(_SYNTAX, _qmod)


def _clear(cluster: Cluster, job: Job, who: str, by: str) -> Reply:
    control.clear_error(cluster, job, None, by)
    return Reply(f"{who} cleared error state of {job_named(job)}")


def _rerun(cluster: Cluster, job: Job, by: str, *, force: bool) -> Reply:
    assert job.run is not None
    try:
        control.rerun(cluster, job, f"rerun by {by}", force=force)
    except RefusedError as error:
        reason = "it was not submitted with -r y" if error.fault is Fault.NOT_RERUNNABLE else error
        return Reply(f"The {job_named(job)} cannot be rescheduled: {reason}", 1)
    return Reply(f"Pushed rescheduling of {job_named(job)} on host {job.run.shares[0].node}")


def _suspend(session: Session, cluster: Cluster, job: Job, suspended: bool) -> Reply:
    by, state = session.caller.name, "suspended" if suspended else "unsuspended"
    change = suspension.suspend if suspended else suspension.resume
    try:
        change(cluster, job, by, as_operator=session.may(Verb.OPERATE))
    except RefusedError as error:
        return Reply(f"The {job_named(job)} cannot be {state}: {error}", 1)
    if job.is_suspended == suspended:
        return Reply(f"{by} - {job_named(job)} is already {state}")
    return Reply(f"{by} - {state} {job_named(job)}")


async def _switch(invocation: Invocation, entries: list[str], *, enable: bool) -> int:
    """An instance has no state of its own: it is disabled with its queue, or with its host."""
    session, state = invocation.session, "enabled" if enable else "disabled"
    if not session.may(Verb.OPERATE):
        name, queue = session.caller.name, printable(entries[0])
        invocation.write(f'{name} - you have no permission to modify queue "{queue}"\n')
        return 1

    def edit(cluster: Cluster) -> tuple[Site, list[Reply]]:
        old = cluster.site
        selection = Queues(old, entries)
        if unknown := selection.unmatched(cluster):
            return old, [Reply(f'invalid queue "{printable(entry)}"', 1) for entry in unknown]
        chosen = instances(cluster, selection)
        others = set(instances(cluster)).difference(chosen)
        queues = selection.names(cluster) - {each.queue for each in others}
        hosts = {each.host for each in chosen} - {each.host for each in others}
        if not enable:
            by_host = {each.host for each in instances(cluster, Queues(old, _with_hosts(entries)))}
            hosts &= by_host
            needed = {each.queue for each in chosen if each.host not in hosts}
            queues &= needed | Queues(old, [e for e in entries if "@" not in e]).names(cluster)
        new = replace(
            old,
            queues=old.queues | {q: replace(old.queues[q], started=enable) for q in queues},
            nodes=old.nodes | {h: replace(old.nodes[h], offline=not enable) for h in hosts},
        )
        replies = []
        for each in chosen:
            if (new.queues[each.queue].started and not new.nodes[each.host].offline) != enable:
                raise RefusedError(
                    Fault.BAD_VALUE,
                    f"{each.name} cannot be {state} by itself; name the whole queue, "
                    f"{each.queue}, or the whole host, '*@{each.host}'",
                )
            if ("d" not in each.states) == enable:
                text = f'Queue instance "{each.name}" is already in the specified state: {state}'
            else:
                text = f'{requester(session)} changed state of "{each.name}" ({state})'
            replies.append(Reply(text))
        return new, replies

    replies = await site.configure(session, edit, list[Reply])
    invocation.write("".join(reply.text + "\n" for reply in replies))
    return max((reply.status for reply in replies), default=0)


def _with_hosts(entries: list[str]) -> list[str]:
    return [entry for entry in entries if "@" in entry and not entry.endswith("@*")]
