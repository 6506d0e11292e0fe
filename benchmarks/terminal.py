"""How quickly `gridmill` answers on a large site, and what an open `gridmill top` costs its server.

Run it with the test suite's packages. It prints a Markdown table.
"""

import argparse
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from statistics import median
from threading import Event

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from gridmill.node.processes import inspect
from harness.cluster import Cluster
from harness.meter import seconds_of
from harness.terminal import Terminal

_TARGET_MS, _TARGET_PERCENT = 150, 2
_COMMAND_RUNS = 21
_SCRIPT = "#!/bin/sh\ntrue"
Row = tuple[str, str, str]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000, help="that are only declared")
    parser.add_argument("--jobs", type=int, default=100_000, help="half queued, and half held")
    parser.add_argument("--seconds", type=float, default=20, help="to watch the server's CPU time")
    parser.add_argument("--tasks", type=int, default=4000, help="of each array")
    parser.add_argument("--rounds", type=int, default=5, help="of an array with top, one without")
    arguments = parser.parse_args()
    print("| Measure | Result | Target |\n|---|---|---|")
    with closing(Cluster()) as cluster:
        _fill(cluster.up(slots=8), arguments.nodes, arguments.jobs)
        rows = [_command(cluster, "--help"), _command(cluster, "status")]
        rows += [_share_of_server(cluster, arguments.seconds)]
        rows += [_rates(cluster, arguments.tasks, arguments.rounds)]
    for row in rows:
        print("|", " | ".join(row), "|")


def _fill(cluster: Cluster, nodes: int, jobs: int) -> None:
    statements = [f"create node far{number} np=32" for number in range(nodes - 1)]
    statements.append("create queue stopped queue_type=execution, enabled=true")
    cluster.ok("qmgr", stdin="\n".join(statements))
    for hold in (False, True):
        cluster.client.submit_many([_SCRIPT] * (jobs // 2), queue="stopped", hold=hold)


def _command(cluster: Cluster, word: str) -> Row:
    each_ms = 1000 * median(seconds_of(cluster.ok, "gridmill", word) for _ in range(_COMMAND_RUNS))
    return f"`gridmill {word}`", f"{each_ms:.0f} ms", _verdict(each_ms, _TARGET_MS, " ms")


def _share_of_server(cluster: Cluster, seconds: float) -> Row:
    """The server has one thread, so this is the most of its job rate that it can lose."""
    server = inspect(cluster.pid_of("server"))
    with _top(cluster):
        before = server.own_cpu_seconds()
        time.sleep(seconds)
        percent = 100 * (server.own_cpu_seconds() - before) / seconds
    title = "The server's time, with an open `top` and nothing else to do"
    return title, f"{percent:.2f}%", _verdict(percent, _TARGET_PERCENT, "%")


def _rates(cluster: Cluster, tasks: int, rounds: int) -> Row:
    def rate(*, is_watched: bool) -> float:
        with _top(cluster) if is_watched else nullcontext():
            began = time.perf_counter()
            array = cluster.client.submit(
                _SCRIPT,
                array=range(tasks),
                options=["-j", "oe", "-o", "/dev/null"],
                cwd=cluster.work,
            )
            assert cluster.client.wait(array).exit_status == 0
            return tasks / (time.perf_counter() - began)

    rate(is_watched=False)  # This starts the shepherds.
    pairs = [(rate(is_watched=False), rate(is_watched=True)) for _ in range(rounds)]
    quiet, watched = zip(*pairs, strict=True)
    result = (
        f"{median(watched):,.0f} jobs/s; without, {median(quiet):,.0f} "
        f"({min(quiet):,.0f} to {max(quiet):,.0f})"
    )
    return "An array, with `top` open on the same machine", result, ""


@contextmanager
def _top(cluster: Cluster) -> Iterator[None]:
    def read(screen: Terminal) -> None:
        while not is_over.wait(0.25):
            screen.shows("(?s).+")

    is_over, options = Event(), {"env": {"TERM": "xterm"}, "size": (50, 160)}
    with Terminal(cluster, "gridmill", "top", **options) as screen, ThreadPoolExecutor() as pool:
        screen.expect("q quit")
        pool.submit(read, screen)
        try:
            yield
            assert screen.process.poll() is None
        finally:
            is_over.set()


def _verdict(figure: float, target: int, unit: str) -> str:
    return f"Under {target}{unit}: {'met' if figure < target else 'missed'}"


if __name__ == "__main__":
    main()
