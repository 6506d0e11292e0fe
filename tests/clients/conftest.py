"""The workflow tools run on a machine made of namespaces, from which no other host is in reach."""

import os
import re
import shutil
from pathlib import Path

import pytest

from gridmill.link.locate import MACHINE_HOME
from harness.cluster import OWN_COMMANDS
from harness.hosts import Host
from harness.network import Network

TOOLS = Path(__file__).parents[2] / ".venv-clients" / "bin"
DRIVERS = Path(__file__).parent / "drivers"
_PATIENCE_SECONDS = 300
# /usr/local/sbin is on the PATH that sudo sets, and hides no interpreter.
_INSTALL = """
mount -t tmpfs none /usr/local/sbin && ln -s "$1"/q* "$1"/pbs* "$1"/tracejob /usr/local/sbin
ln -s "$4"/*-singleuser /usr/local/sbin
mount -t tmpfs none "${3%/*}" && ln -s "$2" "$3"
"""


class Workstation(Host):
    def install(self):
        """Set the machine up as a site is, where no variable is needed to find gridmill."""
        where = (OWN_COMMANDS, self.home.path, os.fsdecode(MACHINE_HOME), TOOLS)
        self.ok("/bin/sh", "-ec", _INSTALL, "sh", *where)
        # Jobs start, and some leave their output, in the account's home.
        accounts = self.machine.etc / "passwd"
        own_home = re.compile(r"^(root:(?:[^:]*:){4})[^:]*", re.MULTILINE)
        accounts.write_text(own_home.sub(rf"\g<1>{self.work}", accounts.read_text()))
        # They get a login shell, as by default, but not what this machine has added to that.
        shutil.rmtree(self.machine.etc / "profile.d", ignore_errors=True)
        (self.work / ".profile").write_text(f'PATH="{TOOLS}:$PATH"\n')
        self.ok("gridmill", "up", "--slots", 4)

    def drive(self, driver, variant):
        """Run a driver, which asserts what its tool should see."""
        environment = {"PATH": f"{TOOLS}:/usr/local/sbin:/usr/bin:/bin", "GRIDMILL_HOME": None}
        limit = ["timeout", "--kill-after=5", str(_PATIENCE_SECONDS)]
        # Not a pipe, which a tool's stray child could keep open.
        with (self.root / "driver.txt").open("w+") as log:
            command = (TOOLS / "python", DRIVERS / f"run_{driver}.py", variant)
            with self.popen(*command, env=environment, prefix=limit, stdout=log, stderr=log) as run:
                run.stdin.close()
            log.seek(0)
            assert run.returncode == 0, log.read()


@pytest.fixture
def workstation(namespaces):
    assert TOOLS.exists(), "the tools are not installed; run these tests with: make test-clients"
    network = Network()
    try:
        host = Workstation(network.machine("head"), OWN_COMMANDS)
        try:
            host.install()
            yield host
        finally:
            host.close()
    finally:
        network.close()
