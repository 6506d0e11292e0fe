"""The node agent: carries messages between the server and the launcher.

It keeps nothing that matters. Whenever either side is new, it has the launcher recount its
runs and greets the server with them, and the server repeats whatever the node has missed.
"""

import logging
import os
import select
import shutil
import signal
import socket
import time
from collections.abc import Sequence
from typing import Any, Self

from gridmill.link.channel import Channel
from gridmill.link.descriptors import raise_file_limit
from gridmill.link.exemptible import objections
from gridmill.link.home import Home
from gridmill.link.locks import readiness, take_lock
from gridmill.link.logs import give_up, last_words
from gridmill.link.node import (
    NODE_PROTOCOL,
    ORDERS,
    REPORTS,
    Configure,
    Confirmed,
    Ended,
    Halt,
    Hello,
    Inventory,
    Order,
    Recount,
    Rejected,
    Report,
    RunId,
)
from gridmill.link.process import boot_id, spawn_daemon, stop_holder
from gridmill.link.sockets import connect_to
from gridmill.link.systemd import EXPELLED_STATUS, NODE_UNIT, announce_started
from gridmill.model.errors import SetupError
from gridmill.model.job import Stop
from gridmill.model.outcome import Cause
from gridmill.model.site import Declaration
from gridmill.node.checkup import Checkup

_RECONNECT_SECONDS = 0.02
_RELAUNCH_SECONDS = 0.1
_EXPULSION_CHECK_SECONDS = 3.0
_EXPELLED = Stop(Cause.CANCELLED, "its node has been put out of the cluster", 0)
_WITH_FILE_LIMIT = ("/bin/sh", "-c", 'ulimit -Sn "$0"; exec "$@"')
IN_OWN_SCOPE = (
    *("systemd-run", "--quiet", "--scope", "--collect", "--slice=gridmill.slice"),
    *("--property=Delegate=yes", "--property=OOMPolicy=continue", "--property=TasksMax=infinity"),
    "--description=gridmill launcher and jobs",
    # A shutdown goes in reverse. The agent stops first, or it would start more jobs and report
    # those that the shutdown ends as failed; and jobs stop while they still have their files.
    f"--property=Before={NODE_UNIT}",
    "--property=After=network.target nss-user-lookup.target remote-fs.target autofs.service",
    "--property=TimeoutStopSec=30",
)
"""Runs the launcher outside the agent's service, so that stopping that leaves the jobs alone."""

log = logging.getLogger(__name__)


class LauncherLink:
    """A new launcher for a node. It takes over the runs of any that was there."""

    def __init__(self, home: Home, node: str, wrapper: Sequence[str] = ()) -> None:
        stop_holder(home.launcher_lock(node))
        self._log_path = home.nodes / node / "launcher.log"
        self._answered = False
        ours, theirs = socket.socketpair()
        with theirs:
            arguments = [node, str(theirs.fileno())]
            self._process = spawn_daemon(
                "gridmill.node.launcher",
                arguments,
                home,
                self._log_path,
                [theirs.fileno()],
                wrapper,
            )
        self.channel = Channel(ours, REPORTS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.channel.socket.close()

    def end(self) -> None:
        """Unlike `stop_holder`, this also reaches a launcher that has yet to take its lock."""
        self._process.kill()
        self._process.wait()

    def receive(self) -> list[Report]:
        """Raise `SetupError` if the launcher gave up by itself, as another would do too."""
        reports = self.channel.receive()
        self._answered = self._answered or bool(reports)
        if self.channel.at_end and self._process.wait() > 0 and not self._answered:
            raise SetupError(f"the launcher failed: {last_words(self._log_path)}")
        return reports


class Agent:
    def __init__(
        self, home: Home, node: str, declared: Declaration, wrapper: Sequence[str]
    ) -> None:
        self.expulsion = ""
        """Set by the gateway's thread, to the reason, once the server disowns this host."""
        self._wrapper = wrapper
        self._checkup = Checkup()
        self._ready_lock: int | None = None
        self._home = home
        self._node = node
        self._declared = declared
        self._server: Channel[Order] | None = None
        self._recounts_due = 0
        """Reports that come before the latest `Inventory` are repeated after it."""
        self._exempt_programs: tuple[str, ...] = ()

    def serve(self) -> None:
        """Return only if this host is expelled, once its jobs have ended."""
        while True:
            with LauncherLink(self._home, self._node, self._wrapper) as launcher:
                self._relay(launcher)
            if self.expulsion:
                launcher.end()
                halt_all(self._home, self._node, _EXPELLED)
                return
            log.warning("the launcher has gone; starting another")
            self._hang_up()
            time.sleep(_RELAUNCH_SECONDS)

    def _relay(self, launcher: LauncherLink) -> None:
        self._recounts_due = 0
        while not (launcher.channel.at_end or self.expulsion):
            if not self._server and (connection := connect_to(self._home.node_socket)):
                self._server = Channel(connection, ORDERS)
                self._recounts_due += 1
                launcher.channel.send(Recount())
            server = self._server
            timeout = _EXPULSION_CHECK_SECONDS if server else _RECONNECT_SECONDS
            channels: list[Channel[Any]] = [launcher.channel, self._checkup.results]
            readable = _exchange([*channels, server] if server else channels, timeout)
            if self._checkup.results in readable:
                for report in self._checkup.results.receive():
                    self._on_report(report)
            if launcher.channel in readable:
                for report in launcher.receive():
                    self._on_report(report)
            if server and server in readable:
                self._forward_orders(server, launcher.channel)

    def _forward_orders(self, server: Channel[Order], launcher: Channel[Report]) -> None:
        for order in server.receive():
            if isinstance(order, Rejected):
                raise SetupError(f"the server rejects this node: {order.reason}")
            if isinstance(order, Configure):
                self._checkup.configure(order)
                self._exempt_programs = order.exemptions.programs
                ready = readiness(self._home.agent_lock(self._node))
                self._ready_lock = self._ready_lock or take_lock(ready)
            launcher.send(order)
        if server.at_end:
            log.info("the server has gone; waiting for it")
            self._hang_up()

    def _on_report(self, report: Report) -> None:
        if isinstance(report, Confirmed):
            found = objections(self._exempt_programs)
            remarks = [f"{each.path} is not exempt: {each.reason}" for each in found]
            free_bytes = shutil.disk_usage(self._home.path).free
            report = Confirmed(report.ticket, remarks, time.time(), free_bytes)
        elif isinstance(report, Inventory):
            self._recounts_due -= 1
            node = (self._node, self._declared, _memory_bytes())
            report = Hello(
                NODE_PROTOCOL, *node, report.runs, os.getpid(), boot_id(), report.containment
            )
        if self._server and not self._recounts_due:
            self._server.send(report)

    def _hang_up(self) -> None:
        if self._server:
            self._server.socket.close()
            self._server = None
        if self._ready_lock:
            os.close(self._ready_lock)
            self._ready_lock = None


def serve_node(
    home: Home, node: str, declared: Declaration, joined: Sequence[str], wrapper: Sequence[str]
) -> None:
    """`joined` are the addresses of its server, if that is on another host."""
    (home.nodes / node).mkdir(exist_ok=True)
    if not take_lock(home.agent_lock(node)):
        raise SetupError(f"node {node} is already running in {home.path}")
    # There is nothing to unwind, and an exception could land in an exit already under way.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    log.info("node %s offers %d slots", node, declared.slots)
    # Each client of a gateway costs it a descriptor. Jobs get the limit as it was.
    if joined:
        wrapper = (*wrapper, *_WITH_FILE_LIMIT, str(raise_file_limit()[0]))
    agent = Agent(home, node, declared, wrapper)
    if joined:
        from gridmill.node.member import start_gateway

        start_gateway(home, node, joined, lambda reason: setattr(agent, "expulsion", reason))
    announce_started()  # A boot must not wait for the server.
    agent.serve()
    give_up(agent.expulsion, EXPELLED_STATUS)


def halt_all(home: Home, node: str, stop: Stop) -> None:
    """With no agent running, stop every run of a node and wait for their ends.

    The ends stay in the journal, for the next server.
    """
    with LauncherLink(home, node) as launcher:
        launcher.channel.send(Recount())
        running: set[RunId] | None = None
        while running is None or running:
            _exchange([launcher.channel], None)
            for report in launcher.receive():
                if isinstance(report, Inventory):
                    running = set(report.runs)
                    for run in running:
                        launcher.channel.send(Halt(run, stop))
                elif isinstance(report, Ended) and running:
                    running.discard(report.run)
            if launcher.channel.at_end:
                raise SetupError("the launcher ended before its jobs did")


def _exchange(channels: list[Channel[Any]], timeout: float | None) -> list[Channel[Any]]:
    """Send what can be sent, wait, and return the channels that have something to read."""
    # Not `select`, which fails once a gateway's clients have taken the low descriptors.
    poll = select.poll()
    for channel in channels:
        poll.register(channel, select.POLLIN | (0 if channel.flush() else select.POLLOUT))
    events = poll.poll(None if timeout is None else 1000 * timeout)
    readable = {descriptor for descriptor, event in events if event & ~select.POLLOUT}
    return [channel for channel in channels if channel.fileno() in readable]


def _memory_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
