"""Running the page until it is interrupted."""

import socket
import threading
from collections.abc import Collection

import uvicorn

from gridmill.client import Client
from gridmill.web.answers import Sources
from gridmill.web.app import application
from gridmill.web.history import History

_SHUTDOWN_SECONDS = 2


def serve(client: Client, listener: socket.socket, token: str, host_names: Collection[str]) -> None:
    history, stopped = History(), threading.Event()
    config = uvicorn.Config(
        application(Sources(client, history), token, host_names),
        access_log=False,  # Every address holds the token.
        lifespan="off",
        log_level="error",
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        ws="none",
    )
    threading.Thread(target=history.record, args=(client, stopped), daemon=True).start()
    try:
        uvicorn.Server(config).run([listener])
    finally:
        stopped.set()
