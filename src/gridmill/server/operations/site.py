"""Changing the site, and reading what it has been used for."""

import asyncio
from collections.abc import Callable, Sequence
from typing import TypeVar

from msgspec.structs import replace

from gridmill.link.api import GetUsage
from gridmill.link.results import UsageRow
from gridmill.model import limits
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.site import Site
from gridmill.model.text import quoted
from gridmill.server.access import Verb, verb_for_change
from gridmill.server.core import administration, health
from gridmill.server.core.cluster import Cluster
from gridmill.server.operations import exemptions
from gridmill.server.session import Session
from gridmill.server.usage import Totals

Result = TypeVar("Result")

_EMPTY_POLL_SECONDS = 0.05


def check(session: Session, cluster: Cluster, before: Site, after: Site) -> None:
    """Refuse one step of a change that the caller may not make, or that would strand jobs."""
    session.require(verb_for_change(before, after))
    administration.check_change(cluster, after)
    if after.settings.configuration != before.settings.configuration:
        exemptions.check(before, after)


async def configure(
    session: Session, edit: Callable[[Cluster], tuple[Site, Result]], result_type: type[Result]
) -> Result:
    """Replace the site with what `edit` makes of it, and return the rest of its answer."""

    def act(cluster: Cluster) -> Result:
        site, result = edit(cluster)
        if site is not cluster.site:
            check(session, cluster, cluster.site, site)
            administration.configure(cluster, site)
        return result

    if not session.may(Verb.OPERATE):
        raise RefusedError(Fault.UNAUTHORIZED, "only managers and operators may change the site")
    before = session.latest_site
    result = await session.once(act, result_type)
    if session.latest_site.settings.configuration != before.settings.configuration:
        await exemptions.confirm(session, before)
    return result


async def change(session: Session, edit: Callable[[Site], Site]) -> None:
    await configure(session, lambda cluster: (edit(cluster.site), None), type(None))


async def mark_nodes(
    session: Session, names: Sequence[str], *, offline: bool | None, note: Callable[[str], str]
) -> None:
    """Take nodes out of service or put them back, and give each the note that follows its last."""

    def edit(site: Site) -> Site:
        nodes = {
            node.name: replace(
                node,
                offline=node.offline if offline is None else offline,
                note=checked_note(note(node.note)),
            )
            for node in map(site.node, names)
        }
        return replace(site, nodes=site.nodes | nodes)

    await change(session, edit)
    if offline is False:
        cluster = session.services.engine.edit()
        for name in cluster.conditions.resting.keys() & names:
            health.end_rest(cluster, name)


def checked_note(text: str) -> str:
    limits.enforce(len(text), limits.TEXT_CHARACTERS, "characters in a note")
    if not text.isprintable() or {"'", '"'} <= set(text):
        raise RefusedError(
            Fault.BAD_VALUE, f"{quoted(text)} must be printable, with at most one kind of quote"
        )
    return text


async def until_empty(session: Session, names: Sequence[str]) -> None:
    full_names = [session.site.node(name).name for name in names]
    while any(map(session.cluster().runs_on, full_names)):
        await asyncio.sleep(_EMPTY_POLL_SECONDS)


async def remove_nodes(session: Session, names: Sequence[str]) -> None:
    def edit(site: Site) -> Site:
        gone = {site.node(name).name for name in names}
        return replace(site, nodes={name: n for name, n in site.nodes.items() if name not in gone})

    await change(session, edit)


async def usage(session: Session, request: GetUsage) -> list[UsageRow]:
    """Add up everyone's usage or, for a caller who may not list others' jobs, that caller's."""
    totals, everyone = Totals(request), session.may(Verb.LIST)
    own_name = session.caller.name if session.may(Verb.LIST_OWN) else None
    session.services.engine.flush()
    for piece in session.services.engine.store.usage(request.since or 0, request.until):
        for used in piece:
            if everyone or used.party.user == own_name:
                totals.add(used)
        await asyncio.sleep(0)
    return totals.rows()
