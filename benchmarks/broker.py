"""Time the broker on three sites of this machine, and print a Markdown table. Needs root.

Each trial has fresh installations: a hub and two sites paired with it over loopback, with ten
queues and two slots each. The hub's `grid_sources` adds 9,970 CEs from LDIF, so list-match and
`gridmill why` know of 10,000. Dispatch matches only the 30 live ones, since no other can take a
job: the LDIF costs the timed part nothing. `matching/` times matches against all of 10,000.
Jobs have an input and an output sandbox. They sleep, so what is timed is the way to their queues.
"""

import argparse
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))  # For its installations and accounts.

from matching.synthetic import write_ldif

from gridmill import Client, GridState
from harness import users
from harness.cluster import Cluster
from harness.jdl import add_queue, paired

CES, SITES, QUEUES = 10_000, 3, 10
UNSENT = (GridState.WAITING, GridState.READY)
JOB = """Executable = "job.sh"; Arguments = "{0}"; InputSandbox = "{1}";
    StdOutput = "out.{0}"; StdError = "err.{0}"; OutputSandbox = {{"out.{0}", "err.{0}"}};
    VirtualOrganisation = "demo"; Rank = -other.GlueCEStateEstimatedResponseTime;
    Requirements = other.GlueHostMainMemoryRAMSize >= 512 && other.GlueCEPolicyMaxCPUTime > {2};"""
FORK = multiprocessing.get_context("fork")


def parametric(script: Path, jobs: int) -> list[str]:
    return [f'JobType = "parametric"; Parameters = {jobs}; {JOB.format("_PARAM_", script, 60)}']


def collection(script: Path, jobs: int) -> list[str]:
    nodes = ",\n".join(f"[{text}]" for text in distinct(script, jobs))
    return [f'Type = "collection"; Nodes = {{{nodes}}}']


def distinct(script: Path, jobs: int, kinds: int = 100) -> list[str]:
    return [JOB.format(number, script, number % kinds) for number in range(jobs)]


SHAPES: dict[str, tuple[str, Callable[[Path, int], list[str]]]] = {
    "parametric": ("one parametric job", parametric),
    "collection": ("one collection, with 100 Requirements", collection),
    "distinct": ("distinct JDLs, with 100 Requirements", distinct),
    "unlike": ("distinct JDLs, no two Requirements alike", partial(distinct, kinds=sys.maxsize)),
}


@contextmanager
def grid(folder: Path, user: users.User) -> Iterator[list[Cluster]]:
    """Yield the sites, the hub first. Both root and `user` may use them all."""
    with ExitStack() as stack:
        sites = [Cluster() for _ in range(SITES)]
        for site in reversed(sites):
            stack.callback(site.close)
        hub = sites[0].up()
        for number, far in enumerate(sites[1:], 1):
            paired(hub, far, f"site{number}", "root", user.name)
            far.client.map_user("hub", user.name, user.name)
        for site in sites:
            for number in range(1, QUEUES):
                add_queue(site, f"queue{number}")
        hub.qmgr(f"set server grid_sources = {folder / 'grid.ldif'}")
        said = hub.run("gridmill", "match", "-", stdin="Requirements = false").stderr
        assert f"Of {CES:,}," in said, said
        yield sites


def until_sent(sites: list[Cluster], jobs: int) -> list[int]:
    """Return how many jobs each site has, once the broker knows that all are in their queues."""
    while any(map(sites[0].client.grid.summary().jobs.get, UNSENT)):
        time.sleep(0.05 + jobs / 500_000)
    counts = [sum(site.client.status().jobs.values()) for site in sites]
    assert sum(counts) >= jobs, counts
    assert all(counts), counts
    return counts


def throughput(sites: list[Cluster], script: Path, shape: str, jobs: int) -> str:
    title, make = SHAPES[shape]
    texts, start = make(script, jobs), time.monotonic()
    sites[0].client.grid.submit_many(texts)
    accepted = time.monotonic() - start
    counts = until_sent(sites, jobs)
    seconds = time.monotonic() - start
    assert sum(counts) == jobs, counts
    result = f"{seconds:.1f} s; accepted after {accepted:.1f} s; at the sites {counts}"
    measure = f"{jobs:,} jobs matched against {SITES * QUEUES} live CEs and queued: {title}"
    return row(measure, result, "15 s", seconds <= 15)


def fairness(sites: list[Cluster], script: Path, user: users.User, jobs: int) -> str:
    """Another user submits one job after another, from before the burst until it has all left."""
    home, is_over, (results, sender) = sites[0].home.path, FORK.Event(), FORK.Pipe(duplex=False)
    Client(home).grid.submit_many([])  # What it imports may be closed to that user.

    def probe() -> None:
        os.setgid(user.gid)
        os.setuid(user.uid)
        client, waits = Client(home).grid, []
        while not is_over.wait(0.1):
            start = time.monotonic()
            job_id = client.submit(JOB.format(0, script, 1))
            while client.job(job_id).state in UNSENT:
                time.sleep(0.005)
            waits.append(time.monotonic() - start)
        sender.send(waits)

    prober = FORK.Process(target=probe, daemon=True)
    prober.start()
    sender.close()
    start = time.monotonic()
    try:
        sites[0].client.grid.submit_many(parametric(script, jobs))
        until_sent(sites, jobs)
    finally:
        is_over.set()
    seconds, waits = time.monotonic() - start, results.recv()
    prober.join()
    result = (
        f"{max(waits):.2f} s at worst, median {statistics.median(waits):.2f} s, of {len(waits)}; "
        f"the burst took {seconds:.0f} s"
    )
    title = f"Another user's job, from submit to its queue, during a burst of {jobs:,}"
    return row(title, result, "1 s", max(waits) <= 1)


def row(measure: str, result: str, target: str, is_met: bool) -> str:
    return f"| {measure} | {result} | {target} | {'yes' if is_met else '**no**'} |"


def main() -> None:
    measures = [*SHAPES, "fairness"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--measures", nargs="+", choices=measures, default=measures)
    parser.add_argument("--jobs", type=int, default=15_000)
    parser.add_argument("--burst", type=int, default=100_000)
    options = parser.parse_args()
    if os.geteuid() != 0:
        parser.error("run it as root, to make an account")
    with tempfile.TemporaryDirectory(dir="/tmp") as name, ExitStack() as stack:
        folder = Path(name)
        folder.chmod(0o755)
        user = users.add_user(f"bench{os.getpid()}", folder / "home")
        stack.callback(users.administer, "userdel", "--force", user.name)
        write_ldif(folder / "grid.ldif", CES - SITES * QUEUES)
        script = folder / "job.sh"
        script.write_text("#!/bin/sh\nexec sleep 600\n")
        script.chmod(0o755)
        print("| Measure | Result | Target | Met |\n|---|---|---|---|")
        for measure in options.measures:
            with grid(folder, user) as sites:
                if measure in SHAPES:
                    print(throughput(sites, script, measure, options.jobs), flush=True)
                else:
                    print(fairness(sites, script, user, options.burst), flush=True)


if __name__ == "__main__":
    main()
