"""`gridmill run` for a JDL.

A plain job's output is shown live if its folder is on this host. Any other comes when it has ended.
"""

import os
import sys
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from gridmill.broker import download
from gridmill.broker.api import USUAL_REASONS, GridJob, GridState
from gridmill.broker.jdl.reader import Choices, Reader
from gridmill.cli.jobs.tail import Tail
from gridmill.cli.printing import tell
from gridmill.cli.relay import INTERRUPTED_STATUS
from gridmill.client import Client
from gridmill.model.attempt import Work
from gridmill.model.text import printable

_OWN_STREAMS = (".gridmill.stdout", ".gridmill.stderr")
_POLL_SECONDS = 0.1
_NODES_PER_POLL = 200
_PATIENT_POLLS = 10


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


def run(client: Client, path: Path) -> int:
    grid, streams = client.grid, _Streams()
    reader = Reader(Choices(adapt=streams))
    reader.add(path)
    (job_id,) = grid.send(reader)
    try:
        _Follower(client, job_id, streams.names).follow()
    except (KeyboardInterrupt, BrokenPipeError):
        grid.cancel(job_id)
        tell(f"job {job_id} has been cancelled")
        return INTERRUPTED_STATUS
    job = grid.job(job_id)
    members = grid.nodes(job_id) if job.nodes else [job]
    names = {name for each in members for name, _ in each.outputs}
    if streams.has_sandbox and names.difference(_OWN_STREAMS):
        folder = download.own_folder(Path.cwd(), job)
        for file in grid.output(job_id, folder):
            if file.name in _OWN_STREAMS:
                file.unlink()
        tell(f"the output sandbox is in {folder}")
    else:
        grid.clear({job_id, *(each.id for each in members)})
    return 1 if job.exit_code is None else job.exit_code


class _Follower:
    def __init__(self, client: Client, job_id: str, names: list[tuple[str, str]]) -> None:
        self._client = client
        self._grid = client.grid
        self._job_id = job_id
        members = self._grid.nodes(job_id) or [self._grid.job(job_id)]
        self._pending = {each.id: own for each, own in zip(members, names, strict=True)}
        self._tail = Tail()
        self._tailed: dict[str, tuple[bytes, ...]] = {}
        """The files of each attempt that has been shown live, by its id at this site."""

    def follow(self) -> None:
        polls, has_moved = 0, False
        while self._pending:
            with suppress(TimeoutError):
                pause_seconds = _POLL_SECONDS * (1 + len(self._pending) // _NODES_PER_POLL)
                self._grid.wait(self._job_id, timeout=pause_seconds)
            for job in self._grid.jobs(self._pending):
                has_moved |= job.has_ended or job.state is GridState.RUNNING
                if job.has_ended:
                    self._show_rest(job, *self._pending.pop(job.id))
                elif job.state is GridState.RUNNING and not (job.site or job.name):
                    self._show_live(job)
            if (polls := polls + 1) == _PATIENT_POLLS and not has_moved:
                tell(f"job {self._job_id} waits: {self._why(self._job_id)} (Ctrl-C cancels it)")

    def _show_live(self, job: GridJob) -> None:
        info = self._client.job(job.id_at_site)
        self._tailed[job.id_at_site] = info.outputs
        self._tail.show([info])

    def _show_rest(self, job: GridJob, stdout: str, stderr: str) -> None:
        streams = {stderr: sys.stderr.buffer, stdout: sys.stdout.buffer}
        paths = () if job.site else self._tailed.get(job.id_at_site, ())
        shown = {Path(os.fsdecode(each)).name: self._tail.offsets[each] for each in paths}
        for _, name, data in self._grid.chunks([job]):
            if stream := streams.get(name):
                skipped, shown[name] = shown.get(name, 0), max(shown.get(name, 0) - len(data), 0)
                stream.write(data[skipped:])
                stream.flush()
        if (job.name and job.exit_code) or job.reason not in USUAL_REASONS:
            tell(f"{job.name or job.id}: {self._why(job.id)}")

    def _why(self, job_id: str) -> str:
        said = self._grid.why(job_id)
        return printable("; ".join([said.summary, *said.details]))
