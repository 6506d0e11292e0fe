"""`qstat`'s rows, as text and as XML, column for column as Grid Engine's.

Tickets and urgencies are not how gridmill orders jobs, so their columns hold 0.
"""

from collections.abc import Iterator
from datetime import datetime, tzinfo
from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import replace

from gridmill.dialects.gridengine.resources import hard_requests
from gridmill.dialects.gridengine.rows import priority, state_letters, tasks_text
from gridmill.dialects.markup import xml_attribute, xml_text
from gridmill.dialects.stencils import stencilled
from gridmill.model.job import Job, Spec
from gridmill.model.text import printable
from gridmill.model.units import format_duration

XML_DECLARATION = "<?xml version='1.0'?>\n"
DEPARTMENT = "defaultdepartment"
DEFAULT_ACCOUNT = "sge"
_MEMO_SIZE = 256
_TICKET_TAGS = ("tickets", "JB_override_tickets", "JB_jobshare", "otickets", "ftickets", "stickets")
_XML_TICKETS = (
    "".join(f"      <{tag}>0</{tag}>\n" for tag in _TICKET_TAGS)
    + "      <JAT_share>0.00000</JAT_share>\n"
)


class Layout(NamedTuple):
    """All that a row depends on, besides its job."""

    zone: tzinfo | None
    xml: bool = False
    by_instance: bool = False
    """`-f`: a row has no queue, for it stands under one."""
    by_slot: bool = False
    requests: bool = False
    extended: bool = False
    urgency: bool = False
    priorities: bool = False

    def header(self) -> str:
        ext, urg, pri = self.extended, self.urgency, self.priorities
        titles = (
            "job-ID  prior   "
            + "nurg    " * (urg or pri)
            + "npprior " * pri
            + "ntckts  " * (ext or pri)
            + "urg      rrcontr  wtcontr  dlcontr  " * urg
            + " ppri " * pri
            + "name       user         "
            + "project          department " * ext
            + "state "
            + "submit/start at     " * (urg or not ext)
            + " deadline           " * urg
            + "cpu        mem     io      tckts ovrts otckt ftckt stckt share " * ext
            + f"{'queue':31}{'master' if self.by_slot else 'slots'} ja-task-ID "
        )
        return f"{titles}\n{'-' * (len(titles) - 1)}\n"

    def rows(self, jobs: list[Job], host: str = "") -> str:
        """With a host, return only what these jobs have there."""
        row = self._element if self.xml else self._line

        def render(job: Job) -> str:
            if job.run and not job.outcome:
                return "".join(self._run_rows(job, host))
            return row(job, "", job.request.slots, "")

        return "".join(stencilled(render, jobs))

    def _run_rows(self, job: Job, only_host: str) -> Iterator[str]:
        assert job.run is not None
        row = self._element if self.xml else self._line
        for position, share in enumerate(job.run.shares):
            if only_host not in ("", share.node):
                continue
            instance = f"{job.spec.queue}@{share.node}"
            if not self.by_slot:
                yield row(job, instance, len(share.slots) if only_host else job.request.slots, "")
                if not only_host:
                    return
                continue
            yield row(job, instance, 1, "SLAVE" if position else "MASTER")
            further = row(job, instance, 1, "SLAVE") if self.xml else self._slave(job, instance)
            yield further * (len(share.slots) - 1)

    def _slave(self, job: Job, instance: str) -> str:
        return " " * len(self._lead(job)) + self._tail(job, instance, 1, "SLAVE")

    def _line(self, job: Job, instance: str, slots: int, role: str) -> str:
        line = self._lead(job) + self._tail(job, instance, slots, role)
        return line + _request_lines(job) if self.requests else line

    def _lead(self, job: Job) -> str:
        ext, urg, pri = self.extended, self.urgency, self.priorities
        run = None if job.outcome else job.run
        start = f"{job.key.number:7} {priority(job):7.5f} "
        names = f"{printable(job.spec.name):10.10} {job.owner.name:12.12} "
        date = table_date(int(run.started_at if run else job.submitted_at), self.zone)
        if not (ext or urg or pri):
            return f"{start}{names}{state_letters(job):5} {date} "
        cpu = _cpu_time(run.usage.cpu_seconds) if run else ""
        unmeasured = "NA" if run else ""
        return (
            start
            + "0.00000 " * (urg or pri)
            + f"{priority(job):7.5f} " * pri
            + "0.00000 " * (ext or pri)
            + f"{0:8} " * 4 * urg
            + f"{job.spec.priority:5} " * pri
            + names
            + f"{printable(job.spec.project) or 'NA':16.16} {DEPARTMENT:10.10} " * ext
            + f"{state_letters(job):5} "
            + f"{date} " * (urg or not ext)
            + " " * 20 * urg
            + f"{cpu:10} {unmeasured:7} {unmeasured:7} {'    0 ' * 5}0.00  " * ext
        )

    def _tail(self, job: Job, instance: str, slots: int, role: str) -> str:
        queue = "" if self.by_instance else f"{instance:30.30} "
        amount = f"{role:6}" if self.by_slot else f"{slots:5}"
        return f"{queue}{amount} {tasks_text(job) or '       '}\n"

    def _element(self, job: Job, instance: str, slots: int, role: str) -> str:
        name, run = xml_text(job.spec.name), None if job.outcome else job.run
        if run:
            when = f"<JAT_start_time>{_iso_date(int(run.started_at), self.zone)}</JAT_start_time>"
        else:
            date = _iso_date(int(job.submitted_at), self.zone)
            when = f"<JB_submission_time>{date}</JB_submission_time>"
        state = "running" if run else "zombie" if job.outcome else "pending"
        text = (
            f'    <job_list state="{state}">\n'
            f"      <JB_job_number>{job.key.number}</JB_job_number>\n"
            f"      <JAT_prio>{priority(job):.5f}</JAT_prio>\n"
        )
        if self.extended or self.urgency or self.priorities:
            text += self._priority_elements(job)
        text += (
            f"      <JB_name>{name}</JB_name>\n"
            f"      <JB_owner>{xml_text(job.owner.name)}</JB_owner>\n"
        )
        if self.extended:
            text += (
                f"      <JB_project>{xml_text(job.spec.project)}</JB_project>\n"
                f"      <JB_department>{DEPARTMENT}</JB_department>\n"
            )
        text += f"      <state>{state_letters(job)}</state>\n      {when}\n"
        if self.extended:
            text += f"      <cpu_usage>{run.usage.cpu_seconds:.5f}</cpu_usage>\n" if run else ""
            text += _XML_TICKETS
        if not (self.by_instance and run):
            text += f"      <queue_name>{instance and xml_text(instance)}</queue_name>\n"
        if role:
            text += f"      <master>{role}</master>\n"
        text += f"      <slots>{slots}</slots>\n"
        if tasks := tasks_text(job):
            text += f"      <tasks>{tasks}</tasks>\n"
        if self.requests:
            text += f"      <full_job_name>{name}</full_job_name>\n{_request_elements(job)}"
        return text + "    </job_list>\n"

    def _priority_elements(self, job: Job) -> str:
        ext, urg, pri = self.extended, self.urgency, self.priorities
        elements = (
            ("JAT_ntix", "0.00000", ext),
            ("JB_nppri", f"{priority(job):.5f}", pri),
            ("JB_nurg", "0.00000", urg),
            *((tag, "0", urg) for tag in ("JB_rrcontr", "JB_wtcontr", "JB_dlcontr")),
            ("JB_priority", job.spec.priority, pri),
        )
        return "".join([f"      <{tag}>{text}</{tag}>\n" for tag, text, shown in elements if shown])


def predecessors(job: Job) -> list[int]:
    return list(dict.fromkeys([each.target.number for each in job.depends.conditions]))


def _request_lines(job: Job) -> str:
    spec, run = job.spec, None if job.outcome else job.run
    parallel = spec.environment and f"{spec.environment} {job.request.slots}"
    requests = [f"{name}={value} (0.000000)" for name, value in hard_requests(spec)]
    lines = [f"Full jobname:     {spec.name}"]
    lines += [f"Master Queue:     {spec.queue}@{run.shares[0].node}"] if run else []
    lines += [f"Requested PE:     {parallel}"] if parallel else []
    lines += [f"Granted PE:       {parallel}"] if parallel and run else []
    lines += [f"Hard Resources:   {''.join(requests[:1])}", *(" " * 18 + r for r in requests[1:])]
    lines += [f"Soft Resources:   {','.join(map('='.join, spec.soft_requests))}"]
    lines += [f"Hard requested queues: {spec.queue}"]
    if awaited := ", ".join(map(str, predecessors(job))):
        lines += [f"Predecessor Jobs (request): {awaited}", f"Predecessor Jobs: {awaited}"]
    return "".join([f"       {printable(line)}\n" for line in [*lines, "Binding:          NONE"]])


def _request_elements(job: Job) -> str:
    text = ""
    if environment := job.spec.environment:
        for tag in ("requested_pe", "granted_pe") if job.run else ("requested_pe",):
            name = xml_attribute(environment)
            text += f'      <{tag} name="{name}">{job.request.slots}</{tag}>\n'
    text += _resource_elements(replace(job.spec, name=""))
    if job.depends.conditions:
        for tag in ("predecessor_jobs_req", "predecessor_jobs"):
            text += "".join([f"      <{tag}>{number}</{tag}>\n" for number in predecessors(job)])
    return text + "      <binding>NONE</binding>\n"


@lru_cache(maxsize=_MEMO_SIZE)
def _resource_elements(spec: Spec) -> str:
    requests = [
        f'      <hard_request name="{xml_attribute(name)}" resource_contribution="0.000000">'
        f"{xml_text(value)}</hard_request>\n"
        for name, value in hard_requests(spec)
    ]
    requests += [
        f'      <soft_request name="{xml_attribute(name)}">{xml_text(value)}</soft_request>\n'
        for name, value in spec.soft_requests
    ]
    return f"{''.join(requests)}      <hard_req_queue>{xml_text(spec.queue)}</hard_req_queue>\n"


def rounded_bytes(size_bytes: int, decimals: int) -> str:
    power = min(max(size_bytes.bit_length() - 1, 0) // 10, 4)
    return f"{size_bytes / 1024**power:.{decimals}f}{' KMGT'[power].strip()}"


def _cpu_time(seconds: float) -> str:
    days, rest = divmod(int(seconds), 24 * 3600)
    return f"{days}:{format_duration(rest)}"


@lru_cache(maxsize=_MEMO_SIZE)
def table_date(seconds: int, zone: tzinfo | None) -> str:
    return datetime.fromtimestamp(seconds, zone).strftime("%m/%d/%Y %H:%M:%S")


@lru_cache(maxsize=_MEMO_SIZE)
def _iso_date(seconds: int, zone: tzinfo | None) -> str:
    return datetime.fromtimestamp(seconds, zone).strftime("%Y-%m-%dT%H:%M:%S")
