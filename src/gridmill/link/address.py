"""`HOST:PORT`."""

import re
import socket
from typing import NamedTuple, Self

from gridmill.model.errors import SetupError
from gridmill.model.text import quoted

DEFAULT_PORT = 15001

_ADDRESS = re.compile(
    r"(?:\[([0-9A-Fa-f:.]{2,45})\]|((?:[\w-]{1,63}\.){0,16}[\w-]{1,63}\.?|\*))(?::([0-9]{1,5}))?",
    re.ASCII,
)
_HIGHEST_PORT = 65_535


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str, default_port: int = DEFAULT_PORT) -> Self:
        """If the default port is 0, which is any that is free, the text may name that too."""
        found = _ADDRESS.fullmatch(text.strip())
        port = int(found[3] or default_port) if found else 0
        if not (found and min(default_port, 1) <= port <= _HIGHEST_PORT):
            raise SetupError(
                f"{quoted(text)} is not HOST:PORT, such as head:{DEFAULT_PORT} or "
                f"[2001:db8::1]:{DEFAULT_PORT}"
            )
        return cls((found[1] or found[2]).replace("*", "0.0.0.0"), port)

    @property
    def is_wildcard(self) -> bool:
        return self.host in ("0.0.0.0", "::")

    def resolved(self) -> "Address":
        """Look the host up, which may block, and prefer IPv4. Raise `OSError` if there is none."""
        found = socket.getaddrinfo(self.host, self.port, type=socket.SOCK_STREAM)
        return Address(str(min(found, key=lambda each: each[0] != socket.AF_INET)[4][0]), self.port)

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
