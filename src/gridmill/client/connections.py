"""Calling the server until it answers, on connections that are kept for the next call."""

import os
import threading
from collections.abc import Callable
from typing import TypeVar

from msgspec import msgpack

from gridmill.link import api, dial
from gridmill.link.frames import encode_request
from gridmill.model import limits
from gridmill.model.errors import Fault, RefusedError, UnreachableError

Result = TypeVar("Result")


class Connections:
    def __init__(self, home: bytes, retry_seconds: float) -> None:
        self._home = home
        self._retry_seconds = retry_seconds
        self._idle: list[dial.Connection] = []
        self._pid = os.getpid()
        self._lock = threading.Lock()

    def call(
        self,
        request: api.Request | Callable[[], api.Request],
        decoder: msgpack.Decoder[api.Reply[Result]],
    ) -> list[Result]:
        """Return the pieces of the reply. A request that is a function is made anew each try."""
        request_id = dial.request_id()
        dialer = dial.Dialer(self._home, self._retry_seconds)
        while True:
            call = api.Call(request_id, request() if callable(request) else request)
            body = dial.PROTOCOL + encode_request(call)
            limits.enforce(len(body), limits.REQUEST_BYTES, "bytes in one request")
            try:
                connection = self._take_idle() or dialer.connect()
            except dial.NoServerError as error:
                raise UnreachableError(str(error)) from None
            try:
                replies = _exchange(connection, body, decoder)
            except BaseException as error:
                connection.close()
                if not isinstance(error, ConnectionError):
                    raise
            else:
                self._idle.append(connection)
                if refusal := replies[-1].refusal:
                    raise RefusedError(*refusal)
                return [reply.result for reply in replies if reply.result is not None]

    def close(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.pop().close()

    def __del__(self) -> None:
        for connection in self._idle:
            connection.close()

    def _take_idle(self) -> dial.Connection | None:
        if self._pid != os.getpid():
            # After a fork, the parent and this process must not read each other's replies.
            self._pid, self._lock = os.getpid(), threading.Lock()
            self.close()
        with self._lock:
            return self._idle.pop() if self._idle else None


def _exchange(
    connection: dial.Connection, body: bytes, decoder: msgpack.Decoder[api.Reply[Result]]
) -> list[api.Reply[Result]]:
    connection.send(dial.CALL, body)
    replies: list[api.Reply[Result]] = []
    while not replies or replies[-1].more:
        kind, answer = connection.receive()
        if kind == dial.REFUSAL:
            fault, _, detail = answer.decode(errors="replace").partition(" ")
            raise RefusedError(Fault(fault), detail)
        replies.append(decoder.decode(answer))
    return replies
