"""Output that must travel from a node, through the server, to the host that submitted its job."""

import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from lab import Lab, Row, command_seconds

from harness.hosts import Host
from harness.meter import seconds_of

_FILE_MIB = 512
_TASKS, _SLOTS = 1000, 16
_IDLE_ROUNDS = 20


def measure(lab: Lab) -> Iterator[Row]:
    lab.server("head")
    lab.member("node", _SLOTS)
    login = lab.member("login")
    yield from _large_file(lab, login)
    _array_rate(login, login.work, login.work)  # The node starts its shepherds.
    delivered = _array_rate(login, lab.local, login.machine.local)
    shared = _array_rate(login, login.work, login.work)
    yield Row(
        f"An array of {_TASKS:,} real jobs whose output is delivered",
        f"{delivered:,.0f} jobs/s, {delivered / shared:.2f}x",
        f"{shared:,.0f} jobs/s in a shared folder",
    )


def _large_file(lab: Lab, login: Host) -> Iterator[Row]:
    script = f"head -c {_FILE_MIB}M /dev/zero; date +%s.%N > {login.work}/written"
    job = login.qsub(script, "-h", "-j", "oe", "-o", "large", cwd=lab.local)
    idle = [command_seconds(login, "qstat", job) for _ in range(_IDLE_ROUNDS)]
    login.client.release(job)
    written_at, meanwhile = float(login.read_when_written("written")), []
    with ThreadPoolExecutor(1) as thread:
        finished_at = thread.submit(lambda: login.wait_until_finished(job) and time.time())
        while not finished_at.done():
            meanwhile.append(command_seconds(login, "qstat", job))
            time.sleep(0.05)
    assert (login.machine.local / "large").stat().st_size == _FILE_MIB * 2**20
    rate = _FILE_MIB / (finished_at.result() - written_at)
    yield Row(f"Delivery of {_FILE_MIB} MiB of output", f"{rate:.0f} MiB/s")
    yield Row(
        "`qstat ID` from that host meanwhile, slowest and median",
        f"{1000 * max(meanwhile):.0f} ms, {1000 * statistics.median(meanwhile):.0f} ms",
        f"{1000 * max(idle):.0f} ms, {1000 * statistics.median(idle):.0f} ms when idle",
    )


def _array_rate(login: Host, folder: Path, seen_at: Path) -> float:
    name = f"array{time.monotonic_ns()}"
    options = ["-t", f"1-{_TASKS}", "-j", "oe", "-o", name]
    seconds = seconds_of(
        lambda: login.wait_until_finished(login.qsub("echo done", *options, cwd=folder))
    )
    assert [path.read_text() for path in seen_at.glob(f"{name}-*")] == ["done\n"] * _TASKS
    return _TASKS / seconds
