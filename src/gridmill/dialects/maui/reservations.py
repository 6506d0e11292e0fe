"""`setres`, `showres` and `releaseres`."""

import re
from itertools import count

from msgspec.structs import replace

from gridmill.dialects.maui.formats import date, duration, parse_moment
from gridmill.dialects.syntax import Arguments, Option, Syntax
from gridmill.dialects.torque.command import Command
from gridmill.dialects.torque.config.fields import node_label
from gridmill.link.accounts import unknown_names
from gridmill.link.threads import in_thread
from gridmill.model.chunks import LABEL
from gridmill.model.errors import Fault, RefusedError, suggestion
from gridmill.model.site import Reservation, Site
from gridmill.model.text import printable, quoted
from gridmill.model.units import parse_duration
from gridmill.scheduler.amounts import UNLIMITED_SECONDS
from gridmill.server.core.cluster import Cluster
from gridmill.server.core.wording import counted, some_of
from gridmill.server.invocation import Invocation
from gridmill.server.operations import site as operations

_ROW = "%-18s %6s %1s %11s %11s %11s %9s %s\n"


async def _setres(invocation: Invocation, arguments: Arguments) -> int:
    if len(arguments.operands) != 1:
        raise RefusedError(Fault.USAGE, "give one pattern for the nodes' names, or ALL")

    def edit(cluster: Cluster) -> tuple[Site, tuple[str, str]]:
        site, reservation = cluster.site, _reservation(invocation, arguments, cluster)
        nodes = reservation.nodes or tuple(site.nodes)
        slots = sum(site.nodes[name].slots for name in nodes)
        made = (
            f"reservation '{reservation.name}' created on {counted(len(nodes), 'node')} "
            f"({counted(slots, 'task')})"
        )
        site = replace(site, reservations=site.reservations | {reservation.name: reservation})
        return site, (made, _overlap(cluster, reservation, nodes))

    made, warning = await operations.configure(invocation.session, edit, tuple[str, str])
    invocation.write(f"reservation created\n\n{made}\n")
    names = (_names(arguments.get("u")), _names(arguments.get("g")))
    unknown = await in_thread(lambda: unknown_names(*names))
    for text in filter(None, [warning, *(f"warning: there is no {each}" for each in unknown)]):
        invocation.warn(text)
    return 0


def _reservation(invocation: Invocation, arguments: Arguments, cluster: Cluster) -> Reservation:
    now, site = cluster.now, cluster.site
    start_text, end_text, length = (arguments.get(letter) for letter in "sed")
    start = now if start_text is None else parse_moment(start_text, now, invocation.zone)
    if end_text is not None and length is not None:
        raise RefusedError(Fault.USAGE, "give -e or -d, not both")
    end = None if end_text is None else parse_moment(end_text, now, invocation.zone)
    if length is not None and length.upper() != "INFINITY":
        end = start + parse_duration(length)
    if end is not None and end <= max(start, now):
        raise RefusedError(
            Fault.BAD_VALUE,
            f"it would end on {date(end, invocation.zone)}, before it begins or now",
        )
    users, groups, accounts, queues = (_names(arguments.get(letter)) for letter in "ugaq")
    for queue in queues:
        site.queue(queue)
    stem = next(filter(LABEL.fullmatch, users + groups + accounts + queues), "SYSTEM")
    name = arguments.get("n") or next(
        f"{stem}.{n}" for n in count() if f"{stem}.{n}" not in site.reservations
    )
    if name in site.reservations:
        raise RefusedError(Fault.BAD_VALUE, f"there is a reservation {name} already")
    nodes = _nodes(site, arguments.operands[0], _names(arguments.get("f")))
    return Reservation(node_label(name), start, end, nodes, users, groups, accounts, queues)


def _names(text: str | None) -> tuple[str, ...]:
    return tuple(filter(None, re.split("[:,]", printable(text or ""))))


def _nodes(site: Site, pattern: str, properties: tuple[str, ...]) -> tuple[str, ...]:
    """A pattern must match a whole name, or `n1` would take n10 to n19 out of service too."""
    if pattern == "ALL" and not properties:
        return ()
    import re2  # Only a server that makes reservations needs it.

    options = re2.Options()
    options.case_sensitive, options.log_errors = False, False
    try:
        matches = re2.compile(".*" if pattern == "ALL" else printable(pattern), options).fullmatch
    except re2.error:
        raise RefusedError(
            Fault.BAD_VALUE, f"{quoted(pattern)} is not a regular expression"
        ) from None
    nodes = tuple(
        name
        for name, node in site.nodes.items()
        if (matches(name) or matches(name.partition(".")[0]))
        and set(properties) <= set(node.properties)
    )
    if not nodes:
        raise RefusedError(
            Fault.UNKNOWN_NODE,
            f"no node's whole name matches {quoted(pattern)}; .* matches any rest",
        )
    return nodes


def _overlap(cluster: Cluster, reservation: Reservation, nodes: tuple[str, ...]) -> str:
    running = (
        cluster.jobs[key]
        for key in {key: None for name in nodes for key in cluster.loads[name].shares}
    )
    late = [
        job.id(cluster.site.name)
        for job in running
        if job.run
        and job.run.started_at + (job.request.walltime_seconds or UNLIMITED_SECONDS)
        > reservation.start
    ]
    return (
        f"these jobs may still be running when it begins: {some_of(late, len(late))}"
        if late
        else ""
    )


async def _showres(invocation: Invocation, arguments: Arguments) -> int:
    cluster = invocation.session.cluster()
    site, now = cluster.site, cluster.now
    chosen = [_named(site, name) for name in dict.fromkeys(arguments.operands or site.reservations)]
    invocation.write(
        "Reservations\n\n"
        + _ROW % ("ReservationID", "Type", "S", "Start", "End", "Duration", "N/P", "StartTime")
        + "\n"
    )
    for each in chosen:
        nodes = [name for name in each.nodes or site.nodes if name in site.nodes]
        size = f"{len(nodes)}/{sum(site.nodes[name].slots for name in nodes)}"
        times = (each.start - now, each.end and each.end - now, each.end and each.end - each.start)
        invocation.write(
            _ROW
            % (
                each.name,
                "User",
                "-",
                *map(duration, times),
                size,
                date(each.start, invocation.zone),
            )
        )
        if arguments.has("n"):
            lists = {
                "users": each.users,
                "groups": each.groups,
                "accounts": each.accounts,
                "queues": each.queues,
            }
            access = "; ".join(
                f"{kind} {','.join(names)}" for kind, names in lists.items() if names
            )
            invocation.write(f"    for: {access or 'no one'}\n    nodes: {','.join(nodes)}\n")
    invocation.write(f"\n{counted(len(chosen), 'reservation')} located\n")
    return 0


async def _releaseres(invocation: Invocation, arguments: Arguments) -> int:
    if not arguments.operands:
        raise RefusedError(Fault.USAGE, "name at least one reservation")

    def edit(site: Site) -> Site:
        gone = {_named(site, name).name for name in arguments.operands}
        return replace(
            site,
            reservations={
                name: each for name, each in site.reservations.items() if name not in gone
            },
        )

    await operations.change(invocation.session, edit)
    invocation.write(
        "".join(f"released User reservation '{name}'\n" for name in arguments.operands)
    )
    return 0


def _named(site: Site, name: str) -> Reservation:
    if name not in site.reservations:
        hint = suggestion(name, site.reservations)
        raise RefusedError(Fault.BAD_VALUE, f"no reservation is called {quoted(name)}{hint}")
    return site.reservations[name]


COMMANDS = [
    Command(
        Syntax(
            "setres",
            "PATTERN|ALL",
            "Reserve the nodes whose whole names match a regular expression: for the users, "
            "groups, "
            "accounts and queues named or, with none named, for maintenance. A TIME is "
            "HH[:MM[:SS]][_MO[/DD[/YY]]] or +DURATION.",
            [
                Option("s", "TIME", "from then, instead of now"),
                Option("e", "TIME", "until then, instead of until it is released"),
                Option("d", "DURATION", "for so long: [[[DD:]HH:]MM:]SS"),
                Option("u", "USER[:USER]", "for these users"),
                Option("g", "GROUP[:GROUP]", "for jobs that run under these groups"),
                Option("a", "ACCOUNT[:...]", "for these accounts"),
                Option("q", "QUEUE[:QUEUE]", "for these queues"),
                Option("f", "PROPERTY[:...]", "only nodes with these properties"),
                Option("n", "NAME", "its name"),
            ],
        ),
        _setres,
    ),
    Command(
        Syntax(
            "showres",
            "[name...]",
            "Show reservations.",
            [Option("n", "", "with their nodes, and whom they are for")],
        ),
        _showres,
    ),
    Command(Syntax("releaseres", "name...", "End reservations.", []), _releaseres),
]
