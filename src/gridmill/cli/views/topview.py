"""What `gridmill top` shows."""

import time
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct
from rich.console import Console, ConsoleOptions, RenderableType
from rich.table import Column, Table
from rich.text import Text

from gridmill.cli.views.screen import plain
from gridmill.link.overview import Capacity, JobRow, NodeView, Overview, QueueView
from gridmill.model.job import State
from gridmill.model.limits import MIB
from gridmill.model.units import format_duration

_BAR_CELLS = 20
_LEVELS = "·▁▂▃▄▅▆▇█"
_FIXED_LINES = 11
"""Those above the queues, the tables' titles and gaps, and the last."""
_ROWS_WITHOUT_A_SCREEN = 1000
_STYLE_OF = {State.RUNNING: "green", State.QUEUED: "yellow"}


class Snapshot(Struct, frozen=True):
    overview: Overview
    jobs: list[JobRow]
    """The newest that are unfinished, running ones first."""
    unfinished: int
    """How many there are, an array counting as one."""


class TopView(NamedTuple):
    snapshot: Snapshot
    hint: str = ""
    """For the last line. With one, the view is cut to fit the screen."""
    trouble: str = ""

    def __rich_console__(self, console: Console, _: ConsoleOptions) -> Iterator[RenderableType]:
        overview, jobs = self.snapshot.overview, self.snapshot.jobs
        rows = max(console.height - _FIXED_LINES, 3) if self.hint else 3 * _ROWS_WITHOUT_A_SCREEN
        queues = sorted(overview.queues, key=lambda each: -each.used_slots)[: rows // 3]
        nodes = _nodes(overview.nodes, rows // 3, console.width)
        jobs = jobs[: max(rows - len(queues) - min(len(overview.nodes), rows // 3), 1)]
        yield from _summary(overview)
        for table in (_queues(queues), nodes, _jobs(jobs, overview.at)):
            yield from ("", table)
        cut = {
            "job": self.snapshot.unfinished - len(jobs),
            "queue": len(overview.queues) - len(queues),
        }
        notes = [f"{n:,} more {what}{'s' * (n > 1)}" for what, n in cut.items() if n > 0]
        if self.trouble:
            yield _line(plain(self.trouble, "bold red"))
        elif notes or self.hint:
            yield _line(Text("   ".join(filter(None, [*notes, self.hint])), "dim"))


def _summary(overview: Overview) -> Iterator[Text]:
    total, clock = overview.total, time.strftime("%H:%M:%S", time.localtime(overview.at))
    in_service = sum(node.in_service for node in overview.nodes)
    nodes = f"  {clock}  {in_service:,} of {len(overview.nodes):,} nodes in service"
    gpus = f"  GPUs {total.used_gpus:,} of {total.gpus:,}" * bool(total.gpus)
    counts = ", ".join(f"{count:,} {state}" for state, count in overview.jobs.items() if count)
    yield _line(plain(overview.server, "bold"), nodes)
    yield _line("Slots   ", _bar(total.used_slots, total.slots), f" {_slots(total)}{gpus}")
    yield _line("Memory  ", _bar(total.used_memory_bytes, total.memory_bytes), f" {_memory(total)}")
    yield _line("Jobs    ", counts or "none")


def _queues(queues: list[QueueView]) -> Table:
    def cells(queue: QueueView) -> Sequence[str | Text]:
        closed = ["disabled"] * (not queue.enabled) + ["stopped"] * (not queue.started)
        where = f"of {queue.slots:,}" if queue.engine == "native" else f"on {queue.engine}"
        state = "open" if queue.routes_to is None else "routes"
        return (
            queue.name,
            Text(",".join(closed), "red") if closed else state,
            f"{queue.used_slots:,} {where}",
            *(f"{queue.jobs[state]:,}" for state in (State.RUNNING, State.QUEUED, State.HELD)),
            format_duration(queue.mean_wait_seconds) if queue.jobs[State.QUEUED] else "-",
        )

    return _table("QUEUE STATE >SLOTS >RUNNING >QUEUED >HELD >MEAN_WAIT", map(cells, queues))


def _nodes(nodes: list[NodeView], rows: int, columns: int) -> RenderableType:
    if len(nodes) > rows:
        return _node_map(nodes, rows * columns)

    def cells(node: NodeView) -> Sequence[str | Text]:
        has = node.capacity
        return (
            node.name,
            plain(node.state, "" if node.in_service else "red"),
            _bar(has.used_slots, has.slots, _BAR_CELLS // 2),
            _slots(has),
            _memory(has),
            node.note or ", ".join(node.reservations),
        )

    return _table("NODE STATE LOAD >SLOTS >MEMORY *NOTE", map(cells, nodes))


def _node_map(nodes: list[NodeView], cells: int) -> Text:
    """A character stands for a node or, if there are too many, for some neighbours."""
    size = -(-len(nodes) // cells)
    unit = "a node" if size == 1 else f"{size} nodes"
    text = Text.assemble(("NODES", "bold"), (f"  each is {unit}: · idle, █ full, x out\n", "dim"))
    text.overflow = "fold"
    for start in range(0, len(nodes), size):
        group = nodes[start : start + size]
        used = sum(node.capacity.used_slots for node in group)
        slots = max(sum(node.capacity.slots for node in group), used, 1)
        is_whole = all(node.in_service for node in group)
        level = _LEVELS[-(-used * (len(_LEVELS) - 1) // slots)]
        text.append(level if is_whole else "x", "" if is_whole else "red")
    return text


def _jobs(jobs: list[JobRow], now: float) -> Table:
    def cells(job: JobRow) -> Sequence[str | Text]:
        tasks, seconds = job.tasks, job.wall_seconds if job.started_at else now - job.submitted_at
        done = f"{tasks.succeeded + tasks.failed:,}/{tasks.total:,}" if tasks else ""
        return (
            job.id.partition(".")[0],
            job.name,
            job.owner,
            job.queue,
            "suspended" if job.is_suspended else Text(job.state, _STYLE_OF.get(job.state, "")),
            f"{job.slots:,}",
            format_duration(max(int(seconds), 0)),
            Text.assemble(
                done, (f" {tasks.failed:,} failed" if tasks and tasks.failed else "", "red")
            ),
        )

    return _table("JOB *NAME OWNER QUEUE STATE >SLOTS >TIME TASKS", map(cells, jobs))


def _table(titles: str, rows: Iterable[Sequence[str | Text]]) -> Table:
    """A title with `>` is aligned right, and one with `*` is cut first on a narrow screen."""
    columns = (
        Column(
            title.lstrip(">*").replace("_", " "),
            justify="right" if title[0] == ">" else "left",
            no_wrap=title[0] != "*",
        )
        for title in titles.split()
    )
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(_line(plain(cell) if isinstance(cell, str) else cell) for cell in row))
    return table


def _line(*parts: str | Text) -> Text:
    return Text.assemble(*parts, no_wrap=True, overflow="ellipsis")


def _bar(used: int, whole: int, cells: int = _BAR_CELLS) -> Text:
    filled = min(-(-used * cells // whole), cells) if whole else 0
    return Text.assemble(("█" * filled, "green"), ("·" * (cells - filled), "dim"))


def _slots(has: Capacity) -> str:
    return f"{has.used_slots:,} of {has.slots:,}"


def _memory(has: Capacity) -> str:
    gib = 1024 * MIB
    return f"{has.used_memory_bytes / gib:,.1f} of {has.memory_bytes / gib:,.1f} GiB"
