"""What both GLUE schemas say in the same way."""

from typing import NamedTuple, Self

from gridmill.model.offer import Offer, QueueOffer, Wait

NO_LIMIT = 999_999_999
NO_ESTIMATE = 2_146_660_842
"""The response time by which brokers know a queue that starts nothing."""
PRODUCT = "gridmill"


class Contact(NamedTuple):
    """The parts of `host:port/service-lrms-`."""

    host: str
    port: str
    service: str
    lrms: str

    @classmethod
    def of(cls, offer: Offer) -> Self:
        address, _, path = offer.ce_prefix.partition("/")
        host, _, port = address.rpartition(":")
        service, lrms, _ = path.split("-")
        return cls(host, port, service, lrms)


def status(queue: QueueOffer) -> str:
    if queue.accepts_jobs:
        return "Production" if queue.starts_jobs else "Queueing"
    return "Draining" if queue.starts_jobs else "Closed"


def rules(queue: QueueOffer) -> list[str]:
    return ["ALL"] if queue.admits_any_vo else [f"VO:{vo}" for vo in queue.vos]


def limit(amount: int | None) -> int:
    return NO_LIMIT if amount is None else min(amount, NO_LIMIT)


def response_times(wait: Wait) -> tuple[int, int]:
    if wait.expected_seconds is None:
        return NO_ESTIMATE, NO_ESTIMATE
    return limit(wait.expected_seconds), limit(wait.worst_seconds)
