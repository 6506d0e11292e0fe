"""Output and staged files, between hosts that share `work` but not `lab.local`."""

import fcntl
import os
import random
import shutil
import signal
import subprocess
from itertools import groupby
from pathlib import Path

import pytest

from gridmill import State
from gridmill.model.outcome import Cause
from gridmill.node.processes import inspect
from harness.cluster import number, task
from harness.waiting import eventually, wait_until_gone


@pytest.fixture
def node(lab, head):
    return lab.member("n1")


@pytest.fixture
def login(lab, node):
    return lab.member("login", slots=0)


def give(user, host, path, content=None):
    """Make a user's file, or with no content a folder, on one host."""
    path = host.machine.path(path)
    path.mkdir() if content is None else path.write_bytes(content)
    os.chown(path, user.uid, user.gid)
    return path


def test_output_is_live_where_the_folder_is_shared(head, login, users):
    gate = head.gate()
    job = login.qsub(f"echo early; {gate.wait_command}", user=users.ana)
    assert login.read_when_written(f"STDIN.o{number(job)}") == "early"
    assert head.state(job) is State.RUNNING
    eventually(lambda: not list(login.work.glob(".*")))


def test_output_that_is_to_be_removed_is_not_delivered(lab, head, login, users):
    here = lab.local / "project"
    folder = give(users.ana, login, here)
    options = ("-R", "e", "-o", "out", "-e", "err")
    job = login.qsub("echo out; echo err >&2", *options, user=users.ana, cwd=here)
    head.wait_until_finished(job)
    assert [(folder / name).read_text() for name in ("out", "err")] == ["out\n", ""]


def test_output_reaches_the_submit_host_where_it_is_not(lab, head, node, login, users):
    ana, here = users.ana, lab.local / "project"
    give(ana, login, here)
    give(ana, login, here / "logs")
    give(ana, login, here / "both", b"from an older job\n" * 9)
    script, submit = "echo out; echo err > /dev/stderr", {"user": ana, "cwd": here}
    plain = login.qsub(script, **submit)
    named = login.qsub(
        script, "-o", "new/$PBS_JOBID.$USER", "-e", "logs", "-W", "umask=027", **submit
    )
    same = login.qsub("echo out; echo err >&2", "-o", "both", "-e", "both", **submit)
    array = login.qsub("echo $PBS_ARRAYID", "-t", "1-12", "-j", "oe", **submit)
    to_head = login.qsub(script, "-o", f"head:{lab.local}/far", "-e", "/dev/null", **submit)
    head.client.wait_all([plain, named, same, array, to_head], timeout=60)

    assert [login.read(here / f"STDIN.{s}{number(plain)}") for s in "oe"] == ["out\n", "err\n"]
    delivered = login.machine.path(here / f"new/{named}.{ana.name}")
    assert (delivered.read_text(), delivered.stat().st_uid) == ("out\n", ana.uid)
    assert delivered.stat().st_mode & 0o777 == 0o640
    assert login.read(here / f"logs/STDIN.e{number(named)}") == "err\n"
    assert head.client.job(named).outputs[1] == bytes(here / f"logs/STDIN.e{number(named)}")
    assert login.read(here / "both") == "out\nerr\n"
    assert login.read(here / f"STDIN.o{number(array)}-12") == "12\n"
    assert head.client.job(task(array, 12)).exit_status == 0
    assert head.read(lab.local / "far") == "out\n"
    for folder in (node.machine.path(lab.local), node.home.undelivered):
        eventually(lambda folder=folder: not any(folder.iterdir()))


def test_output_that_the_user_cannot_write_fails_the_job_before_it_runs(lab, head, login, users):
    login.machine.path(lab.local / "roots").mkdir()
    job = login.qsub(f"touch {head.work}/ran", "-o", "roots/out", user=users.ana, cwd=lab.local)
    ended = head.wait_until_finished(job)
    assert ended.cause is Cause.NO_OUTPUT
    complaint = f"cannot write, on login: {lab.local}/roots/out: Permission denied"
    assert ended.comment == complaint
    assert complaint in login.read(lab.local / f"STDIN.e{number(job)}")
    assert not (head.work / "ran").exists()


def test_output_is_kept_through_crashes_until_its_host_returns_and_holds_no_slot(
    lab, head, node, login, users
):
    submit = {"user": users.ana, "cwd": lab.local}
    give(users.ana, login, lab.local / "out-1", b"from an older job\n")
    jobs = login.qsub("echo $PBS_ARRAYID", "-t", "1-6", "-h", "-o", "out", **submit)
    after = login.qsub("true", "-W", f"depend=afterok:{jobs}", **submit)
    login.ok("gridmill", "down")
    head.ok("qrls", jobs)

    last = task(jobs, 6)
    eventually(lambda: head.client.job(last).comment.endswith("n1: login is out of touch"))
    assert (head.attributes(last)["job_state"], head.state(after)) == ("E", State.HELD)
    assert "out of touch" not in head.attributes(last, user=users.ben)["comment"]
    assert "qdel -p" in head.ok("gridmill", "why", last)
    eventually(lambda: head.node_state(node).used_slots == 0)
    with node.crashed("agent", "launcher"), head.crashed("server"):
        pass

    login.ok("gridmill", "up")
    assert head.wait_until_finished(after).exit_status == 0
    assert [login.read(lab.local / f"out-{i}") for i in range(1, 7)] == [
        f"{i}\n" for i in range(1, 7)
    ]
    assert sum(line[1] == "E" and line[2] == last for line in head.accounting()) == 1


def test_a_shared_folder_does_not_wait_for_its_submit_host(head, node, login, users):
    head.wait_until_finished(login.qsub("true", user=users.ana))
    job = login.qsub("echo alone", "-h", user=users.ana)
    login.ok("gridmill", "down")
    for finding in node.home.shared_folders.iterdir():
        os.utime(finding, (0, finding.stat().st_mtime - 3600))
    head.ok("qrls", job)
    assert head.output(job) == "alone\n"


def test_a_delivery_that_breaks_off_is_made_whole_and_once(lab, head, node, login, users):
    folder, gate = lab.local / "small", head.gate()
    login.machine.path(folder).mkdir()
    mount = [*login.machine.prefix, "mount", "-t", "tmpfs", "none", folder, "-o"]
    subprocess.run([*mount, "size=1m,mode=1777"], check=True)
    script = f"seq 500000; {gate.wait_command}"
    job = login.qsub(script, "-o", "out", "-e", "/dev/null", user=users.ana, cwd=folder)
    pid = head.wait_until_running(job)
    eventually(lambda: any(p.stat().st_size > 3_388_000 for p in node.home.undelivered.glob("*/*")))
    head.ok("qrerun", job)
    wait_until_gone(pid)
    eventually(lambda: "out: No space left on device" in head.client.job(job).comment)

    subprocess.run([*mount, "remount,size=20m"], check=True)
    gate.open()
    assert head.wait_until_finished(job).run_count == 2
    assert login.read(folder / "out") == "".join(f"{n}\n" for n in range(1, 500_001)) * 2


def test_the_owner_can_give_up_on_output_which_then_stays_on_the_node(
    lab, head, node, login, users
):
    job = login.qsub("echo precious; exit 5", "-h", "-j", "oe", user=users.ana, cwd=lab.local)
    login.ok("gridmill", "down")
    head.ok("qrls", job)
    eventually(lambda: "out of touch" in head.client.job(job).comment)
    head.ok("qdel", job, user=users.ana)
    assert head.state(job) is State.RUNNING
    head.ok("qdel", "-p", job, user=users.ana)
    ended = head.client.job(job)
    assert (ended.cause, ended.exit_status) == (Cause.CANCELLED, 5)
    assert "spool/undelivered on n1" in ended.comment
    (kept,) = node.home.undelivered.glob(f"{number(job)}.*/output-0")
    assert kept.read_text() == "precious\n"


def test_files_and_folders_are_staged_in_and_out(lab, head, node, login, users):
    ana, here, data = users.ana, lab.local, random.Random(1).randbytes(3_000_000)
    give(ana, login, here / "input", data).chmod(0o750)
    give(ana, login, here / "set")
    give(ana, login, here / "set/a b", b"nested")
    give(ana, login, here / "results")
    script = f"""#PBS -W stagein=$TMPDIR/in@login:{here}/input,$TMPDIR@localhost:{here}/set
        #PBS -W stageout=$TMPDIR/*.out@login:{here}/results
        #PBS -W stageout=$TMPDIR/set@head.example.org:{here}/copy.$PBS_JOBID
        cd $TMPDIR; test -x in && cp in one.out; echo 2 > two.out; mkdir set/empty
    """
    job = login.qsub(script, user=ana)
    assert f"$TMPDIR/in@login:{here}/input," in login.attributes(job, user=ana)["stagein"]
    assert (head.wait_until_finished(job).exit_status, head.output(job, 1)) == (0, "")
    assert login.machine.path(here / "results/one.out").read_bytes() == data
    assert login.read(here / "results/two.out") == "2\n"
    copy = head.machine.path(here / f"copy.{job}")
    assert {path.name: path.stat().st_uid for path in copy.iterdir()} == dict.fromkeys(
        ["a b", "empty"], ana.uid
    )


def test_staging_has_only_the_users_rights_and_says_what_is_missing(lab, head, login, users):
    login.machine.path(lab.local / "secret").touch(0o600)
    stolen = login.qsub("true", "-W", f"stagein=$TMPDIR/x@login:{lab.local}/secret", user=users.ana)
    ended = head.wait_until_finished(stolen)
    assert (ended.cause, ended.exit_status) == (Cause.LAUNCH_FAILED, -8)
    assert f"{lab.local}/secret: Permission denied" in head.output(stolen, 1)

    for source, error in [("/etc/shadow", "Permission denied"), ("$TMPDIR/none", "No such file")]:
        job = login.qsub("true", "-W", f"stageout={source}@login:{lab.local}/x", user=users.ana)
        assert error in head.wait_until_finished(job).comment
        assert "cannot stage out" in head.output(job, 1)
    assert not login.machine.path(lab.local / "x").exists()

    for value in ("stagein=a@n1:b", "stageout=a@elsewhere:b"):
        assert "a server or a submit host" in login.refused("qsub", "-W", value, user=users.ana)
    assert "PATH@HOST:PATH" in login.refused("qsub", "-W", "stagein=a", user=users.ana)


def test_a_job_waits_for_the_host_from_which_it_stages_in(lab, head, node, login, users):
    give(users.ana, login, lab.local / "input", b"late\n")
    staging = f"stagein=$TMPDIR/in@login:{lab.local}/input"
    job = head.qsub("cat $TMPDIR/in", "-h", "-r", "n", "-W", staging, user=users.ana)
    login.ok("gridmill", "down")
    head.ok("qrls", job)
    eventually(lambda: head.state(job) is State.DEFERRED)
    assert "login is out of touch" in head.ok("gridmill", "why", job)
    assert head.node_state(node).state == "free"
    login.ok("gridmill", "up")
    assert (head.output(job), head.client.job(job).run_count) == ("late\n", 1)


def test_jobs_that_name_one_file_each_add_to_it_whole_whatever_breaks(
    lab, head, node, login, users
):
    gate, submit = head.gate(), {"user": users.ana, "cwd": lab.local}
    script = f"yes $PBS_JOBID | head -n 1500000; {gate.wait_command}"
    jobs = [login.qsub(script, "-o", "log", "-j", "oe", **submit) for _ in range(2)]
    for job in jobs:
        head.wait_until_running(job)
    gate.open()
    log = login.machine.path(lab.local / "log")
    eventually(lambda: log.stat().st_size)
    with head.crashed("server"):
        pass
    head.client.wait_all(jobs, timeout=90)
    blocks = [(line, len(list(same))) for line, same in groupby(log.read_text().splitlines())]
    assert sorted(blocks) == [(job, 1_500_000) for job in jobs]


def test_output_whose_arrival_the_node_has_not_heard_of_is_not_added_twice(
    lab, head, node, login, users
):
    job = login.qsub("echo once", "-h", "-o", "log", "-j", "oe", user=users.ana, cwd=lab.local)
    login.ok("gridmill", "down")
    head.wait_until_node_is("down", login)
    head.ok("qrls", job)
    eventually(lambda: "out of touch" in head.client.job(job).comment)
    (note,) = node.home.undelivered.glob("*/output-0.note")
    note.write_text('{"prepared": {"type": "Prepared", "path": "", "size": 7}}')
    give(users.ana, login, lab.local / "log", b"before\nonce\nafter\n")
    login.ok("gridmill", "up")
    head.wait_until_finished(job)
    assert login.read(lab.local / "log") == "before\nonce\nafter\n"


def test_output_that_comes_late_does_not_wipe_what_is_newer(lab, head, node, login, users):
    gate, submit = head.gate(), {"user": users.ana, "cwd": lab.local}
    slow = login.qsub(f"echo slow; {gate.wait_command}", "-h", "-o", "log", **submit)
    login.ok("gridmill", "down")
    head.ok("qrls", slow)
    head.wait_until_running(slow)
    login.ok("gridmill", "up")
    head.wait_until_finished(login.qsub("echo quick", "-o", "log", **submit))
    gate.open()
    head.wait_until_finished(slow)
    assert login.read(lab.local / "log") == "quick\nslow\n"


def test_a_job_whose_output_is_lost_with_its_node_has_not_succeeded(lab, head, node, login, users):
    job = login.qsub("echo result", "-h", "-r", "n", user=users.ana, cwd=lab.local)
    after = login.qsub("true", "-W", f"depend=afterok:{job}", user=users.ana)
    login.ok("gridmill", "down")
    head.ok("qrls", job)
    eventually(lambda: "out of touch" in head.client.job(job).comment)
    node.ok("gridmill", "down")
    head.wait_until_node_is("down", node)
    head.ok("gridmill", "lost", "n1")
    assert "it had ended with status 0" in head.client.job(job).comment
    assert head.wait_until_finished(after).cause is Cause.DEPENDENCY


def test_a_path_that_is_altered_on_another_host_is_that_hosts(lab, head, login, users):
    job = login.qsub("echo moved", "-h", user=users.ana, cwd=lab.local)
    head.ok("qalter", "-h", "n", "-o", "moved", job, user=users.ana, cwd=lab.local)
    head.wait_until_finished(job)
    assert head.read(lab.local / "moved") == "moved\n"


def test_all_that_can_be_staged_out_is_and_the_rest_is_kept(site, users):
    script = """cd $TMPDIR; mkdir set; cd set; echo good > good; echo bad > bad; chmod 0 bad
        ln -s . a; ln -s . b; ln -s nowhere c; ln -s d d; mkfifo e; echo $TMPDIR"""
    job = site.qsub(script, "-W", f"stageout=$TMPDIR/set@localhost:{site.work}", user=users.ana)
    scratch = Path(site.output(job).strip())
    assert [path.name for path in (site.work / "set").iterdir()] == ["good"]
    assert f"cannot stage out {scratch}/set/bad: Permission denied" in site.output(job, 1)
    assert (scratch / "set/bad").read_text() == "bad\n"
    shutil.rmtree(scratch)


def test_staging_gives_nothing_of_the_courier_nor_of_a_host_that_is_closed(lab, head, login, users):
    job = login.qsub(
        "wc -c < $TMPDIR/x", "-W", "stagein=$TMPDIR/x@head:/proc/self/maps", user=users.ana
    )
    assert head.output(job) == "0\n"
    passwd = head.machine.etc / "passwd"
    passwd.write_text(passwd.read_text().replace("/bin/bash", "/usr/sbin/nologin"))
    job = login.qsub("true", "-W", "stagein=$TMPDIR/x@head:/etc/passwd", user=users.ben)
    assert "cannot log in to that host" in head.wait_until_finished(job).comment


def test_files_are_staged_out_though_the_shepherd_is_killed(cluster):
    gate, staging = cluster.gate(), f"stageout=$TMPDIR/result@localhost:{cluster.work}"
    job = cluster.qsub(f"{gate.wait_command}; echo saved > $TMPDIR/result", "-W", staging)
    os.kill(inspect(cluster.wait_until_running(job)).parent, signal.SIGKILL)
    gate.open()
    assert cluster.wait_until_finished(job).cause is Cause.UNKNOWN
    assert (cluster.work / "result").read_text() == "saved\n"


def test_a_job_that_is_deleted_while_it_stages_in_does_not_run(lab, head, node, login, users):
    give(users.ana, login, lab.local / "input", b"")
    staging = f"stagein=$TMPDIR/in@login:{lab.local}/input"
    with login.paused("launcher"):
        job = head.qsub(f"touch {head.work}/ran", "-W", staging, user=users.ana)
        eventually((head.work / f"STDIN.o{number(job)}").exists)
        head.ok("qdel", job)
        eventually(lambda: b"deleted by" in (node.home.nodes / "n1/journal").read_bytes())
    assert head.wait_until_finished(job).cause is Cause.CANCELLED
    assert not (head.work / "ran").exists()


def test_a_users_own_file_cannot_take_a_node_offline(cluster):
    with open(cluster.work / "leased", "w") as file:
        before = signal.signal(signal.SIGIO, signal.SIG_IGN)
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        assert (
            cluster.wait_until_finished(cluster.qsub("true", "-o", "leased")).cause
            is Cause.NO_OUTPUT
        )
    signal.signal(signal.SIGIO, before)
    assert cluster.client.status().nodes[0].state == "free"


def test_staging_on_one_machine_copies_and_never_harms_the_original(shared):
    work = shared.work
    (work / "data").mkdir()
    (work / "data/file").write_text("kept\n")
    staging = (
        f"stagein={work}/data@localhost:{work}/data,stageout={work}/data/file@localhost:{work}/"
    )
    job = shared.qsub("true", "-W", staging)
    assert shared.wait_until_finished(job).comment == ""
    assert [path.name for path in (work / "data").iterdir()] == ["file"]
    assert (work / "data/file").read_text() == (work / "file").read_text() == "kept\n"


def test_a_grid_engine_job_appends_on_the_submit_host(lab, head, node, login, users):
    log = give(users.ana, login, lab.local / "log.1", b"old\n")
    options = ("-sync", "y", "-cwd", "-t", "1", "-j", "y", "-o", lab.local / "log.$TASK_ID")
    said = login.qsub("echo $HOSTNAME $SGE_O_HOST", *options, user=users.ana)
    assert said.endswith("exited with exit code 0.")
    assert log.read_text() == "old\nn1 login\n"


def test_logs_says_where_output_is_that_this_host_does_not_have(lab, head, login, users):
    here, gate = lab.local / "project", head.gate()
    give(users.ana, login, here)
    job = login.qsub(f"echo early; {gate.wait_command}", user=users.ana, cwd=here)
    eventually(lambda: head.client.job(job).outputs)
    said = login.run("gridmill", "logs", job, user=users.ana).stderr
    assert "unless n1 shares that folder, the output arrives when the job ends" in said
    gate.open()
    assert login.ok("gridmill", "logs", "-f", job, user=users.ana) == "early\n"
    assert "look on login" in head.refused("gridmill", "logs", job, user=users.ana)
