"""A CE's load: what its site has published, and what has been booked there since."""

from collections import ChainMap, Counter
from typing import NamedTuple

from gridmill.grid.classad.values import Record, Value
from gridmill.model.offer import QueueOffer

_UNKNOWN_WALLTIME_SECONDS = 4 * 3600
"""As in a site's own estimates."""
_PRECISION = 32
"""Ranks are worked out anew when the backlog of some nodes has grown by one part in this."""
_FREE = ("gluecestatefreecpus", "gluecestatefreejobslots")
_TIMES = ("gluecestateestimatedresponsetime", "gluecestateworstresponsetime")
_RUNNING, _WAITING, _TOTAL = (f"gluecestate{each}jobs" for each in ("running", "waiting", "total"))
LOAD_KEYS = (*_FREE, *_TIMES, _RUNNING, _WAITING, _TOTAL)


class Target(NamedTuple):
    site: str
    queue: str
    ce: str


class Bookings:
    """The jobs and slots that a site's description does not yet count, by queue."""

    def __init__(self) -> None:
        self.jobs: Counter[str] = Counter()
        self.slots: Counter[str] = Counter()

    def add(self, queue: str, slots: int) -> None:
        self.jobs[queue] += 1
        self.slots[queue] += slots


class Pool:
    """CEs that have the same nodes, so that a job sent to one takes slots from all."""

    def __init__(self) -> None:
        self.ces: list[str] = []
        self.published_slots = 0
        """In use or waited for, at one slot for each waiting job."""
        self.waiting_jobs = 0
        self.booked_slots = 0
        self.ranked_slots = 0


class Ce:
    def __init__(self, target: Target, queue: QueueOffer, pool: Pool, booked: Bookings) -> None:
        self.target, self.queue, self.pool = target, queue, pool
        self.booked_jobs = booked.jobs[queue.name]
        pool.ces.append(target.ce)
        pool.published_slots += queue.load.used_slots + queue.load.waiting_jobs
        pool.waiting_jobs += queue.load.waiting_jobs
        pool.booked_slots += booked.slots[queue.name]

    @property
    def is_full(self) -> bool:
        load, most = self.queue.load, self.queue.max_jobs
        return most is not None and load.running_jobs + load.waiting_jobs + self.booked_jobs >= most

    @property
    def crowding(self) -> float:
        return (self.pool.published_slots + self.pool.booked_slots + 1) / max(self.queue.slots, 1)

    def book(self, slots: int) -> bool:
        """Count a job, and return whether the pool's CEs are due to be ranked again."""
        pool = self.pool
        self.booked_jobs += 1
        pool.booked_slots += slots
        backlog = pool.waiting_jobs + pool.booked_slots
        if is_due := pool.booked_slots - pool.ranked_slots > backlog // _PRECISION:
            pool.ranked_slots = pool.booked_slots
        return is_due

    def with_bookings(self, ad: Record) -> Record:
        """Return its ad as the site would now publish it."""
        if not (booked := self.pool.booked_slots):
            return ad
        was = {key: n if isinstance(n := ad.values.get(key), int) else 0 for key in LOAD_KEYS}
        free, started = was[_FREE[0]], min(self.booked_jobs, was[_FREE[0]])
        seconds = self.queue.default_walltime_seconds or _UNKNOWN_WALLTIME_SECONDS
        delay = -(-max(booked - free + 1, 0) * seconds // max(self.queue.slots, 1))
        now: dict[str, Value] = {
            **dict.fromkeys(_FREE, max(free - booked, 0)),
            **{key: was[key] + delay for key in _TIMES},
            _RUNNING: was[_RUNNING] + started,
            _WAITING: was[_WAITING] + self.booked_jobs - started,
            _TOTAL: was[_TOTAL] + self.booked_jobs,
        }
        return Record(ChainMap(now, ad.values))  # type: ignore[arg-type]
