"""`qstat -j`: all about some jobs, as text or XML, and why they wait."""

import time
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, tzinfo
from typing import NamedTuple

from gridmill.dialects.gridengine.layouts import (
    DEFAULT_ACCOUNT,
    XML_DECLARATION,
    predecessors,
    rounded_bytes,
)
from gridmill.dialects.gridengine.resources import hard_requests
from gridmill.dialects.gridengine.targets import Target, Users, by_name, parse_targets, unfinished
from gridmill.dialects.markup import Element, xml_lines
from gridmill.model.details import Details, Environment
from gridmill.model.errors import RefusedError
from gridmill.model.job import Job, Run
from gridmill.model.text import printable, to_text
from gridmill.model.units import format_duration
from gridmill.server.access import Verb
from gridmill.server.invocation import Invocation
from gridmill.server.session import Session

_LABEL_COLUMNS = 28
_MOST_EXPLAINED_SECONDS = 0.02
_ORIGINS = {
    "HOME": "home",
    "LOGNAME": "log_name",
    "PATH": "path",
    "SHELL": "shell",
    "TZ": "tz",
    "WORKDIR": "workdir",
    "HOST": "host",
}
_ORIGIN_PREFIXES = (b"SGE_O_", b"PBS_O_")
_RUNNING, _IDLE = 128, 0
_PRIORITY_OFFSET = 1024


class _Subject(NamedTuple):
    job: Job
    members: list[Job]
    """The job itself, or those of an array's unfinished tasks that have records."""
    details: Details | None
    """None for another user's job, whose environment is empty."""
    environment: Environment
    host: str
    reasons: list[str]

    @property
    def runs(self) -> list[tuple[int, Run]]:
        return [(_task(member), member.run) for member in self.members if member.run]

    @property
    def task_range(self) -> tuple[int, int, int]:
        spans = self.job.array.indices.spans if self.job.array else ((1, 1, 1),)
        return spans[0][0], spans[-1][1], spans[0][2] if len(spans) == 1 else 1

    @property
    def mail_list(self) -> list[str]:
        return (self.job.spec.mail_users or f"{self.job.owner.name}@{self.host}").split(",")


def _task(job: Job) -> int:
    return job.key.task if job.is_task else 1


async def show(invocation: Invocation, names: list[str], *, xml: bool) -> int:
    session = invocation.session
    if not names:
        await _show_reasons(invocation, xml=xml)
        return 0
    named = [Target(target.job) for target in parse_targets(names, session.server_name)]
    targets = dict.fromkeys(await by_name(session, named, Users(["*"], session.caller.name)))
    opening = f"{XML_DECLARATION}<detailed_job_info>\n  <djob_info>\n" * xml
    messages: list[Element] = []
    found = False
    for target in targets:
        if subject := _subject(session, target):
            text = xml_lines([_element(subject)], 2) if xml else _text(subject, invocation.zone)
            invocation.write(text if found else opening + text)
            found = True
            if xml:
                messages += (_message([subject.job.key.number], each) for each in subject.reasons)
            await invocation.flush_if_long()
        await invocation.take_turns()
    if found:
        invocation.write(f"  </djob_info>\n{_messages(messages)}</detailed_job_info>\n" * xml)
        return 0
    unknown = [printable(str(target.job)) for target in targets]
    if xml:
        elements = xml_lines((("ST_name", name) for name in unknown), 2)
        invocation.write(f"{XML_DECLARATION}<unknown_jobs >\n{elements}</unknown_jobs>\n")
        return 0
    invocation.write_error(f"Following jobs do not exist: \n{', '.join(unknown)}\n")
    return 1


async def _show_reasons(invocation: Invocation, *, xml: bool) -> None:
    session = invocation.session
    waiting: defaultdict[str, dict[int, None]] = defaultdict(dict)
    turn_ends = time.monotonic() + _MOST_EXPLAINED_SECONDS
    for job in session.in_memory():
        if not (job.run or job.outcome) and (comment := session.comment(job)):
            waiting[comment.removeprefix("Not Running: ")][job.key.number] = None
        if time.monotonic() > turn_ends:
            await invocation.take_turns()
            turn_ends = time.monotonic() + _MOST_EXPLAINED_SECONDS
    if xml:
        messages = _messages([_message(list(jobs), reason) for reason, jobs in waiting.items()])
        invocation.write(f"{XML_DECLARATION}<detailed_job_info>\n{messages}</detailed_job_info>\n")
        return
    for reason, jobs in waiting.items():
        numbers = ",\t".join(map(str, jobs))
        invocation.write(f"Jobs can not run because {printable(reason)}\n\t{numbers}\n\n")


def _subject(session: Session, target: Target) -> _Subject | None:
    cluster = session.cluster()
    try:
        job = unfinished(session, target, Verb.LIST)
    except RefusedError:
        return None
    if job is None:
        return None
    members = cluster.jobs.tasks_of(job.key.number) if job.array else [job]
    reasons = []
    if any(not member.run for member in members) or (job.array and job.array.pending):
        why = session.explainer().explain(job)
        reasons = [why.summary, *why.details, *filter(None, [why.remedy])]
    elif job.run and (comment := session.comment(session.visible([job])[0])):
        reasons = [comment]
    details = session.details(job)
    return _Subject(
        job,
        session.visible(sorted(members, key=_task)),
        details,
        session.environment(details) if details else {},
        job.spec.submit_host or session.server_name,
        reasons,
    )


def _text(subject: _Subject, zone: tzinfo | None) -> str:
    lines = ["=" * 62]
    for label, value in _fields(subject, zone):
        if value:
            width = 23 if label == "parallel environment" else _LABEL_COLUMNS
            lines.append(f"{label and label + ':':{width}}{printable(str(value))}")
    return "\n".join(lines) + "\n"


def _fields(subject: _Subject, zone: tzinfo | None) -> Iterator[tuple[str, object]]:
    job, details, environment = subject.job, subject.details, subject.environment
    spec, owner = job.spec, job.owner
    yield "job_number", job.key.number
    yield "submission_time", datetime.fromtimestamp(job.submitted_at, zone).ctime()
    yield from (("owner", owner.name), ("uid", str(owner.uid)))
    yield from (("group", owner.group), ("gid", str(owner.gid)))
    for name, label in _ORIGINS.items():
        values = (environment.get(prefix + name.encode()) for prefix in _ORIGIN_PREFIXES)
        yield f"sge_o_{label}", to_text(next(filter(None, values), b""))
    if spec.start_after:
        yield "execution_time", datetime.fromtimestamp(spec.start_after, zone).ctime()
    yield "account", spec.account or DEFAULT_ACCOUNT
    if details:
        yield "cwd", to_text(details.start_folder)
        yield "stderr_path_list", _path_list(details.stderr.host, details.stderr.path)
        yield "merge", "y" * (details.join != "n")
    yield "hard resource_list", ",".join(map("=".join, hard_requests(spec)))
    yield "soft resource_list", ",".join(map("=".join, spec.soft_requests))
    if details:
        yield "mail_options", spec.mail_points.replace("n", "")
        yield "mail_list", ",".join(subject.mail_list)
    yield "notify", str(spec.notify).upper()
    yield "job_name", spec.name
    if details:
        yield "stdout_path_list", _path_list(details.stdout.host, details.stdout.path)
        yield "stdin_path_list", _path_list("", details.stdin)
    yield "priority", spec.priority
    yield "jobshare", "0"
    yield "hard_queue_list", spec.queue
    yield "restart", "y" * spec.rerunnable
    if details:
        own = (pair for pair in environment.items() if not pair[0].startswith(_ORIGIN_PREFIXES))
        yield "shell_list", details.shell and f"NONE:{to_text(details.shell)}"
        yield "env_list", to_text(b",".join(map(b"=".join, own)))
        yield "job_args", ",".join(_program(details)[1:])
        yield "script_file", _program(details)[0]
    if spec.environment:
        yield "parallel environment", f"{spec.environment} range: {job.request.slots}"
    for label in ("jid_predecessor_list (req)", "jid_predecessor_list"):
        yield label, ",".join(map(str, predecessors(job)))
    yield "project", spec.project
    if job.array:
        yield "job-array tasks", "{}-{}:{}".format(*subject.task_range)
        yield "maximum concurrency", job.array.running_limit
    yield from (("binding", "NONE"), ("job_type", "NONE"))
    for task, run in subject.runs:
        cpu, peak = format_duration(run.usage.cpu_seconds), run.usage.peak_memory_bytes
        memory = rounded_bytes(peak, 3) if peak else "N/A"
        yield f"usage {task:9}", f"cpu={cpu}, mem=N/A, io=N/A, vmem=N/A, maxvmem={memory}"
    for member in subject.members:
        yield f"error reason {_task(member):10}", member.error
    for position, reason in enumerate(subject.reasons):
        yield "" if position else "scheduling info", reason


def _program(details: Details) -> list[str]:
    """Return the script or command, and its arguments."""
    is_command = details.start_mode in ("command", "program")
    words = details.arguments if is_command else (details.script_path, *details.arguments)
    return list(map(to_text, words)) or [""]


def _path_list(host: str, path: bytes) -> str:
    return f"NONE:{host or 'NONE'}:{to_text(path)}" if path else ""


def _element(subject: _Subject) -> Element:
    job, details = subject.job, subject.details
    spec, owner, slots = job.spec, job.owner, job.request.slots
    requests: list[Element] = [
        ("qstat_l_requests", [("CE_name", name), ("CE_stringval", value)])
        for name, value in hard_requests(spec)
    ]
    awaited: list[Element] = [
        ("job_predecessors", [("JRE_job_number", number)]) for number in predecessors(job)
    ]
    tasks = [_task_element(member) for member in subject.members if member.run or member.error]
    content: list[Element] = [
        ("JB_job_number", job.key.number),
        ("JB_submission_time", int(job.submitted_at)),
        ("JB_owner", owner.name),
        ("JB_uid", owner.uid),
        ("JB_group", owner.group),
        ("JB_gid", owner.gid),
        ("JB_account", spec.account or DEFAULT_ACCOUNT),
        ("JB_project", spec.project or []),
        ("JB_notify", str(spec.notify).lower()),
        ("JB_job_name", spec.name),
        ("JB_hard_resource_list", requests),
        ("JB_hard_queue_list", [("destin_ident_list", [("QR_name", spec.queue)])]),
        *(_private_elements(subject, details) if details else ()),
        ("JB_ja_tasks", tasks),
        ("JB_jid_predecessor_list", awaited),
        ("JB_execution_time", int(spec.start_after)),
        ("JB_priority", spec.priority + _PRIORITY_OFFSET),
        ("JB_restart", int(spec.rerunnable)),
        ("JB_pe", spec.environment or []),
        ("JB_pe_range", [("ranges", _range(slots, slots, 1))] if spec.environment else []),
        ("JB_ja_structure", [("task_id_range", _range(*subject.task_range))]),
        ("JB_ja_task_concurrency", job.array.running_limit if job.array else 0),
    ]
    return "element", content


def _private_elements(subject: _Subject, details: Details) -> Iterator[Element]:
    yield "JB_merge_stderr", str(details.join != "n").lower()
    addresses = (address.partition("@") for address in subject.mail_list)
    yield "JB_mail_list", [("element", [("MR_user", u), ("MR_host", h)]) for u, _, h in addresses]
    paths = {"stdout_path": details.stdout.path, "stderr_path": details.stderr.path}
    for name, path in (paths | {"shell": details.shell}).items():
        yield f"JB_{name}_list", [("path_list", [("PN_path", to_text(path))])] if path else []
    variables: list[Element] = []
    for key, value in subject.environment.items():
        name = to_text(b"__SGE_PREFIX__" + key[4:] if key.startswith(_ORIGIN_PREFIXES) else key)
        variables.append(("job_sublist", [("VA_variable", name), ("VA_value", to_text(value))]))
    program, *arguments = _program(details)
    yield "JB_env_list", variables
    yield "JB_job_args", [("element", [("ST_name", argument)]) for argument in arguments]
    yield "JB_script_file", program or []
    yield "JB_cwd", to_text(details.start_folder) or []


def _task_element(member: Job) -> Element:
    run = member.run
    content: list[Element] = [
        ("JAT_status", _RUNNING if run else _IDLE),
        ("JAT_task_number", _task(member)),
    ]
    if run is None:
        content.append(("JAT_message_list", [("ulong_sublist", [("QIM_message", member.error)])]))
        return "ulong_sublist", content
    amounts = {"cpu": run.usage.cpu_seconds, "maxvmem": run.usage.peak_memory_bytes}
    usage: list[Element] = [
        ("scaled", [("UA_name", name), ("UA_value", f"{amount:f}")])
        for name, amount in amounts.items()
    ]
    content += [("JAT_start_time", int(run.started_at)), ("JAT_scaled_usage_list", usage)]
    return "ulong_sublist", content


def _range(first: int, last: int, step: int) -> list[Element]:
    return [("RN_min", first), ("RN_max", last), ("RN_step", step)]


def _message(numbers: list[int], text: str) -> Element:
    jobs: list[Element] = [("ulong_sublist", [("ULNG_value", number)]) for number in numbers]
    return "element", [("MES_job_number_list", jobs), ("MES_message", text)]


def _messages(messages: list[Element]) -> str:
    return xml_lines([("messages", [("element", [("SME_message_list", messages)])])], 1)
