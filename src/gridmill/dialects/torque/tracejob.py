"""`tracejob`: a job's history, from its own record."""

import time
from datetime import datetime

from gridmill.dialects.syntax import Arguments, Option, Syntax
from gridmill.dialects.torque.attributes import exec_host
from gridmill.dialects.torque.command import Command, job_operands, report
from gridmill.dialects.torque.environment import job_name
from gridmill.dialects.torque.records import accounting_line
from gridmill.model.errors import RefusedError
from gridmill.model.job import Job
from gridmill.model.record import Happening, Record
from gridmill.model.units import DAY_SECONDS, parse_integer
from gridmill.server.access import Verb
from gridmill.server.invocation import Invocation
from gridmill.server.session import Failure

_SYNTAX = Syntax(
    "tracejob",
    "job...",
    "Show what has happened to a job. S marks the server's lines, M the node's and A accounting.",
    [
        Option("n", "DAYS", "only the last so many days, instead of all"),
        Option("a", "", "leave out accounting"),
        Option("s", "", "leave out the server's lines"),
        Option("m", "", "leave out the node's lines"),
        Option("l", "", "leave out the scheduler's lines, of which there are none"),
        Option("q", "", "print no error messages"),
        Option("v", "", "show all, as is always so"),
    ],
)


async def _tracejob(invocation: Invocation, arguments: Arguments) -> int:
    session, days = invocation.session, arguments.get("n")
    since = 0 if days is None else time.time() - parse_integer(days) * DAY_SECONDS
    left_out, failures = {letter.upper() for letter, _ in arguments.options}, []
    for job_id in job_operands(arguments):
        await invocation.take_turns()
        try:
            job = session.job(job_id)
            session.require(Verb.INSPECT, job)
        except RefusedError as error:
            failures.append(Failure.of(job_id, error))
            continue
        invocation.write(f"\nJob: {job.id(session.server_name)}\n\n")
        for at, source, text in sorted(_lines(job, session.server_name), key=lambda line: line[0]):
            if at >= since and source not in left_out:
                stamp = datetime.fromtimestamp(at, invocation.zone).strftime("%m/%d/%Y %H:%M:%S")
                invocation.write(f"{stamp:20} {source:5}{text}\n")
        await invocation.flush_if_long()
    return report(invocation, failures, quiet=arguments.has("q"))


TRACEJOB = Command(_SYNTAX, _tracejob)


def _lines(job: Job, server: str) -> list[tuple[float, str, str]]:
    host = job.spec.submit_host or server
    queued = f"Job Queued at request of {job.owner.name}@{host}, job name = {job_name(job)}"
    lines = [(job.submitted_at, "S", queued), *((at, "S", text) for at, text in job.history)]
    run, outcome = job.run, job.outcome
    if run:
        lines.append(
            (run.started_at, "S", f"Job Run in queue {job.spec.queue} on {exec_host(run)}")
        )
    if run and run.session:
        lines.append((run.started_at, "M", f"started, pid = {run.session}"))
    if outcome:
        lines.append(
            (outcome.ended_at, "S", f"Exit_status={outcome.exit_status} {outcome.detail}".strip())
        )
    if run:
        at, happening = (
            (outcome.ended_at, Happening.ENDED) if outcome else (run.started_at, Happening.STARTED)
        )
        lines.append(
            (at, "A", accounting_line(Record(happening, at, job), server).split(";")[3].strip())
        )
    return lines
