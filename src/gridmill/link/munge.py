"""MUNGE credentials, made and checked by libmunge in this process.

A classic command on another host imports this module. So it uses `_ctypes`, the part of
`ctypes` that is written in C: the rest takes longer to import than a request to answer.
"""

import _ctypes
from _blake2 import blake2b

DEFAULT_SOCKET = "/run/munge/munge.socket.2"

_LIBRARY = "libmunge.so.2"
_CIPHER_OPTION, _COMPRESSION_OPTION, _SOCKET_OPTION = 0, 2, 8
_NONE = 0
_UNREACHABLE = (6, 7)
_CAUSES = {
    14: "was made with another MUNGE key, or has been altered",
    15: "has expired; if it was just made, the hosts' clocks differ (clock skew)",
    16: "was made in the future: the hosts' clocks differ (clock skew)",
    17: "has been used before (replayed)",
}


class MungeError(Exception):
    """No credential could be made, or one is not good. The message names the cause."""


class _Pointer(_ctypes._SimpleCData):  # type: ignore[type-arg]
    _type_ = "P"


class _Text(_ctypes._SimpleCData):  # type: ignore[type-arg]
    _type_ = "z"


class _Unsigned(_ctypes._SimpleCData):  # type: ignore[type-arg]
    _type_ = "I"


class _Function(_ctypes.CFuncPtr):
    _flags_ = _ctypes.FUNCFLAG_CDECL
    _restype_ = _Unsigned


class Munge:
    """One munged. Its methods block, for some seconds if that hangs, and threads may share it."""

    def __init__(self, socket: bytes) -> None:
        self._socket = socket
        try:
            self._handle = _ctypes.dlopen(_LIBRARY)
        except OSError:
            raise MungeError(f"MUNGE is not installed: there is no {_LIBRARY}") from None
        self._create = self._function("munge_ctx_create", _Pointer)
        self._set = self._function("munge_ctx_set")
        self._destroy = self._function("munge_ctx_destroy")
        self._describe = self._function("munge_ctx_strerror", _Text)
        self._encode = self._function("munge_encode")
        self._decode = self._function("munge_decode")
        self._free = self._function("free")

    def encode(self, payload: bytes) -> bytes:
        """Return a credential which proves that this process's user said `payload`, some text."""
        credential, context = _Text(), self._context()
        # It is signed all the same. What we say is no secret, and hiding it costs a fifth.
        self._set(context, _CIPHER_OPTION, _NONE)
        self._set(context, _COMPRESSION_OPTION, _NONE)
        code = self._encode(_ctypes.byref(credential), context, payload, len(payload))
        return self._result(code, context, credential)

    def decode(self, credential: bytes) -> tuple[int, bytes]:
        """Return who made a credential, and what they said. Each can be decoded once."""
        payload, size, uid, context = _Text(), _Unsigned(), _Unsigned(), self._context()
        code = self._decode(credential, context, *map(_ctypes.byref, (payload, size, uid)), None)
        # An expired or replayed credential has a uid too: only the code counts.
        said = self._result(code, context, payload)
        return uid.value, said

    def _function(self, name: str, result: type = _Unsigned) -> _Function:
        function = _Function((name, self))  # type: ignore[arg-type]
        function.restype = result
        return function

    def _context(self) -> _Pointer:
        context = _Pointer(self._create())
        if not context.value:
            raise MemoryError
        self._set(context, _SOCKET_OPTION, self._socket)
        return context

    def _result(self, code: int, context: _Pointer, text: _Text) -> bytes:
        value, detail = text.value or b"", self._describe(context) or b""
        self._free(text)
        self._destroy(context)
        if not code:
            return value
        said = detail.decode(errors="replace")
        if code in _UNREACHABLE:
            raise MungeError(f"munged does not answer ({said})")
        raise MungeError(f"the MUNGE credential {_CAUSES.get(code) or f'is not valid ({said})'}")


class Seals:
    """What the credentials of one connection's frames must say, in order.

    Each names the server, the connection, the frame's place in it, and the frame's digest.
    """

    def __init__(self, challenge: bytes) -> None:
        self._challenge = challenge
        self._count = 0

    def next(self, kind: bytes, body: bytes) -> bytes:
        self._count += 1
        digest = blake2b(b"%b %d %b" % (self._challenge, self._count, kind), digest_size=32)
        digest.update(body)
        return b"gridmill request " + digest.hexdigest().encode()
