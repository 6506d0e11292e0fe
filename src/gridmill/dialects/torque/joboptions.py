"""The options that describe a job, for `qsub`, its directives, `qalter` and the Python API."""

import re
import time
from collections.abc import Iterator

from gridmill.dialects.circumstances import Circumstances
from gridmill.dialects.joboptions import COMMON, Form, OptionTable
from gridmill.dialects.script import words_of
from gridmill.dialects.torque import values
from gridmill.dialects.torque.command import queue_in
from gridmill.dialects.torque.depend import add_dependency
from gridmill.dialects.torque.environment import JOB_VARIABLES, PRO_JOB_VARIABLES
from gridmill.dialects.values import (
    check_mail,
    parse_folder,
    parse_label,
    parse_output,
    parse_path,
    parse_time,
    refuse,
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

IDLE_LIMIT = "-W max_run_subjobs has no effect on a job that is not an array"
OPTIONS = OptionTable[Form]("illegal -{} value", COMMON)


def idle_placements(draft: Draft) -> Iterator[str]:
    """Yield notices about a `place` that needs a `select`, which this job lacks."""
    asked = dict(draft.spec.resources)
    if "pack" in asked.get("place", "") and asked.keys() & {"nodes", "procs"}:
        yield "-l place=pack has no effect on nodes or procs, only on select"
    if "free" in asked.get("place", "") and "nodes" in asked:
        yield "-l place=free has no effect on nodes, only on select"


def _output(form: Form, value: str) -> Output:
    parse_path(value)
    return parse_output(value, form.given.folder, form.given.file_host, form.draft.notices)


@OPTIONS.add("a", "TIME", "start no earlier than [[[[CC]YY]MM]DD]hhmm[.SS]")
def _start_time(form: Form, value: str) -> None:
    form.set(start_after=parse_time(value, time.time(), form.given.zone))


@OPTIONS.add("d", "DIR", "where the job starts, instead of the home directory")
def _start_folder(form: Form, value: str) -> None:
    form.set_detail(start_folder=parse_folder(value, form.given.folder))
    form.draft.environment[b"PBS_O_INITDIR"] = form.draft.details.start_folder


@OPTIONS.add("e", "PATH", "the file or folder for stderr, instead of NAME.eNUMBER")
def _stderr(form: Form, value: str) -> None:
    form.set_detail(stderr=_output(form, value))


@OPTIONS.add("F", "ARGUMENTS", "arguments for the script, split as a shell would")
def _arguments(form: Form, value: str) -> None:
    limits.enforce(len(to_bytes(value)), limits.ARGUMENT_BYTES, "bytes of arguments")
    form.set_detail(arguments=tuple(map(to_bytes, words_of(value, comments=False))))


@OPTIONS.add("I", "", "run a shell that has this terminal; of a script, only the directives count")
def _interactive(form: Form, _: str) -> None:
    form.set(interactive=True)


@OPTIONS.add("j", "oe|eo|n", "join both streams into the stdout file (oe) or the stderr file (eo)")
def _join(form: Form, value: str) -> None:
    if value.lower() not in ("oe", "eo", "n"):
        refuse(value, "oe, eo or n")
    form.set_detail(join=value.lower())


@OPTIONS.add("k", "o|e|oe|n", "put these streams in the home directory, under their default names")
def _keep(form: Form, value: str) -> None:
    if value.lower() not in ("o", "e", "oe", "eo", "n"):
        refuse(value, "o, e, oe, eo or n")
    form.set_detail(keep=value.lower())


@OPTIONS.add("K", "SECONDS", "the delay from SIGTERM to SIGKILL when the job is ended")
def _kill_delay(form: Form, value: str) -> None:
    form.set(kill_delay_seconds=parse_integer(value, 0, _LONGEST_KILL_DELAY_SECONDS))


@OPTIONS.add("l", "NAME=VALUE,...", "resources, such as nodes=1:ppn=4,mem=8gb,walltime=1:00:00")
def _resources(form: Form, value: str) -> None:
    asked = values.parse_resources(value, countables(form.given.site.settings))
    asked = values.without_gpu_modes(asked, form)
    if ("naccesspolicy", "singleuser") in asked:
        form.draft.notices.append(
            "-l naccesspolicy=singleuser has no effect; singlejob shares no node"
        )
    form.draft.notices += [
        f"-l {name} has no effect" for name, _value in asked if name in STORED_ONLY
    ]
    form.set(resources=merged(form.draft.spec.resources, asked))


@OPTIONS.add("m", "n|[abef]", "when to send mail: on abort, begin, end, failure")
def _mail_points(form: Form, value: str) -> None:
    if not re.fullmatch("[np]|[abef]{1,4}", value):
        refuse(value, "n, p, or some of a, b, e and f")
    if value not in "np":
        check_mail("m", form.given.site, form.draft.notices)
    form.set(mail_points=value)


@OPTIONS.add("E", "", "share the job's nodes with no other job")
@OPTIONS.add("n", "", "share the job's nodes with no other job")
def _exclusive(form: Form, _: str) -> None:
    _resources(form, "naccesspolicy=singlejob")


@OPTIONS.add("N", "NAME", "the job's name, instead of the script's")
def _name(form: Form, value: str) -> None:
    name = parse_label(value.removeprefix("="))  # PSI/J writes -N="name".
    if not name or " " in name:
        refuse(value, "a name: one word, with no blanks")
    form.set(name=name)


@OPTIONS.add("o", "PATH", "the file or folder for stdout, instead of NAME.oNUMBER")
def _stdout(form: Form, value: str) -> None:
    form.set_detail(stdout=_output(form, value))


@OPTIONS.add("p", "PRIORITY", "from -1024 to 1023; higher runs sooner")
def _priority(form: Form, value: str) -> None:
    form.set(priority=parse_integer(value, *_PRIORITIES))


@OPTIONS.add("q", "QUEUE", "the queue, instead of the default one")
def _queue(form: Form, value: str) -> None:
    form.set(queue=queue_in(parse_label(value), form.given.server))


@OPTIONS.add("r", "y|n", "whether the job may be run again, by qrerun or after a reboot")
def _rerunnable(form: Form, value: str) -> None:
    form.set(rerunnable=parse_boolean(value))


@OPTIONS.add("S", "SHELL", "the shell, instead of the login shell; a #! line still counts")
def _shell(form: Form, value: str) -> None:
    choices = [entry.strip().partition("@") for entry in value.split(",")]
    for_here = [path for path, _, host in choices if host and names_host(host, form.given.server)]
    for_anywhere = [path for path, _, host in choices if not host]
    if shells := for_here or for_anywhere:
        form.set_detail(shell=parse_path(shells[0]))
    else:
        form.draft.notices.append("-S has no effect: it names only other hosts")


@OPTIONS.add("t", "RANGE[%N]", "an array, such as 0-99, 1,5,10-20 or 0-99:2; at most N run at once")
def _array(form: Form, value: str) -> None:
    form.draft.indices, running_limit = values.parse_array(value)
    form.draft.running_limit = running_limit or 0
    if form.draft.indices is None:
        raise RefusedError(Fault.BAD_ARRAY, f"{quoted(value)} has no range before the %")


@OPTIONS.add("u", "USER", "the job's owner, who can only be the caller")
def _user(form: Form, value: str) -> None:
    if values.parse_users(value) != {form.given.user}:
        raise RefusedError(Fault.BAD_USER, f"{form.given.user} cannot run a job as {quoted(value)}")


@OPTIONS.add("V", "", "pass on the whole environment")
def _all_variables(form: Form, _: str) -> None:
    is_in_job = b"PBS_JOBID" in form.given.environment
    form.inherit(except_for=JOB_VARIABLES | PRO_JOB_VARIABLES if is_in_job else JOB_VARIABLES)


@OPTIONS.add("w", "DIR", "the value of PBS_O_WORKDIR, instead of the current directory")
def _work_folder(form: Form, value: str) -> None:
    form.set_detail(submit_folder=parse_folder(value, form.given.folder))
    form.draft.environment[b"PBS_O_WORKDIR"] = form.draft.details.submit_folder


@OPTIONS.add(
    "W",
    "NAME=VALUE,...",
    "depend=TYPE:ID[:ID...][,TYPE:...], group_list=GROUP, umask=MASK, "
    "stagein=PATH@HOST:PATH[,...], stageout=PATH@HOST:PATH[,...], x=NACCESSPOLICY:SINGLEJOB",
)
def _attributes(form: Form, value: str) -> None:
    name = ""
    for item in filter(None, map(str.strip, value.split(","))):
        # A piece with no `=` goes on with the attribute before it: depend=afterok:1,afterany:2.
        if "=" in item or not name:
            name, _, item = item.partition("=")  # noqa: PLW2901
        match name.lower():
            case "depend":
                add_dependency(form.draft, item.strip("'\""), form.given.server)
            case "group_list":
                form.draft.group = parse_label(item.partition("@")[0])
            case "umask":
                form.set_detail(umask=_umask(item))
            case "stagein":
                form.set_detail(stage_in=_staged(form.draft.details.stage_in, item, form.given))
            case "stageout":
                form.set_detail(stage_out=_staged(form.draft.details.stage_out, item, form.given))
            case "interactive":
                form.set(interactive=parse_boolean(item))
            case "x":
                _extensions(form, item)
            case _:
                refuse(name, "supported; depend, group_list, stagein, stageout and umask are")


def _extensions(form: Form, text: str) -> None:
    """Torque passes these on to Maui, as `NAME:VALUE;...`."""
    for each in text.strip("'\"").split(";"):
        if each.strip().lower() == "naccesspolicy:singlejob":
            _exclusive(form, "")
        elif each.strip():
            form.draft.notices.append(f"-W x={quoted(each)} has no effect")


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


OPTIONS.add_without_effect("b", "SECONDS", "retrying, which PBS_CLIENTRETRY sets")
OPTIONS.add_without_effect("c", "OPTIONS", "checkpoints", "n", "none")
OPTIONS.add_without_effect("f", "", "fault tolerance")
OPTIONS.add_without_effect("i", "COUNT", "a limit on idle tasks")
OPTIONS.add_without_effect("T", "NAME", "a prologue and epilogue")
OPTIONS.add_unsupported("D", "DIR", "another root directory")
OPTIONS.add_unsupported("X", "", "X11 forwarding")
OPTIONS.add_unsupported("L", "REQUEST", "a NUMA request")
