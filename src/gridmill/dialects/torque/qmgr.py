"""`qmgr`: setting, unsetting, listing and printing the server's attributes."""

import re
from functools import reduce

from gridmill.dialects.syntax import Arguments, Option, Syntax
from gridmill.dialects.torque.attributes import server_attributes
from gridmill.dialects.torque.command import Command, error_text, exit_status
from gridmill.dialects.torque.siteattributes import setting_attributes, with_setting
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.text import printable, quoted
from gridmill.server.invocation import Invocation

_SYNTAX = Syntax(
    "qmgr",
    "",
    "Configure the server: set server NAME = VALUE, unset server NAME, list server, or print "
    "server. Verbs and objects can be shortened. Without -c, it reads standard input.",
    [Option("c", "COMMAND", "carry out this command")],
)
_STATEMENT = re.compile(r"\s*(\w+)\s+(\w+)\s*(.*)", re.DOTALL)


async def _qmgr(invocation: Invocation, arguments: Arguments) -> int:
    text = arguments.get("c")
    if text is None:
        text = (await invocation.read_stdin()).decode("utf-8-sig", "replace")
    status = 0
    for line in text.splitlines():
        for statement in filter(str.strip, line.partition("#")[0].split(";")):
            try:
                await _carry_out(invocation, statement)
            except RefusedError as error:
                message = printable(error_text(error.fault, error.detail))
                invocation.write_error(f"qmgr obj= svr=default: {message}\n")
                status = status or exit_status(error.fault)
    return status


QMGR = Command(_SYNTAX, _qmgr)


async def _carry_out(invocation: Invocation, statement: str) -> None:
    session, found = invocation.session, _STATEMENT.fullmatch(statement)
    verbs = ("set", "unset", "list", "print")
    verb = next((verb for verb in verbs if found and verb.startswith(found[1].lower())), None)
    if not found or not verb or not "server".startswith(found[2].lower()):
        raise RefusedError(
            Fault.USAGE, f"{quoted(statement)} is not set, unset, list or print server"
        )
    if verb in ("set", "unset"):
        items = [item.partition("=") for item in found[3].split(",")]
        edits = [
            (name.strip(), value.strip() if verb == "set" else None) for name, _, value in items
        ]
        await session.configure(lambda site: reduce(lambda s, e: with_setting(s, *e), edits, site))
        return
    cluster = session.cluster()
    settings = setting_attributes(cluster.site.settings)
    if verb == "print":
        invocation.write("".join(f"set server {name} = {value}\n" for name, value in settings))
    else:
        lines = (f"\t{name} = {value}\n" for name, value in server_attributes(cluster, settings))
        invocation.write(f"Server {cluster.site.name}\n{''.join(lines)}\n")
