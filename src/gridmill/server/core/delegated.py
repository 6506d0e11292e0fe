"""What the server knows of the queues that run on an engine, besides what is stored."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NoReturn

from gridmill.link.node import Order, Signal
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.ids import JobKey
from gridmill.model.job import Job
from gridmill.model.partition import Machine, Partition, allocation_of
from gridmill.model.resources import HOOKS, Request
from gridmill.model.site import Queue


@dataclass(slots=True)
class Delegated:
    handed: dict[int, dict[JobKey, Job]] = field(default_factory=dict)
    """By their owners' uids, the jobs that an engine has, whether they wait or run."""
    surveys: dict[tuple[str, str], Partition | str] = field(default_factory=dict)
    """By `Queue.target`: what was last found there, or why nothing was."""
    signals: dict[JobKey, list[int]] = field(default_factory=dict)
    """Those that have yet to be passed on."""

    def note(self, job: Job) -> None:
        if job.handover and not job.outcome:
            self.handed.setdefault(job.owner.uid, {})[job.key] = job
            return
        own = self.handed.get(job.owner.uid, {})
        own.pop(job.key, None)
        self.signals.pop(job.key, None)
        if not own:
            self.handed.pop(job.owner.uid, None)

    def tell(self, order: Order) -> None:
        """Any order but a signal can be seen from the job itself."""
        if isinstance(order, Signal):
            self.signals.setdefault(order.run.job, []).append(order.number)

    def jobs(self) -> Iterator[Job]:
        return (job for own in self.handed.values() for job in own.values())

    def jobs_of(self, uid: int) -> list[Job]:
        return list(self.handed.get(uid, {}).values())

    def partition(self, queue: Queue) -> Partition | None:
        found = self.surveys.get(queue.target) if queue.is_delegated else None
        return found if isinstance(found, Partition) else None

    def machines(self, queue: Queue) -> frozenset[Machine]:
        partition = self.partition(queue)
        return frozenset(partition.machines.values() if partition else ())

    def free_slots(self, queue: Queue) -> int:
        return sum(machine.free_slots for machine in self.machines(queue))

    def check(self, queue: Queue, job: Job, request: Request) -> None:
        """Refuse what cannot carry over. While the engine is away, its nodes go unasked."""
        if job.spec.interactive:
            _refuse(queue, "where a job has no terminal")
        if job.depends.gang_size or job.depends.gang_leader:
            check_may_gang(queue)
        if hooks := [name for name, _ in job.spec.resources if name in HOOKS]:
            _refuse(queue, f"where a job has no {hooks[0]} of its own")
        allocation_of(request)
        if partition := self.partition(queue):
            partition.check(request)

    def trouble(self, queue: Queue) -> str:
        found = self.surveys.get(queue.target, f"{queue.engine.title()} has not answered yet")
        return found if isinstance(found, str) else ""


def check_may_gang(queue: Queue) -> None:
    if queue.is_delegated:
        _refuse(queue, "which starts no jobs together")


def _refuse(queue: Queue, reason: str) -> NoReturn:
    raise RefusedError(Fault.QUEUE_DENIED, f"queue {queue.name} runs on {queue.engine}, {reason}")
