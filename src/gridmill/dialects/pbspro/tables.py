"""The tables that `qstat` prints, column for column as PBS Pro's."""

from collections.abc import Iterable
from typing import NamedTuple

from gridmill.dialects.pbspro.attributes import resource_list, state_letter
from gridmill.dialects.torque.attributes import server_state
from gridmill.dialects.torque.tables import count_cells, elapsed_cell, switch_cells
from gridmill.model.job import Job, State
from gridmill.model.site import Queue
from gridmill.model.units import format_duration, parse_size
from gridmill.server.core.cluster import Cluster

_MISSING = " -- "
_QUEUE_ROW = "%-16s %5s %5s %3s %3s" + " %5s" * 6 + " %-4s\n"
_SERVER_ROW = "%-16s" + " %5s" * 8 + " %-10s\n"
_COUNT_TITLES = ("Que", "Run", "Hld", "Wat", "Trn", "Ext")
_SIZE_DIGITS = 4


class Widths(NamedTuple):
    id: int
    name: int
    user: int
    queue: int
    session: int = 0
    nodes: int = 0
    slots: int = 0


BRIEF, BRIEF_WIDE = Widths(17, 16, 16, 16), Widths(30, 15, 15, 15)
ALTERNATE, ALTERNATE_WIDE = Widths(15, 10, 8, 8, 6, 3, 3), Widths(30, 15, 15, 15, 8, 4, 5)


def cut(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1] + "*"


def _brief_row(widths: Widths) -> str:
    return f"%-{widths.id}s %-{widths.name}s %-{widths.user}s  %8s %1s %-{widths.queue}s"


def brief_header(widths: Widths) -> str:
    row, queue_rule = _brief_row(widths), "-" * (5 if widths is BRIEF else widths.queue)
    rule = ("-" * (widths.id - 1), "-" * widths.name, "-" * widths.user, "-" * 8, "-", queue_rule)
    titles = ("Job id", "Name", "User", "Time Use", "S", "Queue")
    return f"{(row % titles).rstrip()}\n{(row % rule).rstrip()}\n"


def brief_rows(jobs: Iterable[Job], server: str, widths: Widths) -> str:
    row, short_server = _brief_row(widths) + "\n", server.partition(".")[0]
    id_width, name_width, user_width, queue_width, *_ = widths
    return "".join(
        row
        % (
            cut(job.id(short_server), id_width),
            cut(job.spec.name, name_width),
            cut(job.owner.name, user_width),
            format_duration(job.run.usage.cpu_seconds) if job.run else "0",
            state_letter(job),
            cut(job.spec.queue, queue_width),
        )
        for job in jobs
    )


def _alternate_columns(widths: Widths) -> tuple[int, ...]:
    return (widths.id, widths.user, widths.queue, widths.name, *widths[4:])


def alternate_header(server: str, widths: Widths) -> str:
    columns = (*_alternate_columns(widths), 6, 5, 1, 5)
    titles = "Job ID,Username,Queue,Jobname,SessID,NDS,TSK,Memory,Time,S,Time".split(",")  # noqa: SIM905
    lines = (
        f"\n{server}: ",
        " " * sum(width + 1 for width in columns[:-4]) + "Req'd  Req'd   Elap",
        " ".join(map(str.ljust, titles, columns)).rstrip(),
        " ".join("-" * width for width in columns),
    )
    return "\n".join(lines) + "\n"


def alternate_row(
    job: Job, server: str, now: float, widths: Widths, memory_unit: tuple[str, int] | None
) -> str:
    resources, run = resource_list(job.resources), job.run
    memory_bytes = parse_size(str(resources.get("mem", 0)))
    names = (job.id(server), job.owner.name, job.spec.queue, job.spec.name)
    counts = ((run and run.session) or _MISSING, resources["nodect"], resources["ncpus"])
    columns = _alternate_columns(widths)
    cells = (
        *(cut(text, width).ljust(width) for text, width in zip(names, columns, strict=False)),
        *(cut(str(n), width).rjust(width) for n, width in zip(counts, widths[4:], strict=True)),
        f"{short_size(memory_bytes, memory_unit) if memory_bytes else _MISSING:>6}",
        f"{resources.get('cput') or resources.get('walltime') or _MISSING:>5.5}",
        state_letter(job),
        f"{elapsed_cell(job, now):>5.5}",
    )
    return " ".join(cells)


def short_size(size_bytes: int, unit: tuple[str, int] | None = None) -> str:
    """Return a size in this unit, or else in one that leaves few digits, rounded up."""
    if unit:
        return f"{-(-size_bytes // unit[1])}{unit[0]}"
    amount, prefixes = -(-size_bytes // 1024), "kmgtpe"
    while amount and (amount % 1024 == 0 or amount >= 10**_SIZE_DIGITS):
        amount, prefixes = -(-amount // 1024), prefixes[1:]
    return f"{amount}{prefixes[0]}b"


def queue_table(cluster: Cluster, queues: Iterable[Queue]) -> str:
    rule = ("-" * 16, "-----", "-----", "---", "---", *["-----"] * 6, "----")
    lines = [
        _QUEUE_ROW % ("Queue", "Max", "Tot", "Ena", "Str", *_COUNT_TITLES, "Type"),
        _QUEUE_ROW % rule,
    ]
    for queue in queues:
        count = cluster.jobs.by_state(queue.name)
        switches = switch_cells(queue)
        unfinished, kind = count.total() - count[State.FINISHED], "Rout" if queue.routes else "Exec"
        cells = (queue.max_running, unfinished, *switches, *count_cells(count), kind)
        lines.append(_QUEUE_ROW % (queue.name, *cells))
    return "".join(lines)


def server_table(cluster: Cluster) -> str:
    count, site = cluster.jobs.by_state(), cluster.site
    cells = (site.settings.max_running, count.total() - count[State.FINISHED], *count_cells(count))
    return (
        _SERVER_ROW % ("Server", "Max", "Tot", *_COUNT_TITLES, "Status")
        + _SERVER_ROW % ("-" * 16, *["-----"] * 8, "-" * 11)
        + _SERVER_ROW % (site.name, *cells, server_state(cluster))
    )
