"""The commands that act on jobs or choose among them: Torque's, in PBS Pro's words."""

from itertools import pairwise

from gridmill.dialects.choice import Claim
from gridmill.dialects.pbspro import joboptions
from gridmill.dialects.pbspro.attributes import resource_list, state_letter
from gridmill.dialects.pbspro.command import Command, claim_by, claim_when
from gridmill.dialects.pbspro.qstat import with_subjobs
from gridmill.dialects.pbspro.subjobs import taking_ranges
from gridmill.dialects.syntax import Arguments, Option, Syntax
from gridmill.dialects.torque import jobcontrol, qalter, qselect
from gridmill.dialects.torque.command import job_operands
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.job import State
from gridmill.model.text import quoted
from gridmill.server.invocation import Invocation
from gridmill.server.operations import jobs
from gridmill.server.session import Failure

_QDEL = Syntax(
    "qdel",
    "job...",
    "Delete jobs. A running job gets SIGTERM, and SIGKILL after the kill delay.",
    [
        Option(
            "W",
            "force",
            "kill at once, and do not wait for output that cannot be delivered or, as an "
            "operator, for a node that is down",
        ),
        Option("x", "", "take a finished job for deleted; its history is kept"),
    ],
)
_QRERUN = Syntax(
    "qrerun",
    "job...",
    "End running jobs and queue them again.",
    [Option("W", "force", "even if submitted with -r n (for operators)")],
)
_QSELECT = Syntax(
    "qselect",
    "",
    qselect.QSELECT.syntax.summary,
    [
        *qselect.QSELECT.syntax.options.values(),
        Option("x", "", "finished jobs too"),
        Option("H", "", "only finished jobs"),
        Option("J", "", "only arrays"),
        Option("T", "", "each array's subjobs, instead of the array"),
    ],
)
_QALTER = qalter.syntax(joboptions.OPTIONS, qalter.SHARED_WITH_QSUB + "R")
_VOCABULARY = qselect.Vocabulary(
    "BEFHMQRSTUWX",
    state_letter,
    lambda resources: {name: str(value) for name, value in resource_list(resources).items()},
)


def _is_forced(arguments: Arguments) -> bool:
    values = set(arguments.all("W"))
    if others := values - {"force"}:
        raise RefusedError(Fault.USAGE, f"-W takes only force, not {quoted(min(others))}")
    return bool(values)


async def _qdel(invocation: Invocation, arguments: Arguments) -> list[Failure]:
    force = _is_forced(arguments)
    return await jobs.cancel(
        invocation.session,
        job_operands(arguments),
        grace_seconds=0 if force else None,
        finished_ok=arguments.has("x"),
        purge=force,
    )


def _claim_qdel(words: list[str]) -> Claim:
    is_forced = "-Wforce" in words or ("-W", "force") in pairwise(words)
    return Claim.LIKELY if is_forced else claim_by(_QDEL, "x")(words)


async def _qrerun(invocation: Invocation, arguments: Arguments) -> list[Failure]:
    job_ids, force = job_operands(arguments), _is_forced(arguments)
    return await jobs.rerun(invocation.session, job_ids, force=force)


async def _qalter(invocation: Invocation, arguments: Arguments) -> list[Failure]:
    if joboptions.blocks(arguments.options):
        raise RefusedError(Fault.USAGE, "only qsub can wait for a job")
    return await qalter.alter(invocation, arguments, joboptions.OPTIONS)


async def _qselect(invocation: Invocation, arguments: Arguments) -> int:
    session, subjobs = invocation.session, arguments.has("T")
    conditions = [each for each in arguments.options if each[0] not in "xHJT"]
    tests = qselect.tests_of(invocation, arguments._replace(options=conditions), _VOCABULARY)
    if arguments.has("H"):
        tests.append(lambda job: job.state is State.FINISHED)
    if arguments.has("J"):
        tests.append(lambda job: job.is_task or job.array is not None)
    if subjobs:
        tests.append(lambda job: job.array is None)
    with_history = arguments.has("xH")
    async for piece in session.jobs():
        current = [job for job in piece if with_history or job.state is not State.FINISHED]
        async for part in with_subjobs(session, current, subjobs=subjobs):
            await qselect.write_ids(invocation, part, tests)
    return 0


COMMANDS = (
    Command(_QDEL, taking_ranges(_qdel), claim=_claim_qdel),
    Command(_QRERUN, taking_ranges(_qrerun), claim=claim_by(_QRERUN, "W")),
    Command(_QALTER, _qalter, claim=claim_when(_QALTER, joboptions.has_own_option)),
    Command(_QSELECT, _qselect, claim=claim_by(_QSELECT, "xHJT")),
    *(
        Command(command.syntax, taking_ranges(command.run), claim=claim_by(command.syntax, ""))
        for command in jobcontrol.COMMANDS
        if command.syntax.name in ("qhold", "qrls", "qsig")
    ),
)
