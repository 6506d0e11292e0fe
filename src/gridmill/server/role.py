"""What a server is told at its start, as against what is stored in its site."""

import os
from typing import NamedTuple

from gridmill.link.address import Address


class Role(NamedTuple):
    name: str
    """Of its host, and that host's node."""
    for_all_users: bool
    listen: str = ""
    munge: str = ""
    database: str = ""

    @property
    def socket_mode(self) -> int:
        return 0o666 if self.for_all_users else 0o600

    @property
    def advertised(self) -> str:
        """Where other hosts are told to find it."""
        if not self.listen:
            return ""
        address = Address.parse(self.listen)
        return str(address._replace(host=os.uname().nodename) if address.is_wildcard else address)
