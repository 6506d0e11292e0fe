"""What a Torque job finds around it: its `PBS_*` variables, node file and output files."""

import os

from gridmill import __version__
from gridmill.link.node import Destination, Layout
from gridmill.model.details import Details, Environment, Output
from gridmill.model.job import Job

_PASSED_ON = (b"HOME", b"LANG", b"LOGNAME", b"MAIL", b"PATH", b"SHELL", b"TZ")
JOB_VARIABLES = frozenset(
    {b"PBS_ARRAYID", b"PBS_WALLTIME", b"PBS_O_INITDIR", *(b"PBS_O_" + name for name in _PASSED_ON)}
)
"""Variables that only some jobs are given. The rest are set for all, over whatever they bring."""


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
    }
    if job.is_task:
        variables[b"PBS_ARRAYID"] = b"%d" % job.key.task
    if walltime_seconds := job.request.walltime_seconds:
        variables[b"PBS_WALLTIME"] = b"%d" % walltime_seconds
    if shares[0].gpus:
        variables[b"CUDA_VISIBLE_DEVICES"] = ",".join(map(str, shares[0].gpus)).encode()
    return Layout(
        variables,
        tuple(destination(job, details, stream) for stream in details.streams),
        host_file_variable=b"PBS_NODEFILE",
        host_file="".join(f"{share.node}\n" * len(share.slots) for share in shares).encode(),
        notice_prefix="=>> PBS: ",
    )
