"""`qalter`."""

from gridmill.dialects.circumstances import Circumstances
from gridmill.dialects.syntax import Arguments, Option, Syntax
from gridmill.dialects.torque import joboptions
from gridmill.dialects.torque.command import Command, job_operands, report
from gridmill.dialects.torque.jobcontrol import parse_holds
from gridmill.dialects.torque.values import parse_array
from gridmill.model.details import Details
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.job import Spec
from gridmill.server.draft import Draft
from gridmill.server.invocation import Invocation
from gridmill.server.operations import jobs

_SHARED_WITH_QSUB = "aAcejklmMnNoprSuvW"
_SYNTAX = Syntax(
    "qalter",
    "job...",
    "Change jobs. A running job can change only its name, walltime, priority, holds, mail "
    "and -r, and only an operator can give it more time.",
    [
        *(joboptions.OPTIONS[letter] for letter in _SHARED_WITH_QSUB),
        Option("h", "n|[uos]", "the job's holds"),
        Option("t", "[RANGE][%N]", "change only these tasks; let N of the array run at once"),
    ],
)


async def _qalter(invocation: Invocation, arguments: Arguments) -> int:
    session, job_ids = invocation.session, job_operands(arguments)
    if not arguments.options:
        raise RefusedError(Fault.USAGE, "give at least one option: what is to change")
    environment = await invocation.environment() if arguments.has("v") else {}
    given = Circumstances.of(session, invocation.folder, environment, invocation.zone)
    options = [option for option in arguments.options if option[0] in _SHARED_WITH_QSUB]
    array, holds = arguments.get("t"), arguments.get("h")
    indices, running_limit = (None, None) if array is None else parse_array(array)

    def edit(draft: Draft) -> None:
        joboptions.apply(draft, options, given)
        if holds is not None:
            draft.holds = parse_holds(holds)

    def set_limit(draft: Draft) -> None:
        if draft.indices is None:
            raise RefusedError(Fault.BAD_ARRAY, "a limit on running tasks needs an array's id")
        draft.running_limit = running_limit or 0

    # A trial run reports mistakes and notices once, rather than for each job.
    trial = Draft(Spec(""), Details())
    edit(trial)
    if trial.group:
        raise RefusedError(Fault.USAGE, "a job's group cannot be changed")
    for notice in trial.notices:
        invocation.warn(notice)
    failures = []
    if options or holds is not None:
        failures = await jobs.alter(session, job_ids, indices, edit)
    if running_limit and not failures:
        failures = await jobs.alter(session, job_ids, None, set_limit)
    return report(invocation, failures)


QALTER = Command(_SYNTAX, _qalter)
