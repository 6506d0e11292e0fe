"""A job as PBS Pro's attributes, typed and grouped as its JSON has them."""

from collections.abc import Mapping
from functools import lru_cache
from itertools import chain

from gridmill.dialects.full.layout import Attributes
from gridmill.dialects.full.listing import Batch
from gridmill.dialects.pbspro.environment import destination
from gridmill.dialects.torque import attributes as torque
from gridmill.dialects.torque.environment import destination as torque_destination
from gridmill.link.node import Destination
from gridmill.model.chunks import Chunk
from gridmill.model.details import Details, Environment, unpack_environment
from gridmill.model.ids import JobKey, format_id
from gridmill.model.job import Array, Job, Run, State
from gridmill.model.outcome import SIGNALLED, Cause, Outcome
from gridmill.model.resources import Resources, is_built_in, request_of
from gridmill.model.text import printable
from gridmill.model.units import format_size

_STATUS_OF_CAUSE = {
    Cause.LAUNCH_FAILED: -1,
    Cause.NO_OUTPUT: -2,
    Cause.LOST: -20,
    Cause.MEMORY: -27,
    Cause.SHORTAGE: -27,
    Cause.CPU_TIME: -28,
    Cause.WALLTIME: -29,
    # Whichever signal it took: PSI/J knows a deleted job from a failed one by this alone.
    Cause.CANCELLED: SIGNALLED + 9,
}
_SUBSTATES = {"Q": 10, "H": 20, "W": 30, "R": 42, "S": 43, "E": 50, "B": 70}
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


def job_attributes(batch: Batch, *, typed: bool) -> Attributes:
    """Yield what `qstat -f` shows. If `typed`, as for JSON, the variables are a mapping."""
    jobs, details, server, dates = batch.jobs, batch.details, batch.server, batch.dates
    spec, run, array, host = jobs.spec, jobs.run, jobs.array, torque.submit_hosts(batch)
    letter, submitted = jobs.map(state_letter), dates(jobs.submitted_at)
    elapsed, index = torque.elapsed_seconds(batch), torque.task_indices(jobs)
    used = torque.resources_used(run, elapsed) | {
        "cpupercent": run.usage.cpu_seconds.map(_percentage, elapsed),
        "ncpus": jobs.resources.map_distinct(lambda each: request_of(each).slots).where(run),
    }
    variables = _variables if typed else _variable_list
    yield "Job_Name", spec.name
    yield "Job_Owner", jobs.owner.name.map("{}@{}".format, host)
    yield "job_state", letter
    yield "queue", spec.queue
    yield "server", server
    yield "Checkpoint", "u"
    yield "ctime", submitted
    yield "Hold_Types", torque.hold_types(jobs)
    yield "mtime", dates(jobs.changed_at)
    yield "Priority", spec.priority
    yield "qtime", submitted
    yield "Rerunable", spec.rerunnable.map(str)
    yield "Resource_List", jobs.resources.map_distinct(resource_list).members()
    yield "substate", letter.map(_substate, jobs.outcome)
    yield "euser", jobs.owner.name
    yield "egroup", jobs.owner.group
    yield "project", spec.project.otherwise("_pbs_project_default")
    yield "Account_Name", spec.account
    yield "Execution_Time", dates(spec.start_after)
    yield "depend", torque.dependencies(batch)
    yield "etime", dates(jobs.eligible_at)
    yield "resources_used", dict(sorted(used.items()))
    yield "exec_host", run.map(exec_host)
    yield "exec_vnode", run.map(_exec_vnode)
    yield "stime", dates(run.started_at)
    yield "run_count", jobs.run_count.where(run)
    yield "session_id", run.session.otherwise(None)
    yield "obittime", dates(jobs.outcome.ended_at)
    yield "Exit_status", jobs.outcome.map(exit_status)
    yield "array_id", index.map(lambda _, number: _array_id(number, server), jobs.key.number)
    yield "array_index", index
    yield "array", array.map(lambda _: "True")
    yield "array_state_count", array.map(_state_count)
    yield "array_indices_submitted", array.indices.map(str)
    yield "array_indices_remaining", array.pending.map(lambda indices: str(indices) or "-")
    yield "max_run_subjobs", array.running_limit.otherwise(None)
    yield "comment", batch.comments.map(printable)
    yield "Error_Path", torque.output_paths(batch, "e", _destination)
    yield "Output_Path", torque.output_paths(batch, "o", _destination)
    yield "interactive", spec.interactive.map(lambda is_so: "True" if is_so else None)
    yield "Join_Path", details.join
    yield "Keep_Files", details.keep
    yield "Mail_Points", spec.mail_points.where(details)
    yield "Variable_List", batch.environments.map_distinct(variables, spec.queue)
    yield "Submit_Host", host.where(details)
    yield "Remove_Files", details.remove
    yield "Mail_Users", spec.mail_users.where(details)
    yield "Shell_Path_List", details.shell.map(decoded)
    yield "Submit_arguments", details.submit_arguments.map(decoded)
    yield "umask", details.umask.map(lambda mask: int(f"{mask:o}"))
    yield "stagein", details.stage_in.map(torque.staging, host)
    yield "stageout", details.stage_out.map(torque.staging, host)


def _percentage(cpu_seconds: float, wall_seconds: float) -> int:
    return int(100 * cpu_seconds / max(wall_seconds, 1))


def _exec_vnode(run: Run) -> str:
    amounts = (
        (it.node, _amounts(len(it.slots), it.memory_bytes, len(it.gpus))) for it in run.shares
    )
    return "+".join([f"({node}:{amount})" for node, amount in amounts])


def _array_id(number: int, server: str) -> str:
    return format_id(JobKey(number), server, array=True)


def _state_count(array: Array) -> str:
    queued = len(array.indices) - array.running - array.ended
    return f"Queued:{queued} Running:{array.running} Exiting:0 Expired:{array.ended}"


def _destination(job: Job, details: Details, stream: str) -> Destination:
    where = destination if job.spec.dialect == "pbspro" else torque_destination
    return where(job, details, stream)


def _environment(packed: bytes, queue: str) -> Environment:
    return unpack_environment(packed) | {b"PBS_O_QUEUE": queue.encode()}


def _variable_list(packed: bytes, queue: str) -> str:
    return decoded(torque.listed_variables(_environment(packed, queue)))


def _variables(packed: bytes, queue: str) -> dict[str, str]:
    words = decoded(b"\0".join(chain(*_environment(packed, queue).items()))).split("\0")
    return dict(zip(words[::2], words[1::2], strict=True))


def _substate(letter: str, outcome: Outcome | None) -> int:
    if outcome is None:
        return _SUBSTATES.get(letter, 0)
    if outcome.cause in (Cause.CANCELLED, Cause.DEPENDENCY):
        return _DELETED
    return _SUCCEEDED if outcome.succeeded else _FAILED


def decoded(data: bytes) -> str:
    """JSON can hold any character, but no byte that is not UTF-8."""
    return data.decode(errors="backslashreplace")
