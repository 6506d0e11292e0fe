"""The clocks and disks of the cluster's hosts, as they are at this moment."""

import asyncio
import shutil
import time
from pathlib import Path

from gridmill.link.node import Confirm, Confirmed
from gridmill.link.results import Vitals
from gridmill.model.clocks import skew_seconds
from gridmill.server.access import Verb
from gridmill.server.session import Session

_ANSWER_SECONDS = 5.0


async def examine(session: Session, home: Path) -> list[Vitals]:
    """Return the server's, and for an operator then those of each node that is in touch."""
    loads = session.cluster().loads if session.may(Verb.OPERATE) else {}
    nodes = [_of_node(session, name) for name, load in loads.items() if load.connected]
    own = Vitals(session.services.own_host, 0.0, shutil.disk_usage(home).free)
    return [own, *await asyncio.gather(*nodes)]


async def _of_node(session: Session, name: str) -> Vitals:
    asked_at = time.time()
    answer = await session.services.ask_node(name, Confirm(b""), _ANSWER_SECONDS)
    if not isinstance(answer, Confirmed):
        return Vitals(name)
    return Vitals(name, skew_seconds(answer.clock, asked_at, time.time()), answer.free_bytes)
