"""Changing which programs are exempt: what is refused, and waiting until the nodes have it."""

import asyncio
from collections import defaultdict

from gridmill.link.exemptible import objections
from gridmill.link.node import Confirm, Confirmed
from gridmill.model import limits
from gridmill.model.configuration import parameters_of
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.parameters import exemptions_of
from gridmill.model.site import Site
from gridmill.server.core.wording import some_of
from gridmill.server.session import Session

_CONFIRM_SECONDS = 10.0


def check(before: Site, after: Site) -> None:
    if added := sorted(_listed(after) - _listed(before)):
        for objection in objections(added):
            if objection.is_interpreter:
                reason = f"EXEMPT_PROGRAMS cannot have {objection.path}: {objection.reason}"
                raise RefusedError(Fault.BAD_VALUE, reason)


async def confirm(session: Session, before: Site) -> None:
    """Return when the connected nodes have the change, and warn of what they make of it."""
    after, cluster = session.latest_site, session.cluster()
    names = [
        name
        for name, load in cluster.loads.items()
        if load.connected and after.exemptions(name) != before.exemptions(name)
    ]
    ask = session.services.ask_node
    answers = await asyncio.gather(*(ask(name, Confirm(b""), _CONFIRM_SECONDS) for name in names))
    nodes_by_remark = defaultdict(list)
    for name, answer in zip(names, answers, strict=True):
        silence = ["no answer; the change takes effect there when it is back in touch"]
        remarks = answer.remarks if isinstance(answer, Confirmed) else silence
        for remark in remarks[: limits.EXEMPT_PROGRAMS]:
            nodes_by_remark[remark[: 2 * limits.PATH_BYTES]].append(name)
    session.warnings += [
        f"{some_of(nodes, len(nodes))}: {remark}" for remark, nodes in nodes_by_remark.items()
    ]


def _listed(site: Site) -> set[str]:
    entries = site.settings.configuration.items()
    texts = {text for key, text in entries if key.partition("@")[0] == "execd_params"}
    return {path for text in texts for path in exemptions_of(parameters_of(text)).programs}
