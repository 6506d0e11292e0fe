"""`qmgr`."""

import textwrap
from collections.abc import Callable, Container, Iterable, Mapping

from msgspec.structs import replace

from gridmill.dialects.syntax import Arguments, Option, Syntax
from gridmill.dialects.torque.command import (
    Command,
    check_server,
    error_text,
    exit_status,
)
from gridmill.dialects.torque.config import advice, listing, statements
from gridmill.dialects.torque.config.changes import CHANGING_VERBS, changed, names_in
from gridmill.dialects.torque.config.edits import is_attribute
from gridmill.dialects.torque.config.fields import FIELDS
from gridmill.dialects.torque.config.statements import Statement
from gridmill.dialects.torque.pbsnodes import node_attributes
from gridmill.model import limits
from gridmill.model.errors import Fault, RefusedError, suggestion
from gridmill.model.site import STARTER_QUEUE, Site
from gridmill.model.text import printable, quoted, to_text
from gridmill.server.core.cluster import Cluster
from gridmill.server.invocation import Invocation
from gridmill.server.operations import site as operations
from gridmill.server.operations.engines import new_troubles

_LANGUAGE = (
    "A command is VERB OBJECT [NAME,...] [ATTRIBUTE = VALUE,...]. The verbs are create, delete, "
    "set, unset, list, print, active, help and quit; the objects are server, queue, node and "
    "environment. Both can be shortened. += and -= change lists and numbers."
)
_SYNTAX = Syntax(
    "qmgr",
    "[server]",
    "Configure the server, its queues and its nodes, from -c, standard input or a prompt. "
    f"{_LANGUAGE}",
    [
        Option("c", "COMMAND", "carry out this command"),
        Option("a", "", "stop at the first error"),
        Option("e", "", "echo each command"),
        Option("n", "", "only check the syntax"),
        Option("z", "", "print no error messages"),
    ],
)
_CHANGES_PER_COMMIT = 100

Outcome = tuple[str, Fault | None, str]
"""Of one change: the names that it gave, and its fault and message, or a notice."""


class _Manager:
    """One run of qmgr. Changes that follow each other are committed together."""

    def __init__(self, invocation: Invocation, arguments: Arguments) -> None:
        self.status = 0
        self.has_quit = False
        self._invocation = invocation
        self._session = invocation.session
        self._flags = {letter for letter, _ in arguments.options}
        self._active: dict[str, list[str]] = {}
        self._changes: list[Statement] = []
        self._is_script = False

    async def run(self, text: str, *, is_script: bool) -> None:
        self._is_script = is_script
        before = self._session.site
        for _, line in statements.split(text):
            if "e" in self._flags:
                self._invocation.write(printable(line) + "\n")
            await self._take(line)
            await self._invocation.flush_if_long()
            await self._invocation.take_turns()
            if self.has_quit:
                break
        await self._commit()
        warnings = advice.new_warnings(before, self._session.site)
        for warning in warnings + await new_troubles(self._session, before):
            self._invocation.warn(f"warning: {warning}")

    async def _take(self, line: str) -> None:
        names = ""
        try:
            statement = self._completed(statements.parse(line))
            names = ",".join(statement.names)
            if statement.verb in CHANGING_VERBS:
                self._changes += [] if "n" in self._flags else [statement]
                if len(self._changes) >= _CHANGES_PER_COMMIT:
                    await self._commit()
                return
            await self._commit()
            if not (self.has_quit or "n" in self._flags):
                self._carry_out(statement)
        except RefusedError as error:
            await self._commit()
            self._report([(names, error.fault, error.detail)])

    def _completed(self, statement: Statement) -> Statement:
        """Fill in the active names. A first word that is an attribute is not a name."""
        verb, kind, names = statement.verb, statement.kind, statement.names
        site = self._session.latest_site
        if names and verb in ("unset", "list", "print") and not statement.attributes:
            parts: Mapping[str, Container[str]] = {
                "queue": site.queues,
                "node": site.nodes,
                "environment": site.environments,
            }
            known = parts.get(kind, [site.name])
            is_name = names[0] in known or "@" in names[0].partition(".")[0]
            if not is_name and (
                kind == "server" or (kind in self._active and is_attribute(kind, names[0]))
            ):
                statement = statement._replace(names=(), attributes=names)
        if kind == "server":
            check_server(set(statement.names) - {"@default"}, site.name)
        elif not statement.names and verb != "active":
            statement = statement._replace(names=self._active.get(kind, ()))
        if verb == "unset" and not statement.attributes:
            raise RefusedError(Fault.USAGE, "unset needs the name of an attribute")
        return statement

    async def _commit(self) -> None:
        changes, self._changes = self._changes, []
        if not changes:
            return
        try:
            outcomes = await operations.configure(
                self._session, lambda cluster: self._apply(cluster, changes), list[Outcome]
            )
        except RefusedError as error:
            outcomes = [(",".join(changes[0].names), error.fault, error.detail)]
        self._report(outcomes)

    def _apply(self, cluster: Cluster, changes: list[Statement]) -> tuple[Site, list[Outcome]]:
        site = cluster.site
        outcomes: list[Outcome] = []
        for statement in changes:
            names, notices = printable(",".join(statement.names)), list[str]()
            try:
                after = changed(self._ready_for(site, statement), statement, notices)
                operations.check(self._session, cluster, site, after)
            except RefusedError as error:
                outcomes.append((names, error.fault, error.detail))
                if "a" in self._flags:
                    break
            else:
                site = after
                outcomes += [(names, None, notice) for notice in dict.fromkeys(notices)]
        return site, outcomes

    def _ready_for(self, site: Site, statement: Statement) -> Site:
        """A dump may create `batch`, which a new installation has: if untouched, it makes way."""
        name = STARTER_QUEUE.name
        recreates = (statement.verb, statement.kind, *statement.names) == ("create", "queue", name)
        if self._is_script and recreates and site.queues.get(name) == STARTER_QUEUE:
            return replace(
                site, queues={key: each for key, each in site.queues.items() if key != name}
            )
        return site

    def _report(self, outcomes: Iterable[Outcome]) -> None:
        for names, fault, message in outcomes:
            if fault is None:
                self._invocation.warn(message)
                continue
            if "z" not in self._flags:
                line = f"qmgr obj={quoted(names)[1:-1]} svr=default: {error_text(fault, message)}\n"
                self._invocation.write_error(line)
            self.status = self.status or exit_status(fault)
            self.has_quit = self.has_quit or "a" in self._flags

    def _carry_out(self, statement: Statement) -> None:
        site, kind = self._session.site, statement.kind
        if statement.verb in ("quit", "exit"):
            self.has_quit = True
        elif statement.verb == "help":
            lists = (f"{kind} attributes: {', '.join(fields)}" for kind, fields in FIELDS.items())
            self._invocation.write("\n\n".join(map(textwrap.fill, [_LANGUAGE, *lists])) + "\n")
        elif statement.verb == "active":
            if statement.names and kind != "server":
                self._active[kind] = names_in(site, kind, statement.names)
            elif not statement.names:
                names = [site.name] if kind == "server" else self._active.get(kind, [])
                self._invocation.write(f"Active {kind}s: {' '.join(names)}\n")
        else:
            for attribute in statement.attributes:
                if not is_attribute(kind, attribute):
                    hint = suggestion(attribute, FIELDS[kind])
                    raise RefusedError(
                        Fault.UNKNOWN_ATTRIBUTE,
                        f"a {kind} has no attribute {quoted(attribute)}{hint}",
                    )
            names = (
                [site.name] if kind == "server" else names_in(site, kind, statement.names or ["@"])
            )
            show = self._list if statement.verb == "list" else self._print
            self._invocation.write(show(statement, names))

    def _list(self, statement: Statement, names: list[str]) -> str:
        cluster, is_wanted, blocks = self._session.cluster(), _wanted_by(statement), []
        for name in names:
            if statement.kind == "server":
                pairs = listing.server_attributes(cluster)
            elif statement.kind == "queue":
                pairs = listing.queue_attributes(cluster, cluster.site.queues[name])
            elif statement.kind == "environment":
                pairs = listing.pairs_of(cluster.site.environments[name])
            else:
                pairs = node_attributes(self._session, cluster.loads[name])
            lines = (f"\t{key} = {value}\n" for key, value in pairs if is_wanted(key))
            blocks.append(f"{statement.kind.capitalize()} {name}\n{''.join(lines)}\n")
        return "".join(blocks)

    def _print(self, statement: Statement, names: list[str]) -> str:
        site = self._session.site
        if statement.kind == "server":
            text = listing.printed_server(site)
        elif statement.kind == "queue":
            text = listing.printed_queues(site.queues[name] for name in names)
        elif statement.kind == "environment":
            text = listing.printed_environments(site.environments[name] for name in names)
        else:
            text = listing.printed_nodes(site.nodes[name] for name in names)
        if not statement.attributes:
            return text
        start, position = f"set {statement.kind} ", 2 if statement.kind == "server" else 3
        lines = (line for line in text.splitlines(keepends=True) if line.startswith(start))
        is_wanted = _wanted_by(statement)
        return "".join(line for line in lines if is_wanted(line.split()[position]))


def _wanted_by(statement: Statement) -> Callable[[str], bool]:
    wanted = {each.lower() for each in statement.attributes}
    return lambda name: not wanted or bool(wanted & {name.lower(), name.lower().partition(".")[0]})


async def _qmgr(invocation: Invocation, arguments: Arguments) -> int:
    check_server(arguments.operands, invocation.session.server_name)
    manager = _Manager(invocation, arguments)
    if commands := arguments.all("c"):
        await manager.run("\n".join(commands), is_script=False)
        return manager.status
    line = await invocation.prompt("Qmgr: ")
    if line is None:
        script = await invocation.read_stdin()
        limits.enforce(len(script), limits.SCRIPT_BYTES, "bytes of commands")
        await manager.run(to_text(script), is_script=True)
    while line:
        if line.rstrip().endswith(b"\\"):
            line += await invocation.prompt("Continue> ") or b" #"
            continue
        await manager.run(to_text(line), is_script=False)
        line = None if manager.has_quit else await invocation.prompt("Qmgr: ")
    return manager.status


QMGR = Command(_SYNTAX, _qmgr)
