"""Installations: a server's machine, its nodes, and what keeps their daemons running.

ZeroMQ and its keys are left out. Agents and shepherds reach the server's sockets as if through a
gateway, and a paired broker reaches a socket that stands for the server's port.
"""

import asyncio
import os
from functools import partial
from pathlib import Path

from greenlet import getcurrent

from gridmill.broker import daemon as broker
from gridmill.broker import pairings
from gridmill.dialects.glite import glue1
from gridmill.dialects.registry import DIALECTS
from gridmill.link import locks, sockets
from gridmill.link.home import Home
from gridmill.model.errors import GridmillError, SetupError
from gridmill.model.site import Declaration
from gridmill.model.trust import LocalAccount, PairedBroker
from gridmill.node import agent, launcher
from gridmill.server import daemon as server
from gridmill.server.core import brokers
from gridmill.server.role import Role
from simulation.kernel import Machine, Process
from simulation.network import BROKERS_DOOR

GROUPS = {"root": 0, "lab": 70_000, "users": 70_001}
USERS = {"root": (0, "root"), "ana": (70_000, "lab"), "ben": (70_001, "users")}
NODE_SLOTS = 2
NODE_MEMORY_BYTES = 4 * 2**30
CONFIGURATION = b"""\
set queue batch resources_default.neednodes = general
create queue lab queue_type = execution, enabled = true, started = true
set queue lab resources_default.neednodes = lab, acl_groups = lab, acl_group_enable = true
"""
CHOOSINESS = b"set queue batch max_user_queuable = 1\n"
"""A site does not publish this limit, so it has to refuse jobs."""
_BROKER = "hub"


class Site:
    def __init__(self, world, name, nodes):
        """`nodes` gives each node's property."""
        self.name, self.properties = name, nodes
        self.home = home = Home(world.folder / name)
        self._kernel = kernel = world.kernel
        self._chance = kernel.chance(name)
        home.prepare(for_all_users=True)
        self.head = Machine(kernel, name, home, [home.accounting])
        self.nodes = [Machine(kernel, node, home, [home.nodes / node]) for node in nodes]
        self.machines = [self.head, *self.nodes]
        for machine in self.machines:
            machine.folders[0].mkdir(exist_ok=True)
            self.boot(machine)

    def pair_with(self, others):
        paired = {each.name: pairings.Pairing((str(_port(each.home)),), "", "") for each in others}
        pairings.save(self.home, paired)

    def boot(self, machine):
        """Start a machine's daemon and, like a service manager, start it again when it ends."""
        if not machine.is_up or machine.processes(kind := self._daemon_of(machine)):
            return
        main = self._serve if machine is self.head else partial(self._serve_node, machine.name)
        daemon = Process(machine, kind, partial(_as_daemon, main, Path(os.devnull)))
        pause_seconds = self._chance.choice((0.01, 0.1, 1.0)) * self._chance.random()
        daemon.on_end = partial(self._kernel.after, pause_seconds, self.boot, machine)

    def _daemon_of(self, machine):
        return "server" if machine is self.head else "agent"

    def _serve(self):
        role = Role(self.name, for_all_users=True, listen=f"{self.name}:1")
        server.serve(self.home, role, DIALECTS, lambda *_: asyncio.sleep(0))

    def _serve_node(self, name):
        declared = Declaration(NODE_SLOTS, properties=(self.properties[name],))
        agent.serve_node(self.home, name, declared, (), ())


def _as_daemon(main, log_path):
    """It may give up only for a full disk."""
    try:
        main()
    except (GridmillError, OSError) as error:
        if not any(words in str(error) for words in ("disk is full", "No space")):
            raise
        log_path.write_text(f"{error}\n")
        getcurrent().exit(1)


class _Child:
    """As much of `Popen` as is used."""

    def __init__(self, process):
        self.pid, self.kill = process.pid, process.kill
        self._process = process

    def wait(self):
        while self._process.is_alive:
            getcurrent().sleep(0.001)
        return self._process.returncode


def spawn_daemon(module, arguments, home, log_path, pass_fds, _wrapper=()):
    parent = getcurrent()
    line = parent.sockets[pass_fds[0]]

    def launch():
        if not locks.take_lock(home.launcher_lock(arguments[0])):
            raise SetupError(f"node {arguments[0]} already has a launcher")
        launcher.Launcher(home, arguments[0], line).serve()

    if module == launcher.__name__:
        child = Process(parent.machine, "launcher", partial(_as_daemon, launch, log_path))
    else:
        serve = partial(broker.serve, home, line, glue1.ldif)
        child = Process(parent.machine, "broker", partial(_as_daemon, serve, log_path))
    line.hand_to(child)
    return _Child(child)


async def take_office(engine, _home, _role):
    if _BROKER not in engine.cluster.site.trust.brokers:
        users = {name: LocalAccount(name, uid) for name, (uid, _) in USERS.items() if uid}
        brokers.put(engine.edit(), _BROKER, PairedBroker("key", users=users))
        await engine.committed()


async def listen(_role, clients, _links, _lines, closing):
    listener = sockets.listen_at(_port(getcurrent().machine.home))
    protocol = partial(clients.broker_protocol, _BROKER)
    door = await asyncio.get_running_loop().create_unix_server(protocol, sock=listener)
    closing.callback(door.close)


class PairedLink:
    def __init__(self, pairing):
        self.pairing = pairing

    async def connect(self):
        if (connection := sockets.connect_to(Path(self.pairing.addresses[0]))) is None:
            raise ConnectionRefusedError("it is out of reach")
        return await asyncio.open_unix_connection(sock=connection)

    def close(self):
        pass


def _port(home):
    return home.state / BROKERS_DOOR
