"""Jobs, queues, nodes and the server as Torque's lists of attributes."""

import os
from collections.abc import Callable, Mapping
from functools import lru_cache, partial

from gridmill.dialects.full.column import Column
from gridmill.dialects.full.layout import Attributes
from gridmill.dialects.full.listing import Batch
from gridmill.dialects.torque.depend import format_depends
from gridmill.dialects.torque.environment import destination, job_name
from gridmill.link.node import Destination
from gridmill.model.details import Details, Environment, Output, Staged, unpack_environment
from gridmill.model.ids import WHOLE
from gridmill.model.job import Array, Job, Run, State
from gridmill.model.resources import Resources, request_of
from gridmill.model.text import to_text
from gridmill.model.units import format_duration, format_kilobytes
from gridmill.server.core.cluster import Cluster

Destinations = Callable[[Job, Details, str], Destination]

STATE_LETTERS = {
    State.QUEUED: "Q",
    State.HELD: "H",
    State.DEFERRED: "W",
    State.RUNNING: "R",
    State.FINISHED: "C",
}


def state_letter(job: Job) -> str:
    if job.run is None:
        return "R" if job.array and job.array.running else STATE_LETTERS[job.state]
    is_exiting = (job.run.stop or job.run.ending) and job.state is State.RUNNING
    return "E" if is_exiting else "S" if job.is_suspended else STATE_LETTERS[job.state]


def wall_seconds(job: Job, run: Run, now: float) -> float:
    return run.usage.wall_seconds if job.outcome or run.ending else run.wall_seconds(now)


def exec_host(run: Run) -> str:
    return "+".join(f"{share.node}/{slot}" for share in run.shares for slot in share.slots)


@lru_cache(maxsize=256)
def resource_list(resources: Resources) -> Mapping[str, str]:
    listed = dict(resources)
    if nodes := request_of(resources).nodes:
        listed["nodect"] = str(nodes)
    if "nodes" in listed:
        listed["neednodes"] = listed["nodes"]
    return dict(sorted(listed.items()))


def job_attributes(batch: Batch, *, dated: bool = True) -> Attributes:
    """Yield what `qstat -f` shows, in Torque's order. Unless `dated`, times are numbers."""
    jobs, details, server = batch.jobs, batch.details, batch.server
    spec, run, host = jobs.spec, jobs.run, submit_hosts(batch)
    moment = batch.dates if dated else lambda times: times.map(int).otherwise(None)
    submitted, elapsed = moment(jobs.submitted_at), elapsed_seconds(batch)
    index = task_indices(jobs)
    yield "Job_Name", jobs.where(index).map(job_name).otherwise(spec.name)
    yield "Job_Owner", jobs.owner.name.map("{}@{}".format, host)
    yield "resources_used", resources_used(run, elapsed)
    yield "job_state", jobs.map(state_letter)
    yield "queue", spec.queue
    yield "server", server
    yield "Account_Name", spec.account
    yield "Checkpoint", "u"
    yield "ctime", submitted
    yield "depend", dependencies(batch)
    yield "Error_Path", output_paths(batch, "e", destination)
    yield "exec_host", run.map(exec_host)
    yield "exec_gpus", run.map(_exec_gpus)
    yield "Execution_Time", moment(spec.start_after)
    yield "Hold_Types", hold_types(jobs)
    yield "interactive", spec.interactive.otherwise(None)
    yield "Join_Path", details.join
    yield "Keep_Files", details.keep
    yield "Mail_Points", spec.mail_points.where(details)
    yield "Mail_Users", spec.mail_users.where(details)
    yield "mtime", moment(jobs.changed_at)
    yield "Output_Path", output_paths(batch, "o", destination)
    yield "Priority", spec.priority
    yield "qtime", submitted
    yield "Rerunable", spec.rerunnable
    yield "Resource_List", jobs.resources.map_distinct(resource_list).members()
    yield "session_id", run.session.otherwise(None)
    yield "Shell_Path_List", details.shell.text
    yield "stagein", details.stage_in.map(staging, host)
    yield "stageout", details.stage_out.map(staging, host)
    yield "Variable_List", batch.environments.map_distinct(_variable_list, spec.queue)
    yield "euser", jobs.owner.name
    yield "egroup", jobs.owner.group
    yield "project", spec.project
    yield "comment", batch.comments
    yield "etime", moment(jobs.eligible_at)
    yield "exit_status", jobs.outcome.exit_status
    yield "submit_args", details.submit_arguments.text
    yield "job_arguments", details.arguments.map(lambda words: to_text(b" ".join(words)))
    yield "job_array_id", index
    yield "job_array_request", jobs.array.map(_array_request)
    yield "umask", details.umask
    yield "start_time", moment(run.started_at)
    yield "Walltime", {"Remaining": elapsed.map(_remaining_seconds, jobs)}
    yield "start_count", jobs.run_count.otherwise(None)
    yield "fault_tolerant", "False"
    yield "comp_time", moment(jobs.outcome.ended_at)
    yield "submit_host", host
    yield "init_work_dir", details.submit_folder.text


def submit_hosts(batch: Batch) -> Column:
    return batch.jobs.spec.submit_host.otherwise(batch.server)


def elapsed_seconds(batch: Batch) -> Column:
    return batch.jobs.run.map(lambda run, job: wall_seconds(job, run, batch.now), batch.jobs)


def resources_used(run: Column, elapsed: Column) -> dict[str, Column]:
    memory = run.usage.peak_memory_bytes.map(format_kilobytes)
    exempt = run.usage.map(lambda usage: usage if usage.has_exempt else None)
    return {
        "cput": run.usage.cpu_seconds.map(format_duration),
        "exempt_cput": exempt.exempt_cpu_seconds.map(format_duration),
        "exempt_mem": exempt.exempt_memory_bytes.map(format_kilobytes),
        "mem": memory,
        "vmem": memory,
        "walltime": elapsed.map(format_duration),
    }


def dependencies(batch: Batch) -> Column:
    return batch.jobs.depends.map_distinct(partial(format_depends, server=batch.server))


def hold_types(jobs: Column) -> Column:
    return jobs.holds.map(lambda holds, state: holds or "ns"[state is State.HELD], jobs.state)


def task_indices(jobs: Column) -> Column:
    return jobs.key.task.map(lambda task: None if task == WHOLE else task)


def _exec_gpus(run: Run) -> str:
    return "+".join([f"{share.node}-gpu/{gpu}" for share in run.shares for gpu in share.gpus])


def _array_request(array: Array) -> str:
    return f"{array.indices}%{array.running_limit}" if array.running_limit else str(array.indices)


def _remaining_seconds(elapsed_seconds: float, job: Job) -> int | None:
    limit = None if job.outcome else job.request.walltime_seconds
    return int(limit - elapsed_seconds) if limit else None


def output_paths(batch: Batch, stream: str, of_array: Destinations) -> Column:
    """Return the files that the nodes opened or, until they have, the paths as asked for."""
    jobs, details = batch.jobs, batch.details
    outputs = details.stdout if stream == "o" else details.stderr
    places = outputs.map(lambda it, keep: _place(Output() if stream in keep else it), details.keep)
    hosts = outputs.host.otherwise(submit_hosts(batch))

    def opened(details: Details, files: tuple[bytes, ...], host: str) -> str | None:
        streams = details.streams
        is_open = len(files) == len(streams) and stream in streams
        return f"{host}:{to_text(files[streams.index(stream)])}" if is_open else None

    def of_member(details: Details, job: Job, host: str) -> str:
        return f"{host}:{_planned(of_array(job, details, stream))}"

    def template(place: str, host: str) -> str:
        """Given a plain job's stem and number, this is its `destination`, for far less."""
        fixed = f"{host}:{place}".replace("{", "{{").replace("}", "}}")
        return fixed + "{}." + stream + "{}" if place.endswith("/") else fixed

    templates, stems = places.map(template, hosts), details.output_stem.text
    members = jobs.array.otherwise(task_indices(jobs))
    return (
        details.where(jobs.run)
        .map(opened, jobs.run.outputs, hosts)
        .otherwise(details.where(members).map(of_member, jobs, hosts))
        .otherwise(templates.map(str.format, stems, jobs.key.number))
        .where(jobs.spec.interactive.map(lambda is_so: None if is_so else True))
    )


def _planned(wanted: Destination) -> str:
    path = _place(wanted.output)
    if path.endswith("/"):
        path += to_text(wanted.default_name)
    return path if path == "/dev/null" else path + to_text(wanted.suffix)


@lru_cache(maxsize=64)
def _place(output: Output) -> str:
    """Return a file, or a folder with a slash at its end."""
    is_absolute = output.path.startswith(b"/")
    return to_text(output.path if is_absolute else os.path.join(output.folder or b"~", output.path))


def staging(files: tuple[Staged, ...], submit_host: str) -> str:
    return ",".join(
        f"{to_text(each.on_node)}@{each.elsewhere.host or submit_host}:"
        f"{to_text(each.elsewhere.path)}"
        for each in files
    )


def _variable_list(environment: bytes, queue: str) -> str:
    variables = to_text(listed_variables(unpack_environment(environment)))
    return f"PBS_O_QUEUE={queue},{variables}" if variables else f"PBS_O_QUEUE={queue}"


def listed_variables(environment: Environment) -> bytes:
    # No variable holds a NUL.
    entries = b"\0".join(map(b"=".join, environment.items()))
    return entries.replace(b",", b"\\,").replace(b"\0", b",")


def server_state(cluster: Cluster) -> str:
    return "Active" if cluster.site.settings.scheduling else "Idle"
