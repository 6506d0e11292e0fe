"""What it costs to prove who sent a request, and to send it from another host."""

import asyncio
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial

from lab import FORK, Lab, Row, command_seconds, in_processes

from gridmill.link import dial
from gridmill.link.munge import Seals
from gridmill.server.credentials import Checker, Credentials
from harness.hosts import Host

_ROUNDS, _ROUND_SECONDS = 5, 0.3
_SEVERAL = 4
_COMMAND_ROUNDS = 150
_CHALLENGE, _BODY = b"challenge", bytes(200)
_LEAST_GAIN, _MOST_SLOWDOWN = 10, 1.6


class Programs:
    """The baseline: `munge` on the client's host and `unmunge` on the server's, each time."""

    def __init__(self, client: Host, server: Host) -> None:
        self._munge = ["/usr/bin/munge", f"--socket={client.munged.socket}"]
        self._unmunge = ["/usr/bin/unmunge", f"--socket={server.munged.socket}"]
        self._seals = Seals(_CHALLENGE)

    def by_pipes(self) -> None:
        self._authenticate(lambda made: subprocess.check_output(self._unmunge, input=made))

    def by_file(self) -> None:
        """Torque's server wrote each credential to a file, and synced it, for `unmunge` to read."""

        def decode(credential: bytes) -> bytes:
            with tempfile.NamedTemporaryFile(dir="/tmp", buffering=0) as file:
                file.write(credential)
                os.fsync(file.fileno())
                return subprocess.check_output([*self._unmunge, f"--input={file.name}"])

        self._authenticate(decode)

    def _authenticate(self, decode: Callable[[bytes], bytes]) -> None:
        seal = self._seals.next(dial.CALL, _BODY)
        credential = subprocess.check_output([*self._munge, "--string", seal])
        assert decode(credential).endswith(seal)


def requests(lab: Lab) -> Iterator[Row]:
    head, proving, vouching = lab.server("head"), lab.member("a", 1), lab.member("b", munge=False)
    job, programs = head.client.submit("true", hold=True), Programs(proving, head)
    baselines = {"pipes": programs.by_pipes, "a synced file": programs.by_file}

    ours, ceiling, *theirs = _in_turns(
        lambda: asyncio.run(_library_rate(proving, head)),
        partial(_rate, 1, lambda: head.munged.library.decode(proving.munged.library.encode(b""))),
        *(partial(_rate, 1, each) for each in baselines.values()),
    )
    yield from _gains("Authentication alone", ours, dict(zip(baselines, theirs, strict=True)))
    yield Row(
        "The most that MUNGE allows: two bare calls of its library",
        f"{ceiling:,.0f}/s, {ceiling / theirs[0]:.1f}x",
        f"{theirs[0]:,.0f}/s by the programs and pipes",
    )

    def unproved_request(added: Callable[[], None] = lambda: None) -> None:
        added()
        vouching.client.job(job)

    for clients in (1, _SEVERAL):
        ours, unproved, *theirs = _in_turns(
            partial(_rate, clients, partial(proving.client.job, job)),
            partial(_rate, clients, unproved_request),
            *(partial(_rate, clients, partial(unproved_request, by)) for by in baselines.values()),
        )
        title = f"Whole requests, {clients} at a time"
        yield from _gains(title, ours, dict(zip(baselines, theirs, strict=True)))
        yield Row(f"{title}, from a host without MUNGE", f"{unproved:,.0f}/s")


def commands(lab: Lab) -> Iterator[Row]:
    head, login = lab.server("head"), lab.member("login", 1)
    job, script = login.client.submit("true", hold=True), login.program("job", "true")
    for title, command in {"qsub": ("qsub", "-h", script), "qstat ID": ("qstat", job)}.items():
        timers = (partial(command_seconds, host, *command) for host in (login, head))
        remote, local = _in_turns(*timers, rounds=_COMMAND_ROUNDS)
        yield Row(
            f"`{title}` from another host, with MUNGE",
            f"{1000 * remote:.1f} ms, {remote / local:.2f}x",
            f"{1000 * local:.1f} ms on the server's",
            f"at most {_MOST_SLOWDOWN}x",
            remote <= _MOST_SLOWDOWN * local,
        )


def _gains(title: str, rate: float, baselines: dict[str, float]) -> Iterator[Row]:
    for way, baseline in baselines.items():
        yield Row(
            title,
            f"{rate:,.0f}/s, {rate / baseline:.1f}x",
            f"{baseline:,.0f}/s by the programs and {way}",
            f"at least {_LEAST_GAIN}x",
            rate >= _LEAST_GAIN * baseline,
        )


def _in_turns(*trials: Callable[[], float], rounds: int = _ROUNDS) -> list[float]:
    """Return the median of each, so that a slow spell of the machine falls on all alike."""
    results = [[trial() for trial in trials] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*results, strict=True)]


def _rate(processes: int, work: Callable[[], object]) -> float:
    rates = FORK.RawArray("d", processes)

    def repeat(number: int) -> None:
        work()  # The first request connects.
        start, count = time.perf_counter(), 0
        while (seconds := time.perf_counter() - start) < _ROUND_SECONDS:
            work()
            count += 1
        rates[number] = count / seconds

    in_processes(processes, repeat)
    return sum(rates)


async def _library_rate(client: Host, server: Host) -> float:
    seals, munge = Seals(_CHALLENGE), client.munged.library
    checker = Checker(Credentials(str(server.munged.socket)), os.getuid(), _CHALLENGE)
    start, count = time.perf_counter(), 0
    while (seconds := time.perf_counter() - start) < _ROUND_SECONDS:
        await checker.check(dial.CALL, _BODY, munge.encode(seals.next(dial.CALL, _BODY)))
        count += 1
    return count / seconds
