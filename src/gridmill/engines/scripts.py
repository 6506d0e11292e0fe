"""A run's orders as the shell text that `wrapper.sh` reads.

Nothing of gridmill need be installed on an engine's nodes. What only such a node knows is a blank:
a shell variable's name between two NULs, which no user's text can hold. All else is quoted.
"""

import os
import re
import shlex
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from gridmill.engines.sandboxes import folder_in
from gridmill.link.home import Home
from gridmill.link.node import Payload, Place, Start
from gridmill.link.programs import USER_PATH
from gridmill.model.budget import Budget
from gridmill.model.details import Details, Environment, Staged
from gridmill.model.job import Job, Run, Share
from gridmill.model.limits import KIB
from gridmill.model.partition import allocation_of
from gridmill.model.text import to_bytes, to_text
from gridmill.node.command import SearchPath, command_for, command_line
from gridmill.node.identity import Account
from gridmill.node.userfiles import expanded

HOST = "\0host\0"
_SCRATCH = b"/\0scratch#/\0"
"""It has to look like the absolute path that it is."""
_STDOUT, _STDERR = b"\0outputs[0]\0", b"\0outputs[-1]\0"
_FROM_PLACEMENT = {
    **dict.fromkeys([b"NHOSTS", b"NQUEUES", b"PBS_NUM_NODES"], b"\0#hosts[@]\0"),
    b"PBS_NUM_PPN": b"\0slots[0]\0",
}
_ULIMITS = {
    "CORE": (b"c", KIB),
    "CPU": (b"t", 1),
    "DATA": (b"d", KIB),
    "FSIZE": (b"f", KIB),
    "STACK": (b"s", KIB),
}
_ENGINES_OWN = re.compile(rb"SLURM_.*|SLURMD_.*|CUDA_VISIBLE_DEVICES|GRIDMILL_RUN", re.DOTALL)
_EXPORTABLE = re.compile(rb"(?!BASH|(?:E?UID|PPID|SHELLOPTS)$)[A-Za-z_]\w*")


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
        shares = (Share(HOST, tuple(range(job.request.slots)), chunks=(0,) * wanted.pieces),)
    return replace(job, run=Run(0.0, shares), run_count=job.run_count + 1)


def shared_script(setting: Setting) -> bytes:
    """Variables are exported, since on a command line other users could read them.

    One may have the name of one of the wrapper's arrays, or of bash's own, and so is unset first.
    """
    assignments = _assignments(setting.environment, exportable=True)
    names = (each.partition(b"=")[0] for each in assignments)
    body = [_line(b"unset", b"-v", *names), _line(b"export", *assignments) + b' "$@"']
    return _function(b"adopt", body) + b" 2>/dev/null\n"


def run_script(job: Job, position: int, start: Start, setting: Setting) -> bytes:
    layout, payload, account = start.layout, setting.payload, setting.account
    own = {name: _FROM_PLACEMENT.get(name, value) for name, value in layout.variables.items()}
    for name in (b"HYDRA_LAUNCHER", b"HYDRA_ENV"):
        own.pop(name, None)  # Like the place `rsh`, these lead MPI to our own nodes.
    own |= {b"TMPDIR": _SCRATCH, b"GRIDMILL_HOME": bytes(setting.home.path)}
    if start.shell and b"SHELL" not in payload.environment:
        own[b"SHELL"] = start.shell
    if layout.host_file_variable:
        own[layout.host_file_variable] = b"\0host_file\0"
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
    odd = _assignments(known, exportable=False)
    program, details = command.arguments[0], setting.details
    prepare = [
        _line(b"mkdir", b"-p", sandbox + b"/work", sandbox + b"/tmp") if start.sandbox else b"",
        _host_file(job, start),
        b"umask %o" % payload.umask,
        *_outputs(start, account, known),
        *(_seldom(b"stage_in", *_ends(each, account, known)[::-1]) for each in details.stage_in),
        _seldom(b":") if details.stage_out else b"",  # The job might remove its bundle.
        _entering(folder, is_home=not payload.start_folder),
        b"exec 5<<<%b" % _word(command.stdin)
        if command.stdin
        else b"exec 5<%b || %b" % (_word(stdin), _failing(b"read", stdin, b"peruse", stdin)),
        b"PATH=%b type -P -- %b >/dev/null || %b"
        % (_word(known[b"PATH"]), _word(program), _failing(b"run", program, b"exec", program)),
    ]
    become_job = [
        *_ulimits(start.budget),
        _line(b"set", b"--", *([b"/usr/bin/env", b"--", *odd] if odd else []), *command.arguments),
        _line(b"adopt", *_assignments(own, exportable=True)),
        b'exec "$@" <&5 >&3 2>&4 3>&- 4>&- 5<&- 6>&-',
    ]
    conclude = [_seldom(b"stage_out", *_ends(each, account, known)) for each in details.stage_out]
    conclude += map(_removal, layout.transient)
    settings = {
        b"notice_prefix": _word(layout.notice_prefix.encode()),
        b"appends": b"%d" % start.append,
        b"walltime_seconds": b"%d" % (start.walltime_seconds or 0),
        b"warning_seconds": b"%d" % start.warning_seconds,
        b"cpu_seconds": b"%d" % (start.budget.cpu.amount if start.budget.cpu else 0),
        b"grace_seconds": b"%d" % start.grace_seconds,
        b"overtime_seconds": b"%d" % start.overtime_seconds,
        b"stop_signal": b"%d" % layout.stop_signal,
    }
    lines = [b"%b=%b" % item for item in settings.items()]
    lines += [*prepare, _function(b"become_job", become_job), _function(b"conclude", conclude)]
    return b"\n".join([*lines, _line(b".", setting.path(b"shared")), b""])


def _ulimits(budget: Budget) -> list[bytes]:
    lines = []
    for resource, soft, hard in budget.rlimits:
        option, unit = _ULIMITS[resource]
        for kind, amount in ((b"S", soft), (b"H", hard)):
            if amount is not None:
                lines.append(b"ulimit -%b%b %d 2>/dev/null" % (kind, option, -(-amount // unit)))
    return lines


def _host_file(job: Job, start: Start) -> bytes:
    match start.layout.host_file_variable:
        case b"":
            return b""
        case b"PE_HOSTFILE":
            return _seldom(b"list_hosts", job.spec.queue.encode())
        case _ if job.request.slots == 1 == start.layout.host_file.count(b"\n"):
            return b'echo "$host" >"$host_file"'
        case _:
            lines = start.layout.host_file.count(b"\n")
            return _seldom(b"list_slots", b"%d" % lines, b"%d" % job.request.slots)


def _outputs(start: Start, account: Account, variables: Environment) -> Iterator[bytes]:
    """Stderr comes first, so that it can say what is wrong with stdout."""
    destinations = start.layout.destinations
    for descriptor, each in zip((b"4", b"3"), reversed(destinations), strict=False):
        path = expanded(
            each.output.path, each.output.folder or account.home, account.home, variables
        )
        yield _line(b"open_output", descriptor, path, each.default_name, each.suffix)
    if len(destinations) == 1:
        yield b"exec 3>&4"


def _ends(staged: Staged, account: Account, variables: Environment) -> list[bytes]:
    paths = (staged.on_node, staged.elsewhere.path)
    return [expanded(path, account.home, account.home, variables) for path in paths]


def _entering(folder: bytes, *, is_home: bool) -> bytes:
    otherwise = _failing(b"enter", folder, b"cd", folder)
    if is_home:
        otherwise = _seldom(b"tell", b"no home directory %b; starting in /" % folder)
    return b"cd %b || %b" % (_word(folder), otherwise)


def _removal(position: int) -> bytes:
    return b'((status)) || [[ ! -f ${outputs[%d]} ]] || rm -- "${outputs[%d]}"' % ((position,) * 2)


def _failing(verb: bytes, path: bytes, *proof: bytes) -> bytes:
    return _seldom(b"fail", b"launch_failed", b"%b %b" % (verb, path), *proof)


def _assignments(variables: Environment, *, exportable: bool) -> list[bytes]:
    return [
        b"%b=%b" % (name, value)
        for name, value in variables.items()
        if bool(_EXPORTABLE.fullmatch(name)) == exportable and not _ENGINES_OWN.fullmatch(name)
    ]


def _function(name: bytes, body: Iterable[bytes]) -> bytes:
    return b"\n".join([b"%b() { :" % name, *body, b"}"])


def _seldom(*words: bytes) -> bytes:
    return _line(b"seldom", *words)


def _line(*words: bytes) -> bytes:
    return b" ".join(map(_word, words))


def _word(text: bytes) -> bytes:
    """A blank that a path's limit has cut in two is no blank."""
    parts = text.split(b"\0")
    return b"".join(
        b'"${%b}"' % part
        if at % 2 and at < len(parts) - 1
        else to_bytes(shlex.quote(to_text(part)))
        for at, part in enumerate(parts)
    )
