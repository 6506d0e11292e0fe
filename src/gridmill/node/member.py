"""The gateway of a host that has joined, which runs in a thread of its agent."""

import asyncio
import logging
import os
import threading
from collections.abc import Callable, Sequence
from functools import partial

from gridmill.link.home import Home
from gridmill.link.network import membership
from gridmill.link.network.gateway import Follower, Gateway
from gridmill.link.network.greeting import Greeting
from gridmill.link.network.uplink import StrangerError
from gridmill.link.network.wire import host_key
from gridmill.link.process import boot_id
from gridmill.model.errors import SetupError

log = logging.getLogger(__name__)


def start_gateway(
    home: Home, name: str, addresses: Sequence[str], on_expelled: Callable[[str], None]
) -> None:
    known = membership.load(home)
    if known is None:
        raise SetupError(
            "this host has been put out of its cluster; to return: gridmill up --join "
            f"{addresses[0]}"
        )
    hail, save = Greeting(name=name, boot_id=boot_id()), partial(membership.save, home)
    follower = Follower(host_key(home), hail, known, addresses, save)

    async def serve() -> None:
        gateway = Gateway(home)
        async with await gateway.listen(0o666 if os.geteuid() == 0 else 0o600):
            await gateway.follow(follower)

    def run() -> None:
        try:
            asyncio.run(serve())
        except StrangerError as error:
            membership.leave(home)
            on_expelled(str(error))
        except BaseException:
            log.exception("the gateway has failed")
            os._exit(1)

    threading.Thread(target=run, daemon=True).start()
