"""JDL jobs from end to end, on one site."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from gridmill import RefusedError
from harness.jdl import add_queue, ended, outputs, shell, submit, until_state, written
from harness.waiting import eventually

SITE_LDIF = Path(__file__).parents[2] / "examples" / "grid" / "site.ldif"


def stored(cluster, query):
    with closing(sqlite3.connect(cluster.home.broker_database)) as database:
        return database.execute(query).fetchone()[0]


def destinations(job):
    return [event.detail.rpartition("-")[2] for event in job.events if event.kind == "Match"]


def test_shared_input_is_stored_once_and_large_files_come_back_whole(hub):
    data = os.urandom(400_000).hex()
    written(hub, data, "in/large.dat")
    written(hub, "", "in/empty.dat")
    hub.client.grid.summary()  # The broker makes its tables when it is first needed.
    before = stored(hub, "SELECT total(length(data)) FROM broker_input_chunks")
    text = """JobType = "parametric"; Parameters = {red, "a $b"}; InputSandbox = "in/*.dat";
        Executable = "/bin/sh"; Arguments = "-c 'echo $ParameterValue > mine.dat'";
        OutputSandbox = "*.dat";"""
    for job in [hub.client.grid.submit(text) for _ in range(2)]:
        assert outputs(hub, job) == {
            f"Node_{value}/{name}.dat": content
            for value in ("red", "a $b")
            for name, content in (("large", data), ("empty", ""), ("mine", f"{value}\n"))
        }
    assert stored(hub, "SELECT total(length(data)) FROM broker_input_chunks") == before + len(data)


def test_dag_runs_in_order_and_spares_the_children_of_a_failed_node(hub):
    def node(name, status=0):
        text = shell(f"echo {name} >> {hub.work}/order; exit {status}")
        return f"{name} = [ Description = [ {text} ] ];"

    job = hub.client.grid.submit(f"""Type = "dag"; max_running_nodes = 1;
        Nodes = [ {node("d")} {node("c", 1)} {node("b")} {node("a")} {node("e")} ];
        Dependencies = {{ {{a, b}}, {{b, c}}, {{{{a, c}}, d}}, {{d, e}} }};""")
    parent = ended(hub, job)
    assert (hub.work / "order").read_text().split() == ["a", "b", "c"]
    assert (parent.state, parent.exit_code) == ("Done", None)
    states = {each.name: each.state for each in hub.client.grid.nodes(job)}
    assert states == dict.fromkeys("abc", "Done") | dict.fromkeys("de", "Aborted")
    assert "it depends on node c" in hub.ok("gridmill", "why", job)


def test_multi_core_job_gets_its_slots(hub):
    job = hub.client.grid.submit(shell("wc -l < $PBS_NODEFILE", "CpuNumber = 3"))
    assert outputs(hub, job) == {"out": "3\n"}


def test_registered_job_that_has_expired_cannot_be_started(hub):
    job = submit(hub, shell("true", "ExpiryTime = time() + 1"), "--register-only")
    assert ended(hub, job).reason == "request expired"
    assert "it expired before" in hub.refused("glite-wms-job-submit", "--start", job)


def test_job_with_no_match_expires(hub):
    job = submit(hub, shell("true", "Requirements = false; ExpiryTime = time() + 1"))
    assert (ended(hub, job).state, ended(hub, job).reason) == ("Aborted", "request expired")


def test_retries_avoid_the_ce_that_failed_until_their_counts_are_hit(cluster):
    add_queue(cluster, "other")
    picky = cluster.program("picky", '[ "$PBS_QUEUE" = other ]')
    prefers_batch = 'Rank = other.GlueCEName == "batch" ? 1 : 0;'
    shallow, deep, hopeless, strict = cluster.client.grid.submit_many(
        shell(f"echo ran >> {cluster.work}/{name}", prefers_batch + more)
        for name, more in {
            "shallow": f'Prologue = "{picky}"; ShallowRetryCount = 1',
            "deep": f'Epilogue = "{picky}"; RetryCount = 1',
            "hopeless": 'Prologue = "/bin/false"; ShallowRetryCount = 2; RetryCount = 5',
            "strict": f'Epilogue = "{picky}"; ShallowRetryCount = 5',
        }.items()
    )
    for job in (shallow, deep):
        assert (ended(cluster, job).exit_code, destinations(ended(cluster, job))) == (
            0,
            ["batch", "other"],
        )
    assert ended(cluster, hopeless).reason == "hit job shallow retry count (2)"
    assert ended(cluster, strict).reason == "hit job retry count (0)"
    runs = {path.name: path.read_text().count("ran") for path in cluster.work.iterdir()}
    assert runs == {"shallow": 1, "deep": 2, "strict": 1}
    assert "its prologue exited with status 1" in cluster.ok("gridmill", "why", hopeless)


@pytest.mark.extended
def test_job_waits_for_a_live_ce_and_never_goes_to_one_known_from_ldif(cluster):
    cluster.qmgr(f"set server grid_sources = {SITE_LDIF}")
    text = shell("echo $PBS_QUEUE", 'Requirements = RegExp("grid2000", other.GlueCEUniqueID)')
    job = submit(cluster, text)
    assert "lcgpbs-grid2000" in cluster.ok("edg-job-list-match", "job.jdl")
    eventually(lambda: cluster.client.grid.job(job).reason == "no compatible resources")
    said = cluster.ok("gridmill", "why", job)
    assert '1 of 1 ruled out by RegExp("grid2000"' in said
    assert "lcgpbs-grid2000, but a CE that is known only from LDIF" in said
    listed = "ce.example.org:2119/jobmanager-lcgpbs-grid2000"
    assert "not a CE of this site" in cluster.refused("edg-job-submit", "-r", listed, "job.jdl")

    add_queue(cluster, "grid2000", "started = false")
    cluster.qmgr("set queue grid2000 started = true")
    assert outputs(cluster, job) == {"out": "grid2000\n"}


def test_why_asks_the_site_about_a_job_in_its_queue(hub):
    gate = hub.gate()
    until_state(hub, hub.client.grid.submit(shell(gate.wait_command, "CpuNumber = 4")), "Running")
    job = hub.client.grid.submit(shell("true"))
    until_state(hub, job, "Scheduled")
    assert "slot" in hub.ok("gridmill", "why", job)


def test_request_is_taken_whole_or_not_at_all(hub):
    before = len(hub.client.grid.jobs())
    with pytest.raises(RefusedError, match=r"JDL 2: line 2.*gsiftp://se/x.*cannot fetch"):
        hub.client.grid.submit_many(
            [shell("true"), shell("true", 'InputSandbox = "gsiftp://se/x"')]
        )
    assert len(hub.client.grid.jobs()) == before


def test_jobs_and_sandboxes_are_their_owners_and_vos_are_checked(site, users):
    ana, ben = users.ana, users.ben
    secret = written(site, "root's", "secret")
    secret.chmod(0o600)
    path = written(site, shell("cat secret", 'InputSandbox = "secret"'))
    assert "Permission denied" in site.refused("glite-wms-job-submit", path, user=ana)

    job = submit(site, shell("id -un", 'VirtualOrganisation = "any"'), user=ana)
    ended(site, job)
    for command in ("status", "output", "cancel", "logging-info"):
        assert "another user" in site.refused(f"glite-wms-job-{command}", "--noint", job, user=ben)
    assert "another user" in site.refused("glite-wms-job-output", "--dir", "roots", job)
    assert site.ok("glite-wms-job-status", "--all", "--json", user=ben) == "[]\n"
    site.ok("glite-wms-job-output", "--nosubdir", "--dir", "anas", job, user=ana)
    file = site.work / "anas" / "out"
    assert (file.read_text(), file.stat().st_uid) == (f"{ana.name}\n", ana.uid)

    site.qmgr(f"set server vo_groups.demo = {users.lab}, managers = {ben.name}")
    assert "only the user who" in site.refused("qmgr", "-c", "s s grid_sources = /x", user=ben)
    path = written(site, shell("true", 'VirtualOrganisation = "demo"'))
    assert "not in the VO 'demo'" in site.refused("glite-wms-job-submit", path, user=ben)
    assert "yours are: demo" in site.refused("glite-wms-job-submit", "--vo", "cms", path, user=ana)
    site.qmgr(f"set queue batch acl_user_enable = true, acl_users = {ben.name}")
    job = submit(site, shell("true"), user=ana)
    eventually(lambda: site.client.grid.job(job).reason == "no compatible resources")
    site.qmgr("set queue batch acl_user_enable = false")
    assert ended(site, job).exit_code == 0


@pytest.mark.extended
def test_backup_holds_waiting_jobs_and_unfetched_output(cluster, new_cluster):
    done = submit(cluster, shell("echo before"))
    ended(cluster, done)
    written(cluster, "kept", "data")
    held = submit(cluster, shell("cat data", 'InputSandbox = "data"'), "--register-only")
    cluster.ok("gridmill", "backup", cluster.root / "saved")

    moved = new_cluster()
    moved.ok("gridmill", "restore", cluster.root / "saved")
    moved.up().client.grid.start(held)
    assert (outputs(moved, done), outputs(moved, held)) == ({"out": "before\n"}, {"out": "kept"})


@pytest.mark.extended
def test_state_of_a_later_version_is_left_alone_and_said_so(cluster):
    ended(cluster, submit(cluster, shell("true")))
    cluster.ok("gridmill", "down")
    with closing(sqlite3.connect(cluster.home.broker_database)) as database, database:
        database.execute("UPDATE broker_meta SET version = 99")
    cluster.up()
    assert "a later gridmill" in cluster.refused("glite-wms-job-status", "--all")
    assert cluster.wait_until_finished(cluster.qsub()).exit_status == 0


def test_anyone_can_run_a_jdl_with_nothing_started(users, new_cluster):
    own = new_cluster(commands=users.commands, owner=users.ana)
    path = written(own, 'Executable = "/usr/bin/id"; Arguments = "-un"', "no-suffix")
    assert own.ok("gridmill", "run", path) == f"{users.ana.name}\n"
