"""How a host that joins by MUNGE learns the server's public key.

CURVE needs that key before the first frame, so it is asked for in one UDP datagram, on the
link's port number. Neither side says anything secret, and each says it in a MUNGE credential.
"""

import os
import pwd
import socket
from contextlib import suppress

from gridmill.link.address import Address
from gridmill.link.munge import Munge, MungeError
from gridmill.model.errors import SetupError
from gridmill.model.text import printable, to_text

DATAGRAM_BYTES = 1024
"""A question is padded to this, so that no answer is longer than what caused it."""
SERVICE_ACCOUNT = "gridmill"

_QUESTION, _ANSWER, _REFUSAL = b"gridmill join ", b"gridmill server ", b"!"
_TRIES, _WAIT_SECONDS = 8, 1.0


def ask(address: Address, munge: Munge) -> str:
    """Return the key of the server at an address, once it has proved that it may be obeyed."""
    nonce = os.urandom(16).hex().encode()
    try:
        reply = _exchange(address, munge, _QUESTION + nonce)
        if reply.startswith(_REFUSAL):
            raise SetupError(f"the server refuses this host: {printable(to_text(reply[1:]))}")
        uid, said = munge.decode(reply)
    except MungeError as error:
        raise SetupError(f"cannot join by MUNGE: {error}") from None
    if not said.startswith(_ANSWER + nonce):
        raise SetupError(f"what answers at {address} has not answered our question")
    if uid not in _server_uids():
        raise SetupError(
            f"the server at {address} runs as uid {uid}, which here is neither root nor the "
            f"account {SERVICE_ACCOUNT}; to trust it all the same, join with a token"
        )
    return said.removeprefix(_ANSWER + nonce).decode()


def answer(question: bytes, munge: Munge, server_key: str, admitting_uid: int) -> bytes:
    """The server's own credential goes only to one who could have made it."""
    nonce = admitted(question.rstrip(), munge, admitting_uid, _QUESTION)
    return munge.encode(_ANSWER + nonce[:32] + server_key.encode())


def refusal(reason: str) -> bytes:
    return (_REFUSAL + reason.encode())[:DATAGRAM_BYTES]


def admitted(credential: bytes, munge: Munge, admitting_uid: int, saying: bytes) -> bytes:
    """Check that whoever may admit hosts has begun with `saying`, and return the rest."""
    uid, said = munge.decode(credential)
    if uid != admitting_uid:
        who = f"uid {admitting_uid}" if admitting_uid else "root"
        raise MungeError(f"only {who} can have a host join, not uid {uid}")
    if not said.startswith(saying):
        raise MungeError("the MUNGE credential was made for something else")
    return said.removeprefix(saying)


def _exchange(address: Address, munge: Munge, question: bytes) -> bytes:
    try:
        target = address.resolved()
        family = socket.AF_INET6 if ":" in target.host else socket.AF_INET
        with socket.socket(family, socket.SOCK_DGRAM) as line:
            line.settimeout(_WAIT_SECONDS)
            for _ in range(_TRIES):
                line.sendto(munge.encode(question).ljust(DATAGRAM_BYTES), target)
                with suppress(TimeoutError):
                    return line.recv(DATAGRAM_BYTES)
    except OSError as error:
        raise SetupError(f"cannot reach {address}: {error.strerror}") from None
    raise SetupError(
        f"no server answers at {address}; joining by MUNGE needs that port open for UDP as well"
    )


def _server_uids() -> set[int]:
    uids = {0, os.geteuid()}
    with suppress(KeyError):
        uids.add(pwd.getpwnam(SERVICE_ACCOUNT).pw_uid)
    return uids
