"""Accepting clients, learning who they are, and handing their requests on."""

import asyncio
import logging
from functools import cached_property, partial
from socket import SO_SNDBUF, SOL_SOCKET
from typing import TYPE_CHECKING, NamedTuple

from msgspec import msgpack

from gridmill.link import api, dial
from gridmill.link.frames import UNDECODABLE
from gridmill.model import limits
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.text import quoted, to_bytes
from gridmill.server.access import Caller, Proof
from gridmill.server.calls import Calls
from gridmill.server.connection import Allowances, Check, Connection
from gridmill.server.dialect import Dialects
from gridmill.server.invocation import Invocation
from gridmill.server.session import Services, Session

if TYPE_CHECKING:
    from gridmill.server.brokers.desk import Desk

_SEND_BUFFER_BYTES = 512 * 1024
"""A whole piece of a listing, so that the next is rendered while the client prints this."""
_decode_call = msgpack.Decoder(api.Call).decode

log = logging.getLogger(__name__)


class Origin(NamedTuple):
    """Where a connection comes from."""

    uid: int
    host: str
    proof: Proof = Proof.KERNEL
    user: str | None = None
    """From another host: that uid's name there, which is empty if it has none."""
    check: Check | None = None


class Clients:
    def __init__(self, services: Services, dialects: Dialects, calls: Calls) -> None:
        self._services = services
        self._command_named = dialects.command_named
        self._calls = calls
        self._allowances = Allowances()

    def protocol(self, origin: Origin | None = None) -> asyncio.Protocol:
        """Return what serves one connection: with no origin, one to the server's own socket."""
        return asyncio.StreamReaderProtocol(asyncio.StreamReader(), partial(self._serve, origin))

    def broker_protocol(self, paired: str | None = None) -> asyncio.Protocol:
        """Return what serves a paired broker's request or, with no name, our own broker's."""
        return self._desk.protocol(paired)

    @cached_property
    def _desk(self) -> "Desk":
        from gridmill.server.brokers.desk import Desk

        return Desk(self._services)

    async def _serve(
        self, origin: Origin | None, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        if origin is None:
            connected = writer.get_extra_info("socket")
            connected.setsockopt(SOL_SOCKET, SO_SNDBUF, _SEND_BUFFER_BYTES)
            _, peer_uid = dial.peer_of(connected)
            origin = Origin(peer_uid, self._services.own_host)
        uid = origin.uid
        connection = Connection(reader, writer, uid, self._allowances, origin.check)
        try:
            if not self._services.access.admits(uid):
                raise RefusedError(Fault.UNAUTHORIZED, "this installation serves only its owner")
            connection.check_allowance()
            while await self._serve_request(connection, origin):
                connection.end_request()
        except RefusedError as error:
            connection.write(dial.frame(dial.REFUSAL, to_bytes(f"{error.fault} {error}")))
        except (ConnectionError, asyncio.IncompleteReadError, asyncio.CancelledError):
            pass
        except Exception:
            log.exception("a request of uid %d failed", uid)
            message = f"{Fault.SYSTEM} the server failed on this request; its log has the cause"
            connection.write(dial.frame(dial.REFUSAL, message.encode()))
        finally:
            connection.close()

    async def _serve_request(self, connection: Connection, origin: Origin) -> bool:
        """Return whether the connection may carry another request."""
        kind, body = await connection.receive()
        if kind not in (dial.COMMAND, dial.CALL):
            raise RefusedError(Fault.USAGE, "this is not a gridmill request")
        if body[:1] != dial.PROTOCOL:
            raise RefusedError(
                Fault.USAGE,
                "the server runs another version of gridmill; "
                "after an upgrade, restart it with: gridmill down && gridmill up",
            )
        caller = await self._identify(origin)
        if kind == dial.COMMAND:
            await self._run_command(connection, caller, body[1:])
            return False
        try:
            call = _decode_call(memoryview(body)[1:])
        except UNDECODABLE as error:
            raise RefusedError(Fault.USAGE, f"malformed request: {error}") from None
        del body  # It can be large, and the answer long in coming.
        await self._calls.answer(connection, self._session(caller, call.request_id), call.request)
        return True

    async def _identify(self, origin: Origin) -> Caller:
        account, site = (
            await self._services.accounts.of(origin.uid),
            self._services.engine.cluster.site,
        )
        name = account.owner.name if account else ""
        if origin.user not in (None, name):
            there, here = (quoted(each) if each else "no one" for each in (origin.user, name))
            raise RefusedError(
                Fault.BAD_USER,
                f"uid {origin.uid} is {there} on {origin.host} but {here} on the server's host; "
                "accounts must be the same on every host",
            )
        is_unnamed = origin.proof is Proof.KERNEL and origin.host not in site.trust.hosts
        host = "" if is_unnamed or origin.host == site.name else origin.host
        return Caller(origin.uid, account, host, origin.proof)

    async def _run_command(self, connection: Connection, caller: Caller, body: bytes) -> None:
        limits.enforce(body.count(b"\0"), limits.JOBS_PER_REQUEST, "arguments")
        request_id, *fields = body.split(b"\0")
        try:
            invocation = Invocation(connection, self._session(caller, request_id), fields)
        except (ValueError, OverflowError):
            raise RefusedError(Fault.USAGE, "malformed request") from None
        command = self._command_named(invocation.name)
        if command is None:
            raise RefusedError(Fault.USAGE, f"the server has no command {quoted(invocation.name)}")
        invocation.exit(await command(invocation))
        await connection.drain()

    def _session(self, caller: Caller, request_id: bytes) -> Session:
        limits.enforce(len(request_id), limits.TEXT_CHARACTERS, "bytes in a request's id")
        return Session(self._services, caller, request_id)
