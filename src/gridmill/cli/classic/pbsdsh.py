"""`pbsdsh`: copies of a program on the slots of its own job."""

import posix

from gridmill import __version__
from gridmill.cli import relay
from gridmill.cli.classic import launching
from gridmill.cli.classic.sessions import SessionError, attend
from gridmill.dialects.syntax import Arguments
from gridmill.dialects.torque.pbsdsh import SYNTAX, Slot, chosen_slots, task_variables
from gridmill.link import sessions
from gridmill.link.descriptors import raise_file_limit
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.shell import shell_status
from gridmill.model.text import to_bytes, to_text

_ABOUT = {"--help": SYNTAX.help(), "--version": f"gridmill {__version__}\n"}


def main(name: str) -> None:
    relay.run_command(name, _main)


def _main() -> int:
    try:
        arguments = SYNTAX.parse(list(map(to_text, relay.own_arguments())))
        for option in (option for option, _ in arguments.options if option in _ABOUT):
            relay.write_all(1, _ABOUT[option].encode())
            return 0
        if not arguments.operands:
            raise RefusedError(Fault.USAGE, "name a program")
        slots = chosen_slots(arguments, _hosts())
        raise_file_limit()  # It opens one for each host.
        rounds = [[slot] for slot in slots] if arguments.has("s") else [slots]
        statuses = [status for each in rounds for status in _run(arguments, each)]
        return next(filter(None, statuses), 0)
    except RefusedError as error:
        usage = f"\n{SYNTAX.usage}" * (error.fault is Fault.USAGE)
        return launching.complain(f"pbsdsh: {error}{usage}")
    except SessionError as error:
        return launching.complain(f"pbsdsh: {error}")


def _hosts() -> list[str]:
    """Return the job's own node file, wherever the script may have pointed `PBS_NODEFILE`."""
    if not (launching.is_in_job() and b"PBS_JOBID" in posix.environ):
        raise SessionError("not executing under PBS: it works only inside a job")
    with open(f"{to_text(posix.environ[sessions.SPOOL_VARIABLE])}/{sessions.HOST_FILE}") as file:
        return [line.split()[0] for line in file]


def _run(arguments: Arguments, slots: list[Slot]) -> list[int]:
    """Return the tasks' statuses, in the order of their slots."""
    by_host: dict[str, list[Slot]] = {}
    for slot in slots:
        by_host.setdefault(slot.host, []).append(slot)
    passed_on = launching.own_environment() if arguments.has("E") else []
    named = (
        launching.entries_of(to_bytes(value)) for key, value in arguments.options if key == "e"
    )
    entries, opened = [entry for each in named for entry in each], {}
    for host, own in by_host.items():
        request = launching.new_request(list(map(to_bytes, arguments.operands)))
        request.passed_on = passed_on
        request.tasks = [task_variables(slot) + entries for slot in own]
        opened[host] = launching.session_on(to_bytes(host), request)
    attend(list(opened.values()), {})
    statuses = {
        slot: shell_status(opened[host].returncodes[position])
        for host, own in by_host.items()
        for position, slot in enumerate(own)
    }
    for slot in slots:
        if statuses[slot] or arguments.has("v"):
            launching.complain(f"pbsdsh: task {slot.number} exit status {statuses[slot]}")
    return [statuses[slot] for slot in slots]
