"""`qdel`, `qhold`, `qrls`, `qsig` and `qrerun`."""

import re
import signal

from gridmill.dialects.syntax import Arguments, Option, Syntax
from gridmill.dialects.torque.command import Command, job_operands
from gridmill.dialects.torque.values import parse_array
from gridmill.model import limits
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.indices import IndexSet
from gridmill.model.text import printable, quoted
from gridmill.model.units import parse_integer
from gridmill.server.invocation import Invocation
from gridmill.server.operations import jobs
from gridmill.server.session import Failure

_TASKS = Option("t", "RANGE", "only these tasks of an array")
_HOLDS = Option("h", "[uos]", "user (the default), operator or system hold")


def parse_holds(text: str) -> str:
    if not re.fullmatch("n|[uos]+", text):
        raise RefusedError(Fault.BAD_VALUE, f"illegal -h value: {quoted(text)} is not n, u, o or s")
    return "".join(kind for kind in "uos" if kind in text)


def _holds(arguments: Arguments) -> str:
    text = arguments.get("h")
    return "u" if text is None else parse_holds(text)


def _indices(arguments: Arguments) -> IndexSet | None:
    text = arguments.get("t")
    indices, running_limit = (None, None) if text is None else parse_array(text)
    if running_limit:
        raise RefusedError(Fault.BAD_ARRAY, "only qsub and qalter take a limit after %")
    return indices


async def _qdel(invocation: Invocation, arguments: Arguments) -> list[Failure]:
    session, job_ids = invocation.session, job_operands(arguments)
    everything = [job_id.lower() for job_id in job_ids] == ["all"]
    indices, grace, note = (
        _indices(arguments),
        arguments.get("W"),
        printable(arguments.get("m") or ""),
    )
    limits.enforce(len(note), limits.TEXT_CHARACTERS, "characters in a message")
    return await jobs.cancel(
        session,
        await jobs.all_controlled(session) if everything else job_ids,
        indices,
        grace_seconds=None if grace is None else parse_integer(grace),
        note=note,
        finished_ok=everything,
        purge=arguments.has("p"),
    )


async def _qhold(invocation: Invocation, arguments: Arguments) -> list[Failure]:
    job_ids, indices, holds = job_operands(arguments), _indices(arguments), _holds(arguments)
    return await jobs.set_holds(invocation.session, job_ids, indices, add=holds)


async def _qrls(invocation: Invocation, arguments: Arguments) -> list[Failure]:
    job_ids, indices, holds = job_operands(arguments), _indices(arguments), _holds(arguments)
    return await jobs.set_holds(invocation.session, job_ids, indices, remove=holds)


async def _qsig(invocation: Invocation, arguments: Arguments) -> list[Failure]:
    name = arguments.get("s")
    if name and name.lower() in ("suspend", "resume"):
        job_ids, suspended = job_operands(arguments), name.lower() == "suspend"
        return await jobs.set_suspended(invocation.session, job_ids, suspended=suspended)
    number = signal.SIGTERM if name is None else _signal_number(name)
    return await jobs.signal(invocation.session, job_operands(arguments), number)


def _signal_number(text: str) -> int:
    name = text.upper().removeprefix("SIG")
    if f"SIG{name}" in signal.Signals.__members__:
        return signal.Signals[f"SIG{name}"]
    if name == "NULL":
        return 0
    if re.fullmatch("[0-9]{1,2}", name) and int(name) < signal.NSIG:
        return int(name)
    raise RefusedError(
        Fault.UNKNOWN_SIGNAL,
        f"{quoted(text)} is not suspend, resume or a signal such as USR1 or 10",
    )


async def _qrerun(invocation: Invocation, arguments: Arguments) -> list[Failure]:
    job_ids, force = job_operands(arguments), arguments.has("f")
    return await jobs.rerun(invocation.session, job_ids, force=force)


COMMANDS = [
    Command(
        Syntax(
            "qdel",
            "job...|all",
            "Delete jobs. A running job gets SIGTERM, and SIGKILL after the kill delay.",
            [
                Option("a", "", "do not wait for the job to end, as is always so"),
                Option("m", "TEXT", "the reason, for the job's comment"),
                Option(
                    "p",
                    "",
                    "do not wait for output that cannot be delivered or, as an operator, for a "
                    "node that is down",
                ),
                _TASKS,
                Option("W", "SECONDS", "the delay from SIGTERM to SIGKILL"),
            ],
        ),
        _qdel,
    ),
    Command(
        Syntax(
            "qhold", "job...", "Keep jobs from starting. A running job goes on.", [_HOLDS, _TASKS]
        ),
        _qhold,
    ),
    Command(Syntax("qrls", "job...", "Release held jobs.", [_HOLDS, _TASKS]), _qrls),
    Command(
        Syntax(
            "qsig",
            "job...",
            "Send a signal to every process of running jobs.",
            [Option("s", "SIGNAL", "its name or number, instead of TERM; or suspend or resume")],
        ),
        _qsig,
    ),
    Command(
        Syntax(
            "qrerun",
            "job...",
            "End running jobs and queue them again.",
            [Option("f", "", "even if submitted with -r n (for operators)")],
        ),
        _qrerun,
    ),
]
