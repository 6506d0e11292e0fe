"""Two servers on one database, of which the active one is killed or stopped under load."""

import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from threading import Event
from typing import NamedTuple

from lab import Lab, Row

from harness.hosts import Host
from harness.waiting import eventually

_PAUSE_SECONDS = 0.01
_JOBS_PER_STAGE = 100
_MOST_SECONDS = 10


class Submission(NamedTuple):
    sent_at: float
    job: str
    acknowledged_at: float


def measure(lab: Lab) -> Iterator[Row]:
    url = lab.database()
    head, spare = lab.server("head", "--database", url), lab.server("spare", "--database", url)
    node = lab.member("node", slots=8)
    yield _takeover("SIGKILL", head.crashed("server"), head, node)
    yield _takeover("SIGSTOP", spare.paused("server"), spare, node)


def _takeover(signal: str, outage: AbstractContextManager[None], victim: Host, node: Host) -> Row:
    """The load goes on until the victim is back, so that it has its chance to do harm."""
    assert node.client.status().server.host == victim.name
    log, earlier = node.work / signal, {job.id for job in node.client.jobs()}
    with _submitting(node, f"echo $PBS_JOBID $(date +%s.%N) >> {log}") as submissions:
        _wait_for_more(submissions)
        signalled_at = time.time()
        with outage:
            struck_at = time.time()
            _wait_for_more(submissions)
        assert victim.client.status().server.host != victim.name
        _wait_for_more(submissions)

    jobs = [each.job for each in submissions]
    ended = node.client.wait_all(jobs, timeout=30)
    runs = [line.split() for line in log.read_text().splitlines()]
    assert {(job.exit_status, job.run_count) for job in ended} == {(0, 1)}
    assert Counter(job for job, _ in runs) == Counter(jobs) == Counter(set(jobs))
    assert {job.id for job in node.client.jobs()} == earlier | set(jobs)

    # What was sent before the signal may still have been the old server's work.
    later = {each.job: each.acknowledged_at for each in submissions if each.sent_at > struck_at}
    to_answer = min(later.values()) - signalled_at
    to_start = min(float(moment) for job, moment in runs if job in later) - signalled_at
    return Row(
        f"Takeover after {signal}: to the first submission, and the first start",
        f"{to_answer:.1f} s, {to_start:.1f} s; all {len(jobs)} jobs ran once",
        target=f"at most {_MOST_SECONDS} s",
        is_met=max(to_answer, to_start) <= _MOST_SECONDS,
    )


@contextmanager
def _submitting(host: Host, script: str) -> Iterator[list[Submission]]:
    submissions: list[Submission] = []
    is_over = Event()

    def submit() -> None:
        while not is_over.wait(_PAUSE_SECONDS):
            submissions.append(Submission(time.time(), host.client.submit(script), time.time()))

    with ThreadPoolExecutor(1) as thread:
        stream = thread.submit(submit)
        try:
            yield submissions
        finally:
            is_over.set()
            stream.result()


def _wait_for_more(submissions: list[Submission]) -> None:
    wanted = len(submissions) + _JOBS_PER_STAGE
    eventually(lambda: len(submissions) >= wanted)
