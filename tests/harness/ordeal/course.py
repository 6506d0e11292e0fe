"""The ordeal itself. It goes in rounds: more jobs are handed to the clients, and something breaks.

A round waits for jobs to have run, never for a time, so the faults are spread over all the jobs on
a machine of any speed. The seed fixes the jobs and the faults, but not the instants when they meet.
"""

import random
from collections import Counter
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import NamedTuple

from gridmill import Client, State
from harness.ordeal import oracle, orders, testimony
from harness.ordeal.clerks import Clerk
from harness.ordeal.victim import Victim, python_under_faketime
from harness.waiting import eventually

_SLOTS = {"head": 6, "n1": 8, "n2": 8}
_OPEN_HOSTS, _LOCKED_HOSTS = frozenset({"head", "n1"}), frozenset({"n2"})
_DAEMONS = ("server", "agent", "launcher", "broker")
_KINDS = (*_DAEMONS, "shepherd")
_STEP_SECONDS = 3600
_TRESPASS = orders.Order("api", 1, queue=orders.LOCKED_QUEUE)
"""From a user who is not in the lab. If it is accepted, it breaks the lock wherever it runs."""
_SETTINGS = """
    set server login_shell = false, node_check_rate = 3, node_lost_time = 30:00
    set node head,n1 properties = general
    set node n2 properties = vision
    set queue batch resources_default.neednodes = general
    create queue vision queue_type = execution, enabled = true, started = true
    set queue vision resources_default.neednodes = vision
    set queue vision acl_groups = {group}, acl_group_enable = true, acl_group_sloppy = true
"""


class Size(NamedTuple):
    jobs: int
    kills: int
    """Besides those during the other faults."""
    spells: int
    """How many times each of those comes."""


FULL, SMALL = Size(50_000, 100, 3), Size(500, 5, 1)


class Ordeal:
    def __init__(self, lab, users, size, seed):
        self.faults = Counter()
        self._lab, self._users, self._size = lab, users, size
        self._chance, self._aim = random.Random(seed), random.Random(seed)
        self._set_up_hosts()
        self._client = lab.closing.enter_context(Client(self._head.home.path, retry_seconds=90))
        self._log = self._head.host.work / "marks"
        self._log.touch()
        self._log.chmod(0o666)
        self._marks = lab.closing.enter_context(self._log.open("rb"))
        self._starts = self._handed = 0
        head, node = (victim.host for victim in self.victims[:2])
        places = ((head, users.ana), (node, users.ana), (node, users.ben), (head, users.cyd))
        # The prober submits from this thread, for the faults that need an answer.
        self._prober, *self._clerks = (
            lab.closing.enter_context(closing(Clerk(host, user, self._log)))
            for host, user in ((head, users.ben), *places)
        )

    def _set_up_hosts(self):
        lab, disk_bytes = self._lab, 32 * 2**20 + 8000 * self._size.jobs
        python = python_under_faketime(lab.network.folder / "faked", self._users.commands)
        self.victims = [Victim(lab.host(name), python, disk_bytes) for name in _SLOTS]
        self._head, *self._nodes = self.victims
        for victim in self.victims:
            role = ["--listen" if victim is self._head else "--join", self._head.host.address]
            lab.closing.callback(victim.close)
            victim.up("--slots", _SLOTS[victim.name], *role, "--munge", victim.host.munged.socket)
        self._head.host.ok("qmgr", stdin=_SETTINGS.format(group=self._users.lab))

    def run(self):
        """Return the evidence, once every job has ended or the server has long stood still."""
        self._prober.submit(orders.Order("jdl", 1))  # It starts the broker.
        rounds = self._rounds()
        portion = -(-self._size.jobs // len(rounds))
        for spell, kinds in rounds:
            goal = self._handed + portion * self._chance.uniform(-0.5, 0.5)
            self._hand_out(portion)
            self._prober.submit(_TRESPASS)
            eventually(lambda goal=goal: self._started() >= goal)
            with ExitStack() as stack:
                if spell:
                    stack.enter_context(spell(portion))
                for kind in kinds:
                    eventually(lambda kind=kind: self._kill(kind))
            for victim in self.victims:
                victim.recover()
        unended = self._await_the_end()
        promises, endings = testimony.of_users(self.receipts, self._client, self._hosts_for)
        marks = testimony.of_jobs(self._log)
        self._head.host.ok("gridmill", "down")  # Its accounting files are then final.
        entries = testimony.of_accounting(self._head.home.accounting)
        killed = self.faults["shepherds killed"]
        return oracle.Evidence(promises, endings, marks, entries, unended, _SLOTS, killed)

    @property
    def receipts(self):
        return [receipt for clerk in (self._prober, *self._clerks) for receipt in clerk.receipts]

    def _hosts_for(self, user, order):
        """Only ana is in the lab. The broker may choose any queue that a user may."""
        locked = _LOCKED_HOSTS if user is self._users.ana else frozenset()
        if order.way == "jdl":
            return _OPEN_HOSTS | locked
        return locked if order.queue == orders.LOCKED_QUEUE else _OPEN_HOSTS

    def _rounds(self):
        """Return for each round a fault that lasts, or None; and what is killed meanwhile."""
        chance, size = self._chance, self._size
        kinds = [_KINDS[number % len(_KINDS)] for number in range(size.kills)]
        chance.shuffle(kinds)
        rounds = []
        while kinds:
            # A shepherd goes first, since there may be none for a while after other kills.
            some = [kinds.pop() for _ in range(min(len(kinds), chance.randint(1, 2)))]
            rounds.append((None, sorted(some, key=lambda kind: kind != "shepherd")))
        for _ in range(size.spells):
            rounds.append((self._full_server, ["server", "broker"]))
            rounds.append((self._full_node, [chance.choice(_DAEMONS), "server"]))
            rounds.append((self._cut, [chance.choice(_DAEMONS)]))
        chance.shuffle(rounds)
        return rounds

    def _hand_out(self, portion):
        self._handed += (left := portion)
        while left:
            clerk = self._chance.choice(self._clerks)
            most = min(left, -(-portion // 5))
            order = orders.draw(self._chance, most, may_use_locked=clerk.user is self._users.ana)
            clerk.hand(order)
            left -= order.count

    def _started(self):
        for clerk in self._clerks:
            clerk.check()
        self._starts += self._marks.read().count(b"+")
        return self._starts

    def _kill(self, kind):
        found = [(victim, pid) for victim in self.victims for pid in victim.pids(kind)]
        if not found:
            return False
        victim, pid = self._aim.choice(found)
        has_died = victim.kill(kind, pid)
        self.faults[f"{kind}s killed"] += has_died
        return has_died

    def _step(self, victim, seconds):
        self.faults[f"clocks set {'forwards' if seconds > 0 else 'back'}"] += 1
        victim.step_clock(seconds)

    @contextmanager
    def _full_server(self, portion):
        """SQLite writes over its old log for a while, which large scripts soon use up."""
        self.faults["full disks under the server"] += 1
        with ExitStack() as stack:
            for clerk in self._clerks:
                clerk.has_room.clear()
                stack.callback(clerk.has_room.set)
            stack.enter_context(self._head.disk_full())
            self._hand_out(portion // 4)
            large = orders.Order("api", 1, padding_bytes=500_000)
            refusal = eventually(lambda: self._prober.submit(large).refusal)
            assert "disk" in refusal, refusal
            yield
            self._client.jobs()

    @contextmanager
    def _full_node(self, _):
        """The server's clock is set back while it rests the node, which must not be for longer."""
        self.faults["full disks under a node"] += 1
        node = self._nodes[0]
        with node.disk_full():
            eventually(lambda: "No space" in self._state_of(node).note or self._feed())
            self._step(self._head, -_STEP_SECONDS)
            self._step(node, _STEP_SECONDS)
        eventually(lambda: not self._state_of(node).note)
        with node.disk_full():
            yield
            eventually(lambda: "down" not in self._state_of(node).state)

    @contextmanager
    def _cut(self, _):
        """The server's clock goes past `node_lost_time`, which must not give the node up."""
        self.faults["partitions"] += 1
        node = self._chance.choice(self._nodes)
        with self._lab.network.cut_off(node.host.machine):
            eventually(lambda: "down" in self._state_of(node).state)
            self._step(self._head, _STEP_SECONDS)
            self._step(node, -_STEP_SECONDS)
            self._feed()
            yield

    def _feed(self):
        """See that some jobs are on their way to the nodes."""
        if not self._client.status().jobs.get(State.QUEUED):
            self._prober.submit(orders.Order("array", 20))

    def _state_of(self, victim):
        return next(node for node in self._client.status().nodes if node.name == victim.name)

    def _await_the_end(self):
        """Return the ids of what is left, if it stops getting less."""
        eventually(lambda: all(clerk.is_idle() for clerk in self._clerks))
        left = self._count_left()
        with suppress(AssertionError):
            while left:
                eventually(lambda left=left: self._count_left() < left)
                left = self._count_left()
        jobs = self._client.jobs() if left else []
        return [job.id for job in jobs if job.state is not State.FINISHED]

    def _count_left(self):
        local, grid = self._client.status().jobs, self._client.grid.summary().jobs
        return sum(local.values()) - local.get(State.FINISHED, 0) + sum(grid.values())
