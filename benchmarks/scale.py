"""A real server and real nodes with a million jobs: first waiting, and then in the history.

Run it with the test suite's packages. It prints a Markdown table. Each ratio is to a second
installation that has no such jobs; the two take turns, and the medians are compared.
"""

import argparse
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from statistics import median

from msgspec import msgpack
from msgspec.structs import replace

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from gridmill import State
from gridmill.dialects.torque.values import parse_resources
from gridmill.link.locks import lock_holder
from gridmill.model.details import Details
from gridmill.model.ids import JobKey
from gridmill.model.job import Job
from gridmill.model.resources import merged
from gridmill.model.site import new_site
from gridmill.node.processes import Census, inspect
from gridmill.server.core.cluster import Changes
from gridmill.server.engine import blob_digest
from gridmill.server.store import Attachments, Store
from gridmill.server.store.sqlite import Sqlite
from harness.cluster import Cluster, number
from harness.meter import seconds_of

_NODES = {"busy": 1, "free": 8}
_TRIVIAL = "#!/bin/sh\ntrue"
_ON_FREE = {"resources": {"nodes": "free"}, "stdout": "/dev/null", "options": ["-j", "oe"]}
_ON_BUSY = {"resources": {"nodes": "busy", "mem": "100mb", "walltime": 3600}}
_OWN_RESOURCES = [
    merged(parse_resources(f"nodes=busy,mem={100 + each % 4}mb,walltime={60 + each}:00"))
    for each in range(100)
]
_SUBMITTED_JOBS = 2000
"""So many of the waiting jobs are really submitted. The others are copies, put in the store."""
_JOBS_PER_COMMIT = 100_000
_COMMAND_ROUNDS = 25
_MB = 10**6
Row = tuple[str, str, str]


class Installation(Cluster):
    """It has a node that is busy for good, and one that is free. Job 2 has run on that."""

    def start(self) -> "Installation":
        nodes = self.root / "nodes"
        nodes.write_text("".join(f"{name} np={slots}\n" for name, slots in _NODES.items()))
        self.ok("gridmill", "up", "--nodes", nodes)
        self.qmgr("set server login_shell = false, keep_completed = 0")
        self.wait_until_running(self.client.submit("sleep 3600", resources={"nodes": "busy"}))
        self.wait_until_finished(self.client.submit(_TRIVIAL, **_ON_FREE))
        self.serials = count()
        return self

    def own_script(self) -> str:
        serial = next(self.serials)
        return f"#!/bin/sh\n#PBS -N sample-{serial}\necho {serial}\n"

    def waiting(self) -> int:
        return self.client.status().jobs[State.QUEUED]

    def run_array(self, tasks: int) -> None:
        array = self.client.submit(_TRIVIAL, array=range(tasks), **_ON_FREE)
        assert self.client.wait(array).tasks.succeeded == tasks

    def restart(self) -> float:
        """Return the seconds from `gridmill up`, after a SIGKILL, until the server answers."""
        self.kill("server")
        began = time.perf_counter()
        self.ok("gridmill", "up")
        assert self.state("2") is State.FINISHED
        return time.perf_counter() - began

    def lines_of(self, *command: str) -> int:
        with self.popen(*command, stderr=subprocess.STDOUT) as process:
            pieces = iter(partial(process.stdout.read, 2**20), b"")
            lines = sum(piece.count(b"\n") for piece in pieces)
        assert process.returncode == 0, command
        return lines

    @contextmanager
    def store(self) -> Iterator[Store]:
        """Write to the database while there is no server."""
        with self.crashed("server"), closing(Sqlite(self.home.database)) as database:
            database.run("PRAGMA journal_mode = OFF")
            database.run("PRAGMA cache_size = -1000000")
            yield Store(database, new_site(""))

    def peak_mb(self) -> float:
        return memory_mb(self.pid_of("server"), "VmHWM")

    def daemons_mb(self) -> dict[str, float]:
        launcher = lock_holder(self.home.launcher_lock("free"))
        family = Census().descendants([launcher])
        return {
            "server": memory_mb(self.pid_of("server")),
            "agent": memory_mb(lock_holder(self.home.agent_lock("free"))),
            "launcher": memory_mb(launcher),
            "largest shepherd": max(memory_mb(each.pid) for each in family),
        }


def memory_mb(pid: int, field: str = "VmRSS") -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(rf"{field}:\s+(\d+)", status)[1]) * 1024 / _MB


def in_turns(
    measure: Callable[[Installation], float], both: list[Installation], rounds: int
) -> list[float]:
    """Return each one's median. They take turns at going first."""
    figures: list[list[float]] = [[], []]
    for each in range(rounds):
        for side in (each % 2, 1 - each % 2):
            figures[side].append(measure(both[side]))
    return list(map(median, figures))


def judged(title: str, result: str, target: str, *, is_met: bool) -> Row:
    return title, result, f"{target}: {'met' if is_met else 'missed'}"


def fill(site: Installation, waiting: int, *, own: bool) -> None:
    """Bring the number of jobs that wait for the busy node up to this."""
    model = site.client.submit(_TRIVIAL, **_ON_BUSY)
    copies = max(0, waiting - site.waiting() - _SUBMITTED_JOBS)
    with site.store() as store:
        job, first = store.job(JobKey(int(number(model)))), store.next_number()
        details = msgpack.decode(store.blob(job.details), type=Details)
        for start in range(first, first + copies, _JOBS_PER_COMMIT):
            numbers, blobs = range(start, min(start + _JOBS_PER_COMMIT, first + copies)), {}
            jobs = [copy_of(job, each) for each in numbers]
            if own:
                jobs = [with_own_script(each, details, blobs) for each in jobs]
            changes = Changes(None, numbers.stop, jobs, [], [])
            store.commit(changes, Attachments(dict(sorted(blobs.items()))))
    rest = range(waiting - site.waiting())
    site.client.submit_many([site.own_script() if own else _TRIVIAL for _ in rest], **_ON_BUSY)
    assert site.waiting() == waiting


def copy_of(job: Job, new_number: int) -> Job:
    at = job.submitted_at + new_number / 1e6
    return replace(job, key=JobKey(new_number), submitted_at=at, changed_at=at, eligible_at=at)


def with_own_script(job: Job, details: Details, blobs: dict[bytes, bytes]) -> Job:
    name = f"analysis-{job.key.number}"
    script = f"#!/bin/sh\n./analyse --sample {job.key.number}\n".encode()
    blobs[script_digest := blob_digest(script, job.key.number)] = script
    own = msgpack.encode(replace(details, script=script_digest, output_stem=name.encode()))
    blobs[digest := blob_digest(own, job.key.number)] = own
    resources = _OWN_RESOURCES[job.key.number % len(_OWN_RESOURCES)]
    spec = replace(job.spec, name=name, resources=resources)
    return replace(job, spec=spec, resources=resources, details=digest)


def backlog(
    site: Installation, empty: Installation, options: argparse.Namespace, *, own: bool
) -> Iterator[Row]:
    kind = "jobs with names and scripts of their own" if own else "like jobs"
    fill(site, options.jobs // 5, own=own)
    run = partial(seconds_of, Installation.run_array)
    loaded, bare = in_turns(lambda each: run(each, options.tasks), [site, empty], options.rounds)
    title = f"**{options.jobs // 5:,} {kind} wait.** The other node's job rate"
    result = f"{bare / loaded:.0%} of {options.tasks / bare:,.0f}/s"
    yield judged(title, result, "80%", is_met=bare / loaded >= 0.8)
    assert site.lines_of("qstat") == 2 + 1 + options.jobs // 5
    yield peak(site, "The server's peak, with a `qstat`", 300)

    fill(site, options.jobs, own=own)
    seconds = site.restart()
    title = f"**{options.jobs:,} of them.** From SIGKILL to an answer"
    result = f"{seconds:.1f} s, with {inspect(site.pid_of('server')).cpu_seconds:.1f} s of CPU"
    yield judged(title, result, "5 s", is_met=seconds <= 5)
    assert site.waiting() == options.jobs
    times = [
        median(seconds_of(site.ok, *command) for _ in range(5))
        for command in (["qstat", "9"], ["gridmill", "status"])
    ]
    yield "`qstat ID`; `gridmill status`", "; ".join(f"{1000 * t:.0f} ms" for t in times), ""
    began = time.perf_counter()
    assert site.lines_of("qstat") == 2 + 1 + options.jobs
    yield "`qstat`", f"{time.perf_counter() - began:.1f} s", ""
    if own:
        yield "`qdel all`", f"{delete_all(site):.0f} s", ""
    yield peak(site, "The server's peak, through all of that", 1000)


def delete_all(site: Installation) -> float:
    """The jobs stay listed meanwhile, as they do by default."""
    site.qmgr("unset server keep_completed")
    seconds = seconds_of(site.lines_of, "qdel", "all")
    assert not site.waiting()
    site.qmgr("set server keep_completed = 0")
    return seconds


def peak(site: Installation, title: str, most_mb: int) -> Row:
    peak_mb = site.peak_mb()
    return judged(title, f"{peak_mb:,.0f} MB", f"{most_mb:,} MB", is_met=peak_mb < most_mb)


def make_history(site: Installation) -> int:
    """Rewrite the deleted jobs as having run, like job 2. Return how many have finished."""
    finished = 0
    with site.store() as store:
        ran = store.job(JobKey(2))
        for piece in store.all_jobs(_JOBS_PER_COMMIT):
            jobs = [
                replace(job, run=ran.run, outcome=replace(ran.outcome, ended_at=job.changed_at))
                for job in piece
                if job.outcome and not (job.run or job.array)
            ]
            store.commit(Changes(None, None, jobs, [], []), Attachments())
            finished += sum(job.state is State.FINISHED for job in piece)
    return finished


def history(site: Installation, empty: Installation, options: argparse.Namespace) -> Iterator[Row]:
    assert make_history(site) >= options.jobs
    empty.client.cancel("1")  # As `qdel all` has done on the other.

    def submit(each: Installation) -> None:
        for _ in range(100):
            each.client.submit(each.own_script(), hold=True)

    def command(*words: str) -> Callable[[Installation], float]:
        return lambda each: seconds_of(each.ok, *words)

    measures = {
        "100 submissions": (partial(seconds_of, submit), 11),
        f"An array of {options.tasks:,}": (
            lambda each: seconds_of(each.run_array, options.tasks),
            options.rounds,
        ),
        "`qstat`": (command("qstat"), _COMMAND_ROUNDS),
        "`qstat ID`": (command("qstat", "2"), _COMMAND_ROUNDS),
        "`qacct -j ID`": (command("qacct", "-j", "2"), _COMMAND_ROUNDS),
        "`tracejob`": (command("tracejob", "2"), _COMMAND_ROUNDS),
        "`gridmill why`": (command("gridmill", "why", "2"), 11),
        "The page's search": (lambda each: seconds_of(each.client.search, "sample-7"), 101),
        "A restart": (Installation.restart, 5),
    }
    heading = f"**{options.jobs:,} finished jobs in the history.** "
    for title, (measure, rounds) in measures.items():
        loaded, bare = in_turns(measure, [site, empty], rounds)
        result = f"{loaded / bare:.2f}x of {1000 * bare:,.1f} ms"
        yield judged(heading + title, result, "1.1x", is_met=loaded <= 1.1 * bare)
        heading = ""


def long_run(site: Installation, jobs: int) -> Iterator[Row]:
    def run(rounds: int) -> dict[str, float]:
        for _ in range(rounds):
            separate = site.client.submit_many([_TRIVIAL] * 500, **_ON_FREE)
            assert all(job.exit_status == 0 for job in site.client.wait_all(separate))
            site.run_array(500)
        return site.daemons_mb()

    warm, after = run(1 + jobs // 4000), run(jobs // 1000)
    heading = f"**After {jobs:,} more jobs.** "
    for name, before in warm.items():
        result = f"{before:.1f} MB, then {after[name]:.1f} MB"
        is_flat = after[name] <= 1.05 * before
        yield judged(f"{heading}The {name}'s memory", result, "1.05x", is_met=is_flat)
        heading = ""


def rows(options: argparse.Namespace) -> Iterator[Row]:
    with closing(Installation()) as empty:
        empty.start().run_array(100)  # This starts the shepherds.
        for own in (False, True):
            with closing(Installation()) as site:
                site.start().run_array(100)
                yield from backlog(site, empty, options, own=own)
                if own:
                    yield from history(site, empty, options)
                    yield from long_run(site, options.run)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1_000_000, help="a fifth of them come first")
    parser.add_argument("--tasks", type=int, default=1000, help="of each array that is timed")
    parser.add_argument("--rounds", type=int, default=3, help="of such arrays")
    parser.add_argument("--run", type=int, default=100_000, help="the jobs of the long run")
    options = parser.parse_args()
    print("| Measure | Result | Target |\n|---|---|---|")
    for row in rows(options):
        print("|", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main()
