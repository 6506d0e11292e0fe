"""`pbsnodes`."""

import time
from itertools import groupby

from gridmill.dialects.syntax import Arguments, Option, Syntax
from gridmill.dialects.torque import render
from gridmill.dialects.torque.command import Command
from gridmill.model.errors import Fault, RefusedError, suggestion
from gridmill.model.ids import format_id
from gridmill.model.text import printable, quoted
from gridmill.scheduler.nodes import NodeLoad
from gridmill.server.access import Verb
from gridmill.server.invocation import Invocation
from gridmill.server.session import Session

_SYNTAX = Syntax(
    "pbsnodes",
    "[node|:property...]",
    "Show nodes.",
    [
        Option("a", "", "all nodes, as when none is named"),
        Option(
            "l",
            "",
            "one line each for the nodes that are down or offline; or, after one of "
            "the words all, up, active, free, busy, down and offline, for those",
        ),
        Option("n", "", "with -l, show notes"),
        Option("x", "", "XML"),
    ],
)
_STATES_LISTED_BY = {
    "all": {"free", "job-exclusive", "busy", "down", "offline"},
    "up": {"free", "job-exclusive", "busy"},
    "active": {"job-exclusive", "busy"},
    "unknown": set[str](),
    **{state: {state} for state in ("free", "job-exclusive", "busy", "down", "offline")},
}


async def _pbsnodes(invocation: Invocation, arguments: Arguments) -> int:
    session, operands = invocation.session, arguments.operands
    states = {"down", "offline"}
    if arguments.has("l") and operands and operands[0].lower() in _STATES_LISTED_BY:
        states, operands = _STATES_LISTED_BY[operands[0].lower()], operands[1:]
    loads = nodes_named(session, operands)
    if arguments.has("l"):
        for load in loads:
            if states.intersection(load.state.split(",")):
                note = printable(load.trouble) if arguments.has("n") else ""
                state = f"{load.state:26.26} {note}" if note else load.state
                invocation.write(f"{load.node.name:20.20} {state}\n")
    elif arguments.has("x"):
        nodes = (
            render.as_xml("Node", [("name", load.node.name), *node_attributes(session, load)])
            for load in loads
        )
        invocation.write(f"{render.XML_DECLARATION}<Data>{''.join(nodes)}</Data>\n")
    else:
        for load in loads:
            lines = (
                f"     {name} = {printable(value)}\n"
                for name, value in node_attributes(session, load)
            )
            invocation.write(f"{load.node.name}\n{''.join(lines)}\n")
    return 0


PBSNODES = Command(_SYNTAX, _pbsnodes)


def nodes_named(session: Session, names: list[str]) -> list[NodeLoad]:
    """Return the nodes with these names or, after a colon, properties; with no names, all."""
    loads = session.cluster().loads
    chosen = {} if names else dict(loads)
    for name in names:
        label = name.removeprefix(":")
        found = {key: load for key, load in loads.items() if label in load.labels}
        if not found:
            hint = suggestion(label, loads)
            raise RefusedError(Fault.UNKNOWN_NODE, f"no node is or has {quoted(label)}{hint}")
        chosen |= found
    return list(chosen.values())


def node_attributes(session: Session, load: NodeLoad) -> list[tuple[str, str]]:
    node, table = load.node, session.cluster().jobs
    jobs = [
        f"{_slot_ranges(share.slots)}/{format_id(key, session.server_name)}"
        for key, share in load.shares.items()
        if session.may(Verb.LIST, table[key])
    ]
    status = (
        f"rectime={int(time.time())},state={load.state},ncpus={node.slots},"
        f"physmem={node.memory_bytes // 1024}kb,availmem={load.free_memory_bytes // 1024}kb,"
        f"totmem={node.memory_bytes // 1024}kb,opsys=linux"
    )
    attributes = [
        ("state", load.state),
        ("power_state", "Running"),
        ("np", str(node.slots)),
        ("properties", ",".join(node.properties)),
        ("ntype", "cluster"),
        ("jobs", ",".join(jobs)),
        ("status", status if load.connected else ""),
        ("note", load.trouble),
        ("gpus", str(node.gpus) if node.gpus else ""),
    ]
    return [attribute for attribute in attributes if attribute[1]]


def _slot_ranges(slots: tuple[int, ...]) -> str:
    """Return ascending slots as `0-3,6`."""
    runs = (
        [slot for _, slot in run] for _, run in groupby(enumerate(slots), lambda at: at[1] - at[0])
    )
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
