"""What a shepherd keeps from one run's containment to the next."""

from collections.abc import Iterator
from contextlib import contextmanager

from gridmill.node.containment.enclosure import Enclosure
from gridmill.node.containment.run import Containment
from gridmill.node.family import Strays
from gridmill.node.processes import Offspring
from gridmill.node.records import RunRecord


class Warden:
    def __init__(self) -> None:
        self._offspring = Offspring()

    @contextmanager
    def containing(self, record: RunRecord, strays: Strays | None = None) -> Iterator[Containment]:
        """Hold a run that this process is about to start, or else its `strays`, until its end."""
        yield Containment(record, Enclosure((strays or self._offspring).members))
