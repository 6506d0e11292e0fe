"""Choosing a run's cores, on a machine that other installations may share.

A core is claimed by binding a name among the kernel's abstract sockets, which needs no shared
folder and no privilege, and ends with its holder. A claim only steers the others elsewhere.
"""

import os
import socket
from contextlib import ExitStack, suppress
from itertools import product

from gridmill.model.budget import Budget

_LAYERS = 4
"""How many runs may claim one core. All cores are taken once before any is taken twice."""


class Cores:
    def __init__(self, offset: int) -> None:
        """Installations in different network namespaces differ only in the `offset`."""
        given = sorted(os.sched_getaffinity(0))
        self._given = given[offset % len(given) :] + given[: offset % len(given)]
        self._latest: tuple[int, ...] = ()

    def claim(self, budget: Budget, claims: ExitStack) -> tuple[int, ...]:
        """Return no core for a run that may use them all. The claims end with the stack."""
        if not budget.slots < len(self._given) >= budget.node_slots > 0:
            return ()
        # Keeping to the last run's cores saves moving this process.
        preferred = dict.fromkeys([*self._latest, *self._given])
        chosen: set[int] = set()
        for layer, core in product(range(_LAYERS + 1), preferred):
            if core not in chosen and (layer == _LAYERS or _bind(f"{core}/{layer}", claims)):
                chosen.add(core)
            if len(chosen) == budget.slots:
                break
        return tuple(sorted(chosen))

    def keep_to(self, cores: tuple[int, ...]) -> None:
        """Have this process, and so those that it starts, run on these."""
        if cores != self._latest:
            with suppress(OSError):  # They have gone offline, or out of the node's cpuset.
                os.sched_setaffinity(0, cores or self._given)
            self._latest = cores


def _bind(name: str, claims: ExitStack) -> bool:
    with suppress(OSError), ExitStack() as attempt:
        attempt.enter_context(socket.socket(socket.AF_UNIX)).bind(f"\0gridmill/core/{name}")
        claims.push(attempt.pop_all())
        return True
    return False
