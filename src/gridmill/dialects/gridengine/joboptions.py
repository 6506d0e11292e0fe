"""The options that describe a job, for `qsub`, its directives, `.sge_request` and `qalter`."""

import re
import time
from dataclasses import dataclass, field

from gridmill.dialects import joboptions
from gridmill.dialects.gridengine import resources
from gridmill.dialects.gridengine.demands import Demands, Parallel, Requests
from gridmill.dialects.gridengine.environment import JOB_VARIABLES
from gridmill.dialects.gridengine.targets import split
from gridmill.dialects.joboptions import COMMON, OptionTable
from gridmill.dialects.values import (
    check_mail,
    parse_dated_time,
    parse_folder,
    parse_label,
    parse_output,
    parse_path,
    parse_span,
    refuse,
)
from gridmill.model import limits
from gridmill.model.details import Output
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.indices import IndexSet
from gridmill.model.text import quoted, to_text
from gridmill.model.units import LARGEST_COUNT, parse_integer
from gridmill.server.access import Verb

NOT_IN_NAMES = re.compile(r"[\s/:@\\*?]")
_PRIORITIES = (-1023, 1024)
_SLOTS = re.compile(r"(?=.*[0-9])([0-9]{0,9})(?:(-)([0-9]{0,9}))?")
_MOST_LIST_ITEMS = 64
_FOR_ONE_HOST = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]*:[/$~]")


@dataclass(slots=True)
class Form(joboptions.Form):
    """What the options have said so far. Some of it becomes part of the job only at the end."""

    demands: Demands = field(default_factory=Demands)
    is_soft: bool = False
    hold_list: list[str] = field(default_factory=list)
    array_hold_list: list[str] = field(default_factory=list)
    switches: dict[str, bool] = field(default_factory=dict)
    """The options that say yes or no to something other than the job itself, by name."""
    verification: str = "e"

    @property
    def requests(self) -> Requests:
        return self.demands.soft if self.is_soft else self.demands.hard


OPTIONS = OptionTable[Form]('invalid option argument "-{}"', COMMON)


def says_yes(value: str) -> bool:
    if value.lower() not in ("y", "yes", "n", "no"):
        refuse(value, "y, yes, n or no")
    return value.lower().startswith("y")


def parse_tasks(text: str) -> tuple[int, int, int]:
    """Read `n[-m[:s]]` as the first index, the bound and the step."""
    span = parse_span(text) or refuse(text, "one range such as 1-100 or 2-20:2")
    (first, last), step = sorted(span[:2]), span[2]
    if not first:
        raise RefusedError(Fault.BAD_ARRAY, "job rejected: 0 is an invalid task id")
    limits.enforce(last, limits.ARRAY_INDEX, "for a task's id")
    limits.enforce((last - first) // step + 1, limits.ARRAY_TASKS, "tasks")
    return first, last, step


def _items(value: str) -> list[str]:
    return [item for item in split([value]) if item.upper() != "NONE"]


def _jobs(value: str) -> list[str]:
    """An empty list is mostly a variable that a failed `qsub` has left empty."""
    if not value.strip():
        refuse(value, "a list of jobs, or NONE")
    return _items(value)


def _for_any_host(form: Form, value: str) -> str:
    """Of a list such as `n1:/fast/log,/shared/log`, return the path that is for no one host."""
    parse_path(value)
    entries = value.split(",")
    general = [entry for entry in entries if not _FOR_ONE_HOST.match(entry)]
    if len(entries) == 1 or general == entries:
        return value.removeprefix(":")
    if len(general) != 1:
        refuse(value, "one path, or a list in which just one path has no host")
    form.draft.notices.append(f"a path for one host has no effect; {quoted(general[0])} is used")
    return general[0].removeprefix(":")


def _output(form: Form, value: str) -> Output:
    """A relative path starts from the job's own folder, which is known only at the end."""
    text = _for_any_host(form, value)
    return parse_output(text, b"", form.given.file_host, form.draft.notices)


@OPTIONS.add("a", "TIME", "start no earlier than [[CC]YY]MMDDhhmm[.SS]")
def _start_time(form: Form, value: str) -> None:
    form.set(start_after=parse_dated_time(value, time.time(), form.given.zone))


@OPTIONS.add("cwd", "", "start in the current directory, instead of the home directory")
def _current_folder(form: Form, _: str) -> None:
    form.set_detail(start_folder=form.given.folder)


@OPTIONS.add("e", "PATH", "the file or folder for stderr, instead of NAME.eNUMBER")
def _stderr(form: Form, value: str) -> None:
    form.set_detail(stderr=_output(form, value))


@OPTIONS.add("hard", "", "the -l and -q that follow must be met, as by default")
def _hard(form: Form, _: str) -> None:
    form.is_soft = False


@OPTIONS.add("hold_jid", "JOB,...", "wait for the end of the jobs of these ids, names or patterns")
def _hold_list(form: Form, value: str) -> None:
    form.hold_list += _jobs(value)


@OPTIONS.add("hold_jid_ad", "JOB,...", "let each task wait for its counterpart in these arrays")
def _array_hold_list(form: Form, value: str) -> None:
    form.array_hold_list += _jobs(value)


@OPTIONS.add("i", "PATH", "the file, on the job's node, for standard input")
def _stdin(form: Form, value: str) -> None:
    form.set_detail(stdin=parse_path(_for_any_host(form, value)))


@OPTIONS.add("j", "y|n", "join stderr into the stdout file")
def _join(form: Form, value: str) -> None:
    form.set_detail(join="oe" if says_yes(value) else "n")


@OPTIONS.add("l", "NAME=VALUE,...", "resources, such as h_rt=1:00:00,h_vmem=4G; memory is per slot")
def _resources(form: Form, value: str) -> None:
    asked = resources.parse_requests(value, form.given.site, form.requests.resources)
    form.requests.resources |= asked
    idle = resources.translated(asked, form.given.site, 1, 0).idle
    form.draft.notices += [f"-l {name}={text} has no effect" for name, text in idle]


@OPTIONS.add("m", "n|[beas]", "when to send mail: at the beginning, the end, on abort")
def _mail_points(form: Form, value: str) -> None:
    if not re.fullmatch("[beasn,]{1,16}", value):
        refuse(value, "n, or some of b, e, a and s")
    points = "" if "n" in value else "".join(point for point in "abe" if point in value)
    if points:
        check_mail("m", form.given.site, form.draft.notices)
    form.set(mail_points=points or "n")


@OPTIONS.add("N", "NAME", "the job's name, instead of the script's")
def _name(form: Form, value: str) -> None:
    if found := NOT_IN_NAMES.search(parse_label(value)):
        raise RefusedError(
            Fault.USAGE, f"argument to -N option must not contain {quoted(found[0])}"
        )
    if not value:
        raise RefusedError(Fault.BAD_ATTRIBUTE, "job rejected: the name after -N is empty")
    if value[0].isdigit():
        raise RefusedError(
            Fault.BAD_ATTRIBUTE,
            f'denied: "{value}" is not a valid object name (cannot start with a digit)',
        )
    form.set(name=value)


@OPTIONS.add("notify", "", "send SIGUSR2, and wait for the queue's notify time, before SIGKILL")
def _notify(form: Form, _: str) -> None:
    form.set(notify=True)


@OPTIONS.add("o", "PATH", "the file or folder for stdout, instead of NAME.oNUMBER")
def _stdout(form: Form, value: str) -> None:
    form.set_detail(stdout=_output(form, value))


@OPTIONS.add(
    "p", "PRIORITY", "from -1023 to 1024; higher runs sooner, and above 0 is for operators"
)
def _priority(form: Form, value: str) -> None:
    priority = parse_integer(value, *_PRIORITIES)
    if priority > 0 and form.given.is_at_site and not form.given.session.may(Verb.OPERATE):
        raise RefusedError(
            Fault.UNAUTHORIZED,
            "job rejected: positive submission priority requires operator privileges",
        )
    form.set(priority=priority)


@OPTIONS.add("pe", "NAME SLOTS", "slots through a parallel environment: 4, or a range such as 4-16")
def _parallel(form: Form, value: str) -> None:
    pattern, _, slots = parse_label(value).rpartition(" ")
    counts = []
    for item in slots.split(","):
        found = _SLOTS.fullmatch(item)
        if not found:
            refuse(item, "a number of slots, or a range such as 4-16, 4- or -16")
        bound = found[3] or LARGEST_COUNT if found[2] else found[1]
        fewest, most = sorted((int(found[1] or 1), int(bound)))
        if not fewest:
            refuse(item, "1 or more slots")
        counts.append(range(fewest, most + 1))
    form.demands.parallel = Parallel(pattern, counts)


@OPTIONS.add(
    "q", "QUEUE,...", "the queues that would do, also as QUEUE@HOST, QUEUE@@GROUP or patterns"
)
def _queues(form: Form, value: str) -> None:
    form.requests.queues += map(parse_label, _items(value))
    limits.enforce(len(form.requests.queues), _MOST_LIST_ITEMS, "queues")
    # Each pattern is matched against every host.
    operators = sum(map("".join(form.requests.queues).count, "|&!"))
    limits.enforce(operators, _MOST_LIST_ITEMS, "operators in -q")


@OPTIONS.add("r", "y|n", "whether the job is run again if its node fails; by default it is not")
def _rerunnable(form: Form, value: str) -> None:
    form.set(rerunnable=says_yes(value))


@OPTIONS.add("R", "y|n", "reserve resources; the scheduler does so for any job (has no effect)")
def _reserve(form: Form, value: str) -> None:
    if not says_yes(value):
        form.draft.notices.append("-R n has no effect: the scheduler reserves for any job")


@OPTIONS.add("S", "SHELL", "the shell, instead of the queue's")
def _shell(form: Form, value: str) -> None:
    if shells := [entry.strip() for entry in value.split(",") if ":" not in entry]:
        form.set_detail(shell=parse_path(shells[0]))
    if ":" in value:
        form.draft.notices.append("-S HOST:SHELL has no effect")


@OPTIONS.add("soft", "", "the -l and -q that follow are met only if they can be at submission")
def _soft(form: Form, _: str) -> None:
    form.is_soft = True


@OPTIONS.add("t", "N[-M[:STEP]]", "an array, whose indices start from 1")
def _array(form: Form, value: str) -> None:
    first, last, step = tasks = parse_tasks(value)
    form.draft.indices = IndexSet.of([range(first, last + 1, step)])
    form.set_detail(task_range=tasks)


@OPTIONS.add("tc", "N", "let at most N tasks of the array run at once")
def _concurrency(form: Form, value: str) -> None:
    form.draft.running_limit = parse_integer(value)


@OPTIONS.add("V", "", "pass on the whole environment")
def _all_variables(form: Form, _: str) -> None:
    form.inherit(except_for=JOB_VARIABLES)


@OPTIONS.add("w", "e|w|n|p|v", "submit nothing, but say whether it could run: v ever, p at once")
def _verification(form: Form, value: str) -> None:
    if value not in ("e", "w", "n", "p", "v"):
        refuse(value, "e, w, n, p or v")
    form.verification = value


@OPTIONS.add("wd", "DIR", "start in this directory, instead of the home directory")
def _start_folder(form: Form, value: str) -> None:
    path = parse_path(value)
    if found := re.match(rb"(?:~|\$HOME)(?=/|\Z)", path):
        path = form.given.environment.get(b"HOME", found[0]) + path[found.end() :]
    form.set_detail(start_folder=parse_folder(to_text(path), form.given.folder))


def _switch(name: str, value: str, text: str) -> None:
    @OPTIONS.add(name, value, text)
    def _note(form: Form, given_value: str) -> None:
        form.switches[name] = not value or says_yes(given_value)


_switch("b", "y|n", "the operands are a command, not a script to be copied")
_switch("now", "y|n", "start the job at once, or not at all")
_switch("shell", "y|n", "whether a shell is given the command of -b y, as by default")
_switch("sync", "y|n", "wait for the job and exit with its status; an interrupt deletes it")
_switch("terse", "", "print only the job's id")
OPTIONS.add_without_effect("ac", "NAME[=VALUE],...", "the job's context")
OPTIONS.add_without_effect("binding", "STRATEGY", "binding to cores")
OPTIONS.add_without_effect("c", "WHEN", "checkpoints")
OPTIONS.add_without_effect("ckpt", "NAME", "checkpoints")
OPTIONS.add_without_effect("dc", "NAME,...", "the job's context")
OPTIONS.add_without_effect("dl", "TIME", "a deadline")
OPTIONS.add_without_effect("js", "SHARE", "the job's share of tickets")
OPTIONS.add_without_effect("pty", "y|n", "a terminal")
OPTIONS.add_without_effect("sc", "NAME[=VALUE],...", "the job's context")
OPTIONS.add_unsupported("ar", "ID", "an advance reservation")
OPTIONS.add_unsupported("jsv", "PATH", "a verification script")
OPTIONS.add_unsupported("masterq", "QUEUE,...", "a queue for the master task")
OPTIONS.add_unsupported("verify", "", "a listing instead of a job; -w v checks one")
