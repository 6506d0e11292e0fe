"""Starting, running and stopping the daemons' processes."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from gridmill.link import logs
from gridmill.link.home import Home
from gridmill.link.locks import lock_holder
from gridmill.model.errors import GridmillError, SetupError

PACKAGE_PARENT = str(Path(__file__).parents[2])
"""The folder from which this gridmill was imported."""

CALLERS_PATH = "GRIDMILL_CALLERS_PATH"
"""The PATH from which a daemon was started. It is searched only for an engine's commands."""

_INHERITED_VARIABLES = (
    "CUDA_VISIBLE_DEVICES",
    "HOME",
    "LD_LIBRARY_PATH",
    "SLURM_CONF",
    "TMPDIR",
    "TZ",
)
_STOP_SECONDS = 10.0
_POLL_SECONDS = 0.005


def spawn_daemon(
    module: str,
    arguments: Sequence[str],
    home: Home,
    log_path: Path,
    pass_fds: Sequence[int] = (),
    wrapper: Sequence[str] = (),
) -> subprocess.Popen[bytes]:
    """Run `module.main()` in a session of its own, clear of the caller's Python settings."""
    bootstrap = f"import sys; sys.path.append({PACKAGE_PARENT!a}); import {module} as m; m.main()"
    environment = {name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ}
    environment[CALLERS_PATH] = os.environ.get("PATH", "")
    environment[logs.PATH_VARIABLE] = str(log_path)
    with log_path.open("ab") as log_file:
        return subprocess.Popen(
            [*wrapper, sys.executable, "-I", "-X", "utf8", "-c", bootstrap, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=log_file,
            stderr=log_file,
            cwd="/",
            env=environment | {"GRIDMILL_HOME": str(home.path)},
            pass_fds=pass_fds,
            start_new_session=True,
        )


def run_daemon(name: str, serve: Callable[[], None]) -> None:
    """Log to stderr while serving. If it cannot serve, the last line there is the cause."""
    logs.start(name)
    os.umask(0o077)
    name_process(f"gridmill-{name}")
    try:
        serve()
    except (GridmillError, OSError) as error:
        logs.give_up(error)
    except KeyboardInterrupt:
        pass


def name_process(name: str) -> None:
    """Set the name that `top` shows, which also keeps a job's `pkill python` off the daemons."""
    Path("/proc/self/comm").write_text(name)


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def stop_holder(lock: Path) -> bool:
    """End the daemon that holds `lock`, and return whether there was one."""
    pid = lock_holder(lock)
    if pid is None:
        return False
    for number in (signal.SIGTERM, signal.SIGKILL):
        with suppress(ProcessLookupError):
            os.kill(pid, number)
        if wait_until(lambda: lock_holder(lock) != pid, _STOP_SECONDS):
            return True
    raise SetupError(f"process {pid} holds {lock} and does not end")


def wait_until(condition: Callable[[], object], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(_POLL_SECONDS)
    return True
