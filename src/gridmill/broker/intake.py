"""Taking in a request's jobs: all or none, once, and without holding up anyone else."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import accumulate, chain, islice

from msgspec import Raw, msgpack

from gridmill.broker import api, limits
from gridmill.broker.api import Event, GridState
from gridmill.broker.circles import find_circle
from gridmill.broker.core.job import TOKEN_BYTES, Batch, Job, Want
from gridmill.broker.engine import Engine, give_way
from gridmill.link.broker import Standing
from gridmill.link.frames import UNDECODABLE
from gridmill.model.attempt import InputFile, Submitter, Work, new_digest
from gridmill.model.errors import Fault, RefusedError, suggestion
from gridmill.model.limits import JOBS_PER_REQUEST, TEXT_CHARACTERS, WORK_BYTES, enforce
from gridmill.model.text import quoted

_JOBS_PER_TURN = 1000
_decode_plan = msgpack.Decoder(api.Plan).decode


class Intake:
    def __init__(self, engine: Engine, host: str) -> None:
        self._engine = engine
        self._host = host
        self._turns: defaultdict[int, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def take(self, standing: Standing, request_id: bytes, request: api.Submit) -> list[str]:
        """Return the jobs' ids. A request that is repeated gets the same, and adds no job."""
        token = new_digest(b"%d/%b" % (standing.uid, request_id)).digest()[:TOKEN_BYTES]
        for each in request.descriptions:
            _require(len(each.plans) >= 1 if each.is_compound else len(each.plans) == 1)
        sizes = [len(each.plans) + each.is_compound for each in request.descriptions]
        plans = sum(len(each.plans) for each in request.descriptions)
        enforce(plans, JOBS_PER_REQUEST, "jobs in one request")
        _require(len(request.demands) <= plans)
        if not sizes:
            return []
        store = self._engine.store
        async with self._turns[standing.uid]:
            if (batch := store.batch(token)) is None:
                self._check_targets(request.demands)
                first = store.reserve(sum(sizes))
                batch = Batch(first, sum(sizes), token, self._host, standing.uid, standing.name)
                await self._add(batch, [_want(standing, each) for each in request.demands], request)
        return [batch.id(number) for number in accumulate(sizes[:-1], initial=batch.first)]

    def _check_targets(self, demands: list[api.Demand]) -> None:
        """While a site is out of touch, a CE that is unknown may be one of its own."""
        market = self._engine.market
        for ce in {each.submit_to for each in demands if each.submit_to}:
            if market.site_of(ce) is None and market.terms and not market.troubles:
                raise RefusedError(
                    Fault.UNKNOWN_QUEUE,
                    f"{quoted(ce)} is not a CE of this site or of one that is paired with it"
                    + suggestion(ce, market.snapshot.ces),
                )

    async def _add(self, batch: Batch, wants: list[Want], request: api.Submit) -> None:
        engine = self._engine
        drafts, inputs = _Drafts(batch, request, time.time()).all(), dict[InputFile, int]()
        jobs: list[Job] = []
        try:
            while piece := list(islice(drafts, _JOBS_PER_TURN)):
                works = [(job.number, work) for job, work in piece if work]
                files = {file for _, work in works for file in work.inputs} - inputs.keys()
                inputs |= {file: engine.inputs.number(batch.uid, file) for file in files}
                jobs += (some := [job for job, _ in piece])
                is_last = len(jobs) == batch.count
                needs = map(inputs.__getitem__, files)
                engine.store.add(batch, some, works, needs, wants if is_last else None)
                if not is_last:
                    await give_way()
        except BaseException:
            engine.store.drop(batch)
            raise
        engine.ledger.now = time.time()
        engine.dispatcher.admit(batch, wants, jobs)
        engine.stirred.set()


def _want(standing: Standing, demand: api.Demand) -> Want:
    enforce(len(demand.text), limits.DEMAND_CHARACTERS, "characters of Requirements and Rank")
    enforce(len(demand.vo) + len(demand.submit_to), 2 * TEXT_CHARACTERS, "characters of VO and CE")
    _require(demand.slots > 0)
    vo, vos = demand.vo, standing.vos
    if vos is not None:
        vo = vo or (vos[0] if len(vos) == 1 else "")
        if vo.lower() not in vos:
            asked = f"you are not in the VO {quoted(vo)}" if vo else "name a VirtualOrganisation"
            own = f"yours are: {', '.join(vos)}" if vos else "none of your groups is a VO's here"
            raise RefusedError(Fault.UNAUTHORIZED, f"{asked}; {own}")
    return Want(Submitter(standing.uid, standing.name, vo, vos is not None, standing.host), demand)


class _Drafts:
    """A request's jobs in the order of their numbers, each with its work."""

    def __init__(self, batch: Batch, request: api.Submit, now: float) -> None:
        self._batch = batch
        self._request = request
        self._is_held = request.register_only
        self._events = (Event("RegJob", now),)
        self._waiting_events = (*self._events, Event("EnQueued", now))

    def all(self) -> Iterator[tuple[Job, Work | None]]:
        number = self._batch.first
        for each in self._request.descriptions:
            enforce(
                sum(len(k) + len(v) + 1 for k, v in each.tags),
                limits.TAG_CHARACTERS,
                "characters of UserTags",
            )
            if each.is_compound:
                yield from self._family(number, each)
            else:
                job, work = self._job(number, each.plans[0], is_free=not self._is_held)
                job.tags, job.is_held = each.tags, self._is_held
                yield job, work
            number += len(each.plans) + each.is_compound

    def _family(self, number: int, family: api.Description) -> Iterator[tuple[Job, Work | None]]:
        nodes, successors = len(family.plans), family.successors
        enforce(sum(map(len, successors.values())), limits.DEPENDENCIES, "dependencies")
        blockers = Counter(chain.from_iterable(successors.values()))
        _require(all(0 <= index < nodes for index in chain(successors, blockers)))
        if circle := find_circle(successors):
            path = quoted(" > ".join(map(str, circle)))
            raise RefusedError(Fault.BAD_VALUE, f"the dependencies go in a circle: nodes {path}")
        # Under a limit, the ledger lets them go one by one.
        are_free = not (self._is_held or family.max_running)
        parent = self._blank(number, is_free=not self._is_held)
        parent.tags, parent.is_held = family.tags, self._is_held
        parent.nodes, parent.max_running = nodes, max(family.max_running, 0)
        parent.active_nodes = nodes - len(blockers) if are_free else 0
        yield parent, None
        for index, plan in enumerate(family.plans):
            is_free = are_free and index not in blockers
            job, work = self._job(number + 1 + index, plan, is_free=is_free)
            job.parent, job.blockers = number, blockers.get(index, 0)
            job.successors = tuple(number + 1 + each for each in successors.get(index, ()))
            yield job, work

    def _job(self, number: int, encoded: Raw, *, is_free: bool) -> tuple[Job, Work]:
        enforce(len(encoded), 2 * WORK_BYTES, "bytes in the description of one job")
        try:
            plan = _decode_plan(encoded)
        except UNDECODABLE as error:
            raise RefusedError(Fault.USAGE, f"malformed request: {error}") from None
        enforce(max(plan.retries, plan.shallow_retries), limits.RETRIES, "retries")
        enforce(len(plan.name), TEXT_CHARACTERS, "characters in a node's name")
        _require(0 <= plan.demand < len(self._request.demands))
        job = self._blank(number, is_free=is_free)
        job.name, job.want, job.expires_at = plan.name, plan.demand, plan.expires_at
        job.retries, job.shallow_retries = plan.retries, plan.shallow_retries
        return job, plan.work

    def _blank(self, number: int, *, is_free: bool) -> Job:
        if is_free:
            return Job(number, self._batch.first, GridState.WAITING, self._waiting_events)
        return Job(number, self._batch.first, GridState.SUBMITTED, self._events)


def _require(is_sound: bool) -> None:
    if not is_sound:
        raise RefusedError(Fault.USAGE, "malformed request: its parts do not fit together")
