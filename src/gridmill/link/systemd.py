"""What the daemons and the units in `systemd/` agree on."""

import os
import socket
from pathlib import Path

SERVER_UNIT = "gridmill-server.service"
NODE_UNIT = "gridmill-node.service"
SERVER_HOME = Path("/var/lib/gridmill-server")
OPTIONS_FILE = Path("/etc/default/gridmill")
EXPELLED_STATUS = os.EX_NOPERM
"""After this status, the node's unit does not restart it."""


def announce_started() -> None:
    """Let `systemctl start` return, if that is what started this process."""
    if address := os.environ.pop("NOTIFY_SOCKET", ""):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as line:
            line.sendto(b"READY=1", "\0" + address[1:] if address.startswith("@") else address)
