"""The options that describe a job, for `qsub`, its directives, `qalter` and the Python API."""

import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping

from msgspec.structs import replace

from gridmill.dialects.circumstances import Circumstances
from gridmill.dialects.script import words_of
from gridmill.dialects.syntax import Option
from gridmill.dialects.torque import values
from gridmill.dialects.torque.command import queue_in
from gridmill.dialects.torque.depend import add_dependency
from gridmill.dialects.torque.environment import JOB_VARIABLES, PRO_JOB_VARIABLES
from gridmill.dialects.values import (
    check_mail,
    parse_addresses,
    parse_folder,
    parse_label,
    parse_output,
    parse_path,
    parse_time,
    parse_variables,
    refuse,
    value_of_option,
)
from gridmill.model import limits
from gridmill.model.details import Output, Staged
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.ids import names_host
from gridmill.model.resources import STORED_ONLY, merged
from gridmill.model.text import quoted, to_bytes
from gridmill.model.units import parse_boolean, parse_integer
from gridmill.scheduler.state import countables
from gridmill.server.draft import Draft

_PRIORITIES = (-1024, 1023)
_LONGEST_KILL_DELAY_SECONDS = 24 * 3600
_LARGEST_UMASK = 0o777
_STAGED = re.compile(rb"(.+?)@([\w.-]{1,255}):(.+)", re.DOTALL)


Apply = Callable[[Draft, str, Circumstances], None]
OPTIONS: dict[str, Option] = {}
APPLIERS: dict[str, Apply] = {}


def apply(
    draft: Draft,
    options: Iterable[tuple[str, str]],
    given: Circumstances,
    appliers: Mapping[str, Apply] = APPLIERS,
) -> None:
    for letter, value in options:
        with value_of_option(value, f"illegal -{letter} value"):
            appliers[letter](draft, value, given)


def idle_options(draft: Draft) -> Iterator[str]:
    """Yield notices about options that need another, which this job lacks."""
    asked = dict(draft.spec.resources)
    if "pack" in asked.get("place", "") and asked.keys() & {"nodes", "procs"}:
        yield "-l place=pack has no effect on nodes or procs, only on select"
    if "free" in asked.get("place", "") and "nodes" in asked:
        yield "-l place=free has no effect on nodes, only on select"
    if draft.running_limit and not draft.indices:
        yield "-W max_run_subjobs has no effect on a job that is not an array"


def _option(letters: str, value: str, text: str) -> Callable[[Apply], Apply]:
    def register(applier: Apply) -> Apply:
        for letter in letters:
            OPTIONS[letter] = Option(letter, value, text)
            APPLIERS[letter] = applier
        return applier

    return register


def _set(draft: Draft, **fields: object) -> None:
    draft.spec = replace(draft.spec, **fields)


def _set_detail(draft: Draft, **fields: object) -> None:
    draft.details = replace(draft.details, **fields)


def _output(draft: Draft, value: str, given: Circumstances) -> Output:
    parse_path(value)
    return parse_output(value, given.folder, given.file_host, draft.notices)


@_option("a", "TIME", "start no earlier than [[[[CC]YY]MM]DD]hhmm[.SS]")
def _start_time(draft: Draft, value: str, given: Circumstances) -> None:
    _set(draft, start_after=parse_time(value, time.time(), given.zone))


@_option("A", "ACCOUNT", "the account to charge")
def _account(draft: Draft, value: str, _: Circumstances) -> None:
    _set(draft, account=parse_label(value))


@_option("d", "DIR", "where the job starts, instead of the home directory")
def _start_folder(draft: Draft, value: str, given: Circumstances) -> None:
    _set_detail(draft, start_folder=parse_folder(value, given.folder))
    draft.environment[b"PBS_O_INITDIR"] = draft.details.start_folder


@_option("e", "PATH", "the file or folder for stderr, instead of NAME.eNUMBER")
def _stderr(draft: Draft, value: str, given: Circumstances) -> None:
    _set_detail(draft, stderr=_output(draft, value, given))


@_option("F", "ARGUMENTS", "arguments for the script, split as a shell would")
def _arguments(draft: Draft, value: str, _: Circumstances) -> None:
    limits.enforce(len(to_bytes(value)), limits.ARGUMENT_BYTES, "bytes of arguments")
    _set_detail(draft, arguments=tuple(map(to_bytes, words_of(value, comments=False))))


@_option("h", "", "hold the job until qrls")
def _hold(draft: Draft, _value: str, _: Circumstances) -> None:
    draft.holds = "u"


@_option("I", "", "run a shell that has this terminal; of a script, only the directives count")
def _interactive(draft: Draft, _value: str, _: Circumstances) -> None:
    _set(draft, interactive=True)


@_option("j", "oe|eo|n", "join both streams into the stdout file (oe) or the stderr file (eo)")
def _join(draft: Draft, value: str, _: Circumstances) -> None:
    if value.lower() not in ("oe", "eo", "n"):
        refuse(value, "oe, eo or n")
    _set_detail(draft, join=value.lower())


@_option("k", "o|e|oe|n", "put these streams in the home directory, under their default names")
def _keep(draft: Draft, value: str, _: Circumstances) -> None:
    if value.lower() not in ("o", "e", "oe", "eo", "n"):
        refuse(value, "o, e, oe, eo or n")
    _set_detail(draft, keep=value.lower())


@_option("K", "SECONDS", "the delay from SIGTERM to SIGKILL when the job is ended")
def _kill_delay(draft: Draft, value: str, _: Circumstances) -> None:
    _set(draft, kill_delay_seconds=parse_integer(value, 0, _LONGEST_KILL_DELAY_SECONDS))


@_option("l", "NAME=VALUE,...", "resources, such as nodes=1:ppn=4,mem=8gb,walltime=1:00:00")
def _resources(draft: Draft, value: str, given: Circumstances) -> None:
    asked = values.parse_resources(value, countables(given.site.settings))
    if ("naccesspolicy", "singleuser") in asked:
        draft.notices.append("-l naccesspolicy=singleuser has no effect; singlejob shares no node")
    draft.notices += [f"-l {name} has no effect" for name, _value in asked if name in STORED_ONLY]
    _set(draft, resources=merged(draft.spec.resources, asked))


@_option("m", "n|[abef]", "when to send mail: on abort, begin, end, failure")
def _mail_points(draft: Draft, value: str, given: Circumstances) -> None:
    if not re.fullmatch("[np]|[abef]{1,4}", value):
        refuse(value, "n, p, or some of a, b, e and f")
    if value not in "np":
        check_mail("m", given.site, draft.notices)
    _set(draft, mail_points=value)


@_option("M", "ADDRESS,...", "whom to send mail, instead of the owner")
def _mail_users(draft: Draft, value: str, given: Circumstances) -> None:
    _set(draft, mail_users=parse_addresses(value, given.site, draft.notices))


@_option("nE", "", "share the job's nodes with no other job")
def _exclusive(draft: Draft, _value: str, given: Circumstances) -> None:
    _resources(draft, "naccesspolicy=singlejob", given)


@_option("N", "NAME", "the job's name, instead of the script's")
def _name(draft: Draft, value: str, _: Circumstances) -> None:
    name = parse_label(value.removeprefix("="))  # PSI/J writes -N="name".
    if not name or " " in name:
        refuse(value, "a name: one word, with no blanks")
    _set(draft, name=name)


@_option("o", "PATH", "the file or folder for stdout, instead of NAME.oNUMBER")
def _stdout(draft: Draft, value: str, given: Circumstances) -> None:
    _set_detail(draft, stdout=_output(draft, value, given))


@_option("p", "PRIORITY", "from -1024 to 1023; higher runs sooner")
def _priority(draft: Draft, value: str, _: Circumstances) -> None:
    _set(draft, priority=parse_integer(value, *_PRIORITIES))


@_option("P", "PROJECT", "the job's project")
def _project(draft: Draft, value: str, _: Circumstances) -> None:
    _set(draft, project=parse_label(value))


@_option("q", "QUEUE", "the queue, instead of the default one")
def _queue(draft: Draft, value: str, given: Circumstances) -> None:
    _set(draft, queue=queue_in(parse_label(value), given.server))


@_option("r", "y|n", "whether the job may be run again, by qrerun or after a reboot")
def _rerunnable(draft: Draft, value: str, _: Circumstances) -> None:
    _set(draft, rerunnable=parse_boolean(value))


@_option("S", "SHELL", "the shell, instead of the login shell; a #! line still counts")
def _shell(draft: Draft, value: str, given: Circumstances) -> None:
    choices = [entry.strip().partition("@") for entry in value.split(",")]
    for_here = [path for path, _, host in choices if host and names_host(host, given.server)]
    for_anywhere = [path for path, _, host in choices if not host]
    if shells := for_here or for_anywhere:
        _set_detail(draft, shell=parse_path(shells[0]))
    else:
        draft.notices.append("-S has no effect: it names only other hosts")


@_option("t", "RANGE[%N]", "an array, such as 0-99, 1,5,10-20 or 0-99:2; at most N run at once")
def _array(draft: Draft, value: str, _: Circumstances) -> None:
    draft.indices, running_limit = values.parse_array(value)
    draft.running_limit = running_limit or 0
    if draft.indices is None:
        raise RefusedError(Fault.BAD_ARRAY, f"{quoted(value)} has no range before the %")


@_option("u", "USER", "the job's owner, who can only be the caller")
def _user(_draft: Draft, value: str, given: Circumstances) -> None:
    if values.parse_users(value) != {given.user}:
        raise RefusedError(Fault.BAD_USER, f"{given.user} cannot run a job as {quoted(value)}")


@_option("v", "NAME[=VALUE],...", "variables for the job; quote a value that holds commas")
def _variables(draft: Draft, value: str, given: Circumstances) -> None:
    draft.environment |= parse_variables(value, given.environment)


@_option("V", "", "pass on the whole environment")
def _all_variables(draft: Draft, _value: str, given: Circumstances) -> None:
    # When a job submits another, its own identity must not be passed on.
    own = JOB_VARIABLES | PRO_JOB_VARIABLES if b"PBS_JOBID" in given.environment else JOB_VARIABLES
    inherited = {name: each for name, each in given.environment.items() if name not in own}
    draft.environment = inherited | draft.environment


@_option("w", "DIR", "the value of PBS_O_WORKDIR, instead of the current directory")
def _work_folder(draft: Draft, value: str, given: Circumstances) -> None:
    _set_detail(draft, submit_folder=parse_folder(value, given.folder))
    draft.environment[b"PBS_O_WORKDIR"] = draft.details.submit_folder


@_option(
    "W",
    "NAME=VALUE,...",
    "depend=TYPE:ID[:ID...][,TYPE:...], group_list=GROUP, umask=MASK, "
    "stagein=PATH@HOST:PATH[,...], stageout=PATH@HOST:PATH[,...]",
)
def _attributes(draft: Draft, value: str, given: Circumstances) -> None:
    name = ""
    for item in filter(None, map(str.strip, value.split(","))):
        # A piece with no `=` goes on with the attribute before it: depend=afterok:1,afterany:2.
        if "=" in item or not name:
            name, _, item = item.partition("=")  # noqa: PLW2901
        match name.lower():
            case "depend":
                add_dependency(draft, item.strip("'\""), given.server)
            case "group_list":
                draft.group = parse_label(item.partition("@")[0])
            case "umask":
                _set_detail(draft, umask=_umask(item))
            case "stagein":
                _set_detail(draft, stage_in=_staged(draft.details.stage_in, item, given))
            case "stageout":
                _set_detail(draft, stage_out=_staged(draft.details.stage_out, item, given))
            case "interactive":
                _set(draft, interactive=parse_boolean(item))
            case "x":
                draft.notices.append("-W x= has no effect")
            case _:
                refuse(name, "supported; depend, group_list, stagein, stageout and umask are")


def _staged(earlier: tuple[Staged, ...], item: str, given: Circumstances) -> tuple[Staged, ...]:
    """Add `ON_NODE@HOST:ELSEWHERE`. As in Torque, relative paths start from the home directory."""
    limits.enforce(len(earlier) + 1, limits.STAGED_FILES, "files to stage in, or out")
    found = _STAGED.fullmatch(parse_path(item.strip("'\"")))
    if not found:
        refuse(item, "PATH@HOST:PATH, the file on the job's node and on that host")
    host = given.file_host(found[2].decode())
    if host is None:
        refuse(found[2].decode(), f"{given.host}, a server or a submit host of this cluster")
    return (*earlier, Staged(found[1], Output(b"", found[3], host)))


def _umask(text: str) -> int:
    """As in Torque, only a leading 0 makes it octal."""
    if re.fullmatch("0[0-7]{0,3}", text):
        return int(text, 8)
    if text.startswith("0"):
        refuse(text, "an octal mask such as 022")
    return parse_integer(text, 0, _LARGEST_UMASK)


def _without_effect(letter: str, value: str, topic: str, *harmless: str) -> None:
    @_option(letter, value, f"{topic} (has no effect)")
    def _ignore(draft: Draft, given_value: str, _: Circumstances) -> None:
        if given_value not in harmless:
            draft.notices.append(f"-{letter} ({topic}) has no effect")


def _unsupported(letter: str, value: str, topic: str) -> None:
    @_option(letter, value, f"{topic} (refused)")
    def _reject(_draft: Draft, _value: str, _: Circumstances) -> None:
        raise RefusedError(Fault.USAGE, f"-{letter} ({topic}) is not supported")


_without_effect("b", "SECONDS", "retrying, which PBS_CLIENTRETRY sets")
_without_effect("c", "OPTIONS", "checkpoints", "n", "none")
_without_effect("f", "", "fault tolerance")
_without_effect("i", "COUNT", "a limit on idle tasks")
_without_effect("T", "NAME", "a prologue and epilogue")
_unsupported("D", "DIR", "another root directory")
_unsupported("X", "", "X11 forwarding")
_unsupported("L", "REQUEST", "a NUMA request")
