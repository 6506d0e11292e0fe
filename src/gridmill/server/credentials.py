"""Checking MUNGE credentials without ever stalling the event loop: munged can hang."""

import os
import time
from collections.abc import Awaitable, Callable
from functools import cached_property
from typing import TypeVar

from gridmill.link.munge import Munge, MungeError, Seals
from gridmill.link.threads import Crew
from gridmill.model.errors import Fault, RefusedError

Result = TypeVar("Result")

_THREADS = 4
_PATIENCE_SECONDS = 10.0
"""How long work may wait for a thread."""


class Credentials:
    def __init__(self, socket: str) -> None:
        self._socket = os.fsencode(socket)
        self._crew = Crew(_THREADS)

    def using(self, work: Callable[[Munge], Result]) -> Awaitable[Result]:
        """Raise `MungeError` as `work` does. The library gives up on a hung munged by itself."""
        deadline = time.monotonic() + _PATIENCE_SECONDS

        def in_turn() -> Result:
            if time.monotonic() > deadline:
                raise MungeError("munged does not answer")
            return work(self._munge)

        return self._crew.do(in_turn)

    @cached_property
    def _munge(self) -> Munge:
        return Munge(self._socket)


class Checker:
    """Checks, frame by frame, that one connection is its user's."""

    def __init__(self, credentials: Credentials, uid: int, challenge: bytes) -> None:
        self._credentials = credentials
        self._uid = uid
        self._seals = Seals(challenge)

    async def check(self, kind: bytes, body: bytes, credential: bytes) -> None:
        seal = self._seals.next(kind, body)
        try:
            uid, said = await self._credentials.using(lambda munge: munge.decode(credential))
        except MungeError as error:
            raise _refusal(f"on the server, {error}") from None
        if uid != self._uid:
            raise _refusal(f"the MUNGE credential is that of uid {uid}, not {self._uid}")
        if said != seal:
            raise _refusal(
                "the MUNGE credential was made for another request or another server, "
                "or the request has been altered"
            )


def _refusal(reason: str) -> RefusedError:
    return RefusedError(Fault.UNAUTHORIZED, f"cannot tell who you are: {reason}")
