"""Checking what a JDL asks to have done, the same at the broker and at the site."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import NoReturn

from msgspec import msgpack

from gridmill.model import limits
from gridmill.model.attempt import FILE_NAME, Cores, Work
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.resources import Resources
from gridmill.model.text import quoted

_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=", re.ASCII)


def check(work: Work) -> None:
    """Refuse what no site would run."""
    limits.enforce(len(msgpack.encode(work)), limits.WORK_BYTES, "bytes of names and text in a job")
    limits.enforce(len(work.inputs), limits.SANDBOX_FILES, "files in an InputSandbox")
    size = sum(abs(file.size) for file in work.inputs)
    limits.enforce(size, limits.SANDBOX_BYTES, "bytes in an InputSandbox")
    programs = [each for each in (work.program, work.prologue, work.epilogue) if each]
    texts = [work.stdin, work.stdout, work.stderr, *work.environment, *work.outputs]
    if "\0" in "".join([*texts, *(each.path + each.arguments for each in programs)]):
        _refuse("a name, argument or variable holds a NUL character")
    _check_names(file.name for file in work.inputs)
    for path in work.outputs:
        if not path or path.startswith("/") or ".." in path.split("/"):
            _refuse(f"OutputSandbox: {quoted(path)} is not within the job's folder")
    for assignment in work.environment:
        if not _ASSIGNMENT.match(assignment):
            _refuse(f"Environment: {quoted(assignment)} is not NAME=value")
    resources_for(work.cores)


def resources_for(cores: Cores) -> Resources:
    """Slots go anywhere, unless the JDL says how many hosts or how many on each."""
    total, per_host, hosts = cores.total, cores.per_host, cores.hosts
    if min(total, per_host, hosts) < 0 or 0 < total < hosts:
        _refuse("CpuNumber must be at least HostNumber, and neither negative")
    if cores.whole_nodes:
        hosts = hosts or (-(-total // per_host) if total and per_host else 1)
        per_host = per_host or -(-total // hosts) or 1
        return (("naccesspolicy", "singlejob"), ("nodes", f"{hosts}:ppn={per_host}"))
    if hosts:
        least, fuller = divmod(total or hosts * (per_host or 1), hosts)
        parts = [(fuller, least + 1), (hosts - fuller, least)]
    elif per_host:
        full, rest = divmod(total or per_host, per_host)
        parts = [(full, per_host), (1, rest)]
    else:
        return (("procs", str(total)),) if total > 1 else ()
    return (("nodes", "+".join(f"{count}:ppn={each}" for count, each in parts if count and each)),)


def _check_names(names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if not FILE_NAME.match(name):
            _refuse(f"InputSandbox: {quoted(name)} is not a plain file name")
        if count > 1:
            _refuse(f"InputSandbox: two files are called {quoted(name)}")


def _refuse(reason: str) -> NoReturn:
    raise RefusedError(Fault.BAD_VALUE, reason)
