"""Hosts made of namespaces and joined by veth, and what every measure needs on them."""

import multiprocessing
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

from harness.cluster import OWN_COMMANDS, Cluster
from harness.hosts import PORT, Host
from harness.meter import seconds_of
from harness.munged import Munged
from harness.postgres import PORT as POSTGRES_PORT
from harness.postgres import Postgres

FORK = multiprocessing.get_context("fork")

_SUBNET = "10.98.0"
_OWN_ADDRESS = f"{_SUBNET}.254"
_BOOT = 'hostname "$1"; mount --bind "$2" "$3"; echo; read line'


class Row(NamedTuple):
    measure: str
    result: str
    compared_with: str = ""
    target: str = ""
    is_met: bool = False

    def __str__(self) -> str:
        verdict = self.target and ("yes" if self.is_met else "**no**")
        return f"| {' | '.join([*self[:-1], verdict])} |"


class Machine:
    """A network, a host name and a folder `local` of its own, for as long as it is open."""

    def __init__(self, name: str, address: str, local: Path) -> None:
        self.name = name
        self.address = address
        self.local = local.with_name(name)
        """Where the benchmark finds what the machine has in `local`."""
        self.local.mkdir()
        namespaces = ["--net", "--uts", "--mount"]
        self._holder = subprocess.Popen(
            ["unshare", *namespaces, "sh", "-ec", _BOOT, "sh", name, self.local, local],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self._holder.stdout.readline()
        pid = self._holder.pid
        self.prefix = ["nsenter", f"--target={pid}", *namespaces]
        _ip(f"link add name to{pid} up master switch type veth peer name eth0 netns {pid}")
        _ip(f"address add {address}/24 dev eth0\nlink set eth0 up\nlink set lo up", *self.prefix)

    def close(self) -> None:
        self._holder.communicate(b"\n")


class Lab(ExitStack):
    """One measure's hosts. The benchmark's own network namespace has their switch."""

    def __init__(self) -> None:
        super().__init__()
        self.local = Path(self.enter_context(tempfile.TemporaryDirectory(dir="/tmp")), "local")
        """The same path on every host, but a different folder."""
        self.local.mkdir()
        self._hosts: list[Host] = []
        # A bridge with no address of its own takes that of a port, and changes as ports are added.
        _ip("link add name switch up address 02:00:00:00:00:01 type bridge")
        _ip(f"address add {_OWN_ADDRESS}/24 dev switch")
        self.callback(_ip, "link delete switch")
        _ip("link set lo up")

    def server(self, name: str, *options: str, slots: int = 0) -> Host:
        """The first is the one that others join."""
        host = self._host(name)
        listen = ["--listen", host.address, "--munge", host.munged.socket]
        host.ok("gridmill", "up", "--slots", slots, *listen, *options)
        host.qmgr("set server login_shell = false")
        return host

    def member(self, name: str, slots: int = 0, *, munge: bool = True) -> Host:
        head, host = self._hosts[0], self._host(name)
        proof = ["--munge", host.munged.socket] if munge else ["--token-file", "-"]
        token = "" if munge else head.client.token()
        host.ok("gridmill", "up", "--slots", slots, "--join", head.address, *proof, stdin=token)
        head.qmgr(f"set server acl_roots += root@{name}")
        return host

    def database(self) -> str:
        """Return the URL of an empty database, which servers reach over the switch."""
        postgres = Postgres(listen=(_OWN_ADDRESS, POSTGRES_PORT), shared_buffers="128MB")
        self.callback(postgres.close)
        return postgres.new_database()

    def _host(self, name: str) -> Host:
        machine = Machine(name, f"{_SUBNET}.{len(self._hosts) + 1}", self.local)
        self.callback(machine.close)
        host = Host(machine, OWN_COMMANDS)
        host.address, host.munged = f"{machine.address}:{PORT}", Munged()
        self.callback(host.munged.close)
        self.callback(host.close)
        self.push(partial(_show_warnings, host))
        self._hosts.append(host)
        return host


def from_outside(host: Host) -> SimpleNamespace:
    """Return what starts commands in the benchmark's own network, where it can reach a page."""
    return SimpleNamespace(popen=partial(Cluster.popen, host))


def command_seconds(host: Host, name: str, *arguments: object, dialect: str = "torque") -> float:
    """Time a command. It uses only its host's sockets, so it need not enter the namespaces."""
    command = [OWN_COMMANDS / name, *arguments]
    environment = {"GRIDMILL_HOME": host.home.path, "GRIDMILL_DIALECT": dialect}
    return seconds_of(
        lambda: subprocess.run(
            command, env=environment, cwd=host.work, stdout=subprocess.DEVNULL, check=True
        )
    )


def in_processes(count: int, work: Callable[[int], object]) -> None:
    """Call `work` with each number below `count`, all at once."""
    processes = [FORK.Process(target=work, args=[number]) for number in range(count)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert not any(process.exitcode for process in processes)


def file_system(folder: str) -> str:
    command = ["findmnt", "--noheadings", "--output=FSTYPE", "--target", folder]
    return subprocess.check_output(command, text=True).split()[-1]


def _show_warnings(host: Host, failure: type[BaseException] | None, *_: object) -> None:
    """The logs are about to be removed, with the cause of any failure in them."""
    for log in host.home.state.glob("*.log") if failure else ():
        warnings = [line for line in log.read_text().splitlines() if " INFO " not in line]
        for line in warnings[:20]:
            print(f"{host.name}: {line}", file=sys.stderr)


def _ip(commands: str, *prefix: str) -> None:
    subprocess.run([*prefix, "ip", "-batch", "-"], input=commands + "\n", text=True, check=True)
