"""`showq`, `checkjob`, `showstart` and `diagnose`."""

from itertools import islice

from gridmill.dialects.maui.formats import date, duration, job_name
from gridmill.dialects.syntax import Arguments, Option, Syntax
from gridmill.dialects.torque.attributes import exec_host
from gridmill.dialects.torque.command import Command, job_operands
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.job import Job, State
from gridmill.scheduler.order import Order, in_order
from gridmill.scheduler.parties import KINDS, party_of
from gridmill.server.access import Verb
from gridmill.server.core.cluster import Cluster
from gridmill.server.core.wording import counted
from gridmill.server.invocation import Invocation

_ROW = "%-18s %8s %10s %5s %11s %20s\n"
_STATES = {
    State.QUEUED: "Idle",
    State.HELD: "Hold",
    State.DEFERRED: "Deferred",
    State.RUNNING: "Running",
    State.FINISHED: "Completed",
}
_RANKED_JOBS = 2000
"""Further back than this, waiting jobs are shown in the order of their ids."""


async def _unfinished(invocation: Invocation) -> tuple[list[Job], list[Job], list[Job]]:
    """Return the active, idle and blocked jobs. An array's pending tasks are one job."""
    session = invocation.session
    cluster = session.cluster()
    scheduler = cluster.scheduler
    ranked = islice(in_order(scheduler, cluster.now, each_task=False), _RANKED_JOBS)
    places = {job.key: place for place, job in enumerate(ranked)}
    active, idle, blocked = list[Job](), list[Job](), list[Job]()
    async for piece in session.expanded(list(cluster.jobs)):
        for job in piece:
            if job.outcome or (job.array and not job.array.pending):
                continue
            (active if job.run else idle if scheduler.awaits_turn(job) else blocked).append(job)
    idle.sort(key=lambda job: places.get(job.key, _RANKED_JOBS))
    return active, idle, blocked


def _state(job: Job, state: State) -> str:
    return "Suspended" if job.is_suspended else _STATES[state]


async def _showq(invocation: Invocation, arguments: Arguments) -> int:
    sections = await _unfinished(invocation)
    if (user := arguments.get("u")) is not None:
        for jobs in sections:
            jobs[:] = [job for job in jobs if job.owner.name == user]
    cluster = invocation.session.cluster()
    titles = (
        "ACTIVE JOBS--------------------",
        "IDLE JOBS----------------------",
        "BLOCKED JOBS----------------",
    )
    for letter, title, jobs in zip("rib", titles, sections, strict=True):
        if arguments.has("rib") and not arguments.has(letter):
            continue
        times = ("REMAINING", "STARTTIME") if letter == "r" else ("WCLIMIT", "QUEUETIME")
        invocation.write(f"{title}\n{_ROW % ('JOBNAME', 'USERNAME', 'STATE', 'PROC', *times)}\n")
        for job in jobs:
            seconds, since = (
                job.request.walltime_seconds,
                job.run.started_at if job.run else job.submitted_at,
            )
            left = seconds - job.run.wall_seconds(cluster.now) if seconds and job.run else seconds
            cells = (
                job.owner.name,
                _state(job, job.state),
                job.request.slots,
                duration(left),
                date(since, invocation.zone),
            )
            invocation.write(_ROW % (job_name(job), *cells))
            await invocation.flush_if_long()
        invocation.write(f"\n{_activity(cluster, len(jobs))}\n" if letter == "r" else "\n")
    active, idle, blocked = map(len, sections)
    invocation.write(
        f"Total Jobs: {active + idle + blocked}   Active Jobs: {active}   "
        f"Idle Jobs: {idle}   Blocked Jobs: {blocked}\n"
    )
    return 0


def _activity(cluster: Cluster, jobs: int) -> str:
    loads = [load for load in cluster.loads.values() if load.in_service or load.shares]
    slots = (sum(load.used_slots for load in loads), sum(load.node.slots for load in loads))
    nodes = (sum(bool(load.shares) for load in loads), len(loads))

    def share(used: int, total: int, what: str) -> str:
        return f"{used:4} of {total:4} {what} Active ({100 * used / (total or 1):.2f}%)\n"

    return f"{jobs:6} Active Jobs    {share(*slots, 'Processors')}{'':22}{share(*nodes, 'Nodes')}"


async def _checkjob(invocation: Invocation, arguments: Arguments) -> int:
    session = invocation.session
    for job_id in job_operands(arguments):
        job, cluster = session.job(job_id), session.cluster()
        credentials = zip(("user", "group", "account", "class"), party_of(job), strict=False)
        lines = [
            f"checking job {job_name(job)}",
            "",
            f"State: {_state(job, job.shown_state)}",
            "Creds:  " + "  ".join(f"{kind}:{name}" for kind, name in credentials if name),
            f"WallTime: {duration(job.request.walltime_seconds)}",
            f"SubmitTime: {date(job.submitted_at, invocation.zone)}",
            f"Total Tasks: {job.request.slots}",
            f"StartCount: {job.run_count}",
        ]
        if job.run:
            lines += [
                f"StartTime: {date(job.run.started_at, invocation.zone)}",
                f"Allocated Nodes: {exec_host(job.run)}",
            ]
        elif job.state is State.QUEUED:
            lines.append(
                f"StartPriority: {sum(Order(cluster.scheduler, cluster.now).priority(job)):.0f}"
            )
        lines += ["", *session.explainer().explain(job).lines(), ""]
        invocation.write("\n".join(lines) + "\n")
        await invocation.take_turns()
    return 0


async def _showstart(invocation: Invocation, arguments: Arguments) -> int:
    session = invocation.session
    for job_id in job_operands(arguments):
        job, now = session.job(job_id), session.cluster().now
        found, seconds = session.explainer().explain(job), job.request.walltime_seconds
        start = job.run.started_at if job.run else found.expected_start
        if start is None:
            reason = "; ".join([found.summary, *found.details[-1:]])
            invocation.warn(f"cannot determine start time for job {job_name(job)}: {reason}")
            return 1
        lines = [
            f"job {job_name(job)} requires {counted(job.request.slots, 'proc')} for "
            f"{duration(seconds)}",
            f"Earliest start in      {duration(start - now):>11} on {date(start, invocation.zone)}",
        ]
        if seconds:
            end = start + seconds
            lines.append(
                f"Earliest completion in {duration(end - now):>11} on {date(end, invocation.zone)}"
            )
        invocation.write("\n".join([*lines, "Best Partition: DEFAULT", "", ""]))
        await invocation.take_turns()
    return 0


async def _diagnose(invocation: Invocation, arguments: Arguments) -> int:
    if not arguments.options or arguments.operands:
        raise RefusedError(Fault.USAGE, "give -p or -f")
    session = invocation.session
    if arguments.has("p"):
        _, idle, _ = await _unfinished(invocation)
        cluster, row = session.cluster(), "%-18s %10s %12s %12s %12s %12s %12s\n"
        invocation.write(row % ("Job", "User", "PRIORITY", "Cred", "FS", "Serv", "Res"))
        order = Order(cluster.scheduler, cluster.now)
        for job in idle[:_RANKED_JOBS]:
            if job.spec.queue in cluster.site.queues:
                parts = order.priority(job)
                invocation.write(
                    row
                    % (
                        job_name(job),
                        job.owner.name,
                        *(f"{each:.1f}" for each in (sum(parts), *parts)),
                    )
                )
    if arguments.has("f"):
        session.require(Verb.LIST)
        invocation.write(_fairshare_table(session.cluster()))
    return 0


def _fairshare_table(cluster: Cluster) -> str:
    from gridmill.server.core import overview  # Most servers are never asked.

    settings = cluster.site.settings
    lines = [
        "FairShare Information",
        "",
        f"Depth: {settings.fairshare_depth} intervals   Interval Length: "
        f"{duration(settings.fairshare_interval)}   Decay Rate: {settings.fairshare_decay:.2f}",
    ]
    shares = sorted(overview.shares(cluster), key=lambda each: each.name)
    for kind, title in zip(KINDS, ("USER", "GROUP", "ACCT", "CLASS"), strict=True):
        lines += ["", f"{title:16} {'%':>7} {'Target':>7}"]
        lines += [
            f"{each.name:16} {each.percent:7.2f} {each.target or '-------':>7}"
            for each in shares
            if each.kind == kind
        ]
    return "\n".join(lines) + "\n"


COMMANDS = [
    Command(
        Syntax(
            "showq",
            "",
            "Show the running jobs, those that wait for their turn (in order), and those that "
            "something else keeps back.",
            [
                Option("r", "", "only running jobs"),
                Option("i", "", "only idle jobs"),
                Option("b", "", "only blocked jobs"),
                Option("u", "USER", "only this user's jobs"),
            ],
        ),
        _showq,
    ),
    Command(
        Syntax(
            "checkjob",
            "job...",
            "Show a job, and why it waits or how it ended.",
            [Option("v", "", "show all, as is always so")],
        ),
        _checkjob,
    ),
    Command(Syntax("showstart", "job...", "Show when a job is expected to start.", []), _showstart),
    Command(
        Syntax(
            "diagnose",
            "",
            "Show what the scheduler goes by.",
            [
                Option("p", "", "the priority of idle jobs, by component"),
                Option("f", "", "fair-share usage and targets"),
            ],
        ),
        _diagnose,
    ),
]
