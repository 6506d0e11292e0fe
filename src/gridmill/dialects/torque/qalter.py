"""`qalter`."""

from collections.abc import Set
from contextlib import suppress

from msgspec.structs import replace

from gridmill.dialects.circumstances import Circumstances
from gridmill.dialects.joboptions import Form, OptionTable
from gridmill.dialects.syntax import Arguments, Option, Syntax
from gridmill.dialects.torque import joboptions
from gridmill.dialects.torque.command import Command, job_operands
from gridmill.dialects.torque.jobcontrol import parse_holds
from gridmill.dialects.torque.values import parse_array
from gridmill.model.details import Details
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.job import Spec
from gridmill.model.resources import GEOMETRIES, Resources
from gridmill.server.access import Verb
from gridmill.server.draft import Draft
from gridmill.server.invocation import Invocation
from gridmill.server.operations import jobs
from gridmill.server.session import Failure, Session

SHARED_WITH_QSUB = "aAcejklmMnNopPrSuvW"


def syntax(table: OptionTable[Form], letters: str) -> Syntax:
    return Syntax(
        "qalter",
        "job...",
        "Change jobs. A running job can change only its name, walltime, priority, holds, mail "
        "and -r, and only an operator can give it more time.",
        [
            *(table.options[letter] for letter in letters),
            Option("h", "n|[uos]", "the job's holds"),
            Option("t", "[RANGE][%N]", "change only these tasks; let N of the array run at once"),
        ],
    )


async def alter(
    invocation: Invocation, arguments: Arguments, table: OptionTable[Form] = joboptions.OPTIONS
) -> list[Failure]:
    session, job_ids = invocation.session, job_operands(arguments)
    if not arguments.options:
        raise RefusedError(Fault.USAGE, "give at least one option: what is to change")
    environment = await invocation.environment() if arguments.has("v") else {}
    given = Circumstances.of(session, invocation.folder, environment, invocation.zone)
    options = [option for option in arguments.options if option[0] not in "ht"]
    array, holds = arguments.get("t"), arguments.get("h")
    indices, running_limit = (None, None) if array is None else parse_array(array)
    new_holds = None if holds is None else parse_holds(holds)
    idle: set[str] = set()

    def fill(draft: Draft) -> None:
        form = Form(draft, given)
        for letter, value in options:
            table.apply(form, letter, value)

    def edit(draft: Draft) -> None:
        draft.spec = replace(draft.spec, resources=_unless_replaced(draft.spec.resources, asked))
        fill(draft)
        if "place" in asked:
            idle.update(joboptions.idle_placements(draft))
        if new_holds is not None:
            draft.holds = new_holds

    def set_limit(draft: Draft) -> None:
        draft.running_limit = running_limit or 0

    # A trial run reports mistakes and notices once, rather than for each job.
    trial = Draft(Spec(""), Details())
    fill(trial)
    asked = dict(trial.spec.resources).keys()
    if trial.group:
        raise RefusedError(Fault.USAGE, "a job's group cannot be changed")
    if (running_limit or trial.running_limit) and not _are_arrays(session, job_ids):
        if running_limit:
            raise RefusedError(Fault.BAD_ARRAY, "a limit on running tasks needs an array's id")
        idle.add(joboptions.IDLE_LIMIT)
    for notice in trial.notices:
        invocation.warn(notice)
    failures = []
    if options or holds is not None:
        failures = await jobs.alter(session, job_ids, indices, edit)
    for notice in sorted(idle):
        invocation.warn(notice)
    if running_limit and not failures:
        failures = await jobs.alter(session, job_ids, None, set_limit)
    return failures


def _are_arrays(session: Session, job_ids: list[str]) -> bool:
    for job_id in job_ids:
        with suppress(RefusedError):  # Altering it will say why it cannot be found.
            if not session.find(job_id, Verb.CONTROL).array:
                return False
    return True


def _unless_replaced(resources: Resources, asked: Set[str]) -> Resources:
    """`select` goes with no other way to ask for slots, so either takes the other's place."""
    replaced = GEOMETRIES if "select" in asked else ("select",) if asked & {*GEOMETRIES} else ()
    return tuple(item for item in resources if item[0] not in replaced)


QALTER = Command(syntax(joboptions.OPTIONS, SHARED_WITH_QSUB), alter)
