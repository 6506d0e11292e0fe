"""The broker with everything that it can use."""

from collections import Counter
from contextlib import ExitStack

import pytest

from harness.jdl import ended, paired, shell, submit
from harness.slurm import SlurmSite
from harness.waiting import eventually

NODES = 36


@pytest.fixture
def hub(slurm, users):
    """Its only slots are those of its queue on Slurm."""
    with ExitStack() as stack:
        stack.callback(slurm.reset)
        stack.callback((hub := SlurmSite(slurm, commands=users.commands)).close)
        yield hub.up(slots=0)


@pytest.fixture
def new_site(hub, users):
    """The hub's daemons are in Slurm's network, so those of the other sites must be too."""
    with ExitStack() as stack:

        def start(name, account):
            stack.callback((far := SlurmSite(hub.slurm, commands=users.commands)).close)
            prefix = hub.slurm.in_its_network
            return paired(hub, far, name, users.ana.name, account.name, prefix=prefix)

        yield start


def test_collection_over_two_sites_and_slurm_survives_an_outage_and_a_restart(hub, new_site, users):
    north, south = new_site("north", users.ben), new_site("south", users.cyd)
    gate, log, grid = hub.gate(), hub.work / "runs", hub.client.grid
    log.touch()
    log.chmod(0o666)
    (hub.work / "shared.txt").write_text("for all\n")
    nodes = ",".join(
        f"[ {shell(f'echo {n} >> {log}; {gate.wait_command}; echo {n}; cat shared.txt')} ]"
        for n in range(NODES)
    )
    eventually(lambda: "-far" in hub.ok("gridmill", "match", "-", stdin="CpuNumber = 8"))
    text = f'Type = "collection"; InputSandbox = "shared.txt"; Nodes = {{ {nodes} }}'
    job = submit(hub, text, user=users.ana)

    def sites_with(*states):
        return {node.site for node in grid.nodes(job) if node.state in states}

    eventually(lambda: sites_with("Running") == {"", "north", "south"}, 60)
    with north.crashed("server", "agent"):
        gate.open()
        eventually(lambda: sites_with("Done"), 60)
        hub.kill("broker")
        eventually(lambda: sites_with("Ready", "Scheduled", "Running") == {"north"}, 90)
        assert "out of touch" in hub.ok("gridmill", "why", job, user=users.ana)
    assert ended(hub, job).exit_code == 0

    hub.ok("glite-wms-job-output", "--dir", "got", "--nosubdir", job, user=users.ana)
    found = {path.parent.name: path.read_text() for path in hub.work.glob("got/*/*")}
    assert found == {f"Node_{n}": f"{n}\nfor all\n" for n in range(NODES)}
    assert sorted(map(int, log.read_text().split())) == list(range(NODES))
    assert "already retrieved" in hub.refused("glite-wms-job-output", job, user=users.ana)
    sent = Counter(node.destination for node in grid.nodes(job))
    assert sent == {
        f"{prefix}:2119/jobmanager-gridmill-{queue}": len(site.client.jobs())
        for site, prefix, queue in (
            (hub, hub.name, "far"),
            (north, "north", "batch"),
            (south, "south", "batch"),
        )
    }
