"""The broker's core and store, with sites that are only tables."""

import asyncio
import itertools
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

from gridmill.broker import api
from gridmill.broker.engine import Engine
from gridmill.broker.intake import Intake
from gridmill.broker.jdl.reader import Choices, Reader
from gridmill.broker.store import Store
from gridmill.dialects.glite import glue1
from gridmill.link.broker import Standing
from gridmill.model.attempt import Ending, Report, Terms, Verdict
from gridmill.model.offer import Load, NodeSet, Offer, QueueOffer, Wait
from gridmill.model.settings import SiteDetails
from gridmill.server.store import StoreError
from gridmill.server.store.sqlite import Sqlite

TRUE = 'Executable = "/bin/true";'


def terms(name, slots, queues=("q",), max_jobs=None, users=None):
    """Return those of an idle site whose queues share its nodes."""
    load = Load(0, 0, 0, slots, Wait(0, 0))
    offered = [
        QueueOffer(each, "q", True, True, 0, slots, 60, None, None, max_jobs, slots, load, {}, True)
        for each in queues
    ]
    nodes = [NodeSet("q", 2**30, slots, (), 1, slots)]
    prefix, details = f"{name}:1/x-y-", SiteDetails(name)
    return Terms(Offer(0, "0", "x86_64", details, prefix, slots, offered, nodes, []), users)


class _KilledError(Exception):
    pass


class SimulatedGrid:
    def __init__(self, **sites):
        self.sites = sites
        self.held = {name: {} for name in sites}
        """By site and key, the ending of each attempt that it has, or None."""
        self._database = Sqlite(Path("/memory"), "memory")
        self._requests = itertools.count()
        self.restart()

    def restart(self):
        """Forget all that is not stored."""
        self.engine = Engine(Store(self._database), glue1.ldif)
        self.dispatcher, self.ledger = self.engine.dispatcher, self.engine.ledger
        for name in self.sites:
            self.describe(name)

    @contextmanager
    def killed(self, commits, *, is_last_written):
        """Restart it after so many commits, or else at the end. The last may be lost."""
        write, left = self._database.write, itertools.count(commits - 1, -1)

        def dying(*writes):
            more = next(left)
            if more > 0 or (more == 0 and is_last_written):
                write(*writes)
            if more <= 0:
                raise _KilledError

        with patch.object(self._database, "write", dying), suppress(_KilledError):
            yield
        self.restart()

    def disk_full(self):
        return patch.object(self._database, "write", side_effect=StoreError("the disk is full"))

    def describe(self, name):
        self.dispatcher.asking(name)
        self.engine.market.described(name, self.sites[name])

    def submit(self, *texts, uid=1, **options):
        reader = Reader(Choices())
        for text in texts:
            reader.add(text)
        return self.take(api.Submit(reader.descriptions, list(reader.demands), **options), uid)

    def take(self, request, uid=1):
        standing = Standing(uid, f"user{uid}", "", "", True, False, None)
        taking = Intake(self.engine, "hub").take(standing, b"%d" % next(self._requests), request)
        return asyncio.run(taking)

    def job(self, job_id):
        return self.engine.find(job_id)[1]

    def nodes(self, job_id):
        return self.engine.store.jobs(self.job(job_id).node_numbers)

    def start(self, job_id):
        with self.engine.changing():
            if job := self.ledger.jobs.get(self.job(job_id).number):
                self.ledger.start(job)

    def cancel(self, stored):
        with self.engine.changing():
            if job := self.ledger.jobs.get(stored.number):
                self.dispatcher.cancel(job)

    def match(self, most=10**6, later_seconds=0):
        with self.engine.changing():
            self.ledger.now = time.time() + later_seconds
            self.dispatcher.tick()
            all(self.dispatcher.step() for _ in range(most))

    def send(self, name, *, is_answered=True, refusal=None):
        for uid, lane in list(self.dispatcher.lanes[name].items()):
            with self.engine.changing():
                keys = list(self.dispatcher.take(name, uid))
            new = [key for key in keys if key not in self.held[name]]
            if refusal is None:
                self.held[name] |= dict.fromkeys(new)
            if is_answered:
                with self.engine.changing():
                    self.dispatcher.answered(
                        name, keys, dict.fromkeys(new if refusal else (), refusal)
                    )
                for key in lane.to_cancel:
                    self.held[name][key] = self.held[name].get(key) or Ending(Verdict.CANCELLED, 0)

    def send_all(self):
        """Return how many attempts each site has, once no more will go."""
        while self.match() or any(any(each.values()) for each in self.dispatcher.lanes.values()):
            for name in self.sites:
                self.send(name)
            self.hear()
        return {name: len(held) for name, held in self.held.items()}

    def hear(self):
        for name in self.sites:
            for key, ending in list(self.held[name].items()):
                with self.engine.changing():
                    if self.dispatcher.observed(name, Report(key)) and ending:
                        self.dispatcher.ended(name, key, ending)
                if ending:
                    del self.held[name][key]
