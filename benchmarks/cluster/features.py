"""Every feature through every interface, on sites of three sizes, to find what is slow or grows."""

import getpass
import random
import shlex
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from http import HTTPStatus
from itertools import count
from statistics import median
from typing import NamedTuple

from lab import Lab, Row, command_seconds, from_outside
from nodes import LASTING, simulated

from harness.cluster import number
from harness.hosts import Host
from harness.meter import seconds_of
from harness.waiting import eventually
from harness.web import Web

SIZES = (100, 10_000, 100_000)
JOBS_PER_NODE, JOBS_PER_RUN = 100, 50
WAITING = {"queue": "short", "resources": {"nodes": "1:ppn=32", "walltime": 3600}}
MOST_SAMPLES, ENOUGH_SECONDS = 5, 0.5

# In these, {job} waits, {done} has run, {spare} is a new job each time and {grid} the broker's.
COMMANDS = {
    "torque": [
        *("qsub -h job.sh", "qsub -W depend=afterok:{job} job.sh"),
        *("qstat", "qstat -a", "qstat -n", "qstat -t", "qstat -u {user}", "qstat -f", "qstat -x"),
        *("qstat -f {job}", "qstat -f {done}", "qstat -Q", "qstat -q", "qstat -Bf"),
        *("qselect -s H", "qalter -N new {spare}", "qhold {spare}", "qrls {spare}", "qdel {spare}"),
        *("qmove long {spare}", "qorder {job} {spare}", "tracejob {done}"),
        *("pbsnodes -a", "pbsnodes -x", "pbsnodes -N note n1"),
        *("qmgr -c 'print server'", "qmgr -c 'set queue long max_user_run = {fresh}'"),
        *("showq", "checkjob {job}", "showstart {job}", "showres", "diagnose -p", "diagnose -f"),
    ],
    "pbspro": [
        "qsub -h -l select=2:ncpus=4 job.sh",
        *("qstat", "qstat -x", "qstat -f", "qstat -f -F json", "qstat -xf -F json {done}"),
        *("pbsnodes -a -F json", "pbsnodes -aSj", "qdel {spare}"),
    ],
    "sge": [
        "qsub -h -cwd -pe smp 4 job.sh",
        *("qsub -cwd -hold_jid first job.sh", "qstat", "qstat -f", "qstat -xml -r", "qstat -g c"),
        *("qstat -j {job}", "qacct -j {done}", "qacct -o", "qhost", "qhost -j", "qconf -sq long"),
        *("qconf -sel", "qalter -N new {spare}", "qdel {spare}"),
    ],
    "glite": [
        *("glite-wms-job-list-match job.jdl", "glite-wms-job-submit job.jdl"),
        *("glite-wms-job-status {grid}", "glite-wms-job-logging-info {grid}"),
    ],
    "gridmill": [
        f"gridmill {words}"
        for words in (
            *("status", "status --json", "why {job}", "why {done}", "check job.sh", "logs {done}"),
            *("wait {done}", "rerun --hold {done}", "run job.sh", "usage", "metrics", "top --json"),
            *("glue", "glue --schema 2.0", "match job.jdl", "backup backup-{fresh}"),
        )
    ],
}
ARRAYS = {"torque": "qsub -h -t", "pbspro": "qsub -h -J", "sge": "qsub -h -cwd -t"}
"""These come last, since they would change what the others list."""
CALLS = {
    "submit": lambda site: site.client.submit("true", hold=True),
    "submit, wait": lambda site: site.client.wait(site.client.submit("true", cwd=site.work)),
    "job": lambda site: site.client.job(site.job),
    "jobs": lambda site: site.client.jobs(),
    "why": lambda site: site.client.why(site.job),
    "hold, release": lambda site: (site.client.hold(site.job), site.client.release(site.job)),
    "output": lambda site: site.client.output(site.done),
    "status": lambda site: site.client.status(),
    "usage": lambda site: site.client.usage(["user"]),
    "describe": lambda site: site.client.describe(),
    "grid.submit": lambda site: site.client.grid.submit(site.work / "job.jdl"),
    "grid.jobs": lambda site: site.client.grid.jobs(),
}
QUESTIONS = ("overview", "jobs", "jobs?text=run-7", "timeline?limit=50", "job?id={job}")
Action = Callable[[], object]


class Feature(NamedTuple):
    interface: str
    title: str


class Site:
    """A server with one real node, and simulated ones that are busy, for which most jobs wait."""

    def __init__(self, head: Host, size: int) -> None:
        self.head, self.client, self.work, self.size = head, head.client, head.work, size
        self._fresh = count(1)
        (self.work / "job.sh").write_text("#!/bin/sh\necho hello\n")
        (self.work / "job.jdl").write_text('Executable = "/bin/true";')
        ran = self.client.submit_many(["echo hello"] * (size // JOBS_PER_RUN), cwd=self.work)
        self.done = number(self.client.wait_all(ran)[-1].id)

    def fill(self, nodes: int) -> None:
        lines = [f"set node n{index} np=32, properties=far" for index in range(nodes)]
        lines.append(f"set node {self.head.name} properties=near")
        lines.append("set queue batch resources_default.neednodes = near")
        for queue in ("short", "long"):
            lines.append(f"create queue {queue} queue_type=execution, enabled=true, started=true")
            lines.append(f"set queue {queue} resources_default.neednodes = far")
        self.head.ok("qmgr", stdin="\n".join(lines))
        self.client.submit_many(_scripts(self.size, random.Random(self.size)), cwd=self.work)
        self.job = number(self.client.submit(LASTING, name="first", **WAITING))
        self.grid = self.client.grid.submit(self.work / "job.jdl")

    def words(self, line: str) -> list[str]:
        spare = "{spare}" in line and number(self.client.submit(LASTING, **WAITING))
        blanks = {"spare": spare, "fresh": next(self._fresh), "user": getpass.getuser()}
        return shlex.split(line.format(**vars(self), **blanks))


def _scripts(jobs: int, chance: random.Random) -> Iterator[str]:
    for index in range(jobs):
        queue, name = chance.choice(("short", "long")), f"run-{index}"
        slots, hours = chance.choice((1, 1, 2, 8, 32)), chance.choice((1, 4, 24))
        prefix, *options = chance.choice(
            [
                ("#PBS", f"-l nodes=1:ppn={slots},walltime={hours}:00:00"),
                ("#PBS", f"-l select=1:ncpus={slots}", f"-l walltime={hours}:00:00"),
                ("#$", f"-pe smp {slots}", f"-l h_rt={hours}:00:00", "-cwd"),
            ]
        )
        options += [f"-q {queue}", f"-N {name}", *["-h"] * (chance.random() < 0.2)]
        directives = "".join(f"{prefix} {each}\n" for each in options)
        yield f"#!/bin/sh\n{directives}./prepare {index}\n{LASTING.decode()}"


def measure(lab: Lab) -> Iterator[Row]:
    columns = [dict(_at_size(lab, size)) for size in SIZES]
    yield Row("With waiting jobs", " / ".join(f"{size:,}" for size in SIZES))
    for feature in columns[0]:
        times = " / ".join(f"{1000 * column[feature]:,.1f}" for column in columns)
        yield Row(f"{feature.interface}: `{feature.title}`", f"{times} ms")


def _at_size(lab: Lab, size: int) -> Iterator[tuple[Feature, float]]:
    head, nodes = lab.server(f"head{size}", slots=8), 1 + size // JOBS_PER_NODE
    site = Site(head, size)
    with simulated(nodes, head.address, head.client.token()) as tally:
        eventually(lambda: tally.greeted >= nodes, 120)
        site.fill(nodes)
        eventually(lambda: tally.forgotten == nodes, 120)  # Each node's first job ends.
        CALLS["submit, wait"](site)  # It returns once the cluster has filled.
        for title, call in CALLS.items():
            yield Feature("API", title), _median_seconds(_call, call, site)
        with closing(Web(from_outside(head))) as web:
            for line in QUESTIONS:
                yield Feature("page", line), _median_seconds(_question, site, web, line)
        lines = [(interface, line) for interface, lines in COMMANDS.items() for line in lines]
        lines += [(dialect, f"{qsub} 1-{{size}} job.sh") for dialect, qsub in ARRAYS.items()]
        for feature in map(Feature._make, lines):
            yield feature, _median_seconds(_command, site, feature)
        yield Feature("torque", "qdel all"), seconds_of(partial(head.ok, "qdel", "all"))
    head.ok("gridmill", "down", "--kill")


def _call(call: Callable[[Site], object], site: Site) -> Action:
    return partial(call, site)


def _question(site: Site, web: Web, line: str) -> Action:
    def ask() -> None:
        answer = web.ask(question)
        assert answer.status == HTTPStatus.OK, answer

    (question,) = site.words(line)
    return ask


def _command(site: Site, feature: Feature) -> Action:
    dialect = feature.interface if feature.interface in ARRAYS else "torque"
    return partial(command_seconds, site.head, *site.words(feature.title), dialect=dialect)


def _median_seconds(prepare: Callable[..., Action], *arguments: object) -> float:
    samples: list[float] = []
    while len(samples) < MOST_SAMPLES and sum(samples) < ENOUGH_SECONDS:
        samples.append(seconds_of(prepare(*arguments)))
    return median(samples)
