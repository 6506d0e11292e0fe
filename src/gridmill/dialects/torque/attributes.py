"""Jobs, queues, nodes and the server as Torque's lists of attributes."""

import os
from collections.abc import Iterator, Mapping
from functools import lru_cache
from operator import itemgetter
from typing import NamedTuple

from gridmill.dialects.torque.depend import format_depends
from gridmill.dialects.torque.environment import destination, job_name
from gridmill.link.node import Destination
from gridmill.model.details import Details, Environment, Output, Staged
from gridmill.model.job import NO_DEPENDS, Job, Run, State
from gridmill.model.resources import Resources, request_of
from gridmill.model.text import to_text
from gridmill.model.units import format_duration
from gridmill.server.core.cluster import Cluster

Moment = int
"""A time in whole seconds, which text shows as a date and XML as a number."""


Attribute = tuple[str, str | Moment]

STATE_LETTERS = {
    State.QUEUED: "Q",
    State.HELD: "H",
    State.DEFERRED: "W",
    State.RUNNING: "R",
    State.FINISHED: "C",
}


class Private(NamedTuple):
    details: Details
    variables: str
    """Its `variable_list`."""


def state_letter(job: Job) -> str:
    if job.run is None:
        return "R" if job.array and job.array.running else STATE_LETTERS[job.state]
    is_exiting = (job.run.stop or job.run.ending) and job.state is State.RUNNING
    return "E" if is_exiting else STATE_LETTERS[job.state]


def wall_seconds(job: Job, run: Run, now: float) -> float:
    return run.usage.wall_seconds if job.outcome or run.ending else max(0, now - run.started_at)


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


def job_attributes(
    job: Job, private: Private | None, comment: str, server: str, now: float
) -> list[Attribute]:
    """Return what `qstat -f` shows, in Torque's order. `private` is None for others' jobs."""
    return list(filter(itemgetter(1), _job_attributes(job, private, comment, server, now)))


def _job_attributes(
    job: Job, private: Private | None, comment: str, server: str, now: float
) -> Iterator[Attribute]:
    spec, run, details = job.spec, job.run, private and private.details
    host = spec.submit_host or server
    yield "Job_Name", job_name(job)
    yield "Job_Owner", f"{job.owner.name}@{host}"
    if run:
        memory = f"{run.usage.peak_memory_bytes // 1024}kb"
        yield "resources_used.cput", format_duration(run.usage.cpu_seconds)
        yield "resources_used.mem", memory
        yield "resources_used.vmem", memory
        yield "resources_used.walltime", format_duration(wall_seconds(job, run, now))
    yield "job_state", state_letter(job)
    yield "queue", spec.queue
    yield "server", server
    yield "Account_Name", spec.account
    yield "Checkpoint", "u"
    yield "ctime", Moment(job.submitted_at)
    if job.depends is not NO_DEPENDS:
        yield "depend", format_depends(job.depends, server)
    if details:
        yield "Error_Path", f"{details.stderr.host or host}:{output_path(job, details, 'e')}"
    if run:
        yield "exec_host", exec_host(run)
        yield (
            "exec_gpus",
            "+".join(f"{each.node}-gpu/{gpu}" for each in run.shares for gpu in each.gpus),
        )
    if spec.start_after:
        yield "Execution_Time", Moment(spec.start_after)
    yield "Hold_Types", job.holds or ("s" if job.state is State.HELD else "n")
    if details:
        yield "Join_Path", details.join
        yield "Keep_Files", details.keep
        yield "Mail_Points", spec.mail_points
        yield "Mail_Users", spec.mail_users
    yield "mtime", Moment(job.changed_at)
    if details:
        yield "Output_Path", f"{details.stdout.host or host}:{output_path(job, details, 'o')}"
    yield "Priority", str(spec.priority)
    yield "qtime", Moment(job.submitted_at)
    yield "Rerunable", str(spec.rerunnable)
    for name, value in resource_list(job.resources).items():
        yield f"Resource_List.{name}", value
    if run and run.session:
        yield "session_id", str(run.session)
    if private:
        yield "Shell_Path_List", to_text(private.details.shell)
        if private.details.stage_in or private.details.stage_out:
            yield "stagein", staging(private.details.stage_in, host)
            yield "stageout", staging(private.details.stage_out, host)
        yield "Variable_List", f"PBS_O_QUEUE={spec.queue}{private.variables}"
    yield "euser", job.owner.name
    yield "egroup", job.owner.group
    yield "project", spec.project
    yield "comment", comment
    yield from _history(job, details, server, now)


def _history(job: Job, details: Details | None, server: str, now: float) -> Iterator[Attribute]:
    run, outcome, array = job.run, job.outcome, job.array
    if job.eligible_at:
        yield "etime", Moment(job.eligible_at)
    if outcome:
        yield "exit_status", str(outcome.exit_status)
    if details:
        yield "submit_args", to_text(details.submit_arguments)
        yield "job_arguments", to_text(b" ".join(details.arguments))
    if job.is_task:
        yield "job_array_id", str(job.key.task)
    if array:
        limit = f"%{array.running_limit}" if array.running_limit else ""
        yield "job_array_request", f"{array.indices}{limit}"
    if run:
        yield "start_time", Moment(run.started_at)
        walltime_seconds = job.request.walltime_seconds
        if walltime_seconds and not outcome:
            yield "Walltime.Remaining", str(int(walltime_seconds - wall_seconds(job, run, now)))
    if job.run_count:
        yield "start_count", str(job.run_count)
    yield "fault_tolerant", "False"
    if outcome:
        yield "comp_time", Moment(outcome.ended_at)
    yield "submit_host", job.spec.submit_host or server
    if details:
        yield "init_work_dir", to_text(details.submit_folder)


def output_path(job: Job, details: Details, stream: str, wanted: Destination | None = None) -> str:
    """Return the file that the node opened or, until it has, the path as it was asked for."""
    streams = details.streams
    if job.run and len(job.run.outputs) == len(streams) and stream in streams:
        return to_text(job.run.outputs[streams.index(stream)])
    wanted = wanted or destination(job, details, stream)
    path = _place(wanted.output)
    if path.endswith("/"):
        path += to_text(wanted.default_name)
    return path if path == "/dev/null" else path + to_text(wanted.suffix)


def planned_paths(job: Job, details: Details, server: str) -> tuple[str, str]:
    """Return the `Output_Path` and `Error_Path` of a plain job that has not run, for less."""
    host, stdout, stderr = job.spec.submit_host or server, details.stdout, details.stderr
    stem, number, keep = to_text(details.output_stem), job.key.number, details.keep
    out = _place(Output() if "o" in keep else stdout)
    error = _place(Output() if "e" in keep else stderr)
    return (
        f"{stdout.host or host}:{out}{f'{stem}.o{number}' if out[-1] == '/' else ''}",
        f"{stderr.host or host}:{error}{f'{stem}.e{number}' if error[-1] == '/' else ''}",
    )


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


def variable_list(environment: Environment) -> str:
    entries = (
        b",%b=%b" % (name, value.replace(b",", b"\\,")) for name, value in environment.items()
    )
    return to_text(b"".join(entries))


def server_state(cluster: Cluster) -> str:
    return "Active" if cluster.site.settings.scheduling else "Idle"
