"""The parts of a server that other hosts reach. Only a server that has such hosts imports this."""

import asyncio
import os
from contextlib import ExitStack

from gridmill.link.address import Address
from gridmill.link.home import Home
from gridmill.link.munge import DEFAULT_SOCKET
from gridmill.link.network.streams import Open, Purpose
from gridmill.link.network.wire import host_key, new_secret_key, public_key
from gridmill.model.errors import RefusedError, SetupError
from gridmill.model.trust import Host
from gridmill.server.access import Proof
from gridmill.server.clients import Clients, Origin
from gridmill.server.core import membership
from gridmill.server.credentials import Checker, Credentials
from gridmill.server.doorkeeper import Doorkeeper
from gridmill.server.engine import Engine
from gridmill.server.filelines import FileLine, FileLines
from gridmill.server.listener import Listener
from gridmill.server.nodelink import NodeLink, NodeLinks
from gridmill.server.role import Role


async def take_office(engine: Engine, home: Home, role: Role) -> None:
    host = Host(public_key(host_key(home)), is_server=True, address=role.advertised)
    try:
        engine.attempt(
            lambda cluster: membership.take_office(cluster, role.name, host, new_secret_key())
        )
        await engine.committed()
    except RefusedError as error:
        raise SetupError(str(error)) from None


async def listen(
    role: Role, clients: Clients, links: NodeLinks, lines: FileLines, closing: ExitStack
) -> None:
    credentials = Credentials(role.munge or DEFAULT_SOCKET)

    def accept(name: str, host: Host, stream: Open, challenge: bytes) -> asyncio.Protocol:
        if host.is_broker:
            return clients.broker_protocol(name)
        if stream.purpose is Purpose.NODE:
            return NodeLink(links, name)
        if stream.purpose is Purpose.FILES:
            return FileLine(lines, name)
        if host.uses_munge:
            check = Checker(credentials, stream.uid, challenge).check
            return clients.protocol(Origin(stream.uid, name, Proof.MUNGE, stream.user, check))
        proof = Proof.KERNEL if host.is_server else Proof.VOUCHED
        return clients.protocol(Origin(stream.uid, name, proof, stream.user))

    address = Address.parse(role.listen)
    doorkeeper = Doorkeeper(links.engine, credentials, 0 if role.for_all_users else os.geteuid())
    closing.callback(Listener(links.engine, address, doorkeeper, accept).close)
    numeric = address.resolved()
    try:
        datagrams, _ = await asyncio.get_running_loop().create_datagram_endpoint(
            lambda: doorkeeper, local_addr=numeric
        )
    except OSError as error:
        raise SetupError(f"cannot listen on {address} for UDP: {error.strerror}") from None
    closing.callback(datagrams.close)
