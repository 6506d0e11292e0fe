"""A run's orders, as `wrapper.pl` reads them: named lists of words, each after its length.

Nothing of gridmill need be installed on an engine's nodes. What only such a node knows is a blank:
here a name between two NULs, which no user's text can hold; there a field of `sprintf`, for which
every word is a format. No word is ever read as code. A list without words is left out.
"""

import os
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from gridmill.engines.sandboxes import folder_in
from gridmill.link.home import Home
from gridmill.link.node import Destination, Payload, Place, Start
from gridmill.link.programs import USER_PATH
from gridmill.model.budget import Budget
from gridmill.model.chunks import parse_select
from gridmill.model.details import Details, Environment, Staged
from gridmill.model.job import Job, Run, Share
from gridmill.model.partition import allocation_of
from gridmill.node.command import SearchPath, command_for, command_line
from gridmill.node.identity import Account
from gridmill.node.userfiles import expanded

HOST = "\0host\0"
_SCRATCH = b"/\0scratch\0"
"""It has to look like the absolute path that it is."""
_STDOUT, _STDERR = b"\0stdout\0", b"\0stderr\0"
_FROM_PLACEMENT = {
    **dict.fromkeys([b"NHOSTS", b"NQUEUES", b"PBS_NUM_NODES"], b"\0host_count\0"),
    b"PBS_NUM_PPN": b"\0slots\0",
}
_BLANKS = (HOST.encode(), b"\0host_count\0", b"\0slots\0", _SCRATCH, _STDOUT, _STDERR)
"""In the order of the wrapper's `words`."""
_FIELDS = {
    b"%": b"%%",
    **{blank: b"%%%d$s" % at for at, blank in enumerate(_BLANKS, 1)},
    b"\0": b"",
}
_FIELD = re.compile(b"|".join(_FIELDS))
_ENGINES_OWN = re.compile(rb"SLURMD?_|(CUDA_VISIBLE_DEVICES|GRIDMILL_RUN)\Z")


class Setting(NamedTuple):
    """What those runs of a bundle have in common that have the same `Details`."""

    folder: bytes
    first_position: int
    payload: Payload
    details: Details
    account: Account
    home: Home

    def path(self, name: bytes) -> bytes:
        return b"%b/%d.%b" % (self.folder, self.first_position, name)

    @property
    def environment(self) -> Environment:
        path = b"%b:%b" % (bytes(self.home.commands), USER_PATH.encode())
        return {**self.account.variables, b"PATH": path, **self.payload.environment}


def as_running(job: Job) -> Job:
    """Return the job as it will be, with a blank for its hosts, for its dialect to lay out."""
    wanted = allocation_of(job.request)
    if wanted.are_apart:
        shares = (Share(HOST, tuple(range(wanted.slots))),) * wanted.pieces
    else:
        parts = enumerate(job.request.loose_chunks)
        kinds = tuple(kind for kind, chunk in parts for _ in range(chunk.nodes))
        shares = (Share(HOST, tuple(range(job.request.slots)), chunks=kinds),)
    return replace(job, run=Run(0.0, shares), run_count=job.run_count + 1)


def shared_variables(setting: Setting) -> bytes:
    return _packed(_assignments(setting.environment))


def orders_for(job: Job, position: int, start: Start, setting: Setting) -> bytes:
    layout, payload, account = start.layout, setting.payload, setting.account
    own = {name: _FROM_PLACEMENT.get(name, value) for name, value in layout.variables.items()}
    for name in (b"HYDRA_LAUNCHER", b"HYDRA_ENV"):
        own.pop(name, None)  # Like the place `rsh`, these lead MPI to our own nodes.
    own |= {b"TMPDIR": _SCRATCH, b"GRIDMILL_HOME": bytes(setting.home.path)}
    if start.shell and b"SHELL" not in payload.environment:
        own[b"SHELL"] = start.shell
    host_file = b"%b/%d.hosts" % (setting.folder, position)
    if layout.host_file_variable:
        own[layout.host_file_variable] = host_file
    if start.sandbox:
        own[b"GRIDMILL_SANDBOX"] = sandbox = folder_in(setting.folder, position)
    known = setting.environment | own
    folder = payload.start_folder or account.home
    stdin = expanded(layout.stdin or os.devnull.encode(), folder, account.home, known)
    places: dict[Place, bytes] = {
        "commands": bytes(setting.home.commands),
        "folder": folder,
        "installation": bytes(setting.home.path),
        "scratch": _SCRATCH,
        "script": setting.path(b"script"),
        "spool": setting.folder,
        "stdin": stdin,
        "stdout": _STDOUT,
        "stderr": _STDERR,
    }
    own |= {name: places[place] for name, place in layout.places.items() if place in places}
    shell = payload.shell or start.shell or account.shell
    search = SearchPath(payload.environment.get(b"PATH"), places["commands"])
    direct = command_line(start.start_mode, payload, places["script"], shell)
    command = command_for(direct, shell, search if start.login_shell else None, stdin)
    *stdout, stderr = (_output(each, account, known) for each in layout.destinations)
    numbers = {
        b"umask": payload.umask,
        b"walltime_seconds": start.walltime_seconds or 0,
        b"warning_seconds": start.warning_seconds,
        b"cpu_seconds": start.budget.cpu.amount if start.budget.cpu else 0,
        b"grace_seconds": start.grace_seconds,
        b"overtime_seconds": start.overtime_seconds,
        b"stop_signal": layout.stop_signal,
    }
    orders: dict[bytes, Iterable[bytes]] = {
        **{name: [b"%d" % number] for name, number in numbers.items()},
        b"appends": [b""] * start.append,
        b"is_home": [b""] * (not payload.start_folder),
        b"host_file": [host_file, *_on_one_host(start)] if layout.host_file_variable else [],
        b"host_lines": _host_lines(job, start),
        b"notice_prefix": [layout.notice_prefix.encode()],
        b"folders": [sandbox, sandbox + b"/work", sandbox + b"/tmp"] if start.sandbox else [],
        b"stdout": stdout[0] if stdout else [],
        b"stderr": stderr,
        b"stage_in": _ends(setting.details.stage_in, account, known),
        b"folder": [folder],
        b"stdin": [stdin] if layout.stdin else [],
        b"input": filter(None, [command.stdin]),
        b"rlimits": _prlimit_options(start.budget),
        b"shared": [setting.path(b"shared")],
        b"variables": _assignments(own),
        b"command": command.arguments,
        b"stage_out": _ends(setting.details.stage_out, account, known),
        b"transient": [(b"stdout", b"stderr")[each] for each in layout.transient],
    }
    lists = {name: _packed(map(_as_format, words)) for name, words in orders.items()}
    return _packed(part for named in lists.items() if named[1] for part in named)


def _prlimit_options(budget: Budget) -> Iterator[bytes]:
    """A hard limit cannot be set below the soft one, so that comes first."""
    for resource, soft, hard in budget.rlimits:
        lower = min((each for each in (soft, hard) if each is not None), default=None)
        for form, amount in ((b"--%b=%d:", lower), (b"--%b=:%d", hard)):
            if amount is not None:
                yield form % (resource.lower().encode(), amount)


def _on_one_host(start: Start) -> list[bytes]:
    """Return the host file's line, and how many times it is there."""
    lines = start.layout.host_file
    return [lines[: lines.find(b"\n") + 1], b"%d" % lines.count(b"\n")]


def _host_lines(job: Job, start: Start) -> list[bytes]:
    """Return the queue, if the lines name it; a piece's slots; and counts of pieces and lines."""
    layout, wanted = start.layout, allocation_of(job.request)
    queue = job.spec.queue.encode() if layout.host_file_variable == b"PE_HOSTFILE" else b""
    numbers = [wanted.pieces, wanted.slots]
    if select := dict(job.resources).get("select"):
        numbers = [n for part in parse_select(select) for n in (part.chunk.nodes, part.processes)]
    return [queue, *(b"%d" % number for number in (wanted.slots, *numbers))]


def _output(destination: Destination, account: Account, variables: Environment) -> list[bytes]:
    """Return its path as given; and what is written if that is a folder, or else a file."""
    output = destination.output
    path = expanded(output.path, output.folder or account.home, account.home, variables)
    inside = os.path.join(path, destination.default_name) + destination.suffix
    return [path, inside, inside if path.endswith(b"/") else path + destination.suffix]


def _ends(staged: Iterable[Staged], account: Account, variables: Environment) -> list[bytes]:
    paths = (path for each in staged for path in (each.on_node, each.elsewhere.path))
    return [expanded(path, account.home, account.home, variables) for path in paths]


def _assignments(variables: Environment) -> list[bytes]:
    """Return each name, followed by its value."""
    return [part for item in variables.items() if not _ENGINES_OWN.match(item[0]) for part in item]


def _as_format(word: bytes) -> bytes:
    return _FIELD.sub(_field_for, word) if b"\0" in word or b"%" in word else word


def _field_for(found: re.Match[bytes]) -> bytes:
    return _FIELDS[found[0]]


def _packed(words: Iterable[bytes]) -> bytes:
    return b"".join([len(word).to_bytes(4) + word for word in words])
