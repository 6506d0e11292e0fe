"""Which nodes a job cannot have, and for what reason: the masks of placement, one at a time."""

from collections.abc import Iterable, Iterator
from enum import Enum, auto
from typing import NamedTuple

from msgspec.structs import asdict, replace

from gridmill.model.resources import Request
from gridmill.scheduler.amounts import Amount
from gridmill.scheduler.forecast import Claim
from gridmill.scheduler.masks import mask_of
from gridmill.scheduler.placement import loose_need, need_of
from gridmill.scheduler.pool import Pool
from gridmill.scheduler.views import Empty, Now, View


class Kind(Enum):
    """Permanent obstacles come first: waiting will not cure them."""

    LOCK = auto()
    LABEL = auto()
    TOO_SMALL = auto()
    DOWN = auto()
    OFFLINE = auto()
    RESERVATION = auto()
    IN_USE = auto()


class Obstacle(NamedTuple):
    kind: Kind
    nodes: int
    """The mask of the nodes that it rules out, and nothing before it did."""
    subject: str = ""
    """The label, the reservation, or the field of `Amount` that falls short."""
    wanted: int = 0
    most: int = 0
    """The most of it that any of these nodes has, or has free."""


class Survey(NamedTuple):
    """The nodes, for one part of a request."""

    wanted_nodes: int
    """0 for loose slots and loose chunks."""
    obstacles: list[Obstacle]
    usable: int


def survey(pool: Pool, claim: Claim, now: float | None) -> list[Survey]:
    """`claim.allowed` is the queue's lock alone. With no time, only what is permanent counts."""
    request = claim.request
    parts = [(chunk.nodes, need_of(request, chunk), chunk.labels) for chunk in request.chunks]
    parts += [(0, need_of(request, chunk), chunk.labels) for chunk in request.loose_chunks]
    if request.loose_slots:
        parts.append((0, loose_need(request), frozenset()))
    surveys = []
    for count, need, labels in parts:
        usable, obstacles = pool.everything, []
        for obstacle, view in _filters(pool, claim, need, labels, now):
            if nodes := usable & obstacle.nodes:
                usable &= ~nodes
                loads = pool.loads_in(nodes)
                most = (
                    max(getattr(view.free(load), obstacle.subject) for load in loads) if view else 0
                )
                obstacles.append(obstacle._replace(nodes=nodes, most=max(most, 0)))
        surveys.append(Survey(count, obstacles, usable))
    return surveys


def lacking_countables(request: Request, view: View) -> list[tuple[str, int, int]]:
    """Return the name of each countable resource that falls short, its need and what there is."""
    counts = ((name, count, view.countable(name)) for name, count in request.countables)
    return [(name, count, max(free, 0)) for name, count, free in counts if count > free]


def _filters(
    pool: Pool, claim: Claim, need: Amount, labels: Iterable[str], now: float | None
) -> Iterator[tuple[Obstacle, View | None]]:
    yield Obstacle(Kind.LOCK, ~claim.allowed), None
    for label in sorted({*labels, *claim.request.labels}):
        yield Obstacle(Kind.LABEL, ~pool.labelled([label]), label), None
    yield from _shortages(Kind.TOO_SMALL, Empty(pool), need)
    if now is None:
        return
    yield Obstacle(Kind.OFFLINE, mask_of(load.is_offline for load in pool.by_position)), None
    yield Obstacle(Kind.DOWN, ~pool.in_service), None
    for closure in claim.closures:
        if closure.overlaps(now, claim.seconds):
            yield Obstacle(Kind.RESERVATION, closure.mask, closure.reservation.name), None
    yield from _shortages(Kind.IN_USE, Now(pool), need)


def _shortages(kind: Kind, view: View, need: Amount) -> Iterator[tuple[Obstacle, View]]:
    partial = Amount(0, 0, 0, False)
    for field, wanted in asdict(need).items():
        # Each step asks for one more of the need's fields, so that the last asks for all.
        partial = replace(partial, **{field: wanted})
        if wanted or partial == need:
            yield Obstacle(kind, ~view.covering(partial), field, wanted), view
