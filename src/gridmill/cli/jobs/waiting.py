"""`gridmill wait`."""

import sys
import time
from argparse import Namespace
from math import inf

import msgspec

from gridmill.broker.api import GridJob, GridState
from gridmill.cli.printing import print_json
from gridmill.client import Client
from gridmill.link.results import JobInfo
from gridmill.model.ids import is_jdl_id
from gridmill.model.job import State
from gridmill.model.text import printable

_TIMED_OUT_STATUS = 124
"""That of `timeout`."""
_POLL_SECONDS = 0.5
_MOST_BARS = 20


class Tally(msgspec.Struct, frozen=True):
    """How far a job has come. An array counts its tasks, and a compound JDL job its nodes."""

    id: str
    name: str
    state: str
    has_ended: bool
    total: int
    running: int
    succeeded: int
    failed: int
    exit_status: int | None
    comment: str


def wait(arguments: Namespace) -> int:
    deadline = time.monotonic() + (inf if arguments.timeout is None else arguments.timeout)
    with Client() as client:
        awaited = _Awaited(client, arguments.jobs)
        tallies = awaited.tallies()  # A wrong id is refused before any waiting.
        if not all(each.has_ended for each in tallies):
            if sys.stderr.isatty():
                _wait_with_bars(awaited, tallies, deadline)
            else:
                awaited.have_ended_by(deadline)
            tallies = awaited.tallies()
    if arguments.json:
        print_json(tallies)
    else:
        print(*(printable(f"{each.id}: {_verdict(each)}") for each in tallies), sep="\n")
    if not all(each.has_ended for each in tallies):
        return _TIMED_OUT_STATUS
    return int(any(each.succeeded < each.total for each in tallies))


class _Awaited:
    def __init__(self, client: Client, job_ids: list[str]) -> None:
        self._client = client
        self._ids = list(dict.fromkeys(job_ids))
        self._of_broker = [each for each in self._ids if is_jdl_id(each)]
        self._of_server = [each for each in self._ids if not is_jdl_id(each)]

    def tallies(self) -> list[Tally]:
        jobs = map(_of_job, self._client.jobs(self._of_server))
        found = dict(zip(self._of_server, jobs, strict=True))
        if self._of_broker:
            grid = self._client.grid
            for job_id, job in zip(self._of_broker, grid.jobs(self._of_broker), strict=True):
                found[job_id] = _of_grid_job(job, grid.nodes(job.id) if job.nodes else [job])
        return [found[job_id] for job_id in self._ids]

    def have_ended_by(self, deadline: float) -> bool:
        def remaining() -> float | None:
            return None if deadline == inf else max(deadline - time.monotonic(), 0)

        try:
            self._client.wait_all(self._of_server, timeout=remaining())
            if self._of_broker:
                self._client.grid.wait_all(self._of_broker, timeout=remaining())
        except TimeoutError:
            return False
        return True


def _of_job(job: JobInfo) -> Tally:
    has_ended, has_succeeded = job.state is State.FINISHED, job.exit_status == 0
    counts = (1, int(job.state is State.RUNNING), int(has_succeeded), has_ended - has_succeeded)
    if tasks := job.tasks:
        counts = (tasks.total, tasks.running, tasks.succeeded, tasks.failed)
    return Tally(job.id, job.name, job.state, has_ended, *counts, job.exit_status, job.comment)


def _of_grid_job(job: GridJob, members: list[GridJob]) -> Tally:
    running = sum(each.state is GridState.RUNNING for each in members)
    succeeded = sum(each.has_ended and each.exit_code == 0 for each in members)
    failed = sum(each.has_ended for each in members) - succeeded
    counts = (len(members), running, succeeded, failed)
    return Tally(job.id, job.name, job.state, job.has_ended, *counts, job.exit_code, job.reason)


def _verdict(tally: Tally) -> str:
    if tally.total > 1:
        return _counts(tally) + f", still {tally.state.lower()}" * (not tally.has_ended)
    if not tally.has_ended:
        return f"still {tally.state.lower()}"
    if tally.succeeded:
        return "succeeded"
    status = f" with exit status {tally.exit_status}" * (tally.exit_status is not None)
    return f"failed{status}" + f" ({tally.comment})" * bool(tally.comment)


def _counts(tally: Tally) -> str:
    others = {"failed": tally.failed, "running": tally.running}
    return f"{tally.succeeded:,} of {tally.total:,} succeeded" + "".join(
        f", {count:,} {what}" for what, count in others.items() if count
    )


def _wait_with_bars(awaited: _Awaited, tallies: list[Tally], deadline: float) -> None:
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    from gridmill.cli.views.screen import Pace, console_on

    progress = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.fields[said]}", markup=False),
        TimeElapsedColumn(),
        console=console_on(sys.stderr),
        refresh_per_second=2,
        transient=True,
    )
    bars = [progress.add_task(each.id, total=each.total, said="") for each in _shown(tallies)]
    pace = Pace(_POLL_SECONDS)
    with progress:
        while True:
            for bar, each in zip(bars, _shown(tallies), strict=True):
                said = _counts(each) if each.total > 1 else each.state.lower()
                progress.update(bar, completed=each.succeeded + each.failed, said=said)
            progress.refresh()
            until = min(deadline, time.monotonic() + pace.rest_seconds)
            if awaited.have_ended_by(until) or until == deadline:
                return
            with pace.asking():
                tallies = awaited.tallies()


def _shown(tallies: list[Tally]) -> list[Tally]:
    """Too many jobs for a bar each get one for all."""
    if len(tallies) <= _MOST_BARS:
        return tallies
    counts = [(each.total, each.running, each.succeeded, each.failed) for each in tallies]
    total, running, succeeded, failed = map(sum, zip(*counts, strict=True))
    title = f"{len(tallies):,} jobs"
    return [Tally(title, "", "", False, total, running, succeeded, failed, None, "")]
