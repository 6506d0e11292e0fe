"""Torque's accounting log and mail."""

import re
import time
from functools import lru_cache

from gridmill.dialects.torque.attributes import exec_host, resource_list
from gridmill.dialects.torque.environment import job_name
from gridmill.dialects.values import ADDRESS
from gridmill.model.job import Job, Run
from gridmill.model.outcome import Cause
from gridmill.model.record import Happening, Record
from gridmill.model.resources import Resources
from gridmill.model.site import Site
from gridmill.model.units import format_duration, format_kilobytes
from gridmill.server.programs import Mail

# Readers split a line at semicolons and blanks.
_SEPARATORS = re.compile(r"[\s;]")


def accounting_line(record: Record, server: str) -> str:
    happening, at, job, by = record
    match happening:
        case Happening.QUEUED:
            letter, fields = "Q", f"queue={job.spec.queue}"
        case Happening.DELETED:
            letter, fields = "D", f"requestor={_word(by)}@{server}"
        case Happening.REQUEUED:
            letter, fields = "R", ""
        case Happening.STARTED if job.run:
            letter, fields = "S", _start_fields(job, job.run, server)
        case Happening.ENDED if job.run:
            letter, fields = (
                "E",
                f"{_start_fields(job, job.run, server)} {_end_fields(job, job.run)}",
            )
        case _ if job.outcome and job.outcome.cause is Cause.DEPENDENCY:
            letter, fields = "A", ""
        case _:
            return ""
    return f"{_stamp(int(at))};{letter};{job.id(server)};{fields}\n"


@lru_cache(maxsize=4)
def _stamp(seconds: int) -> str:
    return time.strftime("%m/%d/%Y %H:%M:%S", time.localtime(seconds))


def _word(text: str) -> str:
    return _SEPARATORS.sub("_", text)


def _start_fields(job: Job, run: Run, server: str) -> str:
    user, submitted = _word(job.owner.name), int(job.submitted_at)
    account = f"account={_word(job.spec.account)} " if job.spec.account else ""
    return (
        f"user={user} group={_word(job.owner.group)} {account}jobname={_word(job_name(job))} "
        f"queue={job.spec.queue} ctime={submitted} qtime={submitted} "
        f"etime={int(job.eligible_at) or submitted} "
        f"start={int(run.started_at)} owner={user}@{job.spec.submit_host or server} "
        f"exec_host={exec_host(run)}"
        f"{_resource_fields(job.resources)}"
    )


@lru_cache(maxsize=1024)
def _resource_fields(resources: Resources) -> str:
    return "".join(
        f" Resource_List.{name}={_word(value)}" for name, value in resource_list(resources).items()
    )


def _end_fields(job: Job, run: Run) -> str:
    assert job.outcome is not None
    usage, memory = run.usage, format_kilobytes(run.usage.peak_memory_bytes)
    # A clock that was set back must not make a job end before it starts.
    end = int(max(job.outcome.ended_at, run.started_at))
    fields = (
        f"session={run.session} total_execution_slots={job.request.slots} "
        f"unique_node_count={len(run.shares)} end={end} Exit_status={job.outcome.exit_status} "
        f"resources_used.cput={int(usage.cpu_seconds)} resources_used.mem={memory} "
        f"resources_used.vmem={memory} "
        f"resources_used.walltime={format_duration(usage.wall_seconds)}"
    )
    if usage.has_exempt:
        fields += (
            f" resources_used.exempt_cput={int(usage.exempt_cpu_seconds)}"
            f" resources_used.exempt_mem={format_kilobytes(usage.exempt_memory_bytes)}"
        )
    overrun = job.outcome.overrun
    return f"{fields} killed_for={_word(overrun)}" if overrun else fields


def mail(record: Record, site: Site) -> Mail | None:
    """An array sends none for its tasks, and one when its last has ended."""
    news = _news(record)
    job, settings = record.job, site.settings
    if not news or settings.mail_from == "never" or settings.mail_domain == "never":
        return None
    own = job.owner.name + (f"@{settings.mail_domain}" if settings.mail_domain else "")
    recipients = list(filter(ADDRESS.fullmatch, (job.spec.mail_users or own).split(",")))
    job_id = job.id(site.name)
    lines = [
        f"To: {', '.join(recipients)}",
        f"Subject: PBS JOB {job_id}",
        "Auto-Submitted: auto-generated",
        "Content-Type: text/plain; charset=utf-8",
        "",
        f"PBS Job Id: {job_id}",
        f"Job Name:   {job_name(job)}",
        *([f"Exec host:  {job.run.shares[0].node}"] if job.run else []),
        *news,
    ]
    message = "".join(line + "\n" for line in lines).encode()
    return Mail(job.owner, settings.mail_from, recipients, message) if recipients else None


def _news(record: Record) -> list[str]:
    job = record.job
    points, outcome = job.spec.mail_points, job.outcome
    if job.is_task:
        return []
    if record.happening is Happening.STARTED:
        return ["Begun execution"] * ("b" in points)
    if record.happening is not Happening.ENDED or outcome is None:
        return []
    # Owners need no word of what they have deleted themselves.
    by_owner = outcome.detail.partition(":")[0] == f"deleted by {job.owner.name}"
    aborted = outcome.cause is not Cause.EXITED and not by_owner
    if not (
        ("a" in points and aborted) or "e" in points or ("f" in points and not outcome.succeeded)
    ):
        return []
    lines = ["Aborted by PBS Server" if aborted else "Execution terminated", outcome.detail]
    lines.append(f"Exit_status={outcome.exit_status}")
    if job.run:
        lines += [
            field
            for field in _end_fields(job, job.run).split()
            if field.startswith("resources_used")
        ]
    return list(filter(None, lines))
