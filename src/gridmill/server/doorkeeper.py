"""Judging a host's greeting: a member by its key, a newcomer by its token or by MUNGE."""

import asyncio
import logging
from typing import Any, cast

from gridmill.link.address import Address
from gridmill.link.munge import MungeError
from gridmill.link.network import introduction
from gridmill.link.network.greeting import Greeting, admission
from gridmill.link.network.wire import public_key
from gridmill.link.tasks import Tasks
from gridmill.model.errors import Fault, RefusedError, SetupError
from gridmill.model.trust import Host, Trust
from gridmill.server.core import brokers, membership
from gridmill.server.credentials import Credentials
from gridmill.server.engine import Engine, digest_of

_QUESTIONS_AT_ONCE = 64

log = logging.getLogger(__name__)


class Doorkeeper(asyncio.DatagramProtocol):
    _transport: asyncio.DatagramTransport

    def __init__(self, engine: Engine, credentials: Credentials, admitting_uid: int) -> None:
        self._engine = engine
        self._credentials = credentials
        self._admitting_uid = admitting_uid
        self._trust: Trust | None = None
        self._server_key = ""
        self._names: dict[str, str] = {}
        """By key."""
        self._questions = Tasks()

    async def name_of(self, key: str, hail: Greeting) -> str:
        """Return the name under which a host is a member, on disk; or nothing, for a stranger."""
        self._catch_up()
        if hail.is_broker:
            return await self._name_of_broker(key, hail.token)
        if key == self._server_key:  # Only a standby has it, from the database.
            if hail.address and not _is_address(hail.address):
                raise RefusedError(Fault.BAD_VALUE, "its address is not HOST:PORT")
            host = Host(hail.own_key, is_server=True, address=hail.address)
        elif hail.token or hail.credential:
            await self._check_proof(key, hail)
            host = Host(key, hail.uses_munge, hail.submit_only)
        else:
            name = self._names.get(key, "")
            await self._engine.committed()
            return name
        name = self._engine.attempt(lambda cluster: membership.admit(cluster, hail.name, host))
        await self._engine.committed()
        log.info("%s has joined", name)
        return name

    async def _name_of_broker(self, key: str, token: bytes) -> str:
        paired = self._engine.cluster.site.trust.brokers
        name = next((name for name, broker in paired.items() if broker.key == key), "")
        if token and not name:
            name = brokers.pair(self._engine.edit(), digest_of(token), key)
            log.info("the broker %s has paired", name)
        await self._engine.committed()
        if not name:
            reason = "this broker is not, or no longer, paired with it"
            raise RefusedError(Fault.UNAUTHORIZED, reason)
        return name

    async def _check_proof(self, key: str, hail: Greeting) -> None:
        if hail.token:
            # A view would commit each host of a crowd by itself, and the whole site with it.
            if not membership.has_token(self._engine.edit(), digest_of(hail.token)):
                reason = "the token has expired or been withdrawn; make another: gridmill token"
                raise RefusedError(Fault.UNAUTHORIZED, reason)
            return
        saying = admission(self._server_key, key)
        try:
            await self._credentials.using(
                lambda munge: introduction.admitted(
                    hail.credential, munge, self._admitting_uid, saying
                )
            )
        except MungeError as error:
            raise RefusedError(Fault.UNAUTHORIZED, f"on the server, {error}") from None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.DatagramTransport, transport)

    def datagram_received(self, data: bytes, addr: tuple[str | Any, int]) -> None:
        is_question = len(data) == introduction.DATAGRAM_BYTES and data.startswith(b"MUNGE:")
        if is_question and len(self._questions) < _QUESTIONS_AT_ONCE:
            self._questions.start(self._introduce(data, addr))

    async def _introduce(self, question: bytes, asker: tuple[str | Any, int]) -> None:
        self._catch_up()
        key, uid = self._server_key, self._admitting_uid
        try:
            reply = await self._credentials.using(
                lambda munge: introduction.answer(question, munge, key, uid)
            )
        except MungeError as error:
            reply = introduction.refusal(f"on the server, {error}")
        self._transport.sendto(reply, asker)

    def _catch_up(self) -> None:
        trust = self._engine.cluster.site.trust
        if trust is not self._trust:
            self._trust, self._server_key = trust, public_key(trust.secret_key)
            self._names = {host.key: name for name, host in trust.hosts.items()}


def _is_address(text: str) -> bool:
    try:
        Address.parse(text)
    except SetupError:
        return False
    return True
