"""PBS Pro's `pbsnodes`."""

from functools import partial

from gridmill.dialects.pbspro.command import VERSION, Command, claim_by
from gridmill.dialects.pbspro.listing import FORMAT_OPTIONS, Attributes, Listing, flattened
from gridmill.dialects.pbspro.tables import short_size
from gridmill.dialects.syntax import Arguments, Option, Syntax
from gridmill.dialects.torque import pbsnodes as torque
from gridmill.dialects.torque.command import check_server
from gridmill.model.text import printable
from gridmill.model.units import format_kilobytes
from gridmill.scheduler.nodes import NodeLoad
from gridmill.server.invocation import Invocation
from gridmill.server.session import Session

_SYNTAX = Syntax(
    "pbsnodes",
    "[node...]",
    torque.PBSNODES.syntax.summary,
    [
        *(torque.PBSNODES.syntax.options[letter] for letter in "aocq"),
        Option("r", "", "put back in service"),
        Option("C", "COMMENT", "set the comment; an empty one clears it"),
        Option("l", "", "one line each for the nodes that are down or offline"),
        Option("S", "", "a table of what the nodes have"),
        Option("j", "", "with -S, a table of their jobs and of what is free"),
        Option("L", "", "with -S, do not cut anything to fit its column"),
        Option("s", "SERVER", "the server, which can only be this one"),
        Option("v", "", "vnodes, of which each node is one (has no effect)"),
        Option("H", "", "hosts, of which each node is one (has no effect)"),
        *FORMAT_OPTIONS,
    ],
)
_SUMMARY = (
    "vnode           state           OS       hardware host            queue        mem     ncpus"
    "   nmics   ngpus  comment\n"
    "--------------- --------------- -------- -------- --------------- ---------- -------- -------"
    " ------- ------- ---------\n",
    (-15, -15, -8, -8, -15, -10, 8, 7, 7, 7),
)
_JOB_SUMMARY = (
    f"{'':56}mem       ncpus   nmics   ngpus\n"
    "vnode           state           njobs   run   susp      f/t        f/t     f/t     f/t"
    "   jobs\n"
    "--------------- --------------- ------ ----- ------ ------------ ------- ------- -------"
    " -------\n",
    (-15, -15, 6, 5, 6, 12, 7, 7, 7),
)
"""The header, and the width of each column but the last. A negative one is flush left."""
_NONE = "--"


async def _pbsnodes(invocation: Invocation, arguments: Arguments) -> None:
    check_server([arguments.get("s") or ""], invocation.session.server_name)
    if arguments.has("ocrC"):
        options = [("N" if name == "C" else name, value) for name, value in arguments.options]
        await torque.mark(invocation.session, arguments._replace(options=options))
    else:
        _show(invocation, arguments)


PBSNODES = Command(
    _SYNTAX, partial(torque.heeding_quiet, _pbsnodes), claim=claim_by(_SYNTAX, "SjLvHC")
)


def _show(invocation: Invocation, arguments: Arguments) -> None:
    session = invocation.session
    loads = torque.nodes_named(session, arguments.operands)
    if arguments.has("l"):
        loads = [load for load in loads if not load.in_service]
    describe = _job_summary if arguments.has("j") else _summary if arguments.has("S") else _full
    nodes = {load.node.name: describe(session, load) for load in loads}
    if arguments.has("F") or not arguments.has("lSj"):
        listing = Listing(invocation, arguments, "nodes", "Name=", _as_text)
        listing.show(nodes)
        listing.close()
    elif arguments.has("l"):
        for load in loads:
            invocation.write(f"{load.node.name:20} {_state(load)} {_comment(load)}\n")
    else:
        header, widths = _JOB_SUMMARY if arguments.has("j") else _SUMMARY
        invocation.write(header)
        for name, attributes in nodes.items():
            *cells, last = name, *(value for _, value in flattened(attributes))
            for cell, width in zip(cells, widths, strict=True):
                text = cell if arguments.has("L") else cell[: abs(width)]
                invocation.write(f"{text.rjust(width).ljust(-width)} ")
            last = last.replace(", ", ",") if arguments.has("j") else last
            invocation.write(f"{last or _NONE}\n")


def _as_text(name: str, attributes: Attributes) -> str:
    lines = (f"     {key} = {value}\n" for key, value in flattened(attributes))
    return f"{name}\n{''.join(lines)}\n"


def _state(load: NodeLoad) -> str:
    is_exclusive = any(share.exclusive for share in load.shares.values())
    return load.state if is_exclusive else load.state.replace("job-exclusive", "job-busy")


def _comment(load: NodeLoad) -> str:
    return printable(torque.note_of(load))


def _job_ids(session: Session, load: NodeLoad) -> list[str]:
    return [job_id for job_id, _ in torque.shares_on(session, load)]


def _used_gpus(load: NodeLoad) -> int:
    return sum(len(share.gpus) for share in load.shares.values())


def _full(session: Session, load: NodeLoad) -> Attributes:
    node = load.node
    available: dict[str, str | int] = dict.fromkeys(node.properties, "True")
    available |= {
        "arch": "linux",
        "host": node.name,
        "mem": format_kilobytes(node.memory_bytes),
        "ncpus": node.slots,
        "ngpus": node.gpus,
        "vnode": node.name,
    }
    found: Attributes = {
        "Mom": node.name,
        "pbs_version": VERSION,
        "ntype": "PBS",
        "state": _state(load),
        "pcpus": node.slots,
        "jobs": _job_ids(session, load),
        "resources_available": available,
        "resources_assigned": {
            "mem": format_kilobytes(load.used_memory_bytes),
            "ncpus": load.used_slots,
            "ngpus": _used_gpus(load),
        },
        "comment": _comment(load),
        "sharing": "default_shared",
    }
    return {name: value for name, value in found.items() if value not in ("", [])}


def _summary(_: Session, load: NodeLoad) -> Attributes:
    node = load.node
    return {
        "State": _state(load),
        "OS": _NONE,
        "hardware": _NONE,
        "host": node.name,
        "queue": _NONE,
        "Memory": _rounded(node.memory_bytes),
        "ncpus": node.slots,
        "nmics": 0,
        "ngpus": node.gpus,
        "comment": _comment(load) or _NONE,
    }


def _job_summary(session: Session, load: NodeLoad) -> Attributes:
    node = load.node
    free_bytes = torque.unreserved_bytes(load)
    suspended = sum(job.is_suspended for job in session.cluster().runs_on(node.name))
    return {
        "State": _state(load),
        "Total Jobs": len(load.shares),
        "Running Jobs": len(load.shares) - suspended,
        "Suspended Jobs": suspended,
        "mem f/t": f"{_rounded(free_bytes)}/{_rounded(node.memory_bytes)}",
        "ncpus f/t": f"{max(0, node.slots - load.used_slots)}/{node.slots}",
        "nmics f/t": "0/0",
        "ngpus f/t": f"{max(0, node.gpus - _used_gpus(load))}/{node.gpus}",
        "jobs": _job_ids(session, load),
    }


def _rounded(size_bytes: int) -> str:
    """Return a size in the largest unit of which there is at least one."""
    unit = 1 << max(size_bytes.bit_length() - 1, 0) // 10 * 10
    return short_size(round(size_bytes / unit) * unit)
