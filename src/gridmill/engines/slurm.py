"""Slurm as an engine, through its own commands.

They run with none of a job's variables. A run is known by its ticket, in the job's comment, and
its index: a bundle of several goes as an array, which costs Slurm far less than as many jobs.
"""

import os
import re
import shlex
import shutil
from collections.abc import Collection, Iterator, Sequence
from importlib.resources import files
from itertools import zip_longest

from gridmill.engines.interface import (
    Consignment,
    EngineError,
    Receipt,
    Slip,
    Standing,
    checked,
    run_script,
)
from gridmill.link.process import CALLERS_PATH
from gridmill.model.indices import IndexSet
from gridmill.model.job import Job, Owner
from gridmill.model.limits import MIB
from gridmill.model.outcome import Cause
from gridmill.model.partition import Machine, Partition, allocation_of
from gridmill.model.text import printable, to_text
from gridmill.server.programs import Programs

_COMMANDS = ("sbatch", "scancel", "scontrol", "sinfo", "squeue")
_COMMENT = "gridmill:"
_UNSET_MEGABYTES = 1
"""What a node has if slurm.conf does not say."""
_FATES = {
    "COMPLETED": Cause.EXITED,
    "FAILED": Cause.LAUNCH_FAILED,
    "CANCELLED": Cause.CANCELLED,
    "TIMEOUT": Cause.WALLTIME,
    "DEADLINE": Cause.WALLTIME,
    "OUT_OF_MEMORY": Cause.MEMORY,
    "NODE_FAIL": Cause.LOST,
    "BOOT_FAIL": Cause.LOST,
    "PREEMPTED": Cause.LOST,
}
# Whatever else it says may pass, and a job loses nothing by being tried again.
_FINAL_COMPLAINT = re.compile(
    "Invalid (account|feature|generic resource|node name|qos)|node configuration is not available"
    "|time limit is invalid|More processors requested|Node count specification|Memory specification"
    "|Access/permission denied|group not permitted"
)


class Slurm:
    prelude = (files(__package__) / "slurm.pl").read_bytes()
    seldom = (files(__package__) / "slurm_seldom.pl").read_bytes()

    def __init__(self, programs: Programs, observer: Owner) -> None:
        """The `observer` can see everyone's jobs, whatever Slurm's `PrivateData`."""
        self._programs = programs
        self._observer = observer
        self._paths: dict[str, str] = {}

    async def survey(self) -> dict[str, Partition]:
        nodes = self._command("sinfo", "--noheader", "--Node", "--format=%P|%a|%l|%N|%C|%m|%G|%f")
        config = self._command("scontrol", "show", "config")
        printed = await self._ask(self._observer, f"{nodes} --all && echo && {config}")
        rows, _, settings = f"\n{printed}".partition("\n\n")
        found = re.search(r"(?m)^MaxArraySize *= ([0-9]+)", settings)
        return parse_partitions(rows, max(int(found[1]), 1) if found else 1)

    async def submit(self, owner: Owner, consignments: Sequence[Consignment]) -> list[Receipt]:
        lines = []
        for each in consignments:
            command = [*map(to_text, each.command), self._path("scontrol")]
            lines.append(
                self._command("sbatch", *options_for(each), *command) + r" 2>&1; printf \\0"
            )
        *answers, _ = to_text((await run_script(self._programs, owner, lines)).stdout).split("\0")
        return [_receipt(*pair) for pair in zip_longest(consignments, answers, fillvalue="")]

    async def poll(self, uids: Collection[int], *, ended: bool) -> dict[tuple[int, Slip], Standing]:
        # Anyone can put a line break in a comment, but no one can guess how a true row starts.
        start = os.urandom(4).hex()
        options = ["--noheader", "--all", "--array", f"--user={','.join(map(str, uids))}"]
        squeue = self._command("squeue", *options, *["--states=all"] * ended)
        line = f"SQUEUE_FORMAT='{start} %U %i %K %T %r|%k' {squeue} && echo {start}"
        printed = await self._ask(self._observer, line)
        if not printed.endswith(f"{start}\n"):
            raise EngineError("cannot ask Slurm: squeue lists too many jobs")
        row = rf"(?m)^{start} (\d+) ([\d_]+) (\d+|N/A) (\w+) ([^|\n]*)\|{_COMMENT}(\w+)$"
        return {
            (int(uid), (ticket, int(task) if task.isdecimal() else 0)): _standing(*state)
            for uid, engine_id, task, *words, ticket in re.findall(row, printed)
            for state in [(engine_id, *words)]
        }

    async def cancel(self, owner: Owner, engine_ids: Collection[str]) -> None:
        await self._ask(owner, self._command("scancel", "--quiet", *engine_ids))

    async def signal(self, owner: Owner, engine_ids: Collection[str], number: int) -> None:
        options = ("--quiet", "--full", f"--signal={number}")
        await self._ask(owner, self._command("scancel", *options, *engine_ids))

    async def _ask(self, user: Owner, line: str) -> str:
        return to_text(checked(await run_script(self._programs, user, [line]), "ask Slurm"))

    def _command(self, name: str, *arguments: str) -> str:
        configuration = os.environ.get("SLURM_CONF")
        prefix = f"SLURM_CONF={shlex.quote(configuration)} " if configuration else ""
        return prefix + shlex.join([self._path(name), *arguments])

    def _path(self, name: str) -> str:
        if not self._paths:
            search = os.environ.get(CALLERS_PATH) or os.environ.get("PATH", os.defpath)
            paths = {each: shutil.which(each, path=search) or "" for each in _COMMANDS}
            if missing := [each for each, path in paths.items() if not path]:
                raise EngineError(
                    f"Slurm's {missing[0]} is not in the server's PATH ({printable(search)}); "
                    "install Slurm's commands on its host, or start it with a PATH that has them"
                )
            self._paths = paths
        return self._paths[name]


def options_for(consignment: Consignment) -> Iterator[str]:
    """No path of the job's is among them, so Slurm's patterns for file names never see one."""
    job, positions = consignment.sample, consignment.positions
    yield from ("--parsable", "--no-requeue", "--propagate=NONE", "--chdir=/", "--output=/dev/null")
    yield f"--partition={consignment.partition.name}"
    yield f"--job-name={job.spec.name}"
    yield f"--comment={_COMMENT}{consignment.ticket}"
    if positions != [0]:
        is_whole = positions == list(range(len(positions)))
        ranges = [range(len(positions))] if is_whole else [range(at, at + 1) for at in positions]
        yield f"--array={IndexSet.of(ranges)}"
    if job.spec.account:
        yield f"--account={job.spec.account}"
    yield from _resources(job, consignment.partition)


def _resources(job: Job, partition: Partition) -> Iterator[str]:
    request, wanted = job.request, allocation_of(job.request)
    if wanted.are_apart:
        yield f"--nodes={wanted.pieces}"
        yield f"--ntasks={request.slots}"
        yield f"--ntasks-per-node={wanted.slots}"
    else:
        yield f"--ntasks={wanted.pieces}"
        yield f"--cpus-per-task={wanted.slots}"
    if wanted.memory_bytes and any(each.memory_bytes for each in partition.machines.values()):
        option, sharers = ("--mem", 1) if wanted.are_apart else ("--mem-per-cpu", wanted.slots)
        yield f"{option}={-(-wanted.memory_bytes // (MIB * sharers))}M"
    if wanted.gpus:
        yield f"{'--gres=gpu:' if wanted.are_apart else '--gpus-per-task='}{wanted.gpus}"
    if names := wanted.labels & partition.machines.keys():
        yield f"--nodelist={','.join(sorted(names))}"
    if properties := wanted.labels - names:
        yield f"--constraint={'&'.join(sorted(properties))}"
    if request.walltime_seconds:
        yield f"--time={-(-request.walltime_seconds // 60)}"
    yield from ["--exclusive"] * request.exclusive + ["--spread-job"] * request.spread


def parse_partitions(rows: str, max_array_tasks: int) -> dict[str, Partition]:
    partitions: dict[str, Partition] = {}
    for row in rows.split("\n")[1:]:
        try:
            label, availability, longest, node, cpus, megabytes, gres, features = row.split("|")
            busy, idle, _, total = map(int, cpus.split("/"))
            memory_bytes = int(megabytes) * MIB if int(megabytes) > _UNSET_MEGABYTES else 0
        except ValueError:
            continue  # A partition without nodes.
        name = label.removesuffix("*")
        if name not in partitions:
            is_up = availability == "up"
            partitions[name] = Partition(name, {}, is_up, _seconds(longest), max_array_tasks)
        if name != label:
            partitions[""] = partitions[name]
        gpus = sum(map(int, re.findall(r"\bgpu:(?:[^:,(]+:)?([0-9]+)(?=[,(]|$)", gres)))
        properties = frozenset(features.split(",")) - {"(null)"}
        machine = Machine(node, total, busy + idle, idle, memory_bytes, gpus, properties)
        partitions[name].machines[node] = machine
    return partitions


def _seconds(text: str) -> int | None:
    """Read `2-00:00:00`, `30:00` or `infinite`."""
    numbers = reversed(re.findall("[0-9]+", text))
    return (
        sum(int(n) * unit for n, unit in zip(numbers, (1, 60, 3600, 86400), strict=False)) or None
    )


def _standing(engine_id: str, state: str, reason: str) -> Standing:
    if state == "PENDING":
        return Standing(engine_id, True, "" if reason == "None" else printable(reason))
    return Standing(engine_id, False, state, _FATES.get(state))


def _receipt(consignment: Consignment | str, answer: str) -> Receipt:
    assert isinstance(consignment, Consignment)
    if found := re.search(r"(?m)^([0-9]+)(;.*)?$", answer):
        positions = consignment.positions
        return Receipt([found[1]] if positions == [0] else [f"{found[1]}_{at}" for at in positions])
    lines = (line.removeprefix("sbatch: ").removeprefix("error: ") for line in answer.splitlines())
    said = printable("; ".join(lines)) or "no answer"
    return Receipt((), f"Slurm has not taken it: {said}", bool(_FINAL_COMPLAINT.search(said)))
