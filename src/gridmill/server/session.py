"""The operations that the commands and the Python interface share, on behalf of one caller.

Each checks access, happens once however often its request is repeated, and returns only
after it is on disk.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple, TypeVar

from msgspec import msgpack
from msgspec.structs import replace

from gridmill.model import limits
from gridmill.model.details import Details, Environment
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.ids import JobKey, parse_id
from gridmill.model.indices import IndexSet
from gridmill.model.job import Job, Owner, State
from gridmill.model.resources import request_of
from gridmill.model.site import Queue, Site
from gridmill.model.text import quoted, to_text
from gridmill.server.access import Access, Caller, Verb
from gridmill.server.core import admission, control
from gridmill.server.core.admission import Submission
from gridmill.server.core.cluster import Cluster
from gridmill.server.core.table import implied_task
from gridmill.server.draft import Draft
from gridmill.server.engine import Engine, digest_of
from gridmill.server.store import Receipt

Result = TypeVar("Result")

PIECE_JOBS = 1000
"""A listing gives the other clients a turn after this many jobs."""
_RECEIPT_SECONDS = 24 * 3600


class Failure(NamedTuple):
    """Why one of a request's jobs was left as it was."""

    job_id: str
    fault: Fault
    detail: str


class Session:
    def __init__(self, engine: Engine, access: Access, caller: Caller, request_id: bytes) -> None:
        self.caller = caller
        self._engine = engine
        self._access = access
        self._request_id = request_id
        self._steps = 0

    @property
    def site(self) -> Site:
        return self._engine.view().site

    @property
    def server_name(self) -> str:
        return self._engine.cluster.site.name

    def cluster(self) -> Cluster:
        """Return the cluster, for what is public in it: its nodes, queues and counts."""
        return self._engine.view()

    def may(self, verb: Verb, job: Job | None = None) -> bool:
        return self._access.permits(self.caller, verb, self._engine.cluster.site, job)

    def job(self, job_id: str) -> Job:
        self._engine.flush()
        return self._visible([self._find(job_id, Verb.LIST)])[0]

    def queue(self, name: str) -> Queue:
        return self.site.queue(name)

    def jobs(self, *, tasks: bool = False, queue: str | None = None) -> AsyncIterator[list[Job]]:
        """Yield the listing in pieces, with each array as one job or as its tasks."""
        listed = list(self._engine.view().jobs.listed.values())
        chosen = (job for job in listed if job.spec.queue == queue) if queue else listed
        return self.expanded(chosen, tasks=tasks)

    async def expanded(
        self, jobs: Iterable[Job], *, tasks: bool = False
    ) -> AsyncIterator[list[Job]]:
        remaining = self._with_tasks(jobs) if tasks else iter(jobs)
        while piece := list(islice(remaining, PIECE_JOBS)):
            yield self._visible(piece)
            if len(piece) == PIECE_JOBS:
                await asyncio.sleep(0)

    def details(self, job: Job) -> Details | None:
        """Return the private half of a job, if the caller may see it."""
        return self._engine.details(job.details) if self.may(Verb.INSPECT, job) else None

    def environment(self, details: Details) -> Environment:
        return self._engine.environment(details)

    async def wait(self, keys: Iterable[JobKey]) -> None:
        for position, key in enumerate(keys, 1):
            await self._engine.finished(key)
            if position % PIECE_JOBS == 0:
                await asyncio.sleep(0)

    async def submit(self, drafts: Sequence[Draft], key: str | None = None) -> list[str]:
        """Submit all or none. A `key` makes that happen once for good, not only per request."""
        self._require(Verb.SUBMIT)

        def act(cluster: Cluster) -> tuple[bytes, list[str]]:
            submissions = [self._submission(draft, self._owner(draft)) for draft in drafts]
            jobs = admission.submit(cluster, submissions)
            return fingerprint, [job.id(cluster.site.name) for job in jobs]

        fingerprint = digest_of(msgpack.encode([draft.script for draft in drafts])) if key else b""
        submitted, ids = await self._once(act, tuple[bytes, list[str]], key)
        if submitted != fingerprint:
            raise RefusedError(
                Fault.KEY_REUSED,
                f"the key {quoted(key or '')} was used for other scripts: {', '.join(ids[:3])}",
            )
        return ids

    async def cancel(
        self,
        job_ids: Sequence[str],
        indices: IndexSet | None = None,
        *,
        grace_seconds: int | None = None,
        note: str = "",
        finished_ok: bool = False,
    ) -> list[Failure]:
        detail = f"deleted by {self.caller.name}" + (f": {note}" if note else "")

        def cancel(cluster: Cluster, job: Job) -> None:
            if not (finished_ok and job.state is State.FINISHED):
                control.cancel(cluster, job, indices, detail, grace_seconds)

        return await self._each(job_ids, cancel)

    async def set_holds(
        self,
        job_ids: Sequence[str],
        indices: IndexSet | None = None,
        *,
        add: str = "",
        remove: str = "",
    ) -> list[Failure]:
        def set_holds(cluster: Cluster, job: Job) -> None:
            if set(add + remove) - {"u"}:
                self._require(Verb.OPERATE)
            control.set_holds(cluster, job, indices, add=add, remove=remove)

        return await self._each(job_ids, set_holds)

    async def signal(self, job_ids: Sequence[str], number: int) -> list[Failure]:
        return await self._each(job_ids, lambda cluster, job: control.signal(cluster, job, number))

    async def rerun(self, job_ids: Sequence[str], *, force: bool) -> list[Failure]:
        def rerun(cluster: Cluster, job: Job) -> None:
            if force:
                self._require(Verb.OPERATE)
            control.rerun(cluster, job, f"rerun by {self.caller.name}", force=force)

        return await self._each(job_ids, rerun)

    async def alter(
        self, job_ids: Sequence[str], indices: IndexSet | None, edit: Callable[[Draft], None]
    ) -> list[Failure]:
        def change(job: Job) -> Submission:
            details = self._engine.details(job.details)
            draft = Draft(job.spec, details, holds=job.holds)
            if job.array:
                draft.indices, draft.running_limit = job.array.indices, job.array.running_limit
            edit(draft)
            if (set(draft.holds) ^ set(job.holds)) - {"u"} or _outstays(job, draft):
                self._require(Verb.OPERATE)
            if draft.environment:
                draft.environment = self._engine.environment(details) | draft.environment
            return self._submission(draft, job.owner)

        return await self._each(
            job_ids, lambda cluster, job: control.alter(cluster, job, indices, change)
        )

    async def configure(self, edit: Callable[[Site], Site]) -> None:
        self._require(Verb.MANAGE)
        await self._once(lambda cluster: cluster.configure(edit(cluster.site)), type(None))

    async def _each(
        self, job_ids: Sequence[str], action: Callable[[Cluster, Job], None]
    ) -> list[Failure]:
        limits.enforce(len(job_ids), limits.JOBS_PER_REQUEST, "jobs in one request")

        def act(cluster: Cluster) -> list[Failure]:
            failures = []
            for job_id in job_ids:
                try:
                    action(cluster, self._find(job_id, Verb.CONTROL))
                except RefusedError as error:
                    failures.append(
                        Failure(quoted(job_id.strip())[1:-1], error.fault, error.detail)
                    )
            return failures

        return await self._once(act, list[Failure])

    async def _once(
        self, act: Callable[[Cluster], Result], result_type: type[Result], key: str | None = None
    ) -> Result:
        self._steps += 1
        name = b"k" + key.encode() if key else b"r%b/%d" % (self._request_id, self._steps)
        if receipt := self._engine.receipt(name, self.caller.uid):
            result = msgpack.decode(receipt.reply, type=result_type)
        else:
            result = self._engine.attempt(act)
            receipt = Receipt(
                None if key else time.time() + _RECEIPT_SECONDS, msgpack.encode(result)
            )
            self._engine.keep_receipt(name, self.caller.uid, receipt)
        await self._engine.committed()
        return result

    def _require(self, verb: Verb, job: Job | None = None) -> None:
        self._access.require(self.caller, verb, self._engine.cluster.site, job)

    def _visible(self, jobs: list[Job]) -> list[Job]:
        return self._access.visible(self.caller, self._engine.cluster.site, jobs)

    def _find(self, job_id: str, verb: Verb) -> Job:
        job = self._engine.cluster.jobs.find(parse_id(job_id, self.server_name))
        if job is None:
            raise RefusedError(Fault.UNKNOWN_JOB, f"there is no job {job_id.strip()}")
        self._require(verb, job)
        return job

    def _with_tasks(self, jobs: Iterable[Job]) -> Iterator[Job]:
        for job in jobs:
            if not job.array:
                yield job
                continue
            indices = iter(job.array.indices)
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

    def _owner(self, draft: Draft) -> Owner:
        account = self.caller.account
        assert account is not None
        if not draft.group or draft.group == account.owner.group:
            return account.owner
        if draft.group not in account.groups:
            raise RefusedError(
                Fault.BAD_USER,
                f"{account.owner.name} is not in the group {quoted(draft.group)}, "
                f"only in {', '.join(account.groups)}",
            )
        self._require(Verb.CHOOSE_GROUP)
        return replace(account.owner, gid=account.groups[draft.group], group=draft.group)

    def _submission(self, draft: Draft, owner: Owner) -> Submission:
        """Move the bulky half of a draft to the store."""
        details = draft.details
        for target in _named_jobs(draft):
            if job := self._engine.cluster.jobs.find(target):
                self._require(Verb.LIST, job)
        if draft.script is not None:
            limits.enforce(len(draft.script), limits.SCRIPT_BYTES, "bytes of script")
            details = replace(details, script=self._engine.attach(draft.script))
        if draft.environment or not details.environment:
            environment = _packed(draft.environment)
            details = replace(details, environment=self._engine.attach(environment))
        return Submission(
            owner,
            draft.spec,
            self._engine.attach(msgpack.encode(details)),
            draft.holds,
            draft.indices,
            draft.running_limit,
            draft.depends,
            draft.precedes,
        )


def _packed(environment: Environment) -> bytes:
    """Return the variables as they are stored, if a process can be started with them."""
    packed = msgpack.encode(environment)
    limits.enforce(len(packed), limits.ENVIRONMENT_BYTES, "bytes of environment")
    for name, value in environment.items():
        if not name or b"=" in name or b"\0" in name or b"\0" in value:
            raise RefusedError(Fault.BAD_VALUE, f"no process can hold {quoted(to_text(name))}")
        if len(name) + len(value) > limits.VARIABLE_BYTES:
            limits.enforce(len(name) + len(value), limits.VARIABLE_BYTES, "bytes in one variable")
    return packed


def _named_jobs(draft: Draft) -> list[JobKey]:
    return [condition.target for condition in (*draft.depends.conditions, *draft.precedes)]


def _outstays(job: Job, draft: Draft) -> bool:
    """Tell whether a running job would be given more time than it was started with."""
    if job.state is not State.RUNNING:
        return False
    before = request_of(job.spec.resources).walltime_seconds
    after = request_of(draft.spec.resources).walltime_seconds
    return before is not None and (after is None or after > before)
