"""Why a JDL job waits, or how it ended."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from itertools import islice

from msgspec.structs import replace

from gridmill import grid
from gridmill.broker.api import USUAL_REASONS, GridState
from gridmill.broker.core.job import Batch, Job, Want
from gridmill.broker.core.ledger import tally
from gridmill.broker.core.lines import deadline
from gridmill.broker.directory import Listing
from gridmill.broker.engine import Engine
from gridmill.broker.liaisons import Liaisons
from gridmill.link.results import Explanation
from gridmill.link.threads import in_thread
from gridmill.model.errors import UnreachableError
from gridmill.model.units import format_time

_NO_MATCH = "no compatible resources"
_ITS_TURN = "it waits for its turn to be sent to a CE"
_SITE_SECONDS = 5.0
_MOST_SHOWN = 10

GetListing = Callable[[], Awaitable[Listing]]


class Explainer:
    def __init__(self, engine: Engine, liaisons: Liaisons) -> None:
        self._engine = engine
        self._ledger = engine.ledger
        self._market = engine.market
        self._liaisons = liaisons

    def reason(self, job: Job) -> str:
        """Return the few words that its status shows."""
        if job.has_ended or job.number not in self._ledger.jobs:
            return job.reason
        if job.is_held:
            return "registered, and not yet started"
        if job.nodes:
            return tally(job)
        if job.is_at_site and job.site in self._market.troubles:
            return "its site is out of touch"
        if job.is_cancelling:
            return "being cancelled"
        is_waiting = job.state is GridState.WAITING
        return (
            _NO_MATCH
            if is_waiting and self._ledger.lines.is_unmatched(self._ledger.want(job))
            else ""
        )

    async def explain(self, batch: Batch, job: Job, listing: GetListing) -> Explanation:
        if job.is_held and not job.has_ended:
            remedy = f"glite-wms-job-submit --start {batch.id(job.number)}"
            return Explanation("it is registered, and has not been started", remedy=remedy)
        if job.nodes:
            return await self._of_compound(batch, job, listing)
        if job.has_ended or job.number not in self._ledger.jobs:
            found = _of_ended(batch, job)
        elif job.is_at_site:
            found = await self._of_sent(job)
        elif job.state is GridState.SUBMITTED:
            found = self._of_blocked(batch, job)
        else:
            found = await self._of_waiting(job, listing)
        return replace(found, details=[*found.details, *_failures(job)])

    async def _of_compound(self, batch: Batch, job: Job, listing: GetListing) -> Explanation:
        """It speaks for the node that is most in need of it."""
        live = self._ledger.live(job.node_numbers)
        node = next((each for each in live if each.state is GridState.WAITING), None)
        node = node or next((each for each in live if each.is_at_site), None)
        if node is None and (job.failed_nodes or job.nonzero_nodes):
            node = await self._first_failure(job)
        if node is None:
            return Explanation(tally(job), remedy=_fetching(batch, job))
        found = await self.explain(batch, node, listing)
        details = [f"node {node.name}: {found.summary}", *found.details]
        return replace(found, summary=tally(job), details=details)

    async def _first_failure(self, job: Job) -> Job | None:
        async for nodes in self._engine.stored(job.node_numbers):
            for node in nodes:
                if node.has_ended and node.exit_code != 0:
                    return node
        return None

    def _of_blocked(self, batch: Batch, job: Job) -> Explanation:
        parent = self._ledger.jobs[job.parent]
        if parent.is_held:
            return Explanation(f"its parent {batch.id(parent.number)} has not been started")
        if not self._ledger.jobs[job.number].blockers:
            limit = f"only {parent.max_running} nodes may be under way at once"
            return Explanation(limit if parent.max_running else _ITS_TURN)
        siblings = self._ledger.live(parent.node_numbers)
        before = [
            f"{each.name} is {each.state}" for each in siblings if job.number in each.successors
        ]
        return Explanation("it waits for the nodes that it depends on", before[:_MOST_SHOWN])

    async def _of_sent(self, job: Job) -> Explanation:
        key, trouble = self._engine.dispatcher.key(job), self._market.troubles.get(job.site)
        if trouble:
            summary = f"it was sent to {job.ce}, which is out of touch"
            return Explanation(summary, [trouble], "it is followed up when the site is back")
        if job.state is not GridState.READY:
            with suppress(UnreachableError, TimeoutError):
                found = await asyncio.wait_for(
                    self._liaisons.site(job.site).explain(key), _SITE_SECONDS
                )
                return replace(
                    found,
                    summary=f"at {job.ce}, {found.summary}",
                    remedy=found.remedy if not job.site else "",
                )
        verb = "on its way to" if job.state is GridState.READY else "at"
        return Explanation(f"it is {verb} {job.ce}")

    async def _of_waiting(self, job: Job, listing: GetListing) -> Explanation:
        want, expiry = self._ledger.want(job), format_time(deadline(job))
        if not self._ledger.lines.is_unmatched(want):
            return Explanation(_ITS_TURN)
        details = list(islice(self._obstacles(want), 2 * _MOST_SHOWN))
        details += (f"out of touch: {trouble}" for trouble in self._market.troubles.values())
        live = set(self._market.snapshot.ces)
        with suppress(grid.JdlError, grid.SourceError):
            parsed, listed = self._market.parsed(want), await listing()
            matches = await in_thread(lambda: listed.snapshot.match(parsed))
            if others := [each.ce for each in matches if each.ce not in live]:
                more = f" and {len(others) - 1:,} more" * (len(others) > 1)
                details.append(
                    f"it matches {others[0]}{more}, but a CE that is known only from LDIF or LDAP "
                    "cannot be submitted to"
                )
            details += (f"not read: {trouble}" for trouble in listed.troubles)
        remedy = f"it is matched again whenever the sites change, until it expires at {expiry}"
        return Explanation(f"{_NO_MATCH}: no CE that this broker can use takes it", details, remedy)

    def _obstacles(self, want: Want) -> Iterator[str]:
        market, snapshot = self._market, self._market.snapshot
        try:
            job = market.parsed(want)
            ces = (
                [want.demand.submit_to]
                if want.demand.submit_to
                else [each.ce for each in snapshot.match(job)]
            )
            obstacles = [] if ces else snapshot.explain(job)
        except grid.JdlError as error:
            yield error.detail
            return
        for each in obstacles:
            yield f"{each.ruled_out:,} of {len(snapshot.ces):,} ruled out by {each}"
        for ce in ces:
            site = market.site_of(ce)
            if site is None:
                yield f"{ce}, which SubmitTo names, is at no site that is in touch"
            elif not market.terms[site].admits(want.submitter):
                yield f"{ce} matches, but {site} has given {want.submitter.name} no account"
            elif refusal := market.refusals(want).get(ce):
                yield f"{ce} matches, but refuses it: {refusal}"
            else:
                yield f"{ce} matches, but not with the jobs that it has just been sent"


def _of_ended(batch: Batch, job: Job) -> Explanation:
    if job.exit_code is None:
        return Explanation(
            f"it was {job.state.lower()}: {job.reason}", remedy=_fetching(batch, job)
        )
    summary = f"it exited with code {job.exit_code} at {job.ce}"
    details = [] if job.reason in USUAL_REASONS else [job.reason]
    return Explanation(summary, details, _fetching(batch, job))


def _fetching(batch: Batch, job: Job) -> str:
    has_output = job.outputs or (job.nodes and job.state is GridState.DONE)
    return f"glite-wms-job-output {batch.id(job.number)} fetches its output" if has_output else ""


def _failures(job: Job) -> Iterator[str]:
    ce = ""
    for event in job.events:
        ce = event.detail if event.kind == "Match" else ce
        if event.kind == "Done" and event.failed:
            yield f"an attempt at {ce} failed: {event.detail}"
