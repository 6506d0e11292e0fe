"""One seed's world, from its first boot to the last check."""

import gc
import logging
import os
import sys
import time
import warnings
from collections import Counter
from contextlib import ExitStack, closing, contextmanager, suppress
from operator import attrgetter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from unittest.mock import patch

from greenlet import getcurrent

from gridmill import Client
from gridmill.link.api import SiteFile
from simulation import sites
from simulation.disk import Disks
from simulation.faults import Faults
from simulation.kernel import Kernel, Machine, Process
from simulation.network import Network
from simulation.record import Record
from simulation.users import PATIENCE_SECONDS, BatchUser, GridUser

GRID_EVERY = 4
_is_alive = attrgetter("is_alive")


class Result(NamedTuple):
    failure: str | None
    """The first promise that was broken."""
    trace: list[str]
    reached: Counter[str]
    commit_points: int


def simulate(seed, *, steps=3, is_stormy=True, crash_point=None, shows_logs=False):
    """Call it within `calls.simulated`. Each of two users takes so many steps."""
    with _apart() as folder:
        return World(seed, folder).run(steps, is_stormy, crash_point, shows_logs)


def crashing_everywhere(seed, **options):
    """Yield a run of the seed for each of its commit points, with one more crash there."""
    for point in range(simulate(seed, **options).commit_points):
        yield point, simulate(seed, crash_point=point, **options)


class World:
    """Every fourth seed has a broker, and a second site."""

    def __init__(self, seed, folder):
        self.folder = folder
        self.kernel = kernel = Kernel(self, seed)
        self.network, self.disks, self.record = Network(kernel), Disks(kernel), Record(kernel)
        self.faults = Faults(self)
        self._has_grid = seed % GRID_EVERY == 0
        self._build()

    def run(self, steps, is_stormy, crash_point, shows_logs):
        kernel, kinds = self.kernel, {"ana": BatchUser, "ben": BatchUser}
        if self._has_grid:
            kinds[kernel.chance("users").choice(list(kinds))] = GridUser
        users = {name: kind(self, name, steps).live for name, kind in kinds.items()}
        with _logging_to(kernel, shows_logs), closing(kernel):
            self._await("the sites to be set up", {"root": self._set_up})
            self.faults.begin(crash_point, is_stormy=is_stormy)
            self._await("the jobs to end", users)
            self._await("the nodes to be empty", {"root": self._see_empty})
        return Result(kernel.failure, kernel.trace, +kernel.reached, self.faults.commit_points)

    def _build(self):
        self.sites = [sites.Site(self, "home", {"a": "general", "b": "general", "c": "lab"})]
        if self._has_grid:
            self.sites.append(sites.Site(self, "away", {"x": "general"}))
            self.sites[0].pair_with(self.sites[1:])
        for site in self.sites:
            self.record.properties |= site.properties
        self._desk = Machine(self.kernel, "desk", None, [])

    def _await(self, what, users):
        clients = [
            Process(self._desk, name, main, sites.USERS[name][0]) for name, main in users.items()
        ]
        self.kernel.run(lambda: not any(map(_is_alive, clients)), PATIENCE_SECONDS)
        if any(map(_is_alive, clients)):
            self.kernel.fail(f"something never ends: it is no use waiting for {what}")

    def _set_up(self):
        for site in self.sites:
            client = Client(site.home.path)
            while len(client.status().nodes) < len(site.nodes):
                time.sleep(0.02)
            text = sites.CONFIGURATION if site is self.sites[0] else sites.CHOOSINESS
            adoption = client.adopt([SiteFile("qmgr", "qmgr", text)], apply=True)
            assert adoption.applied, adoption

    def _see_empty(self):
        for site in self.sites:
            client = Client(site.home.path, retry_seconds=PATIENCE_SECONDS)
            while any(node.used_slots for node in client.status().nodes):
                time.sleep(0.5)
        while not all(run.has_ended for run in self.record.runs.values()):
            time.sleep(0.5)


class _Logs(logging.Handler):
    """A daemon that logs a traceback has met something that it did not expect."""

    def __init__(self, kernel, is_shown):
        super().__init__()
        self._kernel, self._is_shown = kernel, is_shown

    def emit(self, record):
        name = getattr(getcurrent(), "name", "")
        if self._is_shown:
            self._kernel.note(f"    {name}: {self.format(record)}")
        if record.exc_info:
            self._kernel.fail(f"{name} has failed: {self.format(record)}")


@contextmanager
def _logging_to(kernel, shows_logs):
    handlers = [_Logs(kernel, shows_logs)]
    with ExitStack() as stack:
        for log in map(logging.getLogger, ("gridmill", "asyncio")):
            stack.enter_context(patch.multiple(log, handlers=handlers, propagate=False))
            stack.callback(log.setLevel, log.level)
            log.setLevel(logging.INFO if shows_logs else logging.ERROR)
        yield


@contextmanager
def _apart():
    """Yield a folder. Nothing of this process's surroundings gets in, and nothing is left."""
    with ExitStack() as stack:
        folder = stack.enter_context(
            TemporaryDirectory(prefix="gridmill-simulation-", dir="/dev/shm")
        )
        (scratch := Path(folder, "tmp")).mkdir()
        scratch.chmod(0o1777)
        stack.enter_context(patch.dict(os.environ, TMPDIR=str(scratch), HOME=folder, clear=True))
        # What the killed leave behind is collected in silence, and only at the end: the collector
        # would otherwise finalize things at times that depend on what ran before.
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.enter_context(patch.object(sys, "unraisablehook", lambda _: None))
        gc.disable()
        stack.callback(gc.enable)
        yield Path(folder)
        logging.disable()
        stack.callback(logging.disable, logging.NOTSET)
        gc.collect(0)
        _close_files_in(folder)


def _close_files_in(folder):
    """Close those that processes had open when they were killed."""
    for descriptor in os.listdir("/proc/self/fd"):
        with suppress(FileNotFoundError):
            if os.readlink(f"/proc/self/fd/{descriptor}").startswith(folder):
                os.close(int(descriptor))
