"""What all of Torque's commands share: `--help`, error messages and exit statuses."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass

from gridmill import __version__
from gridmill.dialects.choice import Claim
from gridmill.dialects.syntax import Arguments, Syntax
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.ids import names_host
from gridmill.model.text import quoted
from gridmill.server.invocation import Invocation
from gridmill.server.session import Failure

_USAGE_STATUS = 2
_SERVER_ERRORS = {
    Fault.UNKNOWN_JOB: (15001, "Unknown Job Id Error"),
    Fault.UNKNOWN_ATTRIBUTE: (15002, "Undefined attribute "),
    Fault.UNAUTHORIZED: (15007, "Unauthorized Request "),
    Fault.BAD_HOST: (15010, "Access from host not allowed, or unknown host"),
    Fault.SYSTEM: (15012, "System error: "),
    Fault.UNKNOWN_SIGNAL: (15015, "Unknown/illegal signal name"),
    Fault.BAD_ATTRIBUTE: (15016, "Illegal attribute or resource value for "),
    Fault.JOB_RUNNING: (15017, "Cannot modify attribute while job running "),
    Fault.WRONG_STATE: (15018, "Request invalid for state of job"),
    Fault.UNKNOWN_QUEUE: (15020, "Unknown queue"),
    Fault.QUEUE_DISABLED: (15023, "Queue is not enabled"),
    Fault.QUEUE_DENIED: (15024, "Access to queue is denied"),
    Fault.QUEUE_EXISTS: (15027, "Queue already exists"),
    Fault.QUEUE_BUSY: (15029, "Cannot delete busy queue"),
    Fault.NO_ROUTE: (
        15041,
        "Job rejected by all possible destinations (check syntax, queue resources, ...)",
    ),
    Fault.UNAVAILABLE: (15046, "Resource temporarily unavailable"),
    Fault.QUEUE_FULL: (15048, "Maximum number of jobs already in queue"),
    Fault.NODE_EXISTS: (15067, "Node name already exists"),
    Fault.QUEUE_FULL_FOR_USER: (15076, "Maximum number of jobs already in queue for user"),
    Fault.BAD_USER: (15025, "Bad UID for job execution"),
    Fault.UNKNOWN_RESOURCE: (15037, "Unknown resource type "),
    Fault.UNSATISFIABLE: (15038, "Job exceeds queue resource limits"),
    Fault.NO_DEFAULT_QUEUE: (15039, "No default queue specified"),
    Fault.NOT_RERUNNABLE: (15040, "job is not rerunnable"),
    Fault.BAD_DEPENDENCY: (15056, "Invalid Job Dependency"),
    Fault.UNKNOWN_NODE: (15064, "Unknown node "),
    Fault.BAD_ARRAY: (15083, "Bad Job Array Request"),
}
_CLIENT_STATUSES = {
    Fault.USAGE: _USAGE_STATUS,
    Fault.BAD_VALUE: _USAGE_STATUS,
    Fault.CONFLICTING_RESOURCES: 4,
}


@dataclass(frozen=True)
class Command:
    syntax: Syntax
    run: Callable[[Invocation, Arguments], Awaitable[int | list[Failure]]]
    """Returns the exit status, or the jobs that it could not act on."""
    server_error: str = "{}"
    """How this command words what in Torque is its server's error."""
    claim: Callable[[list[str]], Claim] = lambda _: Claim.NONE

    def about(self, option: str) -> tuple[str, str]:
        """Return stdout and stderr for `--help` or `--version`, which need no server."""
        if option == "--help":
            return self.syntax.help(), ""
        return "", f"Version: {__version__}\nCommit: gridmill\n"

    def report(self, invocation: Invocation, failures: Iterable[Failure]) -> int:
        return report(invocation, failures)

    async def __call__(self, invocation: Invocation) -> int:
        try:
            arguments = self.syntax.parse(invocation.arguments)
            for option in (letter for letter, _ in arguments.options if letter.startswith("--")):
                stdout, stderr = self.about(option)
                invocation.write(stdout)
                invocation.write_error(stderr)
                return 0
            result = await self.run(invocation, arguments)
            return result if isinstance(result, int) else self.report(invocation, result)
        except RefusedError as error:
            text = error_text(error.fault, error.detail)
            invocation.warn(
                self.server_error.format(text) if error.fault in _SERVER_ERRORS else text
            )
            if error.fault is Fault.USAGE:
                invocation.write_error(f"{self.syntax.usage}\n(--help lists the options)\n")
            return exit_status(error.fault)


def error_text(fault: Fault, detail: str) -> str:
    return f"{_SERVER_ERRORS[fault][1]} MSG={detail}" if fault in _SERVER_ERRORS else detail


def exit_status(fault: Fault) -> int:
    if fault in _SERVER_ERRORS:
        return _SERVER_ERRORS[fault][0] % 256
    return _CLIENT_STATUSES.get(fault, 1)


def report(invocation: Invocation, failures: Iterable[Failure], *, quiet: bool = False) -> int:
    """Print why each job was left out, and return the first failure's exit status."""
    status = 0
    for job_id, fault, detail in failures:
        full_id = job_id if "." in job_id else f"{job_id}.{invocation.session.server_name}"
        status = status or exit_status(fault)
        if quiet:
            continue
        if fault is not Fault.UNKNOWN_JOB:
            invocation.warn(f"{error_text(fault, detail)} {full_id}")
        elif invocation.name == "qdel":
            invocation.warn(f"nonexistent job id: {job_id}")
        else:
            invocation.warn(f"Unknown Job Id Error {full_id}")
    return status


def job_operands(arguments: Arguments) -> list[str]:
    if not arguments.operands:
        raise RefusedError(Fault.USAGE, "name at least one job")
    return arguments.operands


def queue_in(destination: str, server: str) -> str:
    """Return the queue in `queue`, `queue@server` or `@server`; in the last, none."""
    queue, _, host = destination.strip().partition("@")
    check_server([host], server)
    return queue


def check_server(names: Iterable[str], server: str) -> None:
    """Refuse any `server` or `@server` that is not this one."""
    for host in (name.strip().removeprefix("@") for name in names):
        if host and not names_host(host, server):
            raise RefusedError(Fault.UNKNOWN_QUEUE, f"this server is {server}, not {quoted(host)}")
