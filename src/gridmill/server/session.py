"""One request of one caller: what it may see, and the means to change something exactly once."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Iterable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from msgspec import ValidationError, msgpack
from msgspec.structs import replace

from gridmill.link.accounts import Accounts
from gridmill.link.node import Confirm
from gridmill.model.details import Details, Environment
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.ids import JobKey, parse_id
from gridmill.model.indices import IndexSet
from gridmill.model.job import Job, State
from gridmill.model.site import Site
from gridmill.model.text import quoted
from gridmill.server.access import Access, Caller, Verb
from gridmill.server.core.cluster import Cluster
from gridmill.server.core.comments import comment_likeness, run_comment, with_one_comment
from gridmill.server.core.explain import Explainer
from gridmill.server.core.table import implied_task
from gridmill.server.engine import Engine
from gridmill.server.programs import Programs
from gridmill.server.store import Receipt
from gridmill.server.turns import SECONDS_PER_CHARACTER, SLICE_SECONDS, Turns

if TYPE_CHECKING:
    from gridmill.server.tasklines import TaskLines

Result = TypeVar("Result")

PIECE_JOBS = 1000
"""The most jobs in a piece of a listing."""
_USUAL_PIECE_JOBS = 661
"""A prime, so that no stride of numbers or indices misses all its multiples."""
_COMMENTS_AT_A_TIME = 100
_decode_details = msgpack.Decoder(Details).decode
_RECEIPT_SECONDS = 24 * 3600


class Services(NamedTuple):
    engine: Engine
    access: Access
    accounts: Accounts
    programs: Programs
    own_host: str
    task_lines: "Callable[[], TaskLines]"
    ask_node: Callable[[str, Confirm, float], Awaitable[object]]
    turns: Turns
    make_room: Callable[[], bool]
    """Draws on the reserve if the disk is full, and tells whether it did."""


class Failure(NamedTuple):
    """Why one of a request's jobs was left as it was."""

    job_id: str
    fault: Fault
    detail: str

    @classmethod
    def of(cls, job_id: str, error: RefusedError) -> "Failure":
        return cls(quoted(job_id.strip())[1:-1], error.fault, error.detail)


class Session:
    def __init__(self, services: Services, caller: Caller, request_id: bytes) -> None:
        self.caller = caller
        self.services = services
        self.warnings: list[str] = []
        """What came of a change after it was made, for the command to print."""
        self._engine = services.engine
        self.request_id = request_id
        self._steps = 0
        self._comments: dict[Hashable, str] = {}
        self._explainer: tuple[int, Explainer] | None = None
        self._worked_seconds, self._resumed_at = 0.0, time.thread_time()
        self.require(Verb.CONNECT)

    @property
    def site(self) -> Site:
        return self._engine.view().site

    @property
    def latest_site(self) -> Site:
        """The site with any changes not yet committed: to prepare a change by, not to show."""
        return self._engine.cluster.site

    @property
    def server_name(self) -> str:
        return self.latest_site.name

    def cluster(self) -> Cluster:
        """Return the cluster, for what is public in it: its nodes, queues and counts."""
        return self._engine.view()

    def may(self, verb: Verb, job: Job | None = None) -> bool:
        return self.services.access.permits(self.caller, verb, self.latest_site, job)

    def require(self, verb: Verb | None, job: Job | None = None) -> None:
        if verb:
            self.services.access.require(self.caller, verb, self.latest_site, job)

    def find(self, job_id: str, verb: Verb) -> Job:
        """Return a job as it is at this moment, committed or not, to act on."""
        job = self._engine.cluster.jobs.find(parse_id(job_id, self.server_name))
        if job is None:
            raise RefusedError(Fault.UNKNOWN_JOB, f"there is no job {job_id.strip()}")
        self.require(verb, job)
        return job

    def job(self, job_id: str) -> Job:
        self._engine.flush()
        return self.visible([self.find(job_id, Verb.LIST)])[0]

    def jobs(self, *, tasks: bool = False, queue: str | None = None) -> AsyncIterator[list[Job]]:
        """Yield the listing in pieces, with each array as one job or as its tasks."""
        listed = list(self._engine.view().jobs.listed.values())
        chosen = (job for job in listed if job.spec.queue == queue) if queue else listed
        return self.expanded(chosen, tasks=tasks)

    async def expanded(
        self, jobs: Iterable[Job], *, tasks: bool = False, only: IndexSet | None = None
    ) -> AsyncIterator[list[Job]]:
        """Yield jobs in pieces; if asked, with each array as all its tasks, or `only` some."""
        for position, piece in enumerate(
            in_pieces(self._with_tasks(jobs, only) if tasks else jobs)
        ):
            if position:
                await self.take_turns()
            yield self.visible(piece)

    async def take_turns(self, waiting: Awaitable[None] | None = None, characters: int = 0) -> None:
        """Make way for others if this request has had its turn, after `waiting` for its output."""
        self._worked_seconds += time.thread_time() - self._resumed_at
        self._worked_seconds += characters * SECONDS_PER_CHARACTER
        if waiting:
            await waiting
        if self._worked_seconds > SLICE_SECONDS:
            await self.services.turns.take(self._worked_seconds)
            self._worked_seconds = 0.0
        self._resumed_at = time.thread_time()

    def in_memory(self) -> list[Job]:
        """Return, as of one moment, the listing and then the unfinished tasks that have records."""
        jobs = list(self._engine.view().jobs)
        return self.services.access.visible(self.caller, self.latest_site, jobs)

    async def history(self, ended_since: float) -> AsyncIterator[list[Job]]:
        """Yield in pieces the finished jobs and tasks that are stored, in the order they ended."""
        self._engine.flush()
        for piece in self._engine.store.ended_jobs(ended_since, PIECE_JOBS):
            yield self.visible([job for job in piece if not job.array])
            await self.take_turns()

    def visible(self, jobs: list[Job]) -> list[Job]:
        return self.services.access.visible(self.caller, self.latest_site, self._as_shown(jobs))

    def listable(self, jobs: list[Job]) -> list[Job]:
        """A quicker `visible` that leaves in what is private: to choose jobs by, not to show."""
        return self._as_shown(jobs) if self.may(Verb.LIST) else self.visible(jobs)

    def details(self, job: Job) -> Details | None:
        """Return the private half of a job, if the caller may see it."""
        return self._engine.details(job.details) if self.may(Verb.INSPECT, job) else None

    def owners_open_to(self, verb: Verb, jobs: list[Job]) -> frozenset[int]:
        """Return the uids of those of these jobs to which the caller may do something."""
        samples = {job.owner.uid: job for job in jobs}
        return frozenset(uid for uid, job in samples.items() if self.may(verb, job))

    def private_halves(
        self, jobs: list[Job], owners: frozenset[int]
    ) -> Iterator[tuple[list[Details | None], list[bytes | None]]]:
        """Yield, in runs, the details and packed environments of these owners' jobs."""
        bulk = self._engine.bulk
        digests = [job.details if job.owner.uid in owners else None for job in jobs]
        for details in bulk.runs(digests, _decode_details):
            start, digests = 0, [each.environment if each else None for each in details]
            for environments in bulk.runs(digests, bytes):
                yield details[start : start + len(environments)], environments
                start += len(environments)

    def environment(self, details: Details) -> Environment:
        return self._engine.environment(details)

    def explainer(self) -> Explainer:
        """Return an explainer for this moment. It is no good after the next `await`."""
        cluster = self._engine.view()
        if self._explainer is None or self._explainer[0] != self._engine.turns:
            explainer = Explainer(
                cluster,
                lambda job: self.may(Verb.LIST, job),
                lambda job: self.may(Verb.INSPECT, job),
            )
            self._explainer = (self._engine.turns, explainer)
        return self._explainer[1]

    def comment(self, job: Job) -> str:
        """Return the short form of an explanation. In one listing, like jobs share theirs."""
        if job.outcome or job.run:
            return job.outcome.detail if job.outcome else run_comment(self._engine.cluster, job)
        likeness = comment_likeness(job)
        if (comment := self._comments.get(likeness)) is None:
            comment = self._comments[likeness] = self.explainer().comment(job)
        return comment

    async def comments(self, jobs: list[Job]) -> list[str]:
        comments: list[str] = []
        for start in range(0, len(jobs), _COMMENTS_AT_A_TIME):
            for alike in with_one_comment(jobs[start : start + _COMMENTS_AT_A_TIME]):
                comments += [self.comment(alike[0])] * len(alike)
            await self.take_turns()
        return comments

    async def wait(self, keys: Iterable[JobKey]) -> None:
        for position, key in enumerate(keys, 1):
            await self._engine.finished(key)
            if position % PIECE_JOBS == 0:
                await asyncio.sleep(0)

    async def once(
        self, act: Callable[[Cluster], Result], result_type: type[Result], key: str | None = None
    ) -> Result:
        """Make a change, and return its result once that is on disk.

        If this step of this request has been taken before, or anything has under this `key`,
        the result is that of the first time, and nothing changes.
        """
        name = self._next_receipt(key)
        self._steps += 1
        if receipt := self._engine.receipt(name, self.caller.uid):
            try:
                result = msgpack.decode(receipt.reply, type=result_type)
            except ValidationError:
                raise RefusedError(Fault.KEY_REUSED, "another request has had this id") from None
        else:
            result = self._engine.attempt(act)
            expires_at = None if key else time.time() + _RECEIPT_SECONDS
            receipt = Receipt(expires_at, msgpack.encode(result))
            self._engine.keep_receipt(name, self.caller.uid, receipt)
        try:
            await self._engine.committed()
        except RefusedError:
            # What has failed may be only others' changes, and this one be on disk from before.
            if not self._engine.receipt(name, self.caller.uid):
                raise
        return result

    def is_repeat(self, key: str | None = None) -> bool:
        """Tell whether the next `once` will only return what it did before."""
        return self._engine.receipt(self._next_receipt(key), self.caller.uid) is not None

    def _next_receipt(self, key: str | None) -> bytes:
        return b"k" + key.encode() if key else b"r%b/%d" % (self.request_id, self._steps + 1)

    def _as_shown(self, jobs: list[Job]) -> list[Job]:
        return [self._as_its_tasks_are(job) if job.array else job for job in jobs]

    def _as_its_tasks_are(self, job: Job) -> Job:
        """An array with no pending task has no state of its own to show."""
        array = job.array
        if array is None or array.pending or array.running or job.outcome:
            return job
        states = {task.state for task in self._engine.cluster.jobs.tasks_of(job.key.number)}
        return replace(job, state=next((state for state in State if state in states), job.state))

    def _with_tasks(self, jobs: Iterable[Job], only: IndexSet | None) -> Iterator[Job]:
        for job in jobs:
            if not job.array:
                yield job
                continue
            whole = job.array.indices
            indices = iter(whole.difference(whole.difference(only)) if only else whole)
            while piece := list(islice(indices, PIECE_JOBS)):
                table, number = self._engine.view().jobs, job.key.number
                parent = table.find(job.key) or job
                stored = self._engine.store.tasks(number, piece[0], piece[-1])
                yield from [
                    table.get(JobKey(number, index))
                    or stored.get(index)
                    or implied_task(parent, index)
                    for index in piece
                ]


def in_pieces(jobs: Iterable[Job]) -> Iterator[list[Job]]:
    """Pieces end at round numbers, so a job that comes or goes changes none but its own."""
    piece: list[Job] = []
    for job in jobs:
        piece.append(job)
        number, task = job.key
        if (number + task + 1) % _USUAL_PIECE_JOBS == 0 or len(piece) == PIECE_JOBS:
            yield piece
            piece = []
    if piece:
        yield piece
