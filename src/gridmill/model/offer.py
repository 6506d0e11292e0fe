"""What a site offers at one moment, in the terms of no particular schema.

A limit or a wait of None has no bound.
"""

from typing import Annotated

from msgspec import Meta, Struct

from gridmill.model.settings import SiteDetails


class Wait(Struct, frozen=True):
    """How long a job with its queue's defaults would wait, if it were submitted now."""

    expected_seconds: int | None
    worst_seconds: int | None


class Load(Struct, frozen=True):
    """How busy a queue is, for everyone or for one VO. An array counts as its tasks."""

    running_jobs: int
    waiting_jobs: int
    """Held and deferred ones too."""
    used_slots: int
    free_slots: int
    wait: Wait


class NodeSet(Struct, frozen=True):
    """The nodes of the queues that agree in their nodes, memory and software."""

    name: str
    memory_bytes: int
    """What a job can count on; 0 if that is not known."""
    slots_per_node: int
    """The fewest that any of the nodes has."""
    software_tags: tuple[str, ...]
    counted_nodes: int
    counted_slots: int
    """Sets overlap, and each node is counted in one, so that these two can be added up."""


class QueueOffer(Struct, frozen=True):
    name: str
    node_set: str
    accepts_jobs: bool
    starts_jobs: bool
    priority: int
    slots: int
    """On those of its nodes that are in service."""
    default_walltime_seconds: int | None
    max_walltime_seconds: int | None
    max_running_jobs: int | None
    max_jobs: int | None
    max_slots_per_job: int
    load: Load
    vos: dict[str, Load]
    """Those that it admits."""
    admits_any_vo: bool


class Offer(Struct, frozen=True):
    time: float
    version: str
    machine: str
    """The server's architecture, as `uname -m` has it."""
    details: SiteDetails
    ce_prefix: Annotated[str, Meta(pattern=r"\A[^/]*/[^-]*-[^-]*-\Z")]
    """Checked as it is decoded, since a broker takes it apart."""
    slots: int
    queues: list[QueueOffer]
    node_sets: list[NodeSet]
    omissions: list[str]
    """What had to be left out, and why."""
