import json
import os
import re
from contextlib import ExitStack

import pytest

from gridmill import State
from gridmill.link.sockets import connect_to
from gridmill.model.outcome import Cause
from harness.hosts import PORT, has_stopped
from harness.waiting import eventually, wait_until_gone


def test_a_head_whose_name_is_a_loopback_address_is_told_that_no_host_can_join(lab):
    head = lab.host("head", munge=False)
    (head.machine.etc / "hosts").write_text("127.0.0.1 localhost\n127.0.1.1 head\n")
    assert f"--listen 0.0.0.0:{PORT}" in head.run("gridmill", "up", "--listen", "head").stderr
    assert head.run("gridmill", "up", "--listen", "0.0.0.0").stderr == ""


@pytest.mark.parametrize("munge", [True, False], ids=["munge", "token"])
def test_a_node_joins_in_one_command_and_runs_a_job_from_a_submit_host(lab, head, users, munge):
    node, login = lab.host("n1", munge=munge), lab.member("login", slots=0, munge=munge)
    said = node.ok("gridmill", "up", *lab.joining(node), stdin=lab.token(node))
    assert "as the node n1 of head:15001" in said

    job = login.qsub("echo $(hostname) $(id -un) $PBS_O_HOST", user=users.ana)
    assert head.output(job) == f"n1 {users.ana.name} login\n"
    shown = login.attributes(job, user=users.ana)
    assert (shown["Job_Owner"], shown["submit_host"]) == (f"{users.ana.name}@login", "login")
    nodes = {
        each["name"]: each for each in json.loads(node.ok("gridmill", "status", "--json"))["nodes"]
    }
    assert (nodes["login"]["slots"], nodes["n1"]["slots"]) == (0, len(os.sched_getaffinity(0)))
    assert nodes["n1"]["memory_bytes"] == os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    assert nodes["n1"]["pid"] == node.pid_of("agent")


def test_a_host_remembers_its_cluster_and_needs_no_second_token(lab, head):
    node = lab.member("n1", munge=False)
    node.ok("gridmill", "down")
    head.wait_until_node_is("down", node)
    node.ok("gridmill", "up")
    node.ok("gridmill", "up", "--join", head.address)
    assert head.output(head.qsub("hostname")) == "n1\n"


def test_a_host_that_joined_by_token_proves_its_users_once_it_is_given_munge(lab, head, users):
    node = lab.host("n1")
    joining = ["--join", head.address, "--token-file", "-"]
    node.ok("gridmill", "up", *joining, stdin=head.ok("gridmill", "token"))
    node.refused("qsub", "-h", stdin="true", user=users.ana)
    node.ok("gridmill", "up", "--munge", node.munged.socket)
    assert node.qsub("true", "-h", user=users.ana) == "1.head"


def test_a_host_takes_the_node_that_was_defined_for_it(lab, head):
    head.qmgr("create node n1.example.org np = 7, properties = fast")
    node = lab.host("n1")
    assert "n1.example.org" in node.ok("gridmill", "up", *lab.joining(node))
    assert head.output(head.qsub("hostname", "-l", "nodes=1:ppn=7:fast")) == "n1\n"


def test_a_new_host_cannot_take_a_name_even_while_its_owner_is_down(lab, head):
    node, other = lab.member("n1"), lab.host("other")
    node.ok("gridmill", "down")
    for name in ("n1", "N1", "n1.example.org", "head"):
        refusal = other.refused("gridmill", "up", *lab.joining(other), "--name", name)
        assert re.search("there is a node (n1|head) already", refusal)
    head.ok("gridmill", "revoke", "n1")
    other.ok("gridmill", "up", *lab.joining(other), "--name", "n1")
    assert head.output(head.qsub("hostname")) == "other\n"
    assert "no longer, one of the cluster's" in node.refused("gridmill", "up")


def test_a_refused_rehearsal_of_a_real_hosts_node_changes_nothing(lab, head):
    lab.member("n1")
    (head.work / "nodes").write_text("n1 np=3\n")
    before = head.ok("gridmill", "up")
    for file in ([], ["nodes"]):
        assert "has joined as n1" in head.refused("gridmill", "up", "--nodes", *file)
    assert head.ok("gridmill", "up") == before


def test_a_token_expires_and_may_be_saved_by_any_editor(lab, head):
    node = lab.host("n1", munge=False)
    joining = ["gridmill", "up", *lab.joining(node)]
    brief = head.client.token(0.001)
    assert "expired or been withdrawn" in node.refused(*joining, stdin=brief)
    assert "not a token" in node.refused(*joining, stdin=brief[:-9])
    token = head.ok("gridmill", "token", "--expires", "10:00").strip()
    joining[3] = f"head:1,{head.address}"
    node.ok(*joining, stdin=f"\ufeff\r\n  {token} \r\n\r\n")
    for path in (*head.home.state.rglob("*.log"), *node.home.state.rglob("*.*")):
        assert path.is_socket() or token.encode() not in path.read_bytes()


def test_a_host_trusts_no_server_but_the_one_that_made_its_token(lab, head):
    impostor, node = lab.server("impostor"), lab.host("n1", munge=False)
    joining = ["gridmill", "up", "--join", impostor.address, "--token-file", "-"]
    refusal = node.refused(*joining, stdin=head.ok("gridmill", "token"))
    assert "does not have this cluster's key" in refusal
    assert [each.name for each in impostor.client.status().nodes] == ["impostor"]


def test_joining_by_munge_names_what_is_wrong(lab, head, users):
    node = lab.host("n1")
    joining = ["gridmill", "up", *lab.joining(node)]
    own = {"GRIDMILL_HOME": str(users.ana.home / f"node-{os.getpid()}")}
    assert "only root can have a host join" in node.refused(*joining, user=users.ana, env=own)
    node.munged.start(key=bytes(64))
    assert "another MUNGE key" in node.refused(*joining)
    node.munged.start(skew_seconds=-3600)
    assert "clock skew" in node.refused(*joining)
    node.munged.stop()
    assert "there is no munged at" in node.refused(*joining)
    node.munged.start()
    node.ok(*joining)


def test_root_does_not_join_a_server_that_a_user_has_started(lab, users):
    head, node = lab.host("head"), lab.host("n1")
    own = {"GRIDMILL_HOME": str(head.work / "own")}
    listening = ["--listen", head.address, "--munge", head.munged.socket]
    head.ok("gridmill", "up", "--slots", "0", *listening, user=users.ana, env=own)
    lab.closing.callback(head.ok, "gridmill", "down", user=users.ana, env=own)
    joining = ["gridmill", "up", "--join", head.address, "--munge", node.munged.socket]
    assert f"only uid {users.ana.uid} can have a host join" in node.refused(*joining)

    there = {"GRIDMILL_HOME": str(node.work / "own")}
    node.ok(*joining, user=users.ana, env=there)
    lab.closing.callback(node.ok, "gridmill", "down", "--kill", user=users.ana, env=there)
    node.qmgr("set server login_shell = false", user=users.ana, env=there)
    node.qsub(f"hostname > {head.work}/ran", user=users.ana, env=there)
    assert head.read_when_written("ran") == "n1"


def test_a_revoked_host_is_cut_off_and_kills_its_jobs_and_tokens_go_too(lab, head):
    node = lab.host("n1", munge=False)
    joining, token = ["gridmill", "up", *lab.joining(node)], head.ok("gridmill", "token")
    node.ok(*joining, stdin=token)
    job = head.qsub("sleep 600", "-r", "n")
    pid = head.wait_until_running(job)

    head.ok("gridmill", "revoke", "n1")
    ended = head.wait_until_finished(job)
    assert (ended.cause, ended.comment) == (Cause.LOST, "its node n1 was revoked by root")
    wait_until_gone(pid)
    eventually(lambda: has_stopped(node))
    assert "put out of its cluster" in node.refused("gridmill", "up")
    assert "withdrawn" in node.refused(*joining, stdin=token)
    node.ok(*joining, stdin=head.ok("gridmill", "token"))
    assert head.output(head.qsub("hostname")) == "n1\n"


def test_deleting_a_node_revokes_its_key(lab, head):
    node = lab.member("n1")
    head.qmgr("delete node n1")
    eventually(lambda: has_stopped(node))
    assert re.search("join again|up --join", node.refused("gridmill", "up"))
    assert "n1" not in head.ok("pbsnodes")
    node.ok("gridmill", "up", *lab.joining(node))


def test_the_servers_key_can_be_replaced_and_jobs_wait_for_their_hosts_to_join_again(lab, head):
    node, gate = lab.member("n1"), head.gate()
    job = head.qsub(f"{gate.wait_command}; exit 3")
    head.wait_until_running(job)
    head.ok("gridmill", "token", "--new-key")
    head.wait_until_node_is("down", node)
    eventually(lambda: "this cluster's key" in node.refused("qstat", env={"PBS_CLIENTRETRY": "0"}))
    node.ok("gridmill", "up", *lab.joining(node))
    assert head.state(job) is State.RUNNING
    gate.open()
    assert (head.wait_until_finished(job).exit_status, head.client.job(job).run_count) == (3, 1)


def test_another_version_is_told_so(lab, head, users):
    node = lab.host("n1")
    (site_packages,) = users.commands.parent.glob("lib/python*/site-packages")
    original, other = site_packages / "gridmill/__init__.py", node.root / "other.py"
    other.write_text(re.sub('__version__ = ".*"', '__version__ = "9.9.0"', original.read_text()))
    mounting = f"mount --bind {other} {original}; mount -t tmpfs none {original.parent}/__pycache__"
    prefix = ["unshare", "--mount", "sh", "-ec", f'{mounting}; exec "$@"', "-"]
    refusal = node.refused("gridmill", "up", *lab.joining(node), prefix=prefix)
    assert re.search("it runs gridmill '9.9.0'.* the server '0.*install the same version", refusal)


def test_mistakes_in_the_options_change_nothing(lab, head):
    node = lab.member("n1")
    head.qsub("true", "-h")
    for host, options, complaint in [
        (head, ["--listen", "10.1.2.3:99"], "cannot listen on 10.1.2.3:99: Cannot assign"),
        (head, ["--listen", "nowhere"], f"cannot listen on nowhere:{PORT}"),
        (head, ["--listen", "head:99999"], "is not HOST:PORT"),
        (head, ["--join", "n1", "--listen", ""], "has a server of its own, with jobs"),
        (head, ["--token-file", "x"], "--token-file is for --join"),
        (head, ["--database", "postgresql://ana:hush@127.0.0.1:1/x"], "keeps its state in SQLite"),
        (node, ["--listen", "n1"], "--listen is for a server"),
        (node, ["--name", "n2"], "has joined as n1"),
        (lab.member("login", slots=0), ["--slots", "2"], "to give it slots, add --join"),
    ]:
        refusal = host.refused("gridmill", "up", *options)
        assert complaint in refusal
        assert "hush" not in refusal
    eventually(lambda: head.node_state(node).state == "free")
    assert head.client.status().server.addresses == [head.address]


def test_one_machine_opens_no_port_and_makes_no_token(lab):
    alone = lab.host("alone", munge=False).up()
    for table in ("tcp", "tcp6", "udp", "udp6"):
        with open(f"/proc/{alone.pid_of('server')}/net/{table}") as sockets:
            assert len(sockets.readlines()) == 1
    assert "first run: gridmill up --listen" in alone.refused("gridmill", "token")


def test_a_host_carries_more_clients_than_its_jobs_may_open_files(lab, head, users):
    node, few_files = lab.host("n1"), ["prlimit", "--nofile=100:"]
    node.ok("gridmill", "up", "--slots", 1, *lab.joining(node), prefix=few_files)
    with ExitStack() as clients:
        for _ in range(150):
            client = clients.enter_context(connect_to(node.home.socket))
            client.settimeout(10)
            assert client.recv(1), "each is challenged"
        assert head.output(node.qsub("ulimit -n", user=users.ana)) == "100\n"
