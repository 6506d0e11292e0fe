"""The broker's process, as its server starts it."""

import os
import socket
import sys

from gridmill.link.home import Home
from gridmill.link.process import run_daemon


def main() -> None:
    run_daemon("broker", _serve)


def _serve() -> None:
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # NumPy would start one for each CPU, to no use.
    from gridmill.broker.daemon import serve
    from gridmill.dialects.glite import glue1

    serve(Home.locate(), socket.socket(fileno=int(sys.argv[1])), glue1.ldif)
