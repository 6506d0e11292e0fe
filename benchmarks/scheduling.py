"""The scheduler at scale: 2,000 nodes, and 100,000 waiting jobs of 200 shapes from 200 users.

Run it with the project's own Python: `.venv/bin/python benchmarks/scheduling.py`. It times the
core alone, and then a real server, on a real disk, whose nodes are simulated over their socket.
"""

import argparse
import gc
import random
import selectors
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from msgspec import msgpack

from gridmill import Client
from gridmill.dialects.torque.config import statements
from gridmill.dialects.torque.config.changes import changed
from gridmill.dialects.torque.values import parse_resources
from gridmill.link.channel import Channel
from gridmill.link.home import Home
from gridmill.link.node import (
    NODE_PROTOCOL,
    ORDERS,
    Ended,
    Forget,
    Halt,
    Hello,
    Order,
    RunId,
    Start,
    Started,
)
from gridmill.link.process import spawn_daemon, stop_holder, wait_until
from gridmill.link.sockets import connect_to
from gridmill.model.details import Details
from gridmill.model.job import Job, Owner, Spec, State
from gridmill.model.outcome import Cause, Outcome, Usage
from gridmill.model.resources import merged
from gridmill.model.site import Declaration, new_site
from gridmill.server.core import administration, admission, dispatch, runs
from gridmill.server.core.admission import Submission
from gridmill.server.core.cluster import Cluster, run_id
from gridmill.server.engine import digest_of
from gridmill.server.store import Attachments
from gridmill.server.store.sqlite import open_file

GIB = 2**30
SHAPES = USERS = 200
POLICIES = {
    "default": "",
    "Maui weights, limits, a locked queue": """
        set server priority_weight.queuetime = 1, priority_weight.fsuser = 100
        set server priority_weight.xfactor = 1, priority_weight.proc = 0.1
        set server user_fairshare_target.DEFAULT = 0.5, user_max_slots.DEFAULT = 200,400
        set queue batch resources_default.neednodes = general
        set queue other resources_default.neednodes = big, Priority = 10
    """,
}
PAYLOAD = {"script": b"true\n", "environment": msgpack.encode({})}
DETAILS = msgpack.encode(Details(**{name: digest_of(data) for name, data in PAYLOAD.items()}))
POLLER = """
import gridmill, select, sys, time
client, worst = gridmill.Client(sys.argv[1]), 0.0
client.job("1")
print(flush=True)
while not select.select([sys.stdin], [], [], 0.002)[0]:
    start = time.perf_counter()
    client.job("1")
    worst = max(worst, time.perf_counter() - start)
print(worst)
"""


def hello(index: int, known: list[RunId]) -> Hello:
    """One node in four is big. A tenth of those have GPUs."""
    if index % 4:
        declared, memory_bytes = Declaration(16, 0, ("general",)), 64 * GIB
    else:
        declared, memory_bytes = Declaration(32, 4 * (index % 40 == 0), ("big",)), 256 * GIB
    return Hello(NODE_PROTOCOL, f"n{index}", declared, memory_bytes, known)


def shapes(chance: random.Random) -> list[Spec]:
    found: set[Spec] = set()
    while len(found) < SHAPES:
        slots, queue = (
            chance.choice([1, 1, 1, 2, 4, 8, 16]),
            chance.choice(["batch"] * 3 + ["other"]),
        )
        nodes = chance.choice([1] * 8 + [2, 4, 16])
        size = chance.choice([f"nodes={nodes}:ppn={slots}"] * 9 + [f"procs={nodes * slots}"])
        if queue == "other" and chance.random() < 0.2:
            size = f"nodes=1:ppn={slots}:gpus=1"
        memory = f"pmem={chance.choice([500, 1000, 2000, 3000, 4000])}mb"
        text = f"{size},{memory},walltime={chance.choice([1, 2, 4, 12, 24, 72])}:00:00"
        found.add(Spec("job", queue, merged(parse_resources(text))))
    return sorted(found, key=repr)


def waiting_cluster(policy: str, nodes: int, jobs: int, chance: random.Random) -> Cluster:
    """Return a cluster on which nothing has started yet."""
    cluster = Cluster(new_site("head"), [], 1, lambda _: None)
    cluster.now = time.time()
    site = cluster.site
    for _, line in statements.split("create queue other enabled = t, started = t\n" + policy):
        site = changed(site, statements.parse(line), [])
    administration.configure(cluster, site)
    for index in range(nodes):
        runs.on_hello(cluster, hello(index, []))
    owners = [Owner(5000 + n, f"user{n}", 100 + n % 10, f"group{n % 10}") for n in range(USERS)]
    specs, details = shapes(chance), digest_of(DETAILS)
    admission.submit(
        cluster,
        [Submission(chance.choice(owners), chance.choice(specs), details) for _ in range(jobs)],
    )
    return cluster


def settle(cluster: Cluster) -> list[float]:
    """Schedule until nothing more can start. Return the seconds of each slice of that work."""
    slices, more = [], True
    while more:
        start = time.perf_counter()
        more = dispatch.advance(cluster)
        slices.append(time.perf_counter() - start)
    return slices


def running(cluster: Cluster) -> list[Job]:
    return [job for job in cluster.jobs if job.state is State.RUNNING]


def ended(run: RunId) -> Ended:
    return Ended(run, Outcome(Cause.EXITED, time.time(), 0), Usage(600, 600))


def end(cluster: Cluster, job: Job) -> None:
    for share in job.run.shares:
        runs.on_ended(cluster, share.node, ended(run_id(job)))


def end_one(cluster: Cluster, live: list[Job], chance: random.Random) -> float:
    job = live.pop(chance.randrange(len(live)))
    cluster.now += 1
    start = time.perf_counter()
    end(cluster, job)
    settle(cluster)
    seconds = time.perf_counter() - start
    live += [job for job in cluster.take_changes().jobs if job.state is State.RUNNING]
    return seconds


def time_select(options: argparse.Namespace) -> dict[str, str]:
    """Time passes while a queue's first job wants a tenth of the nodes, in chunks of two sizes."""
    chance = random.Random(options.seed)
    cluster = waiting_cluster("", options.nodes, 8 * options.nodes, chance)
    settle(cluster)
    cluster.take_changes()
    select = f"select=10:ncpus=12:mem=20gb+{options.nodes // 5}:ncpus=7,walltime=1:00:00"
    spec, live = Spec("wide", "batch", merged(parse_resources(select))), running(cluster)
    admission.submit(cluster, [Submission(Owner(4999, "newcomer", 100, "group0"), spec, b"")])
    seconds = [end_one(cluster, live, chance) for _ in range(options.ends // 10)]
    return {
        "after one job ends, median": milliseconds(statistics.median(seconds)),
        "at most": milliseconds(max(seconds)),
    }


def time_core(policy: str, options: argparse.Namespace) -> dict[str, str]:
    chance = random.Random(options.seed)
    # As many more as will have started by the end, so that the number waiting never falls short.
    cluster = waiting_cluster(policy, options.nodes, options.jobs + 8 * options.nodes, chance)
    filling = settle(cluster)
    cluster.take_changes()
    live = running(cluster)
    started = len(live)
    after_end = [end_one(cluster, live, chance) for _ in range(options.ends)]
    for job in chance.sample(live, len(live) // 50):  # So that there is room, in scattered pieces.
        end(cluster, job)
    restarted = Cluster(cluster.site, list(cluster.jobs), cluster.next_number, lambda _: None)
    restarted.now = cluster.now
    for name in restarted.loads:
        restarted.scheduler.pool.set_condition(name, connected=True)
    cold = settle(restarted)
    waiting = sum(job.state is State.QUEUED for job in cluster.jobs)
    return {
        "Jobs waiting, running": f"{waiting:,}, {len(live):,}",
        "Core: after one job ends, median": milliseconds(statistics.median(after_end)),
        "Core: after one job ends, 99th percentile": milliseconds(
            statistics.quantiles(after_end, n=100)[-1]
        ),
        "Core: full pass with nothing remembered": milliseconds(sum(cold)),
        "Core: filling the empty cluster": f"{milliseconds(sum(filling))} for {started:,} starts",
        "Core: longest slice of either": milliseconds(max(cold + filling)),
    }


class Nodes:
    """Simulated nodes that speak the real protocol."""

    def __init__(self, home: Home, count: int) -> None:
        self.live: list[tuple[Channel[Order], RunId]] = []
        self._selector = selectors.DefaultSelector()
        for index in range(count):
            connection = connect_to(home.node_socket)
            assert connection is not None
            channel = Channel(connection, ORDERS)
            self._selector.register(channel, selectors.EVENT_READ, channel)
            channel.send(hello(index, []))
            channel.flush()
            self.receive(1.0 if index == count - 1 else 0.001)

    def receive(self, quiet_seconds: float, until: RunId | None = None) -> None:
        while events := self._selector.select(quiet_seconds):
            orders = [(key.data, order) for key, _ in events for order in key.data.receive()]
            for channel, order in orders:
                self._obey(channel, order)
            if until and any(order == Forget(until) for _, order in orders):
                return

    def _obey(self, channel: Channel[Order], order: Order) -> None:
        match order:
            case Start(role="sister"):
                channel.send(Started(order.run, 0, 0, 0, ()))
            case Start():
                self.live.append((channel, order.run))
            case Halt():
                channel.send(ended(order.run))
        channel.flush()

    def end_one(self, chance: random.Random) -> float:
        channel, run = self.live.pop(chance.randrange(len(self.live)))
        start = time.perf_counter()
        channel.send(ended(run))
        channel.flush()
        self.receive(10, until=run)
        return time.perf_counter() - start

    def close(self) -> None:
        for key in list(self._selector.get_map().values()):
            key.data.socket.close()


@contextmanager
def server_with(cluster: Cluster, folder: Path) -> Iterator[Home]:
    home = Home(folder / "home")
    home.prepare()
    blobs = {digest_of(data): data for data in (*PAYLOAD.values(), DETAILS)}
    with closing(open_file(home.database, cluster.site)) as store:
        store.commit(cluster.take_changes(), Attachments(blobs))
    process = spawn_daemon("gridmill.cli.foreground", [], home, home.state / "server.log")
    try:
        wait_until(home.socket.exists, 120)
        yield home
    finally:
        stop_holder(home.server_lock)
        process.wait()


def slowest_reply(home: Home, work: Callable[[], object]) -> float:
    """Return the longest that another process waits for a job's status while `work` goes on."""
    with subprocess.Popen([sys.executable, "-c", POLLER, home.path], stdin=-1, stdout=-1) as poller:
        poller.stdout.readline()
        work()
        return float(poller.communicate()[0])


def pair_arrays(home: Home, tasks: int) -> None:
    with Client(home.path) as client:
        options = ["-t", f"1-{tasks}", "-h", "-N", "paired"]
        client.submit("#$ -cwd\ntrue", options=options)
        second = client.submit("#$ -hold_jid_ad paired\ntrue", options=options[:2])
        last = second.replace("[]", f"[{tasks}]")
        assert wait_until(lambda: f"[{tasks}]" in client.why(last).summary, 120)


def time_server(policy: str, options: argparse.Namespace) -> dict[str, str]:
    chance = random.Random(options.seed)
    cluster = waiting_cluster(
        policy + "\nset server scheduling = false",
        options.nodes,
        options.jobs + 8 * options.nodes,
        chance,
    )
    with (
        tempfile.TemporaryDirectory(dir=options.work_in) as folder,
        server_with(cluster, Path(folder)) as home,
        closing(Nodes(home, options.nodes)) as nodes,
    ):

        def fill() -> None:
            qmgr = [Path(sys.executable).with_name("qmgr"), "-c", "set server scheduling = true"]
            subprocess.run(qmgr, env={"GRIDMILL_HOME": home.path}, check=True)
            nodes.receive(1.0)

        while_filling = slowest_reply(home, fill)
        ends: list[float] = []
        while_ending = slowest_reply(
            home, lambda: ends.extend(nodes.end_one(chance) for _ in range(options.ends))
        )
        nodes.receive(0.5)
        while_pairing = slowest_reply(home, lambda: pair_arrays(home, options.jobs // 2))
        with Client(home.path) as client:
            assert client.status().jobs[State.RUNNING] == len(nodes.live) > 0
    return {
        "Server: from a job's end to its commit, median": milliseconds(statistics.median(ends)),
        "Server: slowest reply while jobs end": milliseconds(while_ending),
        "Server: slowest reply while the cluster fills": milliseconds(while_filling),
        "Server: slowest reply while -hold_jid_ad pairs two arrays": milliseconds(while_pairing),
    }


def milliseconds(seconds: float) -> str:
    return f"{1000 * seconds:,.1f} ms"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=2000)
    parser.add_argument("--jobs", type=int, default=100_000, help="how many are to wait")
    parser.add_argument("--ends", type=int, default=1000, help="how many ends to time")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--work-in", default="/var/tmp", help="a folder on a real disk")
    options = parser.parse_args()
    gc.disable()  # The server tunes the collector; its pauses show in the server's rows.
    columns = [
        time_core(policy, options) | time_server(policy, options) for policy in POLICIES.values()
    ]
    print("| |", " | ".join(POLICIES), "|\n|---|" + "---|" * len(POLICIES))
    for row in columns[0]:
        print("|", " | ".join([row, *(column[row] for column in columns)]), "|")
    figures = ", ".join(map(" ".join, time_select(options).items()))
    print(f"\nWhile a select= of several chunk sizes waits: {figures}.")


if __name__ == "__main__":
    main()
