"""What a shepherd keeps from one run's containment to the next.

Making a cgroup and moving into it would cost a trivial job a fifth of its time. So a shepherd
lives in a cgroup of its own, where runs with no memory limit are simply born, and keeps it for as
long as they leave next to nothing in it. A run with a limit gets a new cgroup, which its shepherd
leaves before it is capped, since the kernel may then kill anything there.
"""

import logging
import os
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Self

from gridmill.model.limits import MIB
from gridmill.node.containment.cgroups import Cgroup
from gridmill.node.containment.cores import Cores
from gridmill.node.containment.enclosure import Enclosure, InCgroup
from gridmill.node.containment.exemption import Roll
from gridmill.node.containment.ground import Ground
from gridmill.node.containment.run import Containment
from gridmill.node.family import Strays
from gridmill.node.processes import offspring
from gridmill.node.records import RunRecord

_TRIVIAL_BYTES = 8 * MIB
"""The most that earlier runs, and the shepherd itself, can add to what a run is said to use."""

log = logging.getLogger(__name__)


class Warden:
    def __init__(self, ground: Ground | None, node_folder: Path) -> None:
        self._ground = ground
        self._roll = Roll(node_folder)
        self._cores = Cores(zlib.crc32(bytes(node_folder)))
        self._home: Cgroup | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._move_out()

    @contextmanager
    def containing(self, record: RunRecord, strays: Strays | None = None) -> Iterator[Containment]:
        """Hold a run that this process is about to start, or else its `strays`, until its end."""
        if self._home and self._home.peak_bytes() > _TRIVIAL_BYTES:
            self._move_out()
        with ExitStack() as stack:
            cores = () if strays else self._cores.claim(record.budget, stack)
            try:
                enclosure = self._in_cgroup(record, cores, stack, is_adopted=bool(strays))
                containment = enclosure and Containment(record, enclosure, self._roll)
            except OSError as error:
                log.warning("watching %s by polling, for want of a cgroup: %s", record.run, error)
                self._move_out()
                containment = None
            self._cores.keep_to(cores)
            members = strays.members if strays else offspring
            yield containment or Containment(record, Enclosure(members), self._roll)

    def _in_cgroup(
        self, record: RunRecord, cores: tuple[int, ...], stack: ExitStack, *, is_adopted: bool
    ) -> Enclosure | None:
        ground = self._ground
        if ground is None or (is_adopted and not ground.has(record.token)):
            return None
        if record.budget.memory or record.budget.soft_memory:
            self._move_out()
            cgroup = ground.cgroup(record.token, cores)
            stack.callback(cgroup.remove)
            return InCgroup(cgroup, outside=ground.daemons)
        if self._home and bool(self._home.folders.cpuset) != bool(cores and ground.folders.cpuset):
            self._move_out()
        if self._home:
            self._home.confine(cores)
        else:
            self._home = ground.cgroup(os.urandom(8).hex(), cores)
            self._home.move_into(self._home.folders)
        return InCgroup(self._home)

    def _move_out(self) -> None:
        if self._home and self._ground:
            with suppress(OSError):
                self._home.move_into(self._ground.daemons)
            self._home.remove()
            self._home = None
