"""Machines made of namespaces, and a switch between them that can lose packets or be cut.

Each machine has its own network, host name, /etc and `local` folder. All else is shared, as a
site's homes are. The switch is a thread between TAP devices, which needs no kernel module.
"""

import fcntl
import os
import random
import select
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

_BOOT = """
import fcntl, os, socket, struct, subprocess, sys
name, address, local, channel = sys.argv[1:]
tap = os.open("/dev/net/tun", os.O_RDWR)
fcntl.ioctl(tap, 0x400454CA, struct.pack("16sH22x", b"eth0", 0x1002))  # TUNSETIFF: a plain TAP.
socket.sethostname(name)
subprocess.run(["sh", "-ec", f'''
    ip link set lo up; ip address add {address}/24 dev eth0; ip link set eth0 mtu 9000 up
    mount -t tmpfs none {local}; cp -a /etc/. {local}; mount --move {local} /etc
    mount -t tmpfs -o mode=1777,size=200m none {local}
'''], check=True)
with socket.socket(fileno=int(channel)) as channel:
    socket.send_fds(channel, [b"up"], [tap])
    channel.recv(1)  # The namespaces last until the test lets go.
"""


class Machine:
    def __init__(self, network, name, address):
        self.name = name
        self.address = address
        self._channel, theirs = socket.socketpair()
        with theirs:
            arguments = [name, address, network.local, str(theirs.fileno())]
            self._process = subprocess.Popen(
                ["unshare", "--net", "--uts", "--mount", sys.executable, "-c", _BOOT, *arguments],
                pass_fds=[theirs.fileno()],
            )
        _, (self.tap,), _, _ = socket.recv_fds(self._channel, 2, 1)
        os.set_inheritable(self.tap, False)
        self.prefix = ["nsenter", f"--target={self._process.pid}", "--net", "--uts", "--mount"]
        self.etc = self.path("/etc")

    def path(self, path):
        """Return how the test can reach what this machine has at a path."""
        return Path(f"/proc/{self._process.pid}/root{path}")

    def close(self):
        self._channel.close()
        self._process.wait()
        os.close(self.tap)


class Network:
    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="gm-net-", dir="/tmp"))
        self.folder.chmod(0o755)
        self.local = self.folder / "local"
        """The same path on every machine, but a different folder."""
        self.local.mkdir()
        self.loss = 0.0
        self.machines = []
        self._cut = set()
        self._chance = random.Random(1)
        self._is_closing = False
        self._switch = threading.Thread(target=self._forward)
        self._switch.start()

    def machine(self, name):
        # Accounts are copied whole, not while another test process is adding one.
        with _locked("/etc"):
            machine = Machine(self, name, f"10.99.0.{len(self.machines) + 1}")
        self.machines = [*self.machines, machine]
        hosts = "".join(f"{each.address} {each.name}\n" for each in self.machines)
        for each in self.machines:
            _replace(each.etc / "hosts", "127.0.0.1 localhost\n" + hosts)
        _replace(machine.etc / "nsswitch.conf", "passwd: files\ngroup: files\nhosts: files\n")
        return machine

    @contextmanager
    def cut_off(self, *machines):
        self._cut |= set(machines)
        try:
            yield
        finally:
            self._cut -= set(machines)

    def close(self):
        self._is_closing = True
        self._switch.join()
        for machine in self.machines:
            machine.close()
        shutil.rmtree(self.folder)

    def _forward(self):
        while not self._is_closing:
            ports = {machine.tap: machine for machine in self.machines}
            for tap in select.select(ports, [], [], 0.02)[0]:
                frame = os.read(tap, 65_536)
                if ports[tap] not in self._cut and self._chance.random() >= self.loss:
                    for other, machine in ports.items():
                        if other != tap and machine not in self._cut:
                            with suppress(OSError):
                                os.write(other, frame)


def _replace(path, text):
    """A running daemon never sees half of it, and a link to a real file is not followed."""
    draft = path.with_name("draft")
    draft.write_text(text)
    draft.replace(path)


@contextmanager
def _locked(folder):
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
