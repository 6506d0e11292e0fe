"""What a Grid Engine job finds around it: its variables, host file and output files."""

import re
from signal import SIGKILL, SIGUSR2

from gridmill.dialects.shares import host_variables
from gridmill.link import locate
from gridmill.link.node import Destination, Layout, Place
from gridmill.model.details import Details, Environment, Output, StartMode
from gridmill.model.job import Job

ARCHITECTURE = locate.architecture()
_PASSED_ON = (b"HOME", b"LOGNAME", b"MAIL", b"PATH", b"SHELL", b"TZ")
JOB_VARIABLES = frozenset({b"PE", b"PE_HOSTFILE", *(b"SGE_O_" + name for name in _PASSED_ON)})
"""Variables that only some jobs are given. The rest are set for all, over whatever they bring."""
_PLACES: dict[bytes, Place] = {
    b"SGE_BINARY_PATH": "commands",
    b"SGE_CWD_PATH": "folder",
    b"SGE_JOB_SPOOL_DIR": "spool",
    b"SGE_ROOT": "installation",
    b"SGE_STDERR_PATH": "stderr",
    b"SGE_STDIN_PATH": "stdin",
    b"SGE_STDOUT_PATH": "stdout",
    b"TMP": "scratch",
}
_TASK_VARIABLES = (b"SGE_TASK_ID", b"SGE_TASK_FIRST", b"SGE_TASK_LAST", b"SGE_TASK_STEPSIZE")
_UNDEFINED = b"undefined"
# Unlike a shell's variables, these end where their names do: `$JOB_NAME_$JOB_ID` works.
_PSEUDO_VARIABLE = re.compile(rb"\$(\{)?(JOB_ID|JOB_NAME|TASK_ID|HOSTNAME|USER)(?(1)\})")


def submitter_variables(own: Environment, folder: bytes, host: str) -> Environment:
    variables = {b"SGE_O_" + name: own[name] for name in _PASSED_ON if name in own}
    return variables | {b"SGE_O_WORKDIR": folder, b"SGE_O_HOST": host.encode()}


def layout(job: Job, details: Details, server: str, share: int) -> Layout:
    assert job.run is not None
    spec, shares = job.spec, job.run.shares
    name, architecture = spec.name.encode(), ARCHITECTURE.encode()
    variables = {
        b"ARC": architecture,
        b"ENVIRONMENT": b"BATCH",
        b"JOB_ID": b"%d" % job.key.number,
        b"JOB_NAME": name,
        b"NHOSTS": b"%d" % len(shares),
        b"NQUEUES": b"%d" % len(shares),
        b"NSLOTS": b"%d" % sum(len(share.slots) for share in shares),
        b"QUEUE": spec.queue.encode(),
        b"REQNAME": name,
        b"REQUEST": name,
        b"RESTARTED": b"%d" % (job.run_count > 1),
        b"SGE_ACCOUNT": spec.account.encode() or b"sge",
        b"SGE_ARCH": architecture,
        b"SGE_CELL": b"default",
        **_task_variables(job, details),
        **host_variables(shares, share),
    }
    places = dict(_PLACES)
    if details.start_mode in (StartMode.COMMAND, StartMode.PROGRAM):
        variables[b"JOB_SCRIPT"] = details.arguments[0] if details.arguments else name
    else:
        places[b"JOB_SCRIPT"] = "script"
    if spec.environment:
        variables[b"PE"] = spec.environment.encode()
    lines = (f"{s.node} {len(s.slots)} {spec.queue}@{s.node} UNDEFINED\n" for s in shares)
    return Layout(
        variables,
        tuple(_destination(job, details, stream, server) for stream in details.streams),
        host_file_variable=b"PE_HOSTFILE" if spec.environment else b"",
        host_file="".join(lines).encode(),
        notice_prefix="gridmill: ",
        places=places,
        stdin=_filled_in(details.stdin, job),
        appends=True,
        stop_signal=int(SIGUSR2 if spec.notify else SIGKILL),
    )


def _task_variables(job: Job, details: Details) -> Environment:
    if not job.is_task:
        return dict.fromkeys(_TASK_VARIABLES, _UNDEFINED)
    numbers = (job.key.task, *(details.task_range or ()))
    values = (*(b"%d" % number for number in numbers), *[_UNDEFINED] * 3)
    return dict(zip(_TASK_VARIABLES, values, strict=False))


def _destination(job: Job, details: Details, stream: str, server: str) -> Destination:
    """All of an array's tasks share a file that is named, unless its name holds `$TASK_ID`."""
    named = details.stdout if stream == "o" else details.stderr
    default_name = b"%b.%b%d" % (details.output_stem, stream.encode(), job.key.number)
    output = Output(
        named.folder or details.start_folder,
        _filled_in(named.path, job),
        named.host or job.spec.submit_host or server,
    )
    return Destination(output, default_name + (b".%d" % job.key.task if job.is_task else b""), b"")


def _filled_in(path: bytes, job: Job) -> bytes:
    """`$HOME` is left to whichever host opens the file."""
    if b"$" not in path:
        return path
    assert job.run is not None
    values = {
        b"JOB_ID": b"%d" % job.key.number,
        b"JOB_NAME": job.spec.name.encode(),
        b"TASK_ID": b"%d" % max(job.key.task, 0),
        b"HOSTNAME": job.run.shares[0].node.encode(),
        b"USER": job.owner.name.encode(),
    }
    return _PSEUDO_VARIABLE.sub(lambda found: values[found[2]], path)
