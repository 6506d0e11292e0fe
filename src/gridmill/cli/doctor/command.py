"""Running the checks, and printing what they find. Nothing is changed."""

import os
import shutil
import signal
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager

from rich.text import Text

from gridmill import __version__
from gridmill.cli.doctor import cluster, host
from gridmill.cli.doctor.finding import Finding
from gridmill.cli.printing import print_json
from gridmill.cli.views.screen import console_on, plain
from gridmill.client import Client
from gridmill.link.home import Home
from gridmill.link.locate import host_name
from gridmill.link.results import Vitals
from gridmill.model.clocks import skew_seconds
from gridmill.model.errors import GridmillError, UnreachableError

_STYLE_OF = {"ok": "green", "warning": "yellow", "fault": "bold red", "skipped": "dim"}
_PATIENCE_SECONDS = 15


class _SilenceError(GridmillError):
    """The server is there, and does not answer."""


_CURE_OF = {
    UnreachableError: "run: gridmill up",
    _SilenceError: "see state/server.log, and then run: gridmill down && gridmill up",
}


def doctor(arguments: Namespace) -> int:
    findings = _examine(Home.locate())
    if arguments.json:
        print_json(findings)
    else:
        console = console_on(sys.stdout)
        for each in findings:
            result = (f"{each.result:9}", _STYLE_OF[each.result])
            line = Text.assemble(result, f"{each.check:13}", plain(each.summary))
            if each.cure:
                line.append(f"\n{'':9}{'cure:':13}", "bold").append(plain(each.cure))
            console.print(line, soft_wrap=True)
    return int(any(each.result == "fault" for each in findings))


def _examine(home: Home) -> list[Finding]:
    folder = next(each for each in (home.path, *home.path.parents) if os.path.exists(each))
    free_bytes, trouble = shutil.disk_usage(folder).free, ""
    try:
        with _in_time(), Client(home.path, retry_seconds=0) as client:
            of_cluster = _examine_cluster(client, free_bytes)
    except GridmillError as error:
        trouble = str(error)
        cure = _CURE_OF.get(type(error), "mend what it says, or ask whoever runs it")
        here = Vitals(host_name(), 0.0, free_bytes)
        of_cluster = [Finding("server", "fault", trouble, cure), cluster.disks([here])]
    of_host = [host.path(), host.interpreter(home), host.bytecode(), host.munge(home, trouble)]
    return of_host + of_cluster


@contextmanager
def _in_time() -> Iterator[None]:
    def give_up(*_: object) -> None:
        raise _SilenceError(f"the server has not answered in {_PATIENCE_SECONDS} s")

    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(_PATIENCE_SECONDS)
    try:
        yield
    finally:
        signal.alarm(0)


def _examine_cluster(client: Client, free_bytes: int) -> list[Finding]:
    status, asked_at = client.status(), time.time()
    overview = client.overview()
    here = Vitals(host_name(), -skew_seconds(overview.at, asked_at, time.time()), free_bytes)
    vitals, server = [*client.vitals(), here], status.server
    running = Finding("server", "ok", f"{server.name} is running version {server.version}")
    if server.version != __version__:
        summary = f"{running.summary}, and these commands are of {__version__}"
        running = Finding("server", "warning", summary, "run: gridmill down && gridmill up")
    return [
        running,
        cluster.nodes(overview, vitals),
        cluster.cgroups(status),
        cluster.clocks(vitals),
        cluster.disks(vitals),
        *cluster.queues(overview, client.describe()),
    ]
