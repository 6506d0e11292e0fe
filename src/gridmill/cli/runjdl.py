"""`gridmill run` for a JDL. A job's output is shown as soon as it has come back from its site."""

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from gridmill.broker import download
from gridmill.broker.api import GridJob, GridState
from gridmill.broker.client import GridClient
from gridmill.broker.jdl.reader import Choices, Reader
from gridmill.model.attempt import Work

_OWN_STREAMS = (".gridmill.stdout", ".gridmill.stderr")
_POLL_SECONDS = 0.5
_NODES_PER_POLL = 500


class _Streams:
    """Makes each job's stdout and stderr come back, and remembers which files they are."""

    def __init__(self) -> None:
        self.names: list[tuple[str, str]] = []
        self.has_sandbox = False

    def __call__(self, work: Work) -> Work:
        stdout, stderr = work.stdout or _OWN_STREAMS[0], work.stderr or _OWN_STREAMS[1]
        self.names.append((Path(stdout).name, Path(stderr).name))
        self.has_sandbox |= bool(work.outputs)
        inside = [each for each in (stdout, stderr) if not each.startswith(("/", "../"))]
        outputs = tuple(
            dict.fromkeys((*work.outputs, *(each.removeprefix("./") for each in inside)))
        )
        return replace(work, stdout=stdout, stderr=stderr, outputs=outputs)


def run(grid: GridClient, path: Path, tell: Callable[[str], None]) -> int:
    streams = _Streams()
    reader = Reader(Choices(adapt=streams))
    reader.add(path)
    (job_id,) = grid.send(reader)
    try:
        for index, member in _as_they_end(grid, job_id, tell):
            _show(grid, member, *streams.names[index])
            if member.exit_code is None or (member.name and member.exit_code):
                said = grid.why(member.id)
                tell("; ".join([f"{member.name or job_id}: {said.summary}", *said.details]))
    except (KeyboardInterrupt, BrokenPipeError):
        grid.cancel(job_id)
        tell(f"job {job_id} has been cancelled")
        return 128 + signal.SIGINT
    job = grid.job(job_id)
    members = grid.nodes(job_id) if job.nodes else [job]
    if streams.has_sandbox and any(each.outputs for each in members):
        folder = download.own_folder(Path.cwd(), job)
        for file in grid.output(job_id, folder):
            if file.name in _OWN_STREAMS:
                file.unlink()
        tell(f"the output sandbox is in {folder}")
    else:
        grid.clear({job_id, *(each.id for each in members)})
    return 1 if job.exit_code is None else job.exit_code


def _as_they_end(
    grid: GridClient, job_id: str, tell: Callable[[str], None]
) -> Iterator[tuple[int, GridJob]]:
    """Yield the job, or each of its nodes, with its place among them."""
    members = grid.nodes(job_id) or [grid.job(job_id)]
    pending, has_told = {each.id: index for index, each in enumerate(members)}, False
    while pending:
        with suppress(TimeoutError):
            grid.wait(job_id, timeout=_POLL_SECONDS * (1 + len(pending) // _NODES_PER_POLL))
        members = grid.jobs(pending)
        yield from ((pending.pop(each.id), each) for each in members if each.has_ended)
        is_moving = any(each.has_ended or each.state is GridState.RUNNING for each in members)
        if not (is_moving or has_told):
            has_told, said = True, grid.why(job_id)
            why = "; ".join([said.summary, *said.details])
            tell(f"job {job_id} waits: {why} (Ctrl-C cancels it)")


def _show(grid: GridClient, job: GridJob, stdout: str, stderr: str) -> None:
    streams = {stderr: sys.stderr.buffer, stdout: sys.stdout.buffer}
    for _, name, data in grid.chunks([job]):
        if stream := streams.get(name):
            stream.write(data)
            stream.flush()
