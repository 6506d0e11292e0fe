"""A job as PBS Pro's attributes, typed and grouped as its JSON has them."""

import time
from collections.abc import Iterator, Mapping
from datetime import tzinfo
from functools import lru_cache

from gridmill.dialects.pbspro.environment import destination
from gridmill.dialects.torque import attributes as torque
from gridmill.dialects.torque.depend import format_depends
from gridmill.dialects.torque.environment import destination as torque_destination
from gridmill.dialects.torque.render import date
from gridmill.model.chunks import Chunk
from gridmill.model.details import Details
from gridmill.model.ids import JobKey, format_id
from gridmill.model.job import NO_DEPENDS, Job, Run, State
from gridmill.model.outcome import SIGNALLED, Cause, Outcome
from gridmill.model.resources import Resources, is_built_in, request_of
from gridmill.model.text import printable
from gridmill.model.units import format_duration, format_size
from gridmill.server.session import Session

Attributes = dict[str, str | int | list[str] | Mapping[str, str | int]]

_STATUS_OF_CAUSE = {
    Cause.LAUNCH_FAILED: -1,
    Cause.NO_OUTPUT: -2,
    Cause.LOST: -20,
    Cause.WALLTIME: -29,
    # Whichever signal it took: PSI/J knows a deleted job from a failed one by this alone.
    Cause.CANCELLED: SIGNALLED + 9,
}
_SUBSTATES = {"Q": 10, "H": 20, "W": 30, "R": 42, "E": 50, "B": 70}
_DELETED, _SUCCEEDED, _FAILED = 91, 92, 93
_COUNTS = ("gpus", "procs")


def state_letter(job: Job) -> str:
    if job.state is State.FINISHED:
        return "X" if job.is_task else "F"
    if job.array and (job.array.running or (job.array.started and job.state is State.QUEUED)):
        return "B"
    return torque.state_letter(job)


def exit_status(outcome: Outcome) -> int:
    return _STATUS_OF_CAUSE.get(outcome.cause, outcome.exit_status)


def exec_host(run: Run) -> str:
    return "+".join(
        f"{share.node}/{share.slots[0]}" + f"*{len(share.slots)}" * (len(share.slots) > 1)
        for share in run.shares
    )


@lru_cache(maxsize=4096)
def resource_list(resources: Resources) -> Mapping[str, str | int]:
    """Return what was asked for, with the totals and the `select` that any spelling comes to."""
    request = request_of(resources)
    listed: dict[str, str | int] = {
        name: int(value) if name in _COUNTS or not is_built_in(name) else value
        for name, value in resources
    }
    chunks = request.chunks
    if request.loose_slots:
        chunks += (Chunk(request.loose_slots, memory_bytes=request.loose_slot_memory_bytes),)
    listed.setdefault("select", "+".join(map(_as_selected, chunks)))
    arrangement = "scatter" if "nodes" in listed else "free"
    listed.setdefault("place", arrangement + ":excl" * request.exclusive)
    listed["ncpus"] = request.slots
    listed["nodect"] = sum(
        int(count) if (count := part.partition(":")[0]).isdigit() else 1
        for part in str(listed["select"]).split("+")
    )
    if request.memory_bytes:
        listed.setdefault("mem", format_size(request.memory_bytes))
    if request.gpus:
        listed["ngpus"] = request.gpus
    return dict(sorted(listed.items()))


def _as_selected(chunk: Chunk) -> str:
    amounts = _amounts(chunk.slots, chunk.memory_bytes, chunk.gpus)
    return ":".join([str(chunk.nodes), amounts, *(f"{each}=True" for each in sorted(chunk.labels))])


def _amounts(slots: int, memory_bytes: int, gpus: int) -> str:
    memory = f":mem={format_size(memory_bytes)}" if memory_bytes else ""
    return f"ncpus={slots}{memory}" + (f":ngpus={gpus}" if gpus else "")


def flattened(attributes: Attributes) -> Iterator[tuple[str, str]]:
    """Yield the attributes as the text layouts name them."""
    for name, value in attributes.items():
        if isinstance(value, str | int):
            yield name, str(value)
        elif isinstance(value, list):
            yield name, ", ".join(value)
        elif name == "Variable_List":
            entries = (f"{key}={each}".replace(",", "\\,") for key, each in value.items())
            yield name, ",".join(entries)
        else:
            yield from ((f"{name}.{key}", str(each)) for key, each in value.items())


class Describer:
    """Gives the attributes of the jobs of one listing."""

    def __init__(self, session: Session, zone: tzinfo | None) -> None:
        self._session = session
        self._server = session.server_name
        self._zone = zone
        self._now = time.time()
        self._variables: tuple[object, dict[str, str]] = (None, {})
        """The latest job's, which the next is likely to have too."""

    def __call__(self, job: Job) -> Attributes:
        spec, server, letter = job.spec, self._server, state_letter(job)
        host, submitted = spec.submit_host or server, self._date(job.submitted_at)
        found: Attributes = {
            "Job_Name": spec.name,
            "Job_Owner": f"{job.owner.name}@{host}",
            "job_state": letter,
            "queue": spec.queue,
            "server": server,
            "Checkpoint": "u",
            "ctime": submitted,
            "Hold_Types": job.holds or ("s" if job.state is State.HELD else "n"),
            "mtime": self._date(job.changed_at),
            "Priority": spec.priority,
            "qtime": submitted,
            "Rerunable": str(spec.rerunnable),
            "Resource_List": resource_list(job.resources),
            "substate": _substate(job.outcome) if job.outcome else _SUBSTATES.get(letter, 0),
            "euser": job.owner.name,
            "egroup": job.owner.group,
            "project": spec.project or "_pbs_project_default",
        }
        if spec.account:
            found["Account_Name"] = spec.account
        if spec.start_after:
            found["Execution_Time"] = self._date(spec.start_after)
        if job.depends is not NO_DEPENDS and (depends := format_depends(job.depends, server)):
            found["depend"] = depends
        if job.eligible_at:
            found["etime"] = self._date(job.eligible_at)
        if job.run:
            found |= self._of_run(job, job.run)
        if job.outcome:
            found["obittime"] = self._date(job.outcome.ended_at)
            found["Exit_status"] = exit_status(job.outcome)
        if job.array or job.is_task:
            found |= self._of_array(job)
        if comment := self._session.comment(job):
            found["comment"] = printable(comment)
        if details := self._session.details(job):
            found |= self._private(job, details, host)
        return found

    def _date(self, seconds: float) -> str:
        return date(int(seconds), self._zone)

    def _of_run(self, job: Job, run: Run) -> Attributes:
        memory = f"{run.usage.peak_memory_bytes // 1024}kb"
        wall_seconds = torque.wall_seconds(job, run, self._now)
        found: Attributes = {
            "resources_used": {
                "cpupercent": int(100 * run.usage.cpu_seconds / max(wall_seconds, 1)),
                "cput": format_duration(run.usage.cpu_seconds),
                "mem": memory,
                "ncpus": job.request.slots,
                "vmem": memory,
                "walltime": format_duration(wall_seconds),
            },
            "exec_host": exec_host(run),
            "exec_vnode": "+".join(
                f"({each.node}:{_amounts(len(each.slots), each.memory_bytes, len(each.gpus))})"
                for each in run.shares
            ),
            "stime": self._date(run.started_at),
            "run_count": job.run_count,
        }
        if run.session:
            found["session_id"] = run.session
        return found

    def _of_array(self, job: Job) -> Attributes:
        array = job.array
        if array is None:
            array_id = format_id(JobKey(job.key.number), self._server, array=True)
            return {"array_id": array_id, "array_index": job.key.task}
        queued = len(array.indices) - array.running - array.ended
        found: Attributes = {
            "array": "True",
            "array_state_count": (
                f"Queued:{queued} Running:{array.running} Exiting:0 Expired:{array.ended}"
            ),
            "array_indices_submitted": str(array.indices),
            "array_indices_remaining": str(array.pending) or "-",
        }
        if array.running_limit:
            found["max_run_subjobs"] = array.running_limit
        return found

    def variables(self, details: Details, queue: str) -> Mapping[str, str]:
        if self._variables[0] != (details.environment, queue):
            environment = self._session.environment(details)
            variables = {decoded(name): decoded(value) for name, value in environment.items()}
            variables["PBS_O_QUEUE"] = queue
            self._variables = ((details.environment, queue), variables)
        return self._variables[1]

    def _private(self, job: Job, details: Details, host: str) -> Attributes:
        where = destination if job.spec.dialect == "pbspro" else torque_destination
        stdout, stderr = (
            printable(torque.output_path(job, details, each, where(job, details, each)))
            for each in "oe"
        )
        found: Attributes = {
            "Error_Path": f"{details.stderr.host or host}:{stderr}",
            "Output_Path": f"{details.stdout.host or host}:{stdout}",
            "Join_Path": details.join,
            "Keep_Files": details.keep,
            "Mail_Points": job.spec.mail_points,
            "Variable_List": self.variables(details, job.spec.queue),
            "Submit_Host": host,
        }
        if details.remove:
            found["Remove_Files"] = details.remove
        if job.spec.mail_users:
            found["Mail_Users"] = job.spec.mail_users
        if details.shell:
            found["Shell_Path_List"] = decoded(details.shell)
        if details.submit_arguments:
            found["Submit_arguments"] = decoded(details.submit_arguments)
        for name, files in (("stagein", details.stage_in), ("stageout", details.stage_out)):
            if files:
                found[name] = printable(torque.staging(files, host))
        return found


def _substate(outcome: Outcome) -> int:
    if outcome.cause in (Cause.CANCELLED, Cause.DEPENDENCY):
        return _DELETED
    return _SUCCEEDED if outcome.succeeded else _FAILED


def decoded(data: bytes) -> str:
    """JSON can hold any character, but no byte that is not UTF-8."""
    return data.decode(errors="backslashreplace")
