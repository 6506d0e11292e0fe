"""Accepting clients, learning who they are, and handing their requests on."""

import asyncio
import logging

from msgspec import DecodeError, msgpack

from gridmill.link import api, dial
from gridmill.model import limits
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.text import quoted, to_bytes
from gridmill.server.access import Caller
from gridmill.server.calls import Calls
from gridmill.server.connection import Allowances, Connection
from gridmill.server.dialect import Dialects
from gridmill.server.invocation import Invocation
from gridmill.server.session import Services, Session

_decode_call = msgpack.Decoder(api.Call).decode

log = logging.getLogger(__name__)


class Clients:
    def __init__(self, services: Services, dialects: Dialects, calls: Calls) -> None:
        self._services = services
        self._commands = dialects.commands
        self._calls = calls
        self._allowances = Allowances()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        _, uid = dial.peer_of(writer.get_extra_info("socket"))
        connection = Connection(reader, writer, uid, self._allowances)
        try:
            if not self._services.access.admits(uid):
                raise RefusedError(Fault.UNAUTHORIZED, "this installation serves only its owner")
            connection.check_allowance()
            while await self._serve_request(connection, uid):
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

    async def _serve_request(self, connection: Connection, uid: int) -> bool:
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
        caller = Caller(uid, await self._services.accounts.of(uid))
        if kind == dial.COMMAND:
            await self._run_command(connection, caller, body[1:])
            return False
        try:
            call = _decode_call(memoryview(body)[1:])
        except (DecodeError, ValueError, RecursionError) as error:
            raise RefusedError(Fault.USAGE, f"malformed request: {error}") from None
        await self._calls.answer(connection, self._session(caller, call.request_id), call.request)
        return True

    async def _run_command(self, connection: Connection, caller: Caller, body: bytes) -> None:
        limits.enforce(body.count(b"\0"), limits.JOBS_PER_REQUEST, "arguments")
        request_id, *fields = body.split(b"\0")
        try:
            invocation = Invocation(connection, self._session(caller, request_id), fields)
        except (ValueError, OverflowError):
            raise RefusedError(Fault.USAGE, "malformed request") from None
        command = self._commands.get(invocation.name)
        if command is None:
            raise RefusedError(Fault.USAGE, f"the server has no command {quoted(invocation.name)}")
        invocation.exit(await command(invocation))
        await connection.drain()

    def _session(self, caller: Caller, request_id: bytes) -> Session:
        limits.enforce(len(request_id), limits.TEXT_CHARACTERS, "bytes in a request's id")
        return Session(self._services, caller, request_id)
