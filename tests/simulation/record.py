"""What users have asked for, and what has really run: all that the promises are judged by.

Nothing here is learnt from a server or a broker. A run is known by the label in its script.
"""

import re
import signal
from collections import defaultdict
from dataclasses import dataclass, field
from math import inf

from gridmill.model.ids import WHOLE
from simulation.sites import NODE_MEMORY_BYTES, NODE_SLOTS, USERS

_LABEL = re.compile(rb"label-[0-9]+")


@dataclass(eq=False)
class Wish:
    """A job, an array or a JDL's node, as its user means it."""

    label: str
    user: str
    seconds: float
    status: int
    is_rerunnable: bool
    queue: str | None = None
    """None: that is the broker's choice."""
    nodes: int = 1
    slots: int = 1
    memory_bytes: int = 0
    """These two are for each node."""
    tasks: tuple = (WHOLE,)
    most_running: int = 0
    """Of its tasks, or of the nodes of its `family`."""
    family: str = ""
    walltime_seconds: int = 0
    needs: list = field(default_factory=list)
    """Pairs of `afterok` or `afterany`, and a wish."""
    input: bytes | None = None
    is_held: bool = False
    """Until its user first asks for its release."""
    is_deleted: bool = False
    """From when its user first asks for that."""


@dataclass(eq=False)
class Run:
    """The processes of one try at a job, on one node."""

    wish: Wish
    task: int
    attempt: tuple
    machine: object
    began_at: float
    is_script: bool
    ends_at: float
    returncode: int | None

    @property
    def has_ended(self):
        return self.ends_at <= self.machine.kernel.now

    @property
    def has_succeeded(self):
        return self.has_ended and self.returncode == 0

    @property
    def output(self):
        return f"{self.wish.label} {self.attempt}".encode()

    def stop_within(self, seconds):
        if self.machine.kernel.now + seconds < self.ends_at:
            self.ends_at, self.returncode = self.machine.kernel.now + seconds, -signal.SIGTERM


class Record:
    def __init__(self, kernel):
        self.wishes = {}
        self.runs = {}
        """By the token in the environment of their processes."""
        self.properties = {}
        self.outages, self.orphanings = defaultdict(list), defaultdict(list)
        """By machine, when it lost power, and when one of its shepherds was killed."""
        self._kernel = kernel

    def scripts(self, wish, task=WHOLE):
        runs = self.runs.values()
        return [run for run in runs if run.wish is wish and run.task == task and run.is_script]

    def begin(self, machine, token, start, payload, folder):
        wish, now = self.wishes[_LABEL.search(payload.script)[0].decode()], self._kernel.now
        attempt, is_script = (machine.home.path.name, *start.run), start.role == "script"
        end = (now + wish.seconds, wish.status) if is_script else (inf, None)
        run = Run(wish, start.run.task, attempt, machine, now, is_script, *end)
        self._kernel.note(f"{wish.label} starts on {machine.name} as {start.role} of {attempt}")
        for objection in self._objections(run, start.owner.name, folder):
            self._kernel.fail(f"{objection}: {wish.label} on {machine.name}")
        self.runs[token] = run
        if folder:
            (folder / "out").write_bytes(run.output)
        return run

    def on_power_loss(self, machine):
        self.outages[machine.name].append(self._kernel.now)
        for run in self.runs.values():
            if run.machine is machine:
                run.stop_within(0)

    def mishaps(self, wish, node):
        """Return the times of all that, on this node, is a reason to run this job again."""
        return self.outages[node] + (self.orphanings[node] if wish.queue is None else [])

    def _objections(self, run, owner, folder):
        wish, live = run.wish, [each for each in self.runs.values() if not each.has_ended]
        here = [wish, *(each.wish for each in live if each.machine is run.machine)]
        if sum(each.slots for each in here) > NODE_SLOTS:
            yield "a node's slots are oversubscribed"
        if sum(each.memory_bytes for each in here) > NODE_MEMORY_BYTES:
            yield "a node's memory is oversubscribed"
        is_labs = self.properties[run.machine.name] == "lab"
        if (is_labs and USERS[wish.user][1] != "lab") or wish.queue == (
            "batch" if is_labs else "lab"
        ):
            yield "a lock is broken"
        if owner != wish.user:
            yield "a job runs as another user"
        if wish.is_held:
            yield "a held job runs"
        if wish.input and (folder / "in").read_bytes() != wish.input:
            yield "a job's input is wrong"
        if run.is_script:
            yield from self._objections_to_script(run, live)

    def _objections_to_script(self, run, live):
        wish = run.wish
        for earlier in self.scripts(wish, run.task)[-1:]:
            if not (wish.is_rerunnable and earlier.has_ended and self._was_struck(earlier)):
                yield "a job runs twice"
            self._kernel.reached["rerun"] += 1
        kin = sum(each.wish.family == wish.family and each.is_script for each in live)
        if 0 < wish.most_running <= kin:
            yield "an array or a DAG runs over its limit"
        for kind, other in wish.needs:
            for runs in (self.scripts(other, task) for task in other.tasks):
                if any(not each.has_ended for each in runs):
                    yield "a job runs beside one that it waits for"
                if kind == "afterok" and not (runs and runs[-1].has_succeeded):
                    yield "a job runs though one that it needs has not succeeded"
        for other in self.wishes.values():
            if any(needed is wish for _, needed in other.needs) and self.scripts(other):
                yield "a job runs after one that waits for it"

    def _was_struck(self, run):
        parts = (each for each in self.runs.values() if each.attempt == run.attempt)
        return any(
            time >= each.began_at
            for each in parts
            for time in self.mishaps(run.wish, each.machine.name)
        )
