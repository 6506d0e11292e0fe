"""What the server is handed at start-up. It loads nothing more until a queue needs an engine."""

import asyncio
import os

from gridmill.link.accounts import look_up
from gridmill.link.home import Home
from gridmill.server.nodelink import NodeLinks
from gridmill.server.programs import Programs
from gridmill.server.role import Role


async def delegate(links: NodeLinks, programs: Programs, home: Home, role: Role) -> None:
    state, reconfigured = links.engine, asyncio.Event()
    state.site_watchers.append(lambda _: reconfigured.set())
    while not (
        state.cluster.delegated.handed
        or any(queue.is_delegated for queue in state.cluster.site.queues.values())
    ):
        await reconfigured.wait()
        reconfigured.clear()
    from gridmill.engines.packer import Packer
    from gridmill.engines.slurm import Slurm
    from gridmill.engines.watch import Watch

    observer = look_up(0 if role.for_all_users else os.geteuid())
    assert observer is not None
    await Watch(Packer(links, programs, home, Slurm(programs, observer.owner))).keep()
