"""The least that a durable batch system in Python could do for a job that is submitted by command.

The command sends the script, and prints the answer. The server syncs it to disk, answers, and runs
it. Neither reads an option, schedules, contains the job or records its end.
"""

import os
import socket
import sys
import time
from contextlib import chdir
from multiprocessing import Process
from pathlib import Path

from harness.measures.jobs import GREETING, SCRIPT, check_greetings, write_script
from harness.process import output

_SOCKET = ".socket"
_COMMAND = f"""import _socket, posix
line = _socket.socket(_socket.AF_UNIX)
line.connect("{_SOCKET}")
line.send(posix.read(posix.open("{SCRIPT}", 0), 4096))
posix.write(1, line.recv(4096))
posix._exit(0)"""


def least_system(jobs: int) -> float:
    """Return its jobs a second."""
    logs = [Path(f"{number}.log") for number in range(jobs)]
    (folder := Path(".least")).mkdir()
    with chdir(folder), socket.create_server(_SOCKET, family=socket.AF_UNIX) as door:
        write_script(f"echo {GREETING}")
        (server := Process(target=_serve, args=(door, logs), daemon=True)).start()
        start = time.perf_counter()
        for _ in logs:
            output([sys.executable, "-IS", "-c", _COMMAND])
        server.join()
        elapsed_s = time.perf_counter() - start
        check_greetings(logs)
    return jobs / elapsed_s


def _serve(door: socket.socket, logs: list[Path]) -> None:
    pids = []
    with Path(".store").open("wb", buffering=0) as store:
        for log in logs:
            with door.accept()[0] as line:
                os.pwrite(store.fileno(), line.recv(4096), 0)  # Growing would cost the sync more.
                os.fdatasync(store)
                line.send(bytes(log))
            to_log = (os.POSIX_SPAWN_OPEN, 1, log, os.O_WRONLY | os.O_CREAT, 0o600)
            pids.append(os.posix_spawn("/bin/sh", ["sh", SCRIPT], {}, file_actions=[to_log]))
    for pid in pids:
        os.waitpid(pid, 0)
