"""Pairing a broker with another site, and what that site then lets it do."""

import pytest

from gridmill.model.attempt import Submitter, Verdict
from gridmill.model.errors import UnreachableError
from harness.attempts import Sender
from harness.jdl import shell, submit
from harness.ports import free_port
from harness.waiting import eventually

ZOE = Submitter(0, "zoe")


@pytest.fixture
def far(users, new_cluster):
    address = f"127.0.0.1:{free_port()}"
    far = new_cluster(commands=users.commands)
    far.ok("gridmill", "up", "--slots", 2, "--listen", address)
    far.qmgr("set server login_shell = false")
    far.address = address
    return far


def pair(cluster, far, name="far", *, token=None, run="ok"):
    token = token or far.ok("gridmill", "sites", "invite", "hub")
    command = ("gridmill", "sites", "pair", name, far.address, "--token-file", "-")
    return getattr(cluster, run)(*command, stdin=token)


@pytest.fixture
def shared(shared):
    yield shared
    shared.home.pairings.unlink(missing_ok=True)


@pytest.fixture
def sender(shared, far):
    pair(shared, far)
    return Sender(shared.home, "far")


def map_to(far, account, *who, run="ok", **options):
    command = ("gridmill", "sites", "map", "hub", *(who or ("--user", "zoe")), "--to", account)
    return getattr(far, run)(*command, **options)


def test_site_decides_who_runs_as_whom_and_never_root(shared, far, sender, users):
    assert "has given no account to 'zoe' of hub" in sender.refusal(by=ZOE)
    assert not sender.reads
    for account in ("root", "nobody", "daemon"):
        assert "never run as root or as a system account" in map_to(far, account, run="refused")
    assert "there is no account" in map_to(far, "no-one-at-all", run="refused")
    far.qmgr(f"set server managers = {users.ana.name}")
    assert "only the user who started" in map_to(far, users.ben.name, run="refused", user=users.ana)

    map_to(far, users.ben.name)
    map_to(far, users.cyd.name, "--vo", "Demo")
    member = Submitter(0, "yan", "demo", is_member=True)
    assert sender.run("id -un", by=ZOE)[1] == {"out": users.ben.name + "\n"}
    assert sender.run("id -un", by=member)[1] == {"out": users.cyd.name + "\n"}
    assert "no account" in sender.refusal(by=Submitter(0, "yan", "demo"))
    assert "open to zoe, VO demo" in shared.ok("gridmill", "sites")
    assert far.ok("gridmill", "sites").splitlines() == [
        "broker hub: paired",
        f"  user zoe runs as {users.ben.name}",
        f"  VO demo runs as {users.cyd.name}",
    ]

    far.qmgr("set queue batch acl_host_enable = true")
    assert "takes no jobs from hub" in sender.refusal(by=ZOE)
    far.ok("gridmill", "sites", "unmap", "hub", "--user", "zoe")
    assert "no account" in sender.refusal(by=ZOE)


def test_token_pairs_one_broker_once_and_admits_no_node(shared, far, new_cluster):
    token = far.ok("gridmill", "sites", "invite", "hub")
    joining = ("gridmill", "up", "--join", far.address, "--name", "n1", "--token-file", "-")
    assert "expired or been withdrawn" in new_cluster().refused(*joining, stdin=token)
    for_nodes = far.ok("gridmill", "token")
    assert "not for a broker" in pair(shared, far, token=for_nodes, run="refused")
    assert "not a token" in pair(shared, far, token="nonsense", run="refused")
    pair(shared, far, token="\ufeff" + token.replace("\n", "\r\n"))
    assert "paired already, as far" in pair(shared, far, "again", token=token, run="refused")
    shared.ok("gridmill", "sites", "unpair", "far")
    assert "has been used" in pair(shared, far, token=token, run="refused")


def test_broker_reaches_only_its_own_jobs_and_files(far, sender, users):
    map_to(far, users.ben.name)
    own = Sender(far.home)
    theirs = own.attempt("echo private")
    own.submit(theirs)
    own.ending(theirs)
    assert (sender.reports(), sender.outputs(theirs)) == ({}, {})
    sender.call(lambda site: site.release([theirs.key]))
    assert own.outputs(theirs) == {"out": "private\n"}

    file = own.file("stolen", own.contents[theirs.work.inputs[0].digest])
    sender.contents[file.digest] = b""
    assert "did not send 'stolen' whole" in sender.refusal(by=ZOE, inputs=[file])


def test_jobs_are_followed_up_after_an_outage_and_a_new_pairing(shared, far, sender, users):
    map_to(far, users.ben.name)
    gate, large = far.gate(), "x" * 3_000_000
    attempt = sender.attempt(
        f"{gate.wait_command}; cat a", by=ZOE, inputs=[sender.file("a", large)]
    )
    sender.submit(attempt)
    sender.wait_until_running(attempt)
    with far.crashed("server"):
        gate.open()
        with pytest.raises(UnreachableError, match="far: no server can be reached"):
            sender.reports()
        assert "add --force" in shared.refused("gridmill", "sites", "unpair", "far")
    far.ok("gridmill", "token", "--new-key")
    pair(shared, far)
    assert sender.ending(attempt).verdict is Verdict.DONE
    assert sender.outputs(attempt) == {"out": large}


@pytest.mark.parametrize("by", ["broker", "site"])
def test_parting_cancels_the_jobs_that_are_left(shared, far, sender, users, by):
    map_to(far, users.ben.name)
    attempt = sender.attempt(far.gate().wait_command, by=ZOE)
    sender.submit(attempt)
    job = sender.wait_until_running(attempt).job_id
    if by == "broker":
        assert "has 1 of our jobs" in shared.refused("gridmill", "sites", "unpair", "far")
        shared.ok("gridmill", "sites", "unpair", "far", "--force")
        assert "paired with no other" in shared.ok("gridmill", "sites")
    else:
        far.ok("gridmill", "sites", "revoke", "hub")
        assert "no longer, paired" in shared.ok("gridmill", "sites")
    assert far.wait_until_finished(job).comment == "deleted by its broker"


def test_vo_is_mapped_once_the_brokers_own_site_has_checked_membership(site, far, users):
    pair(site, far)
    map_to(far, users.cyd.name, "--vo", "demo")
    site.qmgr("set queue batch enabled = false")
    jdl = shell("id -un", 'VirtualOrganisation = "demo";')
    unchecked = submit(site, jdl, user=users.ben)
    site.qmgr(f"set server vo_groups.demo = {users.lab}")
    member = submit(site, jdl, user=users.ana)
    eventually(lambda: "Done (Success)" in site.ok("glite-wms-job-status", member, user=users.ana))
    site.ok("glite-wms-job-output", "--nosubdir", "--dir", "got", member, user=users.ana)
    assert (site.work / "got/out").read_text() == users.cyd.name + "\n"
    assert "Waiting" in site.ok("glite-wms-job-status", unchecked, user=users.ben)
