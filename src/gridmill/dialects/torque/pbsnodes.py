"""`pbsnodes`."""

import time
from collections.abc import Awaitable, Callable
from functools import partial
from itertools import groupby

from gridmill.dialects.syntax import Arguments, Option, Syntax
from gridmill.dialects.torque import render
from gridmill.dialects.torque.command import Command, exit_status
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.ids import format_id
from gridmill.model.job import Share
from gridmill.model.text import printable, quoted
from gridmill.model.units import format_kilobytes
from gridmill.scheduler.nodes import NodeLoad
from gridmill.server.access import Verb
from gridmill.server.invocation import Invocation
from gridmill.server.operations import site
from gridmill.server.session import Session

_SYNTAX = Syntax(
    "pbsnodes",
    "[node|:property...]",
    "Show nodes, or take them out of service and put them back.",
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
        Option("o", "", "take offline: running jobs go on, and no more start"),
        Option("c", "", "put back in service"),
        Option("r", "", "the same as -c"),
        Option("N", "NOTE", "set the note; n or an empty one clears it"),
        Option("A", "NOTE", "add to the note"),
        Option("q", "", "print no error messages"),
    ],
)
_STATES_LISTED_BY = {
    "all": {"free", "job-exclusive", "busy", "down", "offline"},
    "up": {"free", "job-exclusive", "busy"},
    "active": {"job-exclusive", "busy"},
    "unknown": set[str](),
    **{state: {state} for state in ("free", "job-exclusive", "busy", "down", "offline")},
}


async def _pbsnodes(invocation: Invocation, arguments: Arguments) -> None:
    if arguments.has("ocrNA"):
        await mark(invocation.session, arguments)
    else:
        _show(invocation, arguments)


async def heeding_quiet(
    run: Callable[[Invocation, Arguments], Awaitable[None]],
    invocation: Invocation,
    arguments: Arguments,
) -> int:
    try:
        await run(invocation, arguments)
    except RefusedError as error:
        if arguments.has("q"):
            return exit_status(error.fault)
        raise
    return 0


async def mark(session: Session, arguments: Arguments) -> None:
    if not arguments.operands or (arguments.has("o") and arguments.has("cr")):
        raise RefusedError(Fault.USAGE, "name at least one node, and give -o or -c but not both")
    replacement, addition = arguments.get("N"), arguments.get("A")

    def note(old: str) -> str:
        kept = old if replacement is None else "" if replacement == "n" else replacement
        return ", ".join(filter(None, [kept, addition]))

    names = [load.node.name for load in nodes_named(session, arguments.operands)]
    offline = arguments.has("o") if arguments.has("ocr") else None
    await site.mark_nodes(session, names, offline=offline, note=note)


def _show(invocation: Invocation, arguments: Arguments) -> None:
    session, operands = invocation.session, arguments.operands
    states = {"down", "offline"}
    if arguments.has("l") and operands and operands[0].lower() in _STATES_LISTED_BY:
        states, operands = _STATES_LISTED_BY[operands[0].lower()], operands[1:]
    loads = nodes_named(session, operands)
    if arguments.has("l"):
        for load in loads:
            if states.intersection(load.state.split(",")):
                note = printable(note_of(load)) if arguments.has("n") else ""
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


PBSNODES = Command(_SYNTAX, partial(heeding_quiet, _pbsnodes))


def nodes_named(session: Session, names: list[str]) -> list[NodeLoad]:
    """Return the nodes with these names or, after a colon, properties; with no names, all."""
    pool = session.cluster().scheduler.pool
    loads = pool.loads
    chosen = {} if names else dict(loads)
    for name in dict.fromkeys(names):
        label = name.removeprefix(":")
        if label == name:
            node = session.site.node(session.server_name if name == "localhost" else name)
            chosen[node.name] = loads[node.name]
            continue
        found = {load.node.name: load for load in pool.loads_in(pool.labelled([label]))}
        if not found:
            raise RefusedError(Fault.UNKNOWN_NODE, f"no node has the property {quoted(label)}")
        chosen |= found
    return list(chosen.values())


def node_attributes(session: Session, load: NodeLoad) -> list[tuple[str, str]]:
    node = load.node
    jobs = [f"{_slot_ranges(share.slots)}/{job_id}" for job_id, share in shares_on(session, load)]
    total, free = map(format_kilobytes, (node.memory_bytes, unreserved_bytes(load)))
    status = (
        f"rectime={int(time.time())},state={load.state},ncpus={node.slots},"
        f"physmem={total},availmem={free},totmem={total},opsys=linux"
    )
    attributes = [
        ("state", load.state),
        ("power_state", "Running"),
        ("np", str(node.slots)),
        ("properties", ",".join(node.properties)),
        ("ntype", "cluster"),
        ("jobs", ",".join(jobs)),
        ("status", status if load.connected else ""),
        ("note", note_of(load)),
        ("gpus", str(node.gpus) if node.gpus else ""),
    ]
    return [attribute for attribute in attributes if attribute[1]]


def shares_on(session: Session, load: NodeLoad) -> list[tuple[str, Share]]:
    """Return the id of each job on a node that the caller may list, and what it holds there."""
    table = session.cluster().jobs
    return [
        (format_id(key, session.server_name), share)
        for key, share in load.shares.items()
        if session.may(Verb.LIST, table[key])
    ]


def unreserved_bytes(load: NodeLoad) -> int:
    return max(0, load.node.memory_bytes - load.used_memory_bytes)


def note_of(load: NodeLoad) -> str:
    return "; ".join(filter(None, [load.node.note, load.trouble]))


def _slot_ranges(slots: tuple[int, ...]) -> str:
    """Return ascending slots as `0-3,6`."""
    runs = (
        [slot for _, slot in run] for _, run in groupby(enumerate(slots), lambda at: at[1] - at[0])
    )
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
