"""What a Torque job finds around it: its `PBS_*` variables, node file and output files."""

import os
from itertools import cycle
from signal import SIGHUP, SIGTERM

from gridmill import __version__
from gridmill.dialects.shares import host_variables
from gridmill.link.node import Destination, Layout, Place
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
_FOR_MPI: dict[bytes, Place] = {
    b"HYDRA_LAUNCHER_EXEC": "rsh",
    b"OMPI_MCA_plm_rsh_agent": "rsh",
    b"PRTE_MCA_plm_ssh_agent": "rsh",
}
"""Distributions build MPI without Torque's own library, and so it is told where and how."""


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


def thread_variables(job: Job, share: int) -> Environment:
    """Return PBS Pro's variables for how many threads a node's first chunk is meant for."""
    assert job.run is not None
    own = job.run.shares[share]
    part = next((part for node, part in _chunks(job) if node == own.node), None)
    threads = b"%d" % (part.threads if part else len(own.slots))
    return {b"NCPUS": threads, b"OMP_NUM_THREADS": threads}


def _selected(job: Job) -> tuple[Selected, ...]:
    select = dict(job.resources).get("select")
    return parse_select(select) if select else ()


def _processes(job: Job) -> list[tuple[str, int]]:
    """Return nodes and how many lines of the node file each gets: by slot, or chunk by chunk."""
    assert job.run is not None
    by_chunk = [(node, part.processes) for node, part in _chunks(job)]
    return by_chunk or [(share.node, len(share.slots)) for share in job.run.shares]


def _chunks(job: Job) -> list[tuple[str, Selected]]:
    """Return each chunk that `select` asked for, with its node."""
    assert job.run is not None
    parts, shares = _selected(job), job.run.shares
    if not parts:
        return []
    if job.request.loose_chunks:
        placed = sorted((part, at) for at, share in enumerate(shares) for part in share.chunks)
        return [(shares[at].node, parts[part]) for part, at in placed]
    # The chunks have a node each, in their order, or all have the same one.
    chunks = [part for part in parts for _ in range(part.chunk.nodes)]
    return list(zip(cycle(share.node for share in shares), chunks))


def _open_mpi_hosts(processes: list[tuple[str, int]]) -> bytes:
    """Given the node file, Open MPI would fill every core of a host that has a single line."""
    slots: dict[str, int] = {}
    for node, count in processes:
        slots[node] = slots.get(node, 0) + count
    return "".join(f"{node} slots={count}\n" for node, count in slots.items() if count).encode()


def layout(job: Job, details: Details, server: str, share: int) -> Layout:
    assert job.run is not None
    shares = job.run.shares
    variables = {
        b"ENVIRONMENT": b"BATCH",
        b"HYDRA_LAUNCHER": b"rsh",
        b"PBS_ENVIRONMENT": b"PBS_INTERACTIVE" if job.spec.interactive else b"PBS_BATCH",
        b"PBS_JOBCOOKIE": os.urandom(16).hex().upper().encode(),
        b"PBS_JOBID": job.id(server).encode(),
        b"PBS_JOBNAME": job_name(job).encode(),
        b"PBS_MOMPORT": b"0",
        b"PBS_NODENUM": b"%d" % share,
        b"PBS_NP": b"%d" % sum(len(share.slots) for share in shares),
        b"PBS_NUM_NODES": b"%d" % len(shares),
        b"PBS_NUM_PPN": b"%d" % len(shares[0].slots),
        b"PBS_O_QUEUE": job.spec.queue.encode(),
        b"PBS_QUEUE": job.spec.queue.encode(),
        b"PBS_SERVER": server.encode(),
        b"PBS_TASKNUM": b"1",
        b"PBS_VERSION": b"gridmill-" + __version__.encode(),
        b"PBS_VNODENUM": b"0",
        **host_variables(shares, share),
    }
    if job.is_task:
        variables[b"PBS_ARRAYID"] = variables[b"PBS_ARRAY_INDEX"] = b"%d" % job.key.task
        variables[b"PBS_ARRAY_ID"] = format_id(JobKey(job.key.number), server, array=True).encode()
    if _selected(job):
        variables |= thread_variables(job, share)
    if walltime_seconds := job.request.walltime_seconds:
        variables[b"PBS_WALLTIME"] = b"%d" % walltime_seconds
    processes = _processes(job)
    files = {b"OMPI_MCA_orte_default_hostfile": _open_mpi_hosts(processes)}
    gpu_lines = "".join(f"{share.node}-gpu{gpu}\n" for share in shares for gpu in share.gpus)
    return Layout(
        variables,
        tuple(destination(job, details, stream) for stream in details.streams),
        host_file_variable=b"PBS_NODEFILE",
        host_file="".join(f"{node}\n" * count for node, count in processes).encode(),
        notice_prefix="=>> PBS: ",
        places=_FOR_MPI,
        stop_signal=int(SIGHUP if job.spec.interactive else SIGTERM),
        files=files | ({b"PBS_GPUFILE": gpu_lines.encode()} if gpu_lines else {}),
    )
