"""A node as the scheduler sees it: what it has, and what of that is taken."""

from dataclasses import dataclass, field

from gridmill.model.ids import JobKey
from gridmill.model.job import Share
from gridmill.model.site import Node


@dataclass(eq=False, slots=True)
class NodeLoad:
    node: Node
    labels: frozenset[str] = frozenset()
    """The names by which a job can ask for this node."""
    connected: bool = False
    trouble: str = ""
    """Why the node could not start a job just now. It gets no other until this is cleared."""
    shares: dict[JobKey, Share] = field(default_factory=dict)
    used_memory_bytes: int = 0
    exclusive: bool = False
    """A job has this node to itself."""
    _busy_slots: int = 0
    _busy_gpus: int = 0
    """Bit N is set while slot N, or GPU N, is taken."""

    def __post_init__(self) -> None:
        self.describe(self.node)

    def describe(self, node: Node) -> None:
        self.node = node
        self.labels = frozenset({node.name, node.name.partition(".")[0], *node.properties})

    @property
    def in_service(self) -> bool:
        return self.connected and not self.trouble

    @property
    def state(self) -> str:
        if not self.connected:
            return "down"
        if self.trouble:
            return "busy"
        return "free" if self.free_slots else "job-exclusive"

    @property
    def used_slots(self) -> int:
        return self._busy_slots.bit_count()

    @property
    def free_slots(self) -> int:
        return 0 if self.exclusive else max(0, self.node.slots - self._busy_slots.bit_count())

    @property
    def free_gpus(self) -> int:
        return max(0, self.node.gpus - self._busy_gpus.bit_count())

    @property
    def free_memory_bytes(self) -> int:
        return max(0, self.node.memory_bytes - self.used_memory_bytes)

    def offer(self, slots: int, gpus: int, memory_bytes: int, *, exclusive: bool) -> Share:
        """Return a share of the lowest free slots and GPUs, without taking it."""
        return Share(
            self.node.name,
            _lowest_clear(self._busy_slots, slots),
            memory_bytes,
            _lowest_clear(self._busy_gpus, gpus),
            exclusive,
        )

    def take(self, job: JobKey, share: Share) -> None:
        self.shares[job] = share
        self._toggle(share)
        self.used_memory_bytes += share.memory_bytes
        self.exclusive = share.exclusive

    def give_back(self, job: JobKey) -> None:
        share = self.shares.pop(job)
        self._toggle(share)
        self.used_memory_bytes -= share.memory_bytes
        self.exclusive = False

    def _toggle(self, share: Share) -> None:
        for slot in share.slots:
            self._busy_slots ^= 1 << slot
        for gpu in share.gpus:
            self._busy_gpus ^= 1 << gpu


def _lowest_clear(bits: int, count: int) -> tuple[int, ...]:
    positions = []
    for _ in range(count):
        lowest = ~bits & (bits + 1)
        positions.append(lowest.bit_length() - 1)
        bits |= lowest
    return tuple(positions)
