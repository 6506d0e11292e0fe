"""The jobs that wait for a CE: a line for each want, and users served in turn."""

from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable
from itertools import islice
from math import inf

from gridmill.broker import limits
from gridmill.broker.api import GridState
from gridmill.broker.core.job import Job, Want

_SECONDS_PER_PARKED_LINE = 0.005
"""Ten times the cost of a match, which bounds what a user's hopeless jobs can cost the others."""


def deadline(job: Job) -> float:
    if job.expires_at is not None:
        return job.expires_at
    for event in reversed(job.events):
        if event.kind in ("EnQueued", "Resubmission"):
            break
    return event.time + limits.WAIT_SECONDS


class Line:
    """A job that has ended stays in it until it comes to the front."""

    def __init__(self, want: Want) -> None:
        self.want = want
        self.jobs: deque[Job] = deque()
        self.soonest_deadline = inf
        self.is_unmatched = False
        """Its last try found no CE."""


class _Share:
    """One user's lines. A parked line has found no CE."""

    def __init__(self) -> None:
        self.open: OrderedDict[Want, Line] = OrderedDict()
        self.parked: dict[Want, Line] = {}
        self.parked_at = 0.0
        self.market_version = 0
        """That against which the first of the parked lines was matched."""


class Lines:
    def __init__(self) -> None:
        self._shares: defaultdict[int, _Share] = defaultdict(_Share)
        self._turns: OrderedDict[int, _Share] = OrderedDict()

    def __bool__(self) -> bool:
        return any(share.open or share.parked for share in self._shares.values())

    def add(self, want: Want, *jobs: Job) -> None:
        share = self._shares[want.submitter.uid]
        if want not in share.open:
            share.open[want] = share.parked.pop(want) if want in share.parked else Line(want)
        line = share.open[want]
        line.jobs += jobs
        line.soonest_deadline = min(line.soonest_deadline, *map(deadline, jobs))
        self._turns[want.submitter.uid] = share

    def next_line(self, has_room: Callable[[int], bool]) -> Line | None:
        """Return the line whose first job is next. A user who has no room sits out until `wake`."""
        while self._turns:
            uid, share = next(iter(self._turns.items()))
            if not (share.open and has_room(uid)):
                del self._turns[uid]
                continue
            line = next(iter(share.open.values()))
            while line.jobs and line.jobs[0].state is not GridState.WAITING:
                line.jobs.popleft()
            if line.jobs:
                self._turns.move_to_end(uid)
                share.open.move_to_end(line.want)
                return line
            del share.open[line.want]
        return None

    def wake(self, uid: int) -> None:
        self._turns[uid] = self._shares[uid]

    def park(self, line: Line, now: float, market_version: int) -> None:
        share = self._shares[line.want.submitter.uid]
        if not share.parked:
            share.parked_at, share.market_version = now, market_version
        share.parked[line.want] = share.open.pop(line.want)

    def is_unmatched(self, want: Want) -> bool:
        share = self._shares[want.submitter.uid]
        line = share.parked.get(want) or share.open.get(want)
        return line is not None and line.is_unmatched

    def reopen(self, now: float, market_version: int) -> None:
        """Give parked lines another try, if the market has changed since their last."""
        for uid, share in self._shares.items():
            is_rested = abs(now - share.parked_at) >= len(share.parked) * _SECONDS_PER_PARKED_LINE
            if share.parked and share.market_version != market_version and is_rested:
                share.open.update(share.parked)
                share.parked.clear()
                self.wake(uid)

    def overdue(self, now: float, most: int) -> list[Job]:
        """Return parked jobs that are past their deadlines, and take them out of their lines."""
        found: list[Job] = []
        for share in self._shares.values():
            due = (line for line in share.parked.values() if line.soonest_deadline <= now)
            for line in list(islice(due, most - len(found))):
                waiting, line.jobs, line.soonest_deadline = line.jobs, deque(), inf
                for job in filter(lambda job: job.state is GridState.WAITING, waiting):
                    if (time := deadline(job)) <= now and len(found) < most:
                        found.append(job)
                    else:
                        line.jobs.append(job)
                        line.soonest_deadline = min(line.soonest_deadline, time)
        return found
