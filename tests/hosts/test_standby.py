"""Two servers on one PostgreSQL database, which has a machine of its own."""

from collections import Counter

import pytest

from gridmill import Client, State
from gridmill.link.network import membership
from gridmill.model.outcome import Cause
from harness import postgres as private
from harness.waiting import eventually, is_alive


@pytest.fixture
def database(lab):
    if private.programs() is None:
        pytest.skip("needs Debian's postgresql")
    machine = lab.network.machine("db")
    server = private.Postgres(listen=(machine.address, private.PORT), prefix=machine.prefix)
    lab.closing.callback(server.close)
    return server


@pytest.fixture
def servers(lab, database):
    url = database.new_database()
    first = lab.server("head", "--database", url, slots=1)
    return first, lab.server("spare", "--database", url, slots=1)


def active(host):
    with Client(host.home.path, retry_seconds=60) as client:
        return client.status().server.host


class Load:
    """Jobs that note each of their runs, and end when the test says so."""

    def __init__(self, host):
        self._work, self._gate, self.jobs = host.work, host.gate(), []

    def submit(self, host, *users):
        script = f"echo $PBS_JOBID >> {self._work}/runs-$USER; {self._gate.wait_command}; exit 7"
        patient = {"PBS_CLIENTRETRY": "60"}
        self.jobs += [host.qsub(script, user=user, env=patient) for user in users for _ in range(2)]

    def finish(self, host):
        self._gate.open()
        ended = host.client.wait_all(self.jobs, timeout=90)
        assert {(job.exit_status, job.run_count) for job in ended} == {(7, 1)}
        noted = [line for path in self._work.glob("runs-*") for line in path.read_text().split()]
        assert Counter(noted) == Counter(self.jobs)
        assert len(host.client.jobs()) == len(self.jobs)


def test_a_standby_is_a_node_and_a_submit_host_meanwhile(servers, users):
    head, spare = servers
    assert "standing by as spare" in spare.ok("gridmill", "up")
    spare.qmgr("set server keep_completed = 999")
    job = spare.qsub("echo $(hostname) $PBS_O_HOST", "-l", "host=spare", user=users.ana)
    assert head.output(job) == "spare spare\n"
    assert "is a standby, which has the server's key" in head.refused("gridmill", "revoke", "spare")
    assert "servers' addresses: head:15001, spare:15001" in spare.ok("gridmill", "status")


def test_nodes_and_clients_follow_a_takeover_and_back(lab, servers, users):
    (head, spare), node, load = servers, lab.member("n1"), Load(servers[0])
    load.submit(node, users.ana, users.ben)
    with head.crashed("server"):
        load.submit(node, users.ana, users.ben)
        load.submit(spare, users.ana)
        assert active(node) == "spare"
    assert active(head) == "spare"
    load.submit(head, users.ben)
    spare.ok("gridmill", "down")
    load.submit(node, users.ana)
    assert active(node) == "head"
    assert all(job.endswith(".head") for job in load.jobs)
    spare.ok("gridmill", "up")
    load.finish(head)


def test_a_paused_server_that_wakes_after_the_takeover_changes_nothing(lab, servers, users):
    (head, spare), node, load = servers, lab.member("n1"), Load(servers[0])
    load.submit(node, users.ana, users.ben)
    with head.paused("server"):
        stuck = head.popen("qsub", "-h", "/dev/null", user=users.cyd)
        load.submit(node, users.ana, users.ben)
        assert active(node) == "spare"
    with stuck:
        late = stuck.communicate()[0].decode().strip()
    assert (active(head), spare.client.job(late).owner) == ("spare", users.cyd.name)
    spare.qmgr("set server keep_completed = 0")
    spare.ok("qdel", late)
    eventually(lambda: len(spare.client.jobs()) == len(load.jobs))
    spare.qmgr("set server keep_completed = 300")
    load.finish(spare)


def test_a_server_that_is_cut_off_gives_way_and_returns_as_the_standby(lab, servers, users):
    (head, spare), node, load = servers, lab.member("n1"), Load(servers[0])
    load.submit(head, users.ana, users.ben)
    with lab.network.cut_off(head.machine):
        load.submit(node, users.ana, users.ben)
        eventually(lambda: "its database" in head.run("qstat", env={"PBS_CLIENTRETRY": "0"}).stderr)
    assert active(head) == "spare"
    load.finish(spare)


def test_an_outage_of_the_database_kills_nothing(lab, database, servers, users):
    node, load = lab.member("n1"), Load(servers[0])
    load.submit(node, users.ana, users.ben)
    database.restart(crash=True)
    load.submit(node, users.ana, users.ben)
    load.finish(node)


def test_a_node_obeys_no_server_older_than_one_that_it_has_seen(lab, head):
    node = lab.member("n1")
    node.ok("gridmill", "down")
    known = membership.load(node.home)
    later = membership.Membership(known.server_key, known.addresses, known.epoch + 1)
    membership.save(node.home, later)
    head.wait_until_node_is("down", node)
    job = head.qsub("true")
    with node.popen("gridmill", "up") as starting:
        patience = {"PBS_CLIENTRETRY": "0"}
        eventually(lambda: "has been replaced" in node.run("qstat", env=patience).stderr)
        assert head.state(job) is State.QUEUED
        with head.crashed("server"):
            pass
        assert starting.wait() == 0
    assert head.wait_until_finished(job).exit_status == 0


def test_a_cluster_moves_to_postgresql_by_a_backup_and_no_run_is_repeated(lab, database, users):
    head, backup = lab.server(), lab.network.folder / "backup"
    lab.member("n1")
    gates = [head.gate(), head.gate()]
    over, lasting = (
        head.qsub(f"echo ran >> {head.work}/runs; {gate.wait_command}; exit 7", user=users.ana)
        for gate in gates
    )
    held = head.qsub("true", "-h")
    for job in (over, lasting):
        head.wait_until_running(job)
    head.ok("gridmill", "backup", backup)
    gates[0].open()
    head.wait_until_finished(over)
    later = head.qsub("sleep 600")
    stale = head.wait_until_running(later)
    head.ok("gridmill", "down")

    head.ok("gridmill", "restore", backup, "--database", database.new_database())
    head.ok("gridmill", "up")
    ended = head.wait_until_finished(over)
    assert (ended.cause, "after the backup" in ended.comment) == (Cause.UNKNOWN, True)
    assert head.output(node_job := head.qsub("echo new")) == "new\n"
    assert (head.client.job(node_job).run_count, is_alive(stale)) == (1, False)
    gates[1].open()
    assert (head.wait_until_finished(lasting).exit_status, head.state(held)) == (7, State.HELD)
    assert (head.work / "runs").read_text() == "ran\n" * 2
    head.ok("gridmill", "backup", backup)
