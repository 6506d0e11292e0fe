"""The Python interface to the broker: `Client().grid`."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, TypedDict, TypeVar, Unpack

from msgspec import msgpack

from gridmill.broker import api, download
from gridmill.broker.api import GridJob, GridState
from gridmill.broker.slices import slices
from gridmill.link.api import Reply, Request, ToBroker
from gridmill.link.frames import encode_request
from gridmill.link.results import Explanation
from gridmill.model.errors import Fault, RefusedError

if TYPE_CHECKING:
    from gridmill.broker.jdl.reader import Reader

Result = TypeVar("Result")
Jdl = str | os.PathLike[str]
"""A `str` is a JDL's text. A `Path` names its file, or a folder of JDL files for a collection."""

_NOTHING = msgpack.Decoder(Reply[None])
_FLAG = msgpack.Decoder(Reply[bool])
_IDS = msgpack.Decoder(Reply[list[str]])
_DIGESTS = msgpack.Decoder(Reply[list[bytes]])
_JOBS = msgpack.Decoder(Reply[list[GridJob]])
_CHUNKS = msgpack.Decoder(Reply[list[api.OutputChunk]])
_EXPLANATION = msgpack.Decoder(Reply[Explanation])
_SUMMARY = msgpack.Decoder(Reply[api.Summary])
_PUBLICATION = msgpack.Decoder(Reply[api.Publication])


class Call(Protocol):
    def __call__(
        self, request: Request | Callable[[], Request], decoder: msgpack.Decoder[Reply[Result]]
    ) -> list[Result]: ...


class GridOptions(TypedDict, total=False):
    """Keyword arguments of `submit`. The first three take the place of the JDL's own."""

    vo: str | None
    submit_to: str | None
    expires_at: float | None
    defaults: Jdl | None
    """Attributes for the jobs that lack them."""
    register_only: bool
    """The jobs wait for `start`."""


class GridClient:
    """Its methods fail, and are retried, as those of `Client` are."""

    def __init__(self, call: Call, on_notice: Callable[[str], None]) -> None:
        self._call = call
        self._on_notice = on_notice

    def submit(self, jdl: Jdl, **options: Unpack[GridOptions]) -> str:
        """Submit a job of any type, and return its id once it and its sandbox are on disk."""
        return self.submit_many([jdl], **options)[0]

    def submit_many(self, jdls: Iterable[Jdl], **options: Unpack[GridOptions]) -> list[str]:
        """Submit all of them, or none. Return their ids, in order."""
        from gridmill.broker.jdl.reader import Choices, Reader  # It loads NumPy.

        if isinstance(jdls, str):
            raise TypeError("submit_many takes several JDLs; for one, use submit")
        register_only = options.pop("register_only", False)
        reader = Reader(Choices(**options))  # type: ignore[misc]
        for jdl in jdls:
            reader.add(jdl)
        return self.send(reader, register_only=register_only)

    def send(self, reader: "Reader", *, register_only: bool = False) -> list[str]:
        """Submit what a reader has read, after those of its files that the broker lacks."""
        for digests in _pieces(list(reader.files.paths)):
            (lacking,) = self._ask(api.Lacking(digests), _DIGESTS)
            for chunks in reader.files.chunks(lacking):
                self._ask(api.Upload(chunks), _NOTHING)
        request = api.Submit(reader.descriptions, list(reader.demands), register_only)
        (ids,) = self._ask(request, _IDS)
        for notice in reader.notices:
            self._on_notice(notice)
        return ids

    def start(self, job_id: str) -> None:
        self._ask(api.Start(job_id), _NOTHING)

    def job(self, job_id: str) -> GridJob:
        return self.jobs([job_id])[0]

    def jobs(self, job_ids: Iterable[str] | None = None) -> list[GridJob]:
        """Return these jobs, or all of yours that are not nodes."""
        ids = None if job_ids is None else _as_list(job_ids)
        return [job for piece in self._ask(api.Query(ids), _JOBS) for job in piece]

    def nodes(self, job_id: str) -> list[GridJob]:
        """Return the nodes of a parametric job, a collection or a DAG, in order."""
        return [job for piece in self._ask(api.QueryNodes(job_id), _JOBS) for job in piece]

    def wait(self, job_id: str, *, timeout: float | None = None) -> GridJob:
        """Return a job once it has ended, or raise `TimeoutError` after `timeout` seconds."""
        return self.wait_all([job_id], timeout=timeout)[0]

    def wait_all(self, job_ids: Iterable[str], *, timeout: float | None = None) -> list[GridJob]:
        ids, start = _as_list(job_ids), time.monotonic()

        def request() -> ToBroker:
            left = None if timeout is None else max(start + timeout - time.monotonic(), 0)
            return ToBroker(encode_request(api.Wait(ids, left)))

        if not self._call(request, _FLAG)[0]:
            raise TimeoutError(f"not ended after {timeout} s")
        return self.jobs(ids)

    def cancel(self, job_ids: str | Iterable[str]) -> None:
        """Those at a site end once it has stopped them. One that has ended is left as it is."""
        self._ask(api.Cancel(_as_list(job_ids)), _NOTHING)

    def output(
        self, job_id: str, folder: str | os.PathLike[str], *, keep: bool = False
    ) -> list[Path]:
        """Write the output sandbox of a job that has ended to a folder, and return its files.

        Each node has a subfolder. Unless you `keep` them, the broker then forgets the files.
        """
        job = self.job(job_id)
        return self.save_output(job, self.members_with_output(job), Path(folder), keep=keep)

    def save_output(
        self, job: GridJob, members: list[GridJob], folder: Path, *, keep: bool
    ) -> list[Path]:
        """Do what `output` does, for a job that `members_with_output` has accepted."""
        places = download.prepare(folder, job, members)
        written = []
        for some in _pieces(members):
            written += download.write(self.chunks(some), places)
            if not keep:
                self.clear(each.id for each in some)
        if job.nodes and not keep:
            self.clear(job.id)
        return written

    def members_with_output(self, job: GridJob) -> list[GridJob]:
        """Return a job or its nodes, if it has ended and its output has not been fetched."""
        if not job.has_ended:
            raise RefusedError(Fault.WRONG_STATE, f"Output not yet Ready: {job.id} is {job.state}")
        if job.state is GridState.CLEARED:
            raise RefusedError(Fault.WRONG_STATE, f"Output files already retrieved for {job.id}")
        members = self.nodes(job.id) if job.nodes else [job]
        if job.state is not GridState.DONE and not any(each.outputs for each in members):
            raise RefusedError(Fault.WRONG_STATE, f"{job.id} is {job.state}, and has no output")
        return members

    def chunks(self, jobs: Sequence[GridJob]) -> Iterator[tuple[GridJob, str, bytes]]:
        """Yield the jobs' output: each job's files in order, by name, each in one or more parts."""
        for some in _pieces([job for job in jobs if job.outputs]):
            owed = sum(size for job in some for _, size in job.outputs)
            first, place = 0, 0
            while found := self._ask(api.Read([j.id for j in some[first:]], place), _CHUNKS)[0]:
                yield from ((some[first + each.job], each.name, each.data) for each in found)
                owed -= sum(len(each.data) for each in found)
                first, place = first + found[-1].job, found[-1].place + 1
            if owed:
                raise RefusedError(Fault.WRONG_STATE, "another command has fetched it meanwhile")

    def clear(self, job_ids: str | Iterable[str]) -> None:
        """Have the broker forget the output of these very jobs, and not of their nodes."""
        self._ask(api.Clear(_as_list(job_ids)), _NOTHING)

    def why(self, job_id: str) -> Explanation:
        return self._ask(api.Why(job_id), _EXPLANATION)[0]

    def summary(self) -> api.Summary:
        """Return the broker's sites, and how many jobs are in each state."""
        return self._ask(api.Summarize(), _SUMMARY)[0]

    def publication(self) -> api.Publication:
        """Return the CEs that the broker knows of, other than this site's own."""
        request = ToBroker(encode_request(api.Publish()), starts_it=False)
        return next(iter(self._call(request, _PUBLICATION)), api.Publication([], []))

    def _ask(self, request: api.Request, decoder: msgpack.Decoder[Reply[Result]]) -> list[Result]:
        return self._call(ToBroker(encode_request(request)), decoder)


def _pieces(items: list[Result]) -> Iterator[list[Result]]:
    return slices(items, api.IDS_PER_REQUEST)


def _as_list(job_ids: str | Iterable[str]) -> list[str]:
    return [job_ids] if isinstance(job_ids, str) else list(job_ids)
