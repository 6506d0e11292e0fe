"""Who a caller on another host is: by MUNGE, or as a host without it says."""

import os
import re
import signal
import subprocess

import pytest
from msgspec import msgpack

from gridmill.link import api, dial
from gridmill.link.munge import Munge, Seals
from gridmill.model.outcome import Cause
from harness.munged import Munged

STATUS = dial.PROTOCOL + msgpack.encode(api.Call(b"1", api.GetStatus()))


class Request:
    """One request on a submit host's socket, with whatever credential the test gives it."""

    def __init__(self, host):
        self._connection = dial.Connection(bytes(host.home.path))
        header = self._connection.socket.recv(dial.LENGTH_BYTES + 1)
        assert header.endswith(dial.CHALLENGE)
        self.challenge = self._connection.socket.recv(4096)
        self.seal = Seals(self.challenge).next(dial.CALL, STATUS)

    def answer(self, credential, body=STATUS, kind=dial.CREDENTIAL):
        self._connection.socket.sendall(dial.frame(dial.CALL, body) + dial.frame(kind, credential))
        kind, answer = self._connection.receive()
        self._connection.close()
        return "accepted" if kind == dial.REPLY else answer.decode()


def test_each_bad_credential_is_refused_with_its_cause(lab, head, users):
    login = lab.member("login", slots=0)
    sign = login.munged.library.encode

    good = Request(login)
    used = sign(good.seal)
    assert good.answer(used) == "accepted"
    assert "has been used before (replayed)" in Request(login).answer(used)
    head.munged.start()  # It forgets what it has seen, as a standby's munged never knew.
    assert "made for another request or another server" in Request(login).answer(used)

    request = Request(login)
    altered = STATUS.replace(b"\x011", b"\x012")
    assert "the request has been altered" in request.answer(sign(request.seal), altered)
    request = Request(login)
    credential = bytearray(sign(request.seal))
    credential[-12] = ord("A") if credential[-12] != ord("A") else ord("B")
    assert "has been altered" in request.answer(bytes(credential))
    assert "is not valid" in Request(login).answer(b"nonsense")
    assert "has no MUNGE credential" in Request(login).answer(STATUS, kind=dial.CALL)

    request = Request(login)
    as_ben = ["munge", "--socket", login.munged.socket, "--string", request.seal]
    bens = subprocess.run(as_ben, user=users.ben.uid, capture_output=True, check=True).stdout
    assert f"that of uid {users.ben.uid}, not 0" in request.answer(bens.strip())

    for cause, options in [
        ("made with another MUNGE key", {"key": bytes(64)}),
        (r"has expired.*clock skew", {"skew_seconds": -3600}),
        (r"in the future.*clock skew", {"skew_seconds": 3600}),
    ]:
        login.munged.start(**options)
        assert re.search(cause, login.refused("qsub", stdin="true", user=users.ana))
    assert head.client.jobs() == []


def test_a_credential_is_an_ordinary_one_that_unmunge_decodes(lab):
    munged = Munged()
    lab.closing.callback(munged.close)
    seal = Seals(b"challenge").next(dial.CALL, STATUS)
    credential = Munge(bytes(munged.socket)).encode(seal)
    decoded = subprocess.run(
        ["unmunge", "--socket", munged.socket], input=credential, capture_output=True, check=True
    ).stdout
    assert re.search(rb"UID: +root \(0\)", decoded)
    assert decoded.endswith(seal)


def test_authenticating_runs_no_program_and_writes_no_file(lab, head, users):
    login = lab.member("login", slots=0)
    login.ok("qstat", user=users.ana)
    traces = [login.work / "client", login.work / "server"]
    tracing = ["strace", "-f", "-e", "trace=execve,openat,fsync,connect", "-o"]
    server = [*tracing, traces[1], "-p", str(head.pid_of("server"))]
    with subprocess.Popen(server, stderr=subprocess.PIPE) as tracer:
        tracer.stderr.readline()
        login.ok("qstat", prefix=[*tracing, traces[0]])
        tracer.terminate()
    for trace, host, programs in zip(traces, (login, head), (1, 0), strict=True):
        calls = trace.read_text()
        assert str(host.munged.socket) in calls
        assert calls.count("execve(") == programs
        assert not re.search("O_WRONLY|O_CREAT|O_RDWR|fsync", calls)


@pytest.mark.parametrize("failing", ["login", "head"])
def test_without_munged_requests_fail_closed_and_jobs_go_on(lab, head, users, failing):
    node, login, gate = lab.member("n1"), lab.member("login", slots=0), head.gate()
    job = login.qsub(f"{gate.wait_command}; echo done", user=users.ana)
    head.wait_until_running(job)
    munged = {"login": login, "head": head}[failing].munged
    munged.stop()
    node.munged.stop()
    assert "munged does not answer" in login.refused("qdel", job, user=users.ana)
    gate.open()
    assert head.output(job) == "done\n"
    munged.start()
    login.ok("qstat", user=users.ana)


def test_a_hung_munged_holds_up_only_those_who_need_it(lab, head, users):
    login = lab.member("login", slots=0)
    lab.member("n1")
    os.kill(head.munged.pid, signal.SIGSTOP)
    with login.popen("qstat", user=users.ana) as waiting:
        assert head.output(head.qsub("echo local")) == "local\n"
        assert waiting.poll() is None
        os.kill(head.munged.pid, signal.SIGCONT)


def swap_accounts(host, one, other):
    passwd = host.machine.etc / "passwd"
    names = {one.name: other.name, other.name: one.name}
    passwd.write_text(re.sub(r"(?m)^\w+", lambda at: names.get(at[0], at[0]), passwd.read_text()))


@pytest.mark.parametrize("munge", [True, False], ids=["munge", "token"])
def test_a_user_whose_name_and_uid_differ_is_refused(lab, head, users, munge):
    login = lab.member("login", slots=0, munge=munge)
    swap_accounts(login, users.ana, users.ben)
    refusal = login.refused("qsub", stdin="true", user=users.ana)
    assert f"is '{users.ben.name}' on login but '{users.ana.name}' on the server's host" in refusal
    lab.member("n1")
    login.qsub("true", "-h", user=users.cyd)
    assert [job.owner for job in head.client.jobs()] == [users.cyd.name]


def test_a_node_does_not_run_a_job_as_someone_else(lab, head, users):
    node = lab.member("n1")
    swap_accounts(node, users.ana, users.ben)
    job = head.qsub(f"touch {head.work}/ran", user=users.ana)
    ended = head.wait_until_finished(job)
    assert ended.cause is Cause.LAUNCH_FAILED
    assert f"is '{users.ben.name}' on this node, not {users.ana.name}" in ended.comment
    assert not (head.work / "ran").exists()
    assert head.output(head.qsub("echo fine", user=users.cyd)) == "fine\n"


def test_root_on_another_host_is_no_one_until_a_manager_says_so(lab, head, users):
    node = lab.member("n1")
    job = head.qsub("true", "-h")
    assert "acl_roots += root@n1" in node.refused("qsub", stdin="true")
    assert "acl_roots += root@n1" in node.refused("qdel", job)
    assert "Variable_List" not in node.attributes(job)
    assert "only managers" in node.refused("qmgr", "-c", "set server scheduling = false")

    head.qmgr("set server acl_roots += root@n1, managers += root@localhost")
    node.qsub("true", "-h")
    node.refused("qmgr", "-c", "set server scheduling = false")
    head.qmgr("set server managers += root@n1")
    node.qmgr("set server scheduling = false")
    assert "started gridmill" in node.refused("gridmill", "token")
    assert "started gridmill" in node.refused("qmgr", "-c", "set server node_check_script = /bin/x")


def test_a_host_without_munge_vouches_only_for_plain_users_and_only_if_it_may(lab, head, users):
    node, ana = lab.member("n1", munge=False), users.ana
    head.qmgr(f"set server managers += {ana.name}, managers += root, acl_roots += root")
    own, others = head.qsub("true", "-h", user=ana), head.qsub("true", "-h", user=users.ben)
    assert "submit_hosts += n1" in node.refused("qsub", stdin="true", user=ana)
    assert "submit_hosts += n1" in node.refused("qdel", own, user=ana)
    assert "Variable_List" not in node.attributes(own, user=ana)
    head.wait_until_finished(head.qsub("true", user=ana))
    head.qmgr("set server query_other_jobs = false")
    for host in (head, node):
        assert (ana.name in host.ok("gridmill", "usage", user=ana)) == (host is head)
        assert (ana.name in host.ok("gridmill", "metrics", "--shares", user=ana)) == (host is head)

    for permission in ("submit_hosts = n1", "allow_node_submit = true"):
        head.qmgr(f"unset server submit_hosts; set server {permission}")
        node.ok("qdel", node.qsub("true", "-h", user=ana), user=ana)
    assert "system account" in node.refused("qsub", stdin="true")
    assert "another user" in node.refused("qdel", others, user=ana)
    node.refused("qmgr", "-c", "set server scheduling = false", user=ana)
    head.qmgr("set server scheduling = false", user=ana)


def test_access_lists_go_by_the_host_that_a_request_comes_from(lab, head, users):
    node, login, ana = lab.member("n1"), lab.member("login", slots=0), users.ana
    head.qmgr("set queue batch acl_host_enable = true, acl_hosts = login")
    login.qsub("true", "-h", user=ana)
    for host in (node, head):
        assert f"takes no jobs from {host.name}" in host.refused("qsub", stdin="true", user=ana)

    head.qmgr("set queue batch acl_host_enable = false; unset queue batch acl_hosts")
    head.qmgr(f"set queue batch acl_user_enable = true, acl_users = {ana.name}@n1")
    job = node.qsub("true", user=ana)
    assert "not open to user" in login.refused("qsub", stdin="true", user=ana)
    assert f"owner={ana.name}@n1 " in head.accounted_end(job)

    head.qmgr("set server allow_node_submit = false")
    assert "not a submit host" in node.refused("qsub", stdin="true", user=ana)
    head.qmgr("set server acl_host_enable = true, acl_hosts = n*")
    assert "acl_hosts lacks login" in login.refused("qstat", user=ana)
    node.ok("qstat", user=ana)


@pytest.mark.parametrize("munge", [True, False])
def test_jdl_job_and_its_sandboxes_come_and_go_through_a_submit_host(lab, head, users, munge):
    lab.member("worker")
    login = lab.member("login", slots=0, munge=munge)
    data = login.work / "data"
    data.write_text("0123456789" * 60_000)
    jdl = login.work / "job.jdl"
    jdl.write_text('Executable = "/bin/cat"; Arguments = "data"; InputSandbox = "data"')
    assert login.ok("gridmill", "run", jdl, user=users.ana) == data.read_text()
    assert re.search("acl_roots|system account", login.refused("edg-job-submit", jdl))
