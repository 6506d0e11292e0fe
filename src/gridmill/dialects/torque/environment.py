"""What a Torque job finds around it: its `PBS_*` variables, node file and output files."""

import os
from itertools import cycle

from gridmill import __version__
from gridmill.dialects.gpus import gpu_variables
from gridmill.link.node import Destination, Layout
from gridmill.model.chunks import Selected, parse_select
from gridmill.model.details import Details, Environment, Output
from gridmill.model.ids import JobKey, format_id
from gridmill.model.job import Job

_PASSED_ON = (b"HOME", b"LANG", b"LOGNAME", b"MAIL", b"PATH", b"SHELL", b"TZ")
JOB_VARIABLES = frozenset(
    {b"PBS_ARRAYID", b"PBS_GPUFILE", b"PBS_WALLTIME", b"PBS_O_INITDIR"}
    | {b"PBS_O_" + name for name in _PASSED_ON}
)
"""Variables that only some jobs are given. The rest are set for all, over whatever they bring."""
PRO_JOB_VARIABLES = frozenset({b"PBS_ARRAY_ID", b"PBS_ARRAY_INDEX", b"PBS_ACCOUNT", b"PBS_JOBDIR"})
"""More of those, from PBS Pro. Outside a job they are the user's own: Torque has no such names."""


def submitter_variables(own: Environment, folder: bytes, host: str) -> Environment:
    variables = {b"PBS_O_" + name: own[name] for name in _PASSED_ON if name in own}
    return variables | {b"PBS_O_WORKDIR": folder, b"PBS_O_HOST": host.encode()}


def job_name(job: Job) -> str:
    return f"{job.spec.name}-{job.key.task}" if job.is_task else job.spec.name


def destination(job: Job, details: Details, stream: str) -> Destination:
    """Return where stream `o` or `e` goes, unless it is joined to the other."""
    output = (
        Output() if stream in details.keep else {"o": details.stdout, "e": details.stderr}[stream]
    )
    default_name = b"%b.%b%d" % (details.output_stem, stream.encode(), job.key.number)
    return Destination(output, default_name, b"-%d" % job.key.task if job.is_task else b"")


def thread_variables(job: Job) -> Environment:
    """Return PBS Pro's variables for how many threads the script's own chunk is meant for."""
    assert job.run is not None
    parts = _selected(job)
    threads = b"%d" % (parts[0].threads if parts else len(job.run.shares[0].slots))
    return {b"NCPUS": threads, b"OMP_NUM_THREADS": threads}


def _selected(job: Job) -> tuple[Selected, ...]:
    select = dict(job.resources).get("select")
    return parse_select(select) if select else ()


def _processes(job: Job) -> list[tuple[str, int]]:
    """Return nodes and how many lines of the node file each gets: by slot, or chunk by chunk."""
    assert job.run is not None
    parts, shares = _selected(job), job.run.shares
    if not parts:
        return [(share.node, len(share.slots)) for share in shares]
    if job.request.loose_chunks:
        placed = sorted((part, at) for at, share in enumerate(shares) for part in share.chunks)
        return [(shares[at].node, parts[part].processes) for part, at in placed]
    # The chunks have a node each, in their order, or all have the same one.
    counts = [part.processes for part in parts for _ in range(part.chunk.nodes)]
    return list(zip(cycle(share.node for share in shares), counts))


def layout(job: Job, details: Details, server: str) -> Layout:
    assert job.run is not None
    shares = job.run.shares
    variables = {
        b"ENVIRONMENT": b"BATCH",
        b"HOSTNAME": shares[0].node.encode(),
        b"PBS_ENVIRONMENT": b"PBS_BATCH",
        b"PBS_JOBCOOKIE": os.urandom(16).hex().upper().encode(),
        b"PBS_JOBID": job.id(server).encode(),
        b"PBS_JOBNAME": job_name(job).encode(),
        b"PBS_MOMPORT": b"0",
        b"PBS_NODENUM": b"0",
        b"PBS_NP": b"%d" % sum(len(share.slots) for share in shares),
        b"PBS_NUM_NODES": b"%d" % len(shares),
        b"PBS_NUM_PPN": b"%d" % len(shares[0].slots),
        b"PBS_O_QUEUE": job.spec.queue.encode(),
        b"PBS_QUEUE": job.spec.queue.encode(),
        b"PBS_SERVER": server.encode(),
        b"PBS_TASKNUM": b"1",
        b"PBS_VERSION": b"gridmill-" + __version__.encode(),
        b"PBS_VNODENUM": b"0",
        **gpu_variables(shares[0]),
    }
    if job.is_task:
        variables[b"PBS_ARRAYID"] = variables[b"PBS_ARRAY_INDEX"] = b"%d" % job.key.task
        variables[b"PBS_ARRAY_ID"] = format_id(JobKey(job.key.number), server, array=True).encode()
    if _selected(job):
        variables |= thread_variables(job)
    if walltime_seconds := job.request.walltime_seconds:
        variables[b"PBS_WALLTIME"] = b"%d" % walltime_seconds
    gpu_lines = "".join(f"{share.node}-gpu{gpu}\n" for share in shares for gpu in share.gpus)
    return Layout(
        variables,
        tuple(destination(job, details, stream) for stream in details.streams),
        host_file_variable=b"PBS_NODEFILE",
        host_file="".join(f"{node}\n" * count for node, count in _processes(job)).encode(),
        notice_prefix="=>> PBS: ",
        files={b"PBS_GPUFILE": gpu_lines.encode()} if gpu_lines else {},
    )
