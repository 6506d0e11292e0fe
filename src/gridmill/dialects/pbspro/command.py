"""What PBS Pro's commands share: the version, the errors about jobs, and the formats."""

from collections.abc import Callable, Iterable
from contextlib import suppress

from gridmill import __version__
from gridmill.dialects.choice import Claim
from gridmill.dialects.pbspro.subjobs import names_range
from gridmill.dialects.syntax import Arguments, Syntax
from gridmill.dialects.torque import command as torque
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.job import State
from gridmill.model.text import quoted
from gridmill.server.invocation import Invocation
from gridmill.server.session import Failure, Session

VERSION = f"PBSPro_gridmill_{__version__}"
"""Toil tells the two families apart by the first word."""
FINISHED_STATUS = 15139 % 256


class Command(torque.Command):
    def about(self, option: str) -> tuple[str, str]:
        return super().about(option) if option == "--help" else (f"pbs_version = {VERSION}\n", "")

    def report(self, invocation: Invocation, failures: Iterable[Failure]) -> int:
        status = 0
        for failure in failures:
            message, own_status = _complaint(invocation.session, failure)
            invocation.warn(message)
            status = status or own_status
        return status


def _complaint(session: Session, failure: Failure) -> tuple[str, int]:
    job_id, fault, detail = failure
    if job_id[:1].isdigit() and "." not in job_id:
        job_id += f".{session.server_name}"
    if fault is Fault.UNKNOWN_JOB:
        return f"Unknown Job Id {job_id}", torque.exit_status(fault)
    with suppress(RefusedError):
        if fault is Fault.WRONG_STATE and session.job(job_id).state is State.FINISHED:
            return f"Job has finished {job_id}", FINISHED_STATUS
    return f"{torque.error_text(fault, detail)} {job_id}", torque.exit_status(fault)


def claim_by(syntax: Syntax, letters: str) -> Callable[[list[str]], Claim]:
    """Claim what has one of these options, or a range of subjobs: no other dialect has."""
    return claim_when(syntax, lambda arguments: arguments.has(letters) or names_range(arguments))


def claim_when(syntax: Syntax, is_own: Callable[[Arguments], bool]) -> Callable[[list[str]], Claim]:
    """Claim what passes the test, or asks for JSON."""

    def claim(words: list[str]) -> Claim:
        try:
            arguments = syntax.parse(words)
        except RefusedError:
            return Claim.NONE
        # The -F of qsub is the script's arguments.
        if syntax.name != "qsub" and (arguments.get("F") or "").lower() in ("json", "dsv"):
            return Claim.CERTAIN
        return Claim.LIKELY if is_own(arguments) else Claim.NONE

    return claim


def output_format(arguments: Arguments) -> str:
    """Return `json`, `dsv` or, for text, nothing."""
    name = arguments.get("F")
    if name is not None and name.lower() not in ("json", "dsv"):
        raise RefusedError(Fault.USAGE, f"the format {quoted(name)} is not json or dsv")
    return (name or "").lower()
