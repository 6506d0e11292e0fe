"""JDL jobs in a queue that runs on Slurm, beside other sites."""

import shutil

import pytest

from gridmill.model.attempt import Program, Submitter, Verdict
from harness.attempts import Sender
from harness.jdl import shell, submit
from harness.slurm import SlurmSite
from harness.waiting import eventually

JOBS = 24


@pytest.fixture
def north(slurm, site, users):
    """A paired site with only nodes of its own. Like the broker, it is in Slurm's network."""
    north, address = SlurmSite(slurm, commands=users.commands), "127.0.0.1:15001"
    north.ok("gridmill", "up", "--slots", 2, "--listen", address)
    north.qmgr("set server login_shell = false, ce_prefix = north:2119/jobmanager-gridmill-")
    site.ok(
        *("gridmill", "sites", "pair", "north", address, "--token-file", "-"),
        stdin=north.client.invite_broker("hub"),
        prefix=(shutil.which("nsenter"), *slurm.in_its_network[1:]),
    )
    north.client.map_user("hub", users.ana.name, users.ben.name)
    yield north
    north.close()


def test_collection_over_two_sites_and_slurm_survives_an_outage_and_a_restart(site, north, users):
    ana, log, gate = users.ana, site.work / "log", site.gate()
    log.touch()
    log.chmod(0o666)
    (site.work / "data").write_text("shared\n")
    place = "$USER-${SLURM_JOB_PARTITION:-native}"
    nodes = (
        shell(f"echo {n} {place} >>{log}; {gate.wait_command}; echo {n} $(cat data)")
        for n in range(JOBS)
    )
    collection = 'Type = "collection"; InputSandbox = "data"; Nodes = {%s};'
    job = submit(site, collection % ",".join(f"[{node}]" for node in nodes), user=ana)

    places = {f"{ana.name}-native", f"{ana.name}-batch", f"{users.ben.name}-native"}
    eventually(lambda: set(log.read_text().split()[1::2]) == places, 60)
    with north.crashed("server"):
        gate.open()
        eventually(lambda: any(node.has_ended for node in site.client.grid.nodes(job)), 60)
        site.kill("broker")
        assert not site.client.grid.job(job).has_ended
    site.client.grid.wait(job, timeout=120)

    site.ok("glite-wms-job-output", "--dir", "got", job, user=ana)
    returned = sorted(path.read_text() for path in site.work.glob("got/*/*/out"))
    assert returned == sorted(f"{n} shared\n" for n in range(JOBS))
    assert sorted(map(int, log.read_text().split()[::2])) == list(range(JOBS))


def test_failures_and_cancellations_on_slurm_are_told_apart(site, ana):
    sender, on_slurm = Sender(site.home), {"by": Submitter(ana.user.uid, ana.user.name)}
    fails = Program("/bin/false")
    expected = {
        Verdict.SHALLOW: sender.attempt(prologue=fails, queue="far", **on_slurm),
        Verdict.DEEP: sender.attempt("echo ran", epilogue=fails, queue="far", **on_slurm),
        Verdict.CANCELLED: sender.attempt(site.gate().wait_command, queue="far", **on_slurm),
    }
    assert sender.submit(*expected.values()) == {}
    sender.wait_until_running(expected[Verdict.CANCELLED])
    sender.call(lambda far: far.cancel([expected[Verdict.CANCELLED].key]))
    assert [sender.ending(each).verdict for each in expected.values()] == list(expected)
    assert sender.outputs(expected[Verdict.DEEP]) == {"out": "ran\n"}
    eventually(lambda: not ana.bundles())
