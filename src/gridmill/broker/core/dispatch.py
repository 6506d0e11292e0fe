"""Giving each job a CE, and keeping track of what is on its way to each site and what is there.

A job is first allotted to a CE, which is only a plan: it stays Waiting, and goes back to its line
if the site drops out. It becomes Ready as it is taken to be sent. So an outage leaves in doubt no
more than the jobs that were on the wire, and those wait for their site.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice

from gridmill.broker.api import GridState
from gridmill.broker.core.job import Batch, Job, Want
from gridmill.broker.core.ledger import EXPIRED, Ledger
from gridmill.broker.core.lines import deadline
from gridmill.broker.core.load import Target
from gridmill.broker.core.market import Market
from gridmill.grid import JdlError
from gridmill.model.attempt import Ending, Refusal, Report, Verdict
from gridmill.model.errors import Fault

JOBS_PER_SENDING = 250
_ALLOTTED_PER_USER = 2000
"""The rest of a burst is matched as these leave, against what the sites have said meanwhile."""
_EXPIRIES_PER_TICK = 5000
_JOBS_OWN_FAULTS = frozenset(
    {Fault.BAD_SCRIPT, Fault.BAD_VALUE, Fault.FILTERED, Fault.OVER_LIMIT, Fault.USAGE}
)
"""A refusal for one of these says nothing of like jobs, and waiting will not cure it."""


class Lane:
    """What one user has for one site. Each has its own, so none waits behind another's burst."""

    def __init__(self) -> None:
        self.allotted: deque[tuple[Job, Target]] = deque()
        self.unconfirmed: dict[str, Job] = {}
        self.to_cancel: dict[str, Job] = {}

    def __bool__(self) -> bool:
        return bool(self.allotted or self.unconfirmed or self.to_cancel)


class Dispatcher:
    def __init__(self, ledger: Ledger, market: Market) -> None:
        self.lanes: defaultdict[str, defaultdict[int, Lane]] = defaultdict(
            lambda: defaultdict(Lane)
        )
        self.attempts: defaultdict[str, dict[str, Job]] = defaultdict(dict)
        """By site and key, those that are or may be there."""
        self._ledger = ledger
        self._market = market
        self._allotted: Counter[int] = Counter()

    def key(self, job: Job) -> str:
        return f"{self._ledger.batches[job.batch].tail(job.number)}.{job.attempt}"

    def admit(self, batch: Batch, wants: Sequence[Want], jobs: Sequence[Job]) -> None:
        self._ledger.admit(batch, wants, jobs)
        for job in jobs:
            if job.attempt and job.is_at_site:
                self._track(job)
        for parent in [job for job in jobs if job.nodes and job.is_cancelling]:
            for node in self._ledger.live(parent.node_numbers):  # A crash may have cut that short.
                self.cancel(node)

    def step(self) -> bool:
        """Do a little of what there is to do. Return False if there is nothing."""
        return self._ledger.catch_up() | self._allot_next()

    def _allot_next(self) -> bool:
        ledger = self._ledger
        line = ledger.lines.next_line(lambda uid: self._allotted[uid] < _ALLOTTED_PER_USER)
        if line is None:
            return False
        job, uid = line.jobs[0], line.want.submitter.uid
        if deadline(job) <= ledger.now:
            ledger.abort(job, EXPIRED)
            return True
        try:
            target = self._market.choose(line.want, job.failed_at)
        except JdlError as error:
            ledger.abort(job, f"it cannot be matched: {error.detail}")
            return True
        line.is_unmatched = target is None
        if target is None:
            ledger.lines.park(line, ledger.now, self._market.version)
        else:
            self.lanes[target.site][uid].allotted.append((line.jobs.popleft(), target))
            self._allotted[uid] += 1
        return True

    def tick(self) -> None:
        ledger = self._ledger
        self._market.tick(ledger.now)
        for job in ledger.lines.overdue(ledger.now, _EXPIRIES_PER_TICK):
            ledger.abort(job, EXPIRED)
        ledger.expire_registered()
        ledger.lines.reopen(ledger.now, self._market.version)

    def cancel(self, job: Job) -> None:
        self._ledger.cancel(job)
        if job.is_at_site:
            self._track(job)

    def take(self, site: str, uid: int) -> dict[str, Job]:
        """Return by key the next attempts to send, which must not leave before they are stored."""
        lane = self.lanes[site][uid]
        if not lane.unconfirmed:
            for job, target in self._unallot(lane, uid, JOBS_PER_SENDING):
                self._ledger.assign(job, *target)
                self._track(job)
        return dict(islice(lane.unconfirmed.items(), JOBS_PER_SENDING))

    def answered(self, site: str, keys: Collection[str], refusals: Mapping[str, Refusal]) -> None:
        for key in keys:
            job = self.attempts[site].get(key)
            if job is None or job.state is not GridState.READY:
                continue  # The site's news of it has overtaken this answer.
            if (refusal := refusals.get(key)) is None:
                self._lane(job).unconfirmed.pop(key, None)
                self._ledger.accepted(job)
            elif refusal.fault in _JOBS_OWN_FAULTS:
                self.ended(
                    site, key, Ending(Verdict.SHALLOW, self._ledger.now, None, refusal.reason)
                )
            else:
                self._untrack(key, job)
                self._market.refused(self._ledger.want(job), job.ce, refusal.reason)
                self._ledger.refused(job, refusal.reason)

    def observed(self, site: str, report: Report) -> Job | None:
        """Return the job whose attempt this is, unless the site may forget it."""
        if job := self.attempts[site].get(report.key):
            self._lane(job).unconfirmed.pop(report.key, None)
            self._ledger.observed(job, report)
        return job

    def ended(self, site: str, key: str, ending: Ending) -> None:
        if job := self.attempts[site].get(key):
            self._untrack(key, job)
            self._ledger.ended(job, ending)

    def following(self, site: str) -> set[str]:
        """A site is about to list its attempts. Return those that it is known to have accepted."""
        for job in [job for job in self.attempts[site].values() if job.is_cancelling]:
            self._track(job)  # It may have forgotten a cancellation, and repeating one is harmless.
        return {key for key, job in self.attempts[site].items() if job.state is not GridState.READY}

    def lost(self, site: str, keys: Collection[str], reason: str) -> None:
        for key in keys:
            self.ended(site, key, Ending(Verdict.DEEP, self._ledger.now, None, reason))

    def asking(self, site: str) -> None:
        lanes, want = self.lanes[site].values(), self._ledger.want
        coming = [(job, target.queue) for lane in lanes for job, target in lane.allotted]
        coming += [(job, job.queue) for lane in lanes for job in lane.unconfirmed.values()]
        self._market.asking(
            site, ((queue, want(job).demand.slots) for job, queue in coming if not job.has_ended)
        )

    def withdraw(self, site: str, trouble: str | None) -> None:
        """A site is out of touch or, with no trouble, no longer paired."""
        self._market.withdraw(site, trouble)
        for uid, lane in self.lanes[site].items():
            for job, _ in self._unallot(lane, uid, len(lane.allotted)):
                self._ledger.lines.add(self._ledger.want(job), job)
        if trouble is None:
            self.lost(site, list(self.attempts[site]), f"the site {site} is no longer paired")
            del self.lanes[site], self.attempts[site]

    def _unallot(self, lane: Lane, uid: int, most: int) -> Iterator[tuple[Job, Target]]:
        taken = [lane.allotted.popleft() for _ in range(min(most, len(lane.allotted)))]
        self._allotted[uid] -= len(taken)
        self._ledger.lines.wake(uid)
        return (each for each in taken if each[0].state is GridState.WAITING)

    def _lane(self, job: Job) -> Lane:
        return self.lanes[job.site][self._ledger.batches[job.batch].uid]

    def _track(self, job: Job) -> None:
        key, lane = self.key(job), self._lane(job)
        self.attempts[job.site][key] = job
        if job.is_cancelling:
            lane.unconfirmed.pop(key, None)
            lane.to_cancel[key] = job
        elif job.state is GridState.READY:
            lane.unconfirmed[key] = job

    def _untrack(self, key: str, job: Job) -> None:
        lane = self._lane(job)
        del self.attempts[job.site][key]
        lane.unconfirmed.pop(key, None)
        lane.to_cancel.pop(key, None)
