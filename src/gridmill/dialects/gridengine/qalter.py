"""`qalter`."""

import re
from functools import partial

from msgspec.structs import replace

from gridmill.dialects.choice import Claim
from gridmill.dialects.circumstances import Circumstances
from gridmill.dialects.gridengine import claims, demands, holdlists, resources, targets
from gridmill.dialects.gridengine.command import Command, WordSyntax, check_options, requester
from gridmill.dialects.gridengine.demands import Parallel
from gridmill.dialects.gridengine.joboptions import OPTIONS, Form
from gridmill.dialects.gridengine.reading import place_outputs
from gridmill.dialects.gridengine.selection import USERS, Selection
from gridmill.dialects.gridengine.targets import Target
from gridmill.dialects.submission import name_outputs
from gridmill.dialects.syntax import Arguments, Option
from gridmill.model.details import Details
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.job import Job, Spec
from gridmill.model.resources import GEOMETRIES, merged, request_of
from gridmill.model.text import printable, quoted
from gridmill.server.draft import Draft
from gridmill.server.invocation import Invocation
from gridmill.server.operations import jobs

_TOPICS = {
    "a": "start time",
    "A": "account",
    "cwd": "working directory",
    "e": "stderr path list",
    "hold_jid": "job id hold list",
    "i": "stdin path list",
    "j": "output merge behaviour",
    "l": "{} resource list",
    "m": "mail options",
    "M": "mail list",
    "N": "job name",
    "notify": "notify behaviour",
    "o": "stdout path list",
    "p": "scheduling priority",
    "P": "project",
    "pe": "parallel environment",
    "q": "{} queue list",
    "r": "restart behaviour",
    "R": "reservation behaviour",
    "S": "shell list",
    "tc": "task concurrency",
    "v": "environment",
    "V": "environment",
    "wd": "working directory",
}
"""What the replies call each thing that can be changed."""
_SYNTAX = WordSyntax(
    "qalter",
    "job...",
    "Change jobs, named by id, name or pattern. -l replaces the whole list of resources. A running "
    "job can change only its name, h_rt, priority, holds, mail and -r.",
    [
        *(OPTIONS.options[name] for name in (*_TOPICS, "hard", "soft")),
        Option("h", "n|[uosUOS]", "set these holds; capitals lift them, and n lifts all"),
        USERS,
        Option("w", "v|p", "whether a job could run; gridmill why says (refused)"),
    ],
)
_ONLY_FOR_OWN_JOBS = ("i", "notify")
_GEOMETRY = {*GEOMETRIES, "place"}
_WHEREABOUTS = {"host", "feature"}


async def _qalter(invocation: Invocation, arguments: Arguments) -> int:
    session = invocation.session
    check_options(_SYNTAX, arguments)
    chosen = Selection(session, arguments)
    arguments = Arguments([each for each in arguments.options if each[0] != USERS.letter], [])
    if not arguments.options:
        raise RefusedError(Fault.USAGE, "give at least one option: what is to change")
    environment = await invocation.environment() if arguments.has({"v", "V", "wd"}) else {}
    given = Circumstances.of(session, invocation.folder, environment, invocation.zone)
    # A trial run reports mistakes and notices once, rather than for each job.
    for notice in _filled(Draft(Spec(""), Details()), arguments, given).draft.notices:
        invocation.warn(notice)
    found = await targets.by_name(session, chosen.targets, chosen.users)
    status = 0
    # A request that is retried must meet the same jobs, even those that it has renamed.
    for target in await session.once(lambda _: found, list[Target]):
        try:
            if job := chosen.job(target):
                replies = await _alter(job, target, arguments, given)
            else:
                replies, status = [chosen.absence(target, with_owners=False)], 1
        except RefusedError as error:
            replies, status = [f"denied: {error}"], 1
        invocation.write("".join(f"{printable(reply)}\n" for reply in replies))
    return status


async def _alter(job: Job, target: Target, arguments: Arguments, given: Circumstances) -> list[str]:
    for name in _ONLY_FOR_OWN_JOBS if job.spec.dialect != "sge" else ():
        if arguments.has({name}):
            raise RefusedError(Fault.BAD_ATTRIBUTE, f"-{name} is only for Grid Engine's jobs")
    queue = ""
    if arguments.has({"q"}):
        if target.tasks:
            raise RefusedError(Fault.BAD_ARRAY, "an array can change its queue only as a whole")
        trial = Draft(job.spec, Details())
        _request(_filled(trial, arguments, given), arguments)
        queue = trial.spec.queue
    job_ids, edit = [str(job.key.number)], partial(_edit, job, arguments, given)
    for failure in await jobs.alter(given.session, job_ids, target.tasks, edit, queue):
        raise RefusedError(failure.fault, f"job {job.key.number}: {failure.detail}")
    return _replies(targets.tasks_named(job.key.number, target.tasks), arguments, given)


def _edit(job: Job, arguments: Arguments, given: Circumstances, draft: Draft) -> None:
    queue, form = draft.spec.queue, _filled(draft, arguments, given)
    if arguments.has({"l", "pe", "q"}):
        form.demands.hard.queues = form.demands.hard.queues or [queue]
        _request(form, arguments)
        draft.spec = replace(draft.spec, queue=queue)
    if arguments.has({"tc"}) and not job.array:
        raise RefusedError(Fault.BAD_ARRAY, "-tc is for arrays")
    if arguments.has({"hold_jid"}):
        if str(job.key.number) in form.hold_list:
            raise RefusedError(Fault.BAD_DEPENDENCY, "it may not be its own predecessor")
        # A name or a pattern may match it too, and then means the others.
        others = holdlists.awaited(given.session, form.hold_list)
        draft.depends = holdlists.after([each for each in others if each.key != job.key])
    if arguments.has({"cwd", "wd", "o", "e"}):
        place_outputs(draft)
    if arguments.has({"N"}) and not job.run:
        name_outputs(draft)


def _filled(draft: Draft, arguments: Arguments, given: Circumstances) -> Form:
    form = Form(draft, given)
    for name, value in arguments.options:
        if name == "h":
            draft.holds = _holds(draft.holds, value)
        else:
            OPTIONS.apply(form, name, value)
    return form


def _request(form: Form, arguments: Arguments) -> None:
    """Settle the job's demands anew. What the options do not mention stays as it is."""
    draft, wanted = form.draft, form.demands
    before = draft.spec
    slots = request_of(before.resources).slots
    wanted.hard.resources = wanted.hard.resources or _standing_requests(form)
    wanted.soft.resources = wanted.soft.resources or dict(before.soft_requests)
    keeps_slots = not (arguments.has({"pe"}) or "slots" in wanted.hard.resources)
    if keeps_slots and before.environment:
        wanted.parallel = Parallel(before.environment, [range(slots, slots + 1)])
    elif keeps_slots:
        wanted.hard.resources["slots"] = str(slots)
    demands.settle(draft, wanted, form.given)
    if keeps_slots:
        # -q alone says only where, and so must keep what Grid Engine has no words for.
        old, new = dict(before.resources), dict(draft.spec.resources)
        kept = _GEOMETRY if arguments.has({"l"}) else (old.keys() | new.keys()) - _WHEREABOUTS
        others = tuple(each for each in new.items() if each[0] not in kept)
        standing = tuple(each for each in old.items() if each[0] in kept)
        draft.spec = replace(draft.spec, resources=merged(others, standing))


def _standing_requests(form: Form) -> dict[str, str]:
    """A -q that names hosts takes the place of those that the job was bound to."""
    requests = resources.hard_requests(form.draft.spec)
    if not any("@" in entry for entry in form.demands.hard.queues):
        return dict(requests)
    bindings = {"hostname", *form.given.site.settings.host_groups}
    return {name: value for name, value in requests if name not in bindings}


def _holds(before: str, change: str) -> str:
    if not re.fullmatch("n|[uosUOS,]+", change):
        raise RefusedError(
            Fault.BAD_VALUE, f"-h takes n, or u, o, s, U, O and S, not {quoted(change)}"
        )
    kept = (kind for kind in "uos" if kind in before + change and kind.upper() not in change)
    return "" if change == "n" else "".join(kept)


def _replies(subject: str, arguments: Arguments, given: Circumstances) -> list[str]:
    replies, strength = [], "hard"
    for name, value in arguments.options:
        if name in ("hard", "soft"):
            strength = name
        elif name == "p":
            who = requester(given.session)
            replies.append(f"{who} sets scheduling priority of {subject} to {value}")
        else:
            topics = [_TOPICS.get(name, "hold").format(strength), *["slot range"] * (name == "pe")]
            replies += [f"modified {topic} of {subject}" for topic in topics]
    return list(dict.fromkeys(replies))


def _claim(words: list[str]) -> Claim:
    if words[:1] == ["-q"]:  # PBS has qmove for that.
        return Claim.LIKELY
    return max(claims.claim(_SYNTAX, words), targets.claim_by()(words[-1:]))


QALTER = Command(_SYNTAX, _qalter, _claim)
