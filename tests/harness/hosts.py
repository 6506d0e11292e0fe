"""A cluster of several machines, each with an installation of its own."""

import os
import signal
from contextlib import ExitStack, contextmanager

from gridmill.link.locks import lock_holder
from harness.cluster import Cluster
from harness.munged import Munged
from harness.network import Network
from harness.waiting import eventually

PORT = 15001


class Host(Cluster):
    def __init__(self, machine, commands):
        super().__init__(commands)
        self.machine = machine
        self.name = machine.name
        self.address = f"{machine.name}:{PORT}"
        self.munged = None

    def popen(self, name, *arguments, user=None, env=None, cwd=None, prefix=(), **options):
        prefix = [*self.machine.prefix, "env", f"--chdir={cwd or self.work}", *prefix]
        if user:
            prefix += ["setpriv", f"--reuid={user.uid}", f"--regid={user.gid}", "--clear-groups"]
            env = {"HOME": str(user.home)} | (env or {})
        return super().popen(name, *arguments, env=env, prefix=prefix, **options)

    def read(self, path):
        return self.machine.path(path).read_text()

    def node_state(self, node):
        return next(each for each in self.client.status().nodes if each.name == node.name)

    def wait_until_node_is(self, state, node):
        eventually(lambda: state in self.node_state(node).state)
        return self.node_state(node)

    @contextmanager
    def paused(self, daemon):
        pid = self.pid_of(daemon)
        os.kill(pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(pid, signal.SIGCONT)


class Lab:
    """The machines of one test. The first server is `head`."""

    def __init__(self, commands):
        self.network = Network()
        self.local = self.network.local
        self.closing = ExitStack()
        self.closing.callback(self.network.close)
        self._commands = commands
        self.head = None

    def host(self, name, *, munge=True):
        """Return a machine on which nothing of gridmill runs yet."""
        host = Host(self.network.machine(name), self._commands)
        if munge:
            host.munged = Munged()
            self.closing.callback(host.munged.close)
        self.closing.callback(host.close)
        return host

    def server(self, name="head", *options, slots=0):
        host = self.host(name)
        listen = ["--listen", host.address, "--munge", host.munged.socket]
        host.ok("gridmill", "up", "--slots", slots, *listen, *options)
        if self.head is None:
            self.head = host
            host.qmgr("set server login_shell = false, node_check_rate = 3")
        return host

    def member(self, name, slots=2, *, munge=True):
        host = self.host(name, munge=munge)
        host.ok("gridmill", "up", "--slots", slots, *self.joining(host), stdin=self.token(host))
        return host

    def joining(self, host):
        proof = ["--munge", host.munged.socket] if host.munged else ["--token-file", "-"]
        return ["--join", self.head.address, *proof]

    def token(self, host):
        return "" if host.munged else self.head.ok("gridmill", "token")


def has_stopped(host):
    return lock_holder(host.home.agent_lock(host.name)) is None
