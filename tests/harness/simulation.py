"""The real core between a dictionary for a disk and model nodes, with no I/O at all."""

import zlib
from collections import Counter, deque
from dataclasses import dataclass, field

from msgspec import msgpack
from msgspec.structs import replace

from gridmill.dialects.torque.config import statements
from gridmill.dialects.torque.config.changes import changed
from gridmill.dialects.torque.values import parse_array, parse_resources
from gridmill.link.node import (
    NODE_PROTOCOL,
    Ended,
    Forget,
    Halt,
    Hello,
    SetWalltime,
    Started,
    Suspend,
)
from gridmill.model.job import Job, Owner, Spec, State
from gridmill.model.outcome import DECLINED, Cause, Outcome, Usage
from gridmill.model.resources import merged
from gridmill.model.site import Declaration, new_site
from gridmill.server.core import administration, admission, dispatch, runs
from gridmill.server.core.admission import Submission
from gridmill.server.core.cluster import Cluster, run_id
from gridmill.server.core.explain import Explainer

GB = 2**30


def owner(name):
    """`ana` is in the group users, and `ana:lab` in the group lab."""
    name, _, group = name.partition(":")
    return Owner(zlib.crc32(name.encode()), name, 100, group or "users")


def is_first(node, job):
    return job.run.shares[0].node == node.name


def on_report(core, node):
    report = node.reports.popleft()
    (runs.on_started if isinstance(report, Started) else runs.on_ended)(core, node.name, report)


@dataclass
class ModelNode:
    """Keeps the launcher's promises: a run starts once, and its end is kept until forgotten."""

    name: str
    slots: int
    memory_bytes: int = 8 * GB
    gpus: int = 0
    properties: tuple = ()
    connected: bool = False
    boot_id: str = "first"
    running: dict = field(default_factory=dict)
    """Its part of each run, be that the script or a sister's."""
    deadlines: dict = field(default_factory=dict)
    suspended: dict = field(default_factory=dict)
    halted: dict = field(default_factory=dict)
    ended: dict = field(default_factory=dict)
    orders: deque = field(default_factory=deque)
    reports: deque = field(default_factory=deque)


class Simulation:
    def __init__(self, *nodes):
        self.nodes = {node.name: node for node in nodes}
        self.now = 1000.0
        self.starts = Counter()
        """How many times each run's script has really been started."""
        self.records = []
        self.results = {}
        """The outcome of each run, as its first node saw it."""
        self._disk = {"site": new_site("head"), "next_number": 1, "jobs": {}}
        self.restart_server()
        self.settle()

    def event(self, handler, *arguments, **options):
        """Apply one event to the core, and commit it."""
        self.core.now = self.now
        try:
            return handler(self.core, *arguments, **options)
        finally:
            self.commit()

    def commit(self):
        self.core.now = self.now
        while dispatch.advance(self.core):
            pass
        changes = self.core.take_changes()
        self._disk["site"] = changes.site or self._disk["site"]
        self._disk["next_number"] = changes.next_number or self._disk["next_number"]
        self._disk["jobs"] |= {job.key: msgpack.encode(job) for job in changes.jobs}
        self.records += changes.records
        for name, message in changes.effects:
            self.nodes[name].orders.append(message)

    def stored(self, key):
        data = self._disk["jobs"].get(key)
        return data and msgpack.decode(data, type=Job)

    def stored_jobs(self):
        return [self.stored(key) for key in sorted(self._disk["jobs"])]

    def restart_server(self):
        """Lose all that is not committed, and every message on its way."""
        listed = [job for job in self.stored_jobs() if not (job.is_task and job.outcome)]
        self.core = Cluster(self._disk["site"], listed, self._disk["next_number"], self.stored)
        for node in self.nodes.values():
            self._cut(node)

    def disconnect(self, node):
        if node.connected:
            self.event(runs.on_disconnect, node.name)
            self._cut(node)

    def connect(self, node):
        if not node.connected:
            node.connected = True
            known = [*node.running, *node.ended]
            self.event(
                runs.on_hello,
                Hello(
                    NODE_PROTOCOL,
                    node.name,
                    Declaration(node.slots, node.gpus, node.properties),
                    node.memory_bytes,
                    known,
                    boot_id=node.boot_id,
                ),
            )
            node.reports.extend(node.ended.values())
            for job in node.running.values():
                self._report_if_sister(node, job)

    def _report_if_sister(self, node, job):
        if not is_first(node, job):
            node.reports.append(Started(run_id(job), 1, 0, 1, ()))

    def deliver_order(self, node):
        match order := node.orders.popleft():
            case Job() if run_id(order) not in node.running | node.ended:
                if is_first(node, order):
                    self.starts[run_id(order)] += 1
                node.running[run_id(order)] = order
                node.deadlines[run_id(order)] = order.deadline_seconds
                node.suspended[run_id(order)] = order.is_suspended
                self._report_if_sister(node, order)
            case SetWalltime(run, seconds):
                node.deadlines[run] = seconds
            case Suspend(run, is_suspended):
                node.suspended[run] = is_suspended
            case Halt(run, stop) if run in node.running:
                node.halted[run] = stop
            case Forget(run):
                node.ended.pop(run, None)

    def deliver_report(self, node):
        self.event(on_report, node)

    def end_run(self, node, run, returncode=0, cause=None, undelivered=None):
        job = node.running.pop(run)
        stop = node.halted.pop(run, None)
        cause = cause or (stop.cause if stop else Cause.EXITED)
        outcome = Outcome(cause, self.now, returncode if cause is Cause.EXITED else None)
        if is_first(node, job):
            self.results[run] = outcome
        usage = Usage(wall_seconds=self.now - job.run.started_at)
        pid = 0 if cause in DECLINED else 1
        self._report(node, Ended(run, outcome, usage, pid, undelivered=undelivered))

    def deliver_output(self, node):
        for ended in list(node.ended.values()):
            if ended.undelivered is not None:
                self._report(node, replace(ended, undelivered=None))

    def _report(self, node, ended):
        run = ended.run
        node.ended[run] = ended
        if node.connected:
            node.reports.append(node.ended[run])

    def settle(self):
        """Connect every node and deliver every message, ending the runs that are told to stop."""
        for node in self.nodes.values():
            self.connect(node)
        self.commit()
        while busy := [
            node for node in self.nodes.values() if node.orders or node.reports or node.halted
        ]:
            for node in busy:
                while node.orders:
                    self.deliver_order(node)
                for run in list(node.halted):
                    self.end_run(node, run)
                while node.reports:
                    self.deliver_report(node)

    def _cut(self, node):
        node.connected = False
        node.orders.clear()
        node.reports.clear()

    # Shorthand for tests that tell a story.

    def submit(
        self, resources="", *, user="ana", array=None, holds="", depends=None, precedes=(), **spec
    ):
        indices, limit = parse_array(array) if array else (None, None)
        submission = Submission(
            owner(user),
            Spec(
                "job",
                resources=merged(parse_resources(resources, self.core.scheduler.pool.totals)),
                **spec,
            ),
            b"",
            holds,
            indices,
            limit or 0,
            precedes=tuple(precedes),
        )
        if depends:
            submission = submission._replace(depends=depends)
        return self.event(admission.submit, [submission])[0].key

    def qmgr(self, text):
        site = self.core.site
        for _, line in statements.split(text):
            site = changed(site, statements.parse(line), [])
        self.event(administration.configure, site)

    def why(self, key):
        self.settle()
        return Explainer(self.core, lambda _: True).explain(self.job(key))

    def nodes_of(self, key):
        self.settle()
        return sorted(share.node for share in self.job(key).run.shares)

    def job(self, key):
        return self.core.jobs.find(key)

    def states(self, *keys):
        self.settle()
        return [self.job(key).state for key in keys]

    def running(self):
        self.settle()
        return sorted(job.key for job in self.core.jobs if job.state is State.RUNNING)

    def finish(self, key, returncode=0):
        self.settle()
        job = self.job(key)
        self.end_run(self.nodes[job.run.shares[0].node], run_id(job), returncode)
        self.settle()

    def pass_time(self, seconds):
        self.now += seconds
        self.settle()
