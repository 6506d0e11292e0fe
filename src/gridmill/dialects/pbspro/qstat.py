"""PBS Pro's `qstat`."""

import time
from collections.abc import AsyncIterator, Callable
from functools import partial

from gridmill.dialects.pages import page
from gridmill.dialects.pbspro import tables
from gridmill.dialects.pbspro.attributes import exec_host, state_letter
from gridmill.dialects.pbspro.command import FINISHED_STATUS, VERSION, Command, claim_by
from gridmill.dialects.pbspro.listing import FORMAT_OPTIONS, Listing, grouped
from gridmill.dialects.pbspro.subjobs import taking_ranges
from gridmill.dialects.syntax import Arguments, Option, Syntax
from gridmill.dialects.torque import qstat as torque
from gridmill.dialects.torque.command import check_server
from gridmill.dialects.torque.config.listing import queue_attributes, server_attributes
from gridmill.dialects.torque.tables import limits_table
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.ids import JobKey
from gridmill.model.job import Job, State
from gridmill.model.text import printable
from gridmill.server.invocation import Invocation
from gridmill.server.session import Failure, Session

_SYNTAX = Syntax(
    "qstat",
    "[job|queue|@server...]",
    "Show jobs, queues or the server. States: Q queued, H held, W waiting for its start time, "
    "R running, S suspended, E being ended, F finished, B an array that has begun, "
    "X a finished subjob.",
    [
        *(torque.QSTAT.syntax.options[letter] for letter in "afirunsGM1QqB"),
        Option("x", "", "finished jobs too"),
        Option("H", "", "the wide layout, of finished jobs"),
        Option("t", "", "each array's subjobs too"),
        Option("J", "", "only arrays or, with -t, only subjobs"),
        Option("w", "", "wider columns, and no wrapped lines"),
        Option("E", "", "grouping jobs by server (has no effect)"),
        *FORMAT_OPTIONS,
    ],
)
_ALTERNATE_OPTIONS = "airunsGMH"


async def _qstat(invocation: Invocation, arguments: Arguments) -> int:
    if arguments.has("QqB"):
        _show_site(invocation, arguments)
        return 0
    session, status = invocation.session, 0
    listing = Listing(invocation, arguments, "Jobs", "Job Id: ")
    show = listing.of_jobs().show if arguments.has("fF") else _table(invocation, arguments)
    wanted, with_history, subjobs = _filter(arguments), arguments.has("xH"), arguments.has("t")
    seen: set[JobKey] = set()
    for operand in arguments.operands or [""]:
        await invocation.take_turns()
        try:
            named = session.job(operand) if operand.strip()[:1].isdigit() else None
            if named and _is_history(session, named) and not with_history:
                invocation.warn(
                    f"{named.id(session.server_name)} Job has finished, "
                    "use -x or -H to obtain historical job information"
                )
                status = status or FINISHED_STATUS
                continue
            async for piece in _pieces(session, operand, history=with_history, subjobs=subjobs):
                jobs = list(filter(wanted, piece))
                if len(arguments.operands) > 1:
                    jobs = [job for job in jobs if job.key not in seen]
                    seen.update(job.key for job in jobs)
                await show(jobs)
        except RefusedError as error:
            own_status = QSTAT.report(invocation, [Failure.of(operand, error)])
            status = status or own_status
    listing.close()
    return status


QSTAT = Command(_SYNTAX, taking_ranges(_qstat), claim=claim_by(_SYNTAX, "HJw"))


def _is_history(session: Session, job: Job) -> bool:
    """A finished subjob is shown for as long as its array is."""
    return (session.job(str(job.key.number)) if job.is_task else job).state is State.FINISHED


async def _pieces(
    session: Session, operand: str, *, history: bool, subjobs: bool
) -> AsyncIterator[list[Job]]:
    async for piece in torque.jobs_named(session, operand, tasks=False):
        jobs = piece
        if not history:
            jobs = [job for job in piece if job.state is not State.FINISHED or job.is_task]
        async for part in with_subjobs(session, jobs, subjobs=subjobs):
            yield part


async def with_subjobs(
    session: Session, jobs: list[Job], *, subjobs: bool
) -> AsyncIterator[list[Job]]:
    """Yield jobs in pieces; if asked, with each array's subjobs after it."""
    start = 0
    for position, job in enumerate(jobs if subjobs else ()):
        if job.array:
            yield jobs[start : position + 1]
            start = position + 1
            async for tasks in session.expanded([job], tasks=True):
                yield tasks
    yield jobs[start:]


def _filter(arguments: Arguments) -> Callable[[Job], bool] | None:
    if not arguments.has("irHuJ"):
        return None
    letters = "QHW" * arguments.has("i") + "RBE" * arguments.has("r") + "FX" * arguments.has("H")
    users = torque.users_named(arguments)
    of_arrays, subjobs = arguments.has("J"), arguments.has("t")
    return lambda job: (
        (not users or job.owner.name in users)
        and (not letters or state_letter(job) in letters)
        and (not of_arrays or (job.is_task if subjobs else job.array is not None))
    )


def _table(invocation: Invocation, arguments: Arguments) -> torque.Show:
    session, server, now = invocation.session, invocation.session.server_name, time.time()
    is_brief, is_wide = not arguments.has(_ALTERNATE_OPTIONS), arguments.has("w")
    if is_brief:
        widths = tables.BRIEF_WIDE if is_wide else tables.BRIEF
        header = tables.brief_header(widths)
    else:
        widths = tables.ALTERNATE_WIDE if is_wide else tables.ALTERNATE
        header = tables.alternate_header(server, widths)
    unit = torque.memory_unit(arguments)
    with_hosts, with_comment = arguments.has("n"), arguments.has("s")
    separator = " " if arguments.has("1") else "\n   "

    def brief(jobs: list[Job]) -> str:
        return tables.brief_rows(jobs, server, widths)

    def alternate(job: Job) -> str:
        lines = [tables.alternate_row(job, server, now, widths, unit)]
        if with_hosts:
            lines.append(exec_host(job.run) if job.run else " -- ")
        if with_comment:
            lines.append(printable(session.comment(job)) or " -- ")
        return separator.join(lines) + "\n"

    if is_brief:
        return torque.table(
            invocation, header, lambda jobs: [page(("pbspro", is_wide), jobs, brief)]
        )
    return torque.table(invocation, header, partial(map, alternate))


def _show_site(invocation: Invocation, arguments: Arguments) -> None:
    if arguments.has("irunsHxtJ") or sum(map(arguments.has, "QqB")) > 1:
        raise RefusedError(Fault.USAGE, "-Q, -q and -B go with no option that is about jobs")
    session, cluster = invocation.session, invocation.session.cluster()
    if arguments.has("B"):
        check_server(arguments.operands, cluster.site.name)
        table, collection = tables.server_table(cluster), "Server"
        own = grouped(server_attributes(cluster))
        members = {cluster.site.name: own | {"pbs_version": VERSION}}
    else:
        queues = torque.queues_named(session, arguments.operands)
        table = (limits_table if arguments.has("q") else tables.queue_table)(cluster, queues)
        collection = "Queue"
        members = {queue.name: grouped(queue_attributes(cluster, queue)) for queue in queues}
    if not arguments.has("fF"):
        invocation.write(table)
        return
    listing = Listing(invocation, arguments, collection, f"{collection}: ")
    listing.show(members)
    listing.close()
