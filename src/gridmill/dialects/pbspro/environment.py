"""What a PBS Pro job finds around it, where that differs from Torque's."""

from msgspec.structs import replace

from gridmill.dialects.pbspro.joboptions import INDEX_TAG
from gridmill.dialects.torque import environment as torque
from gridmill.link.node import Destination, Layout
from gridmill.model.details import Details
from gridmill.model.job import Job

_TAG = INDEX_TAG.encode()


def destination(job: Job, details: Details, stream: str) -> Destination:
    """A subjob's index ends a default name. In any other name it stands where the tag does."""
    plain = torque.destination(job, details, stream)
    if not (job.is_task or job.array):
        return plain
    index = b"%d" % job.key.task if job.is_task else _TAG
    output = replace(plain.output, path=plain.output.path.replace(_TAG, index))
    return Destination(output, b"%b.%b" % (plain.default_name, index), b"")


def layout(job: Job, details: Details, server: str, share: int) -> Layout:
    plain = torque.layout(job, details, server, share)
    variables = {b"PBS_JOBNAME": job.spec.name.encode(), **torque.thread_variables(job, share)}
    if job.spec.account:
        variables[b"PBS_ACCOUNT"] = job.spec.account.encode()
    return replace(
        plain,
        variables=plain.variables | variables,
        destinations=tuple(destination(job, details, stream) for stream in details.streams),
        places=plain.places | {b"PBS_JOBDIR": "folder"},
    )
