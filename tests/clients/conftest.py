"""The workflow tools run on a machine made of namespaces, from which no other host is in reach."""

import re
import shutil
from pathlib import Path

import pytest

from harness.cluster import OWN_COMMANDS
from harness.hosts import Host
from harness.network import Network

TOOLS = Path(__file__).parents[2] / ".venv-clients" / "bin"
DRIVERS = Path(__file__).parent / "drivers"
_PATIENCE_SECONDS = 240


class Workstation(Host):
    def drive(self, driver, variant, setting):
        """Run a driver, which asserts what its tool should see. `setting` is GRIDMILL_DIALECT."""
        environment = {
            "PATH": f"{TOOLS}:{OWN_COMMANDS}:/usr/bin:/bin",
            "GRIDMILL_DIALECT": setting or None,
            "TOIL_HISTORY": "False",  # Toil would offer to publish it.
        }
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
        # Jobs start, and some leave their output, in the account's home.
        accounts = host.machine.etc / "passwd"
        own_home = re.compile(r"^(root:(?:[^:]*:){4})[^:]*", re.MULTILINE)
        accounts.write_text(own_home.sub(rf"\g<1>{host.work}", accounts.read_text()))
        # They get a login shell, as by default, but not what this machine has added to that.
        shutil.rmtree(host.machine.etc / "profile.d", ignore_errors=True)
        try:
            host.ok("gridmill", "up", "--slots", 4)
            yield host
        finally:
            host.close()
    finally:
        network.close()
