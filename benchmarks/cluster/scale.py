"""One server with a thousand nodes."""

import time
from collections.abc import Callable, Iterator
from functools import partial

from lab import Lab, Row, in_processes
from nodes import LASTING, Tally, simulated

from gridmill import State
from gridmill.node.processes import inspect
from harness.hosts import Host
from harness.waiting import eventually

_NODES = 1000
_ARRAY_TASKS, _SEPARATE_JOBS, _STREAMED_JOBS = 20_000, 8000, 4000
_SUBMITTERS = 16
_IDLE_SECONDS = 4
_LEAST_RATE, _MOST_RETURN_SECONDS = 2000, 10


def on_sqlite(lab: Lab) -> Iterator[Row]:
    return _measure("SQLite", lab.server("head"))


def on_postgresql(lab: Lab) -> Iterator[Row]:
    return _measure("PostgreSQL", lab.server("head", "--database", lab.database()))


def _measure(store: str, head: Host) -> Iterator[Row]:
    server = partial(inspect, head.pid_of("server"))
    alone, start = server(), time.perf_counter()
    with simulated(_NODES, head.address, head.client.token()) as tally:
        eventually(lambda: tally.greeted >= _NODES, 60)
        seconds, joined = time.perf_counter() - start, server()
        yield Row(
            f"{store}: {_NODES:,} nodes join at once",
            f"{seconds:.1f} s; {joined.cpu_seconds - alone.cpu_seconds:.1f} s of the server's CPU",
        )
        time.sleep(_IDLE_SECONDS)
        idle = server()
        yield Row(
            f"{store}: the server, idle with them",
            f"{(idle.cpu_seconds - joined.cpu_seconds) / _IDLE_SECONDS:.1%} of a CPU, "
            f"{idle.resident_bytes / 2**20:.0f} MiB",
            f"{alone.resident_bytes / 2**20:.0f} MiB with none",
        )
        yield from _job_rates(store, head, tally)
        yield _restart(store, head, tally)


def _job_rates(store: str, head: Host, tally: Tally) -> Iterator[Row]:
    def submit(jobs: int) -> None:
        def share(first: int) -> None:
            for number in range(first, jobs, _SUBMITTERS):
                head.client.submit(f"echo {jobs} {number}")

        in_processes(_SUBMITTERS, share)

    def row(title: str, jobs: int, begin: Callable[[], object], *, has_target: bool = True) -> Row:
        pid, total = head.pid_of("server"), tally.forgotten + jobs
        cpu_before, start = inspect(pid).cpu_seconds, time.perf_counter()
        begin()
        eventually(lambda: tally.forgotten >= total or tally.greeted > _NODES, 60)
        assert tally.greeted == _NODES, "some nodes have lost their links"
        rate = jobs / (time.perf_counter() - start)
        cpu_seconds = inspect(pid).cpu_seconds - cpu_before
        assert tally.started == tally.forgotten == total
        return Row(
            f"{store}: {jobs:,} {title}",
            f"{rate:,.0f} jobs/s; {1e6 * cpu_seconds / jobs:.0f} µs of the server's CPU each",
            target=f"at least {_LEAST_RATE:,}/s" * has_target,
            is_met=rate >= _LEAST_RATE,
        )

    array = partial(head.client.submit, "true", array=range(_ARRAY_TASKS))
    yield row("tasks of one array", _ARRAY_TASKS, array)
    head.qmgr("set server scheduling = false")
    submit(_SEPARATE_JOBS)
    release = partial(head.qmgr, "set server scheduling = true")
    yield row("separate jobs, submitted beforehand", _SEPARATE_JOBS, release)
    title = f"separate jobs, submitted meanwhile by {_SUBMITTERS} clients"
    yield row(title, _STREAMED_JOBS, partial(submit, _STREAMED_JOBS), has_target=False)


def _restart(store: str, head: Host, tally: Tally) -> Row:
    starts = tally.started + _NODES
    head.client.submit(LASTING, array=range(_NODES))
    eventually(lambda: tally.started == starts)
    start = time.perf_counter()
    with head.crashed("server"):
        pass
    eventually(lambda: tally.greeted >= 2 * _NODES, 60)
    seconds, status = time.perf_counter() - start, head.client.status()
    assert not any("down" in node.state for node in status.nodes if node.slots)
    assert (status.jobs[State.RUNNING], tally.started) == (_NODES, starts)
    return Row(
        f"{store}: from SIGKILL until all nodes are back, each with a job",
        f"{seconds:.1f} s",
        target=f"at most {_MOST_RETURN_SECONDS} s",
        is_met=seconds <= _MOST_RETURN_SECONDS,
    )
