"""`qstat`."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from functools import partial
from typing import NamedTuple

from gridmill.dialects.full.listing import FullListing
from gridmill.dialects.pages import page
from gridmill.dialects.syntax import Arguments, Option, Syntax
from gridmill.dialects.torque import render, tables
from gridmill.dialects.torque.attributes import job_attributes, state_letter
from gridmill.dialects.torque.command import Command, check_server, queue_in, report
from gridmill.dialects.torque.config import listing
from gridmill.dialects.torque.values import parse_users
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.job import Job
from gridmill.model.site import Queue
from gridmill.server.invocation import Invocation
from gridmill.server.session import Failure, Session

_SYNTAX = Syntax(
    "qstat",
    "[job|queue...]",
    "Show jobs, queues or the server. States: Q queued, H held, W waiting for its start time, "
    "R running, S suspended, E being ended, C complete.",
    [
        Option("a", "", "the wide layout"),
        Option("c", "", "leave out completed jobs"),
        Option("e", "", "only jobs in execution queues"),
        Option("f", "", "every attribute"),
        Option("i", "", "the wide layout, of jobs that are not running or complete"),
        Option("r", "", "the wide layout, of running jobs"),
        Option("u", "USER,...", "the wide layout, of these users' jobs"),
        Option("n", "", "the wide layout, with each job's hosts"),
        Option("s", "", "the wide layout, with each job's comment"),
        Option("G", "", "the wide layout, with memory in gigabytes"),
        Option("M", "", "the wide layout, with memory in megawords"),
        Option("1", "", "do not wrap lines"),
        Option("t", "", "each task of an array"),
        Option("x", "", "XML"),
        Option("Q", "", "queues"),
        Option("q", "", "queues and their limits"),
        Option("B", "", "the server"),
    ],
)
_WIDE_OPTIONS = "airunsGM"
_MEMORY_UNITS = {"G": ("gb", 2**30), "M": ("mw", 8 * 2**20)}

Show = Callable[[list[Job]], Awaitable[None]]


class _Layout(NamedTuple):
    show: Show
    document: tuple[str, str] = ("", "")
    """Printed around each operand's rows, even if there are none."""


async def _qstat(invocation: Invocation, arguments: Arguments) -> int:
    if arguments.has("QqB"):
        _show_site(invocation, arguments)
        return 0
    session = invocation.session
    layout, wanted = _layout(invocation, arguments), _filter(session, arguments)
    with_tasks, failures = arguments.has("t"), []
    for operand in arguments.operands or [""]:
        await invocation.take_turns()
        try:
            pieces = jobs_named(session, operand, tasks=with_tasks)
        except RefusedError as error:
            failures.append(Failure.of(operand, error))
            continue
        invocation.write(layout.document[0])
        async for piece in pieces:
            await layout.show(list(filter(wanted, piece)) if wanted else piece)
        invocation.write(layout.document[1])
    return report(invocation, failures)


QSTAT = Command(_SYNTAX, _qstat)


def jobs_named(session: Session, operand: str, *, tasks: bool) -> AsyncIterator[list[Job]]:
    if operand.strip()[:1].isdigit():
        return session.expanded([session.job(operand)], tasks=tasks)
    name = queue_in(operand, session.server_name)
    return session.jobs(tasks=tasks, queue=session.site.queue(name).name if name else None)


def users_named(arguments: Arguments) -> set[str]:
    """Return those of `-u`. None at all means everyone."""
    users = set[str]().union(*map(parse_users, arguments.all("u")))
    return set() if "*" in users else users


def memory_unit(arguments: Arguments) -> tuple[str, int] | None:
    return next((unit for letter, unit in _MEMORY_UNITS.items() if arguments.has(letter)), None)


def _filter(session: Session, arguments: Arguments) -> Callable[[Job], bool] | None:
    if not arguments.has("cirue"):
        return None
    letters = set("EHQTW" * arguments.has("i") + "RS" * arguments.has("r") or "CEHQRSTW")
    letters -= set("C" * arguments.has("c"))
    users = users_named(arguments)
    queues = session.site.queues.values() if arguments.has("e") else ()
    routing = {queue.name for queue in queues if queue.routes}
    return lambda job: (
        (not users or job.owner.name in users)
        and state_letter(job) in letters
        and job.spec.queue not in routing
    )


def _layout(invocation: Invocation, arguments: Arguments) -> _Layout:
    session, server, now = invocation.session, invocation.session.server_name, time.time()
    wrap = not arguments.has("1")
    unit = memory_unit(arguments)
    with_hosts, with_comment = arguments.has("n"), arguments.has("s")

    def wide(job: Job) -> str:
        lines = [tables.wide_row(job, server, now, unit)]
        if with_hosts:
            lines += tables.host_lines(job, wrap=wrap)
        if with_comment:
            lines.append(session.comment(job) or " -- ")
        return ("\n   " if wrap else "   ").join(lines) + "\n"

    if arguments.has("x"):
        document = (render.XML_DECLARATION + "<Data>", "</Data>\n")
        describe = partial(job_attributes, dated=False)
        return _Layout(FullListing(invocation, describe, render.Xml(), "torque -x").show, document)
    if arguments.has("f"):
        text = render.Text("Job Id: ", wrap=wrap)
        return _Layout(FullListing(invocation, job_attributes, text, ("torque -f", wrap)).show)
    if arguments.has(_WIDE_OPTIONS):
        return _Layout(table(invocation, tables.wide_header(server), partial(map, wide)))
    brief = partial(tables.rows, server=server)
    return _Layout(table(invocation, tables.HEADER, lambda jobs: [page("torque", jobs, brief)]))


def table(invocation: Invocation, header: str, rows: Callable[[list[Job]], Iterable[str]]) -> Show:
    """The header is printed before the first row, if there is one."""

    async def show(jobs: list[Job]) -> None:
        nonlocal header
        for text in rows(jobs) if jobs else ():
            invocation.write(header + text)
            header = ""
            await invocation.flush_if_long()

    return show


def _show_site(invocation: Invocation, arguments: Arguments) -> None:
    if arguments.has(_WIDE_OPTIONS.replace("a", "") + "xtc") or sum(map(arguments.has, "QqB")) > 1:
        raise RefusedError(Fault.USAGE, "-Q, -q and -B go with no other option than -f and -1")
    session, wrap = invocation.session, not arguments.has("1")
    cluster = session.cluster()
    if arguments.has("B"):
        check_server(arguments.operands, cluster.site.name)
        listed = listing.server_attributes(cluster)
        full = render.as_text(f"Server: {cluster.site.name}", listed, wrap=wrap)
        invocation.write(full if arguments.has("f") else tables.server_table(cluster))
        return
    queues = queues_named(session, arguments.operands)
    if arguments.has("q"):
        invocation.write(tables.limits_table(cluster, queues))
    elif arguments.has("f"):
        for queue in queues:
            listed = listing.queue_attributes(cluster, queue)
            invocation.write(render.as_text(f"Queue: {queue.name}", listed, wrap=wrap))
    else:
        invocation.write(tables.queue_table(cluster, queues))


def queues_named(session: Session, operands: list[str]) -> list[Queue]:
    names = [queue_in(operand, session.server_name) for operand in dict.fromkeys(operands)]
    return (
        list(map(session.site.queue, names))
        if names and all(names)
        else list(session.site.queues.values())
    )
