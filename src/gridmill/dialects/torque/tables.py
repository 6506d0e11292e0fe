"""The tables that `qstat` prints, column for column as Torque's."""

from collections import Counter
from collections.abc import Iterable

from gridmill.dialects.torque.attributes import (
    exec_host,
    resource_list,
    server_state,
    state_letter,
    wall_seconds,
)
from gridmill.dialects.torque.environment import job_name
from gridmill.model.job import Job, State
from gridmill.model.site import Queue
from gridmill.model.units import format_duration, parse_size
from gridmill.server.core.cluster import Cluster

# `%` is the fastest way to format a row, and keeps these comparable with Torque's own.
_ROW = "%-26s %-16s %-15s %8s %1s %-15s\n"
_WIDE_ROW = "%-23.22s %-11.11s %-8.8s %-16.16s %6.6s %5.5s %6.6s %9.9s %9.9s %1.1s %9.9s"
_QUEUE_ROW = "%-16s %5s %6s" + " %5s" * 8 + " %-1s %5s\n"
_SERVER_ROW = "%-16s" + " %5s" * 9 + " %-10s\n"
_LIMITS_ROW = "%-16.16s %6.6s %8.8s %8.8s %5.5s %3d %3d %2.2s   %c %c\n"
_MISSING = " -- "
_MISSING_MAXIMA = {"mem": "  --  ", "cput": "   --   ", "walltime": "   --   ", "nodect": "  -- "}
_NAME_COLUMNS = 16
_ID_COLUMNS = 29
_HOST_COLUMNS = 74

HEADER = (
    "Job ID                    Name             User            Time Use S Queue\n"
    "------------------------- ---------------- --------------- -------- - -----\n"
)
_WIDE_HEADER = (
    "{:82}Req'd       Req'd       Elap\n"
    "Job ID                  Username    Queue    Jobname          SessID  NDS   TSK   "
    "Memory      Time    S   Time\n"
    "----------------------- ----------- -------- ---------------- ------ ----- ------ "
    "--------- --------- - ---------\n"
).format("")


def rows(jobs: Iterable[Job], server: str) -> str:
    lines = []
    for job in jobs:
        name = job_name(job)
        if len(name) > _NAME_COLUMNS:
            name = "..." + name[3 - _NAME_COLUMNS :]
        used = format_duration(job.run.usage.cpu_seconds) if job.run else "0"
        job_id = job.id(server)[:_ID_COLUMNS]
        lines.append(_ROW % (job_id, name, job.owner.name, used, state_letter(job), job.spec.queue))
    return "".join(lines)


def wide_header(server: str) -> str:
    return f"\n{server}: \n{_WIDE_HEADER}"


def wide_row(job: Job, server: str, now: float, memory_unit: tuple[str, int] | None) -> str:
    resources, run = resource_list(job.resources), job.run
    memory = resources.get("mem") or resources.get("pmem") or resources.get("vmem")
    if memory and memory_unit:
        memory = f"{-(-parse_size(memory) // memory_unit[1])}{memory_unit[0]}"
    return _WIDE_ROW % (
        job.id(server),
        job.owner.name,
        job.spec.queue,
        job_name(job),
        run.session if run and run.session else _MISSING,
        resources.get("nodect", _MISSING),
        job.request.slots,
        memory or _MISSING,
        resources.get("cput") or resources.get("walltime") or _MISSING,
        state_letter(job),
        elapsed_cell(job, now),
    )


def elapsed_cell(job: Job, now: float) -> str:
    """A job that is limited by CPU time shows that, since it stands beside the limit."""
    if (run := job.run) is None:
        return _MISSING
    by_cpu = "cput" in resource_list(job.resources)
    return format_duration(run.usage.cpu_seconds if by_cpu else wall_seconds(job, run, now))


def host_lines(job: Job, *, wrap: bool) -> list[str]:
    if job.run is None:
        return [_MISSING]
    if not wrap:
        return [exec_host(job.run)]
    lines = [""]
    for position, host in enumerate(exec_host(job.run).split("+")):
        if lines[-1] and len(lines[-1]) + len(host) >= _HOST_COLUMNS:
            lines.append("")
        lines[-1] += f"+{host}" if position else host
    return lines


def queue_table(cluster: Cluster, queues: Iterable[Queue]) -> str:
    titles = ("Max", "Tot", "Ena", "Str", "Que", "Run", "Hld", "Wat", "Trn", "Ext", "T", "Cpt")
    rule = ("-" * 16, "---", "----", "--", "--", *["---"] * 6, "-", "---")
    lines = [_QUEUE_ROW % ("Queue", *titles), _QUEUE_ROW % rule]
    for queue in queues:
        count = cluster.jobs.by_state(queue.name)
        switches = switch_cells(queue)
        kind = "R" if queue.routes else "E"
        cells = (
            queue.max_running,
            count.total(),
            *switches,
            *count_cells(count),
            kind,
            count[State.FINISHED],
        )
        lines.append(_QUEUE_ROW % (queue.name, *cells))
    return "".join(lines)


def server_table(cluster: Cluster) -> str:
    count = cluster.jobs.by_state()
    titles = ("Max", "Tot", "Que", "Run", "Hld", "Wat", "Trn", "Ext", "Com", "Status")
    most = cluster.site.settings.max_running
    cells = (
        most,
        count.total(),
        *count_cells(count),
        count[State.FINISHED],
        server_state(cluster),
    )
    return (
        _SERVER_ROW % ("Server", *titles)
        + _SERVER_ROW % ("-" * 16, *["---"] * 9, "-" * 10)
        + _SERVER_ROW % (cluster.site.name, *cells)
    )


def switch_cells(queue: Queue) -> list[str]:
    return ["yes" if switch else "no" for switch in (queue.enabled, queue.started)]


def count_cells(count: Counter[State]) -> tuple[int, ...]:
    states = (State.QUEUED, State.RUNNING, State.HELD, State.DEFERRED)
    return (*(count[state] for state in states), 0, 0)


def limits_table(cluster: Cluster, queues: Iterable[Queue]) -> str:
    lines = [
        f"\nserver: {cluster.site.name}\n\n"
        "Queue            Memory CPU Time Walltime Node  Run Que Lm  State\n"
        "---------------- ------ -------- -------- ----  --- --- --  -----\n"
    ]
    all_running = all_waiting = 0
    for queue in queues:
        count = cluster.jobs.by_state(queue.name)
        running = count[State.RUNNING]
        waiting = count.total() - running - count[State.FINISHED]
        all_running, all_waiting = all_running + running, all_waiting + waiting
        maxima = (
            queue.resources_max.get(name, missing) for name, missing in _MISSING_MAXIMA.items()
        )
        switches = ("E" if queue.enabled else "D", "R" if queue.started else "S")
        lines.append(
            _LIMITS_ROW
            % (queue.name, *maxima, running, waiting, queue.max_running or "--", *switches)
        )
    return "".join(lines) + f"{'':47}----- -----\n{'':47}{all_running:5} {all_waiting:5}\n"
