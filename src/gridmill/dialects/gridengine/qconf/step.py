"""What carrying out any one option of `qconf` needs."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from gridmill.dialects.gridengine.command import requester
from gridmill.dialects.gridengine.config import records
from gridmill.dialects.gridengine.config.records import HEADING, Entry
from gridmill.dialects.torque.config import advice
from gridmill.model import limits
from gridmill.model.configuration import items_of
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.site import Site
from gridmill.model.text import printable, to_text
from gridmill.server.access import Verb
from gridmill.server.core.cluster import Cluster
from gridmill.server.invocation import Invocation
from gridmill.server.operations import site as operations


class Report(NamedTuple):
    """What to print once a change is on disk. It is stored with it, for a request's retry."""

    stdout: list[str]
    stderr: list[str]


class Step:
    """One option of a command, with its value and the operands."""

    def __init__(self, invocation: Invocation, value: str, operands: list[str]) -> None:
        self.invocation = invocation
        self.session = invocation.session
        self.value = value
        self.operands = operands
        self.names = items_of(value)

    def done(self, verb: str, name: str, title: str) -> str:
        preposition = {"added": "to", "modified": "in", "removed": "from"}[verb]
        return f'{requester(self.session)} {verb} "{name}" {preposition} {title} list'

    def print_names(self, names: Iterable[str], what: str) -> None:
        if not (text := "".join(f"{name}\n" for name in sorted(set(names)))):
            raise RefusedError(Fault.BAD_VALUE, f"no {what} defined")
        self.invocation.write(text)

    async def read(self, path: str) -> list[Entry]:
        content = await self.invocation.read_file(path)
        limits.enforce(len(content), limits.SCRIPT_BYTES, f"bytes in {path}")
        entries = [each for each in records.entries(to_text(content)) if each.key != HEADING]
        if not entries:
            raise RefusedError(Fault.BAD_VALUE, f"{path} has no entries")
        return entries

    async def change(self, edit: Callable[[Site, Report], Site]) -> None:
        """Make the whole of a change or none of it."""

        def act(cluster: Cluster) -> tuple[Site, Report]:
            report = Report([], [])
            site = edit(cluster.site, report)
            warnings = advice.new_warnings(cluster.site, site)
            report.stderr.extend(f"qconf: warning: {warning}" for warning in warnings)
            return site, Report(*(list(map(printable, lines)) for lines in report))

        self.session.require(Verb.MANAGE)
        stdout, stderr = await operations.configure(self.session, act, Report)
        self.invocation.write("".join(f"{line}\n" for line in stdout))
        self.invocation.write_error("".join(f"{line}\n" for line in stderr))
