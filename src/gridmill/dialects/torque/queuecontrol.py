"""`qmove`, `qorder`, `qrun`, `qenable`, `qdisable`, `qstart` and `qstop`."""

from msgspec.structs import replace

from gridmill.dialects.syntax import Arguments, Option, Syntax
from gridmill.dialects.torque.command import Command, job_operands, queue_in
from gridmill.dialects.torque.config.changes import names_in
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.site import Site
from gridmill.server.invocation import Invocation
from gridmill.server.operations import jobs, site
from gridmill.server.session import Failure


async def _qmove(invocation: Invocation, arguments: Arguments) -> list[Failure]:
    if len(arguments.operands) < 2:
        raise RefusedError(Fault.USAGE, "name a queue and at least one job")
    session, (destination, *job_ids) = invocation.session, arguments.operands
    queue = queue_in(destination, session.server_name) or session.site.settings.default_queue
    return await jobs.move(session, job_ids, queue)


async def _qorder(invocation: Invocation, arguments: Arguments) -> list[Failure]:
    if len(arguments.operands) != 2:
        raise RefusedError(Fault.USAGE, "name two jobs")
    return await jobs.swap(invocation.session, *arguments.operands)


async def _qrun(invocation: Invocation, arguments: Arguments) -> list[Failure]:
    job_ids, host = job_operands(arguments), arguments.get("H")
    return await jobs.run_now(invocation.session, job_ids, host)


def _switch(name: str, summary: str, **setting: bool) -> Command:
    async def run(invocation: Invocation, arguments: Arguments) -> int:
        if not arguments.operands:
            raise RefusedError(Fault.USAGE, "name at least one queue, or @SERVER for all")

        def edit(old: Site) -> Site:
            names = names_in(old, "queue", arguments.operands)
            return replace(
                old,
                queues=old.queues | {each: replace(old.queues[each], **setting) for each in names},
            )

        await site.change(invocation.session, edit)
        return 0

    return Command(Syntax(name, "queue...", summary, []), run)


COMMANDS = [
    Command(
        Syntax("qmove", "queue job...", "Move waiting jobs to a queue that admits them.", []),
        _qmove,
    ),
    Command(
        Syntax("qorder", "job job", "Swap the places of two jobs that wait in one queue.", []),
        _qorder,
    ),
    Command(
        Syntax(
            "qrun",
            "job...",
            "Start queued jobs now, out of turn and past limits and reservations (for operators). "
            "They must still fit, on nodes that their queue may use.",
            [
                Option("a", "", "do not wait for the job to start, as is always so"),
                Option("H", "HOST[+HOST]", "on these nodes"),
            ],
        ),
        _qrun,
    ),
    _switch("qenable", "Let queues accept jobs.", enabled=True),
    _switch("qdisable", "Keep queues from accepting jobs.", enabled=False),
    _switch("qstart", "Let queues run or route their jobs.", started=True),
    _switch("qstop", "Keep queues from running or routing their jobs.", started=False),
]
