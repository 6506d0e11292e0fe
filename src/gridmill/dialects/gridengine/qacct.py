"""`qacct`: finished jobs, from the same records that `qstat` shows while they are unfinished."""

import signal
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from datetime import datetime, tzinfo
from math import inf
from typing import NamedTuple

from gridmill.dialects.gridengine.command import Command, WordSyntax, check_options
from gridmill.dialects.gridengine.instances import Queues
from gridmill.dialects.gridengine.layouts import DEFAULT_ACCOUNT, DEPARTMENT, rounded_bytes
from gridmill.dialects.gridengine.resources import hard_requests
from gridmill.dialects.gridengine.targets import Patterns, Target, format_tasks, parse_targets
from gridmill.dialects.syntax import Arguments, Option
from gridmill.dialects.values import parse_dated_time
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.job import Job
from gridmill.model.outcome import OVERRUNS, Cause, Outcome, Usage
from gridmill.model.shell import shell_status
from gridmill.model.text import printable, quoted
from gridmill.model.units import DAY_SECONDS, parse_integer
from gridmill.server.invocation import Invocation
from gridmill.server.session import Session

_SYNTAX = WordSyntax(
    "qacct",
    "",
    "Show finished jobs, or add up what they used. An option without its value gives a row for "
    "each value; with it, only those jobs count.",
    [
        Option("j", "[JOB]", "each job's record: all, or by id, name or pattern"),
        Option("t", "TASKS", "with -j, only these tasks: N[-M[:STEP]]"),
        Option("o", "[OWNER]", "by owner"),
        Option("u", "[OWNER]", "the same as -o"),
        Option("g", "[GROUP]", "by group"),
        Option("q", "[QUEUE]", "by queue"),
        Option("h", "[HOST]", "by the host that ran the script"),
        Option("P", "[PROJECT]", "by project"),
        Option("A", "[ACCOUNT]", "by account"),
        Option("pe", "[NAME]", "by parallel environment"),
        Option("slots", "[COUNT]", "by number of slots"),
        Option("d", "DAYS", "jobs that started in the last so many days; with -b or -e, the span"),
        Option("b", "TIME", "jobs that started after [[CC]YY]MMDDhhmm[.SS]"),
        Option("e", "TIME", "jobs that started before then"),
        Option("E", "", "have -d, -b and -e go by when jobs ended"),
        Option("m", "", "only master tasks, as is always so"),
        Option("ar", "[ID]", "advance reservations (refused)"),
        Option("D", "[NAME]", "by department (refused)"),
        Option("f", "FILE", "read another accounting file (refused)"),
        Option("l", "RESOURCES", "jobs that asked for these (refused)"),
    ],
)
_KILLED = "100 : assumedly after job"
_FAILURES = {
    **dict.fromkeys(
        (Cause.WALLTIME, Cause.MEMORY, Cause.CPU_TIME),
        "37  : qmaster enforced h_rt, h_cpu, or h_vmem limit",
    ),
    Cause.NO_OUTPUT: "26  : opening input/output file",
    Cause.LAUNCH_FAILED: "1   : assumedly before job",
    Cause.ABORTED: "8   : in prolog",
    Cause.DEPENDENCY: "1   : assumedly before job",
}
_TOTALS_HEADER = (
    "    WALLCLOCK         UTIME         STIME           CPU             MEMORY"
    "                 IO                IOW"
)


class _Column(NamedTuple):
    title: str
    of: Callable[[Job], str]


def _host(job: Job) -> str:
    return job.run.shares[0].node if job.run else "UNKNOWN"


_COLUMNS = {
    "h": _Column("HOST", _host),
    "q": _Column("CLUSTER QUEUE", lambda job: job.spec.queue),
    "g": _Column("GROUP", lambda job: job.owner.group),
    "o": _Column("OWNER", lambda job: job.owner.name),
    "P": _Column("PROJECT", lambda job: job.spec.project or "NONE"),
    "pe": _Column("PE", lambda job: job.spec.environment or "NONE"),
    "slots": _Column("SLOTS", lambda job: f"{job.request.slots:5}"),
    "A": _Column("ACCOUNT", lambda job: job.spec.account or DEFAULT_ACCOUNT),
}


async def _qacct(invocation: Invocation, arguments: Arguments) -> int:
    check_options(_SYNTAX, arguments)
    if arguments.operands:
        word = quoted(arguments.operands[0])
        raise RefusedError(Fault.USAGE, f"invalid option argument {word}; for one job, give -j")
    session = invocation.session
    given = {"o" if name == "u" else name: value.strip() for name, value in arguments.options}
    if "t" in given and not given.get("j"):
        raise RefusedError(Fault.USAGE, "-t needs -j with a job")
    targets = parse_targets([given.get("j", "")], session.server_name, given.get("t"))
    since, until = _period(given, invocation.zone)
    tests = _tests(session, given, since, until)
    totals: defaultdict[tuple[str, ...], list[float]] = defaultdict(lambda: [0.0, 0.0])
    columns = [column for name, column in _COLUMNS.items() if name in given]
    status = 0
    for target in targets or [Target("*")]:
        found = False
        async for piece in _finished(session, target, since):
            for job in piece:
                if not all(test(job) for test in tests):
                    continue
                found, usage = True, job.run.usage if job.run else Usage()
                if "j" in given:
                    invocation.write(_record(job, usage, invocation.zone))
                    await invocation.flush_if_long()
                total = totals[tuple(column.of(job) for column in columns)]
                total[0] += usage.wall_seconds
                total[1] += usage.cpu_seconds
        if targets and not found:
            invocation.write_error(f"error: {printable(_named(target))} not found\n")
            status = 1
    if not targets:
        invocation.write(_table(columns, totals))
    return status


QACCT = Command(_SYNTAX, _qacct)


def _period(given: dict[str, str], zone: tzinfo | None) -> tuple[float, float]:
    now = time.time()
    since, until = (
        parse_dated_time(given[name], now, zone) if name in given else None for name in "be"
    )
    if "d" in given:
        seconds = parse_integer(given["d"]) * DAY_SECONDS
        if since is None:
            since = (until or now) - seconds
        elif until is None:
            until = since + seconds
    return since or 0.0, until or inf


def _tests(
    session: Session, given: dict[str, str], since: float, until: float
) -> list[Callable[[Job], object]]:
    def is_in_period(job: Job) -> bool:
        assert job.outcome is not None
        moment = job.run.started_at if job.run and "E" not in given else job.outcome.ended_at
        return since <= moment <= until

    def test(name: str, value: str) -> Callable[[Job], object]:
        if name in ("q", "h"):
            queues = Queues(session.site, [value if name == "q" else f"*@{value}"])
            return lambda job: queues.include(job.spec.queue, _host(job))
        if name == "g" and value.isdigit():
            return lambda job: str(job.owner.gid) == value
        patterns, of = Patterns([value]), _COLUMNS[name].of
        return lambda job: patterns.matching(of(job).strip())

    return [is_in_period, *(test(name, given[name]) for name in _COLUMNS if given.get(name))]


async def _finished(session: Session, target: Target, since: float) -> AsyncIterator[list[Job]]:
    patterns, tasks = Patterns([str(target.job)]), target.tasks
    if isinstance(target.job, str):
        pieces = session.history(since)
    else:
        try:
            whole = session.job(str(target.job))
        except RefusedError as error:
            if error.fault not in (Fault.UNKNOWN_JOB, Fault.UNAUTHORIZED):
                raise
            return
        pieces = session.expanded([whole], tasks=True, only=tasks)
    async for piece in pieces:
        yield [
            job
            for job in piece
            if job.outcome
            and (isinstance(target.job, int) or patterns.matching(job.spec.name))
            and (tasks is None or (job.key.task if job.is_task else 1) in tasks)
        ]


def _named(target: Target) -> str:
    if target.tasks:
        return f"Job-array tasks {target.job}.{format_tasks(target.tasks)}"
    return f"job {'id' if isinstance(target.job, int) else 'name'} {target.job}"


def _ending(outcome: Outcome) -> tuple[str, str]:
    """Return `failed` and `exit_status`. The latter is 0 only for a job that succeeded."""
    code = outcome.returncode
    is_own_end = outcome.cause is Cause.EXITED and code is not None and code >= 0
    failed = "0    " if is_own_end else _FAILURES.get(outcome.cause, _KILLED)
    if is_own_end or (code and code > 0):
        return failed, f"{code:<20}"
    if not code and outcome.cause not in (Cause.CANCELLED, *OVERRUNS):
        return failed, f"{1:<20}"
    number = -code if code else signal.SIGKILL
    return failed, f"{shell_status(-number):<20} ({signal.strsignal(number)})"


def _record(job: Job, usage: Usage, zone: tzinfo | None) -> str:
    assert job.outcome is not None
    spec = job.spec

    def date(seconds: float) -> str:
        return datetime.fromtimestamp(seconds, zone).ctime()

    def padded(value: object) -> str:
        return f"{printable(str(value)):20}"

    failed, exit_status = _ending(job.outcome)
    requests = ",".join(f"{name}={value}" for name, value in hard_requests(spec))
    category = [f"-l {requests}"] if requests else []
    category += [f"-pe {spec.environment} {job.request.slots}"] if spec.environment else []
    fields = {
        "qname": padded(spec.queue),
        "hostname": padded(_host(job)),
        "group": padded(job.owner.group),
        "owner": padded(job.owner.name),
        "project": padded(spec.project or "NONE"),
        "department": padded(DEPARTMENT),
        "jobname": padded(spec.name),
        "jobnumber": padded(job.key.number),
        "taskid": padded(job.key.task) if job.is_task else "undefined",
        "account": padded(spec.account or DEFAULT_ACCOUNT),
        "priority": padded(spec.priority),
        "qsub_time": date(job.submitted_at),
        "start_time": date(job.run.started_at) if job.run else "-/-",
        "end_time": date(job.outcome.ended_at),
        "granted_pe": padded(spec.environment or "NONE"),
        "slots": padded(job.request.slots),
        "failed": failed,
        "exit_status": exit_status,
        "ru_wallclock": f"{usage.wall_seconds:.0f}s",
        "ru_maxrss": rounded_bytes(usage.peak_memory_bytes, 3) + "B",
        "cpu": f"{usage.cpu_seconds:.3f}s",
        "maxvmem": rounded_bytes(usage.peak_memory_bytes, 3) + "B",
        "arid": "undefined",
        "ar_sub_time": "undefined",
        "category": printable(" ".join(category)) or "NONE",
    }
    if usage.has_exempt:
        fields["exempt_cpu"] = f"{usage.exempt_cpu_seconds:.3f}s"
        fields["exempt_vmem"] = rounded_bytes(usage.exempt_memory_bytes, 3) + "B"
    if overrun := job.outcome.overrun:
        fields["killed_for"] = printable(overrun)
    return "=" * 62 + "\n" + "".join([f"{name:13}{value}\n" for name, value in fields.items()])


def _table(columns: list[_Column], totals: dict[tuple[str, ...], list[float]]) -> str:
    """What is not measured is shown as a dash."""
    rows = {tuple(map(printable, key)): totals[key] for key in sorted(totals)}
    titles = tuple(column.title for column in columns)
    widths = [max(map(len, cells)) + 1 for cells in zip(titles, *rows, strict=True)]

    def lead(cells: tuple[str, ...]) -> str:
        return "".join(map(str.ljust, cells, widths))

    header = lead(titles) + _TOTALS_HEADER
    lines = [*["Total System Usage"] * (not columns), header, "=" * len(header)]
    for cells, (wall_seconds, cpu_seconds) in rows.items():
        lines.append(
            f"{lead(cells)}{wall_seconds:13.0f} {'-':>13} {'-':>13} {cpu_seconds:13.3f}"
            + f" {'-':>18}" * 3
        )
    return "\n".join(lines) + "\n"
