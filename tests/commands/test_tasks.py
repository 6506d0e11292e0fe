"""`pbsdsh`, `pbs_tmrsh` and `qrsh -inherit`, on nodes that are rehearsed on one machine."""

import hashlib
import os
import signal
from contextlib import closing

import pytest

from gridmill import Cause, State
from harness.cluster import Cluster
from harness.lending import Lender
from harness.waiting import is_alive, wait_until_gone

SGE = {"GRIDMILL_DIALECT": "sge"}
BOTH = ("-l", "nodes=n1.example.org:ppn=2+n2.example.org:ppn=2")


@pytest.fixture(scope="module")
def _pair():
    with closing(Cluster()) as cluster:
        yield Lender(cluster.rehearse("n1.example.org np=2\nn2.example.org np=2\n"))


@pytest.fixture
def pair(_pair):
    with _pair.loan() as cluster:
        yield cluster


def pbs(cluster, script, *options):
    return cluster.qsub(f"#!/bin/bash\n{script}", *(options or BOTH), "-j", "oe")


def sge(cluster, script, environment="mpi", slots=4):
    options = ["-terse", "-cwd", "-j", "y", "-S", "/bin/bash", "-pe", environment, slots]
    other = "other=$(tail -1 $PE_HOSTFILE | cut -d' ' -f1)"
    return cluster.qsub(f"{other}\n{script}", *options, env=SGE)


def test_pbsdsh_runs_a_copy_on_each_slot_which_knows_where_it_is(pair):
    job = pbs(pair, "pbsdsh sh -c 'echo $PBS_VNODENUM $PBS_NODENUM $HOSTNAME $PBS_JOBID' | sort")
    assert pair.output(job).splitlines() == [
        f"{slot} {slot // 2} n{slot // 2 + 1}.example.org {job}" for slot in range(4)
    ]


def test_the_options_of_pbsdsh_choose_the_slots_and_their_variables(pair):
    lines = ["-u", "-c 3", "-n 2", "-h n2", "-u -n 1", "-n 0 -e A=1,B", "-n 3 -E -o"]
    script = "".join(f"pbsdsh -s {line} sh -c 'printf $PBS_VNODENUM$A$B'; echo\n" for line in lines)
    assert pair.output(pbs(pair, f"export A=a B=b\n{script}")).split() == (
        ["02", "012", "2", "2", "2", "01b", "3ab"]
    )


def test_pbsdsh_exits_as_the_first_task_that_fails_and_says_what_is_wrong(pair):
    lines = ["sh -c 'exit $PBS_VNODENUM'", "-n 2 missing", "-n 4 true", "-h n3 true", "-c 1 -n 0 x"]
    output = pair.output(pbs(pair, "".join(f"pbsdsh {line}; echo =$?\n" for line in lines)))
    parts = [part.partition("\n")[2] for part in f"\n{output}".split("=")]
    assert [line for line in output.split() if line[0] == "="] == ["=1", "=127", "=1", "=1", "=1"]
    assert parts[0] == "".join(f"pbsdsh: task {each} exit status {each}\n" for each in (1, 2, 3))
    assert "missing: No such file or directory" in parts[1]
    assert "-n takes 0 to 3, not '4'" in parts[2]
    assert "no slot on 'n3'" in parts[3]
    assert "only one of" in parts[4]
    assert "-n takes 0 to 3" in pair.output(pbs(pair, f"pbsdsh -n {4:030} true"))


def test_outside_a_job_the_launchers_say_so_and_still_have_help(pair):
    assert "only inside a job" in pair.refused("pbsdsh", "true")
    assert "only inside a job" in pair.refused("pbs_tmrsh", "n1", "true", status=255)
    assert '"JOB_ID" not set' in pair.refused("qrsh", "-inherit", "n1", "true")
    for name in ("pbsdsh", "pbs_tmrsh"):
        assert pair.ok(name, "--help").startswith(f"usage: {name} ")


def test_a_task_cannot_start_on_a_node_that_the_job_was_not_given(pair):
    job = pbs(pair, "pbs_tmrsh n2 touch stray; echo $?", "-l", "nodes=n1.example.org")
    assert pair.output(job) == "pbs_tmrsh: the job has no slot on 'n2'\n255\n"


def test_qrsh_carries_all_three_streams_whole_and_returns_the_status(pair):
    data = os.urandom(3_000_000)
    (pair.work / "data").write_bytes(data)
    script = """qrsh -inherit $other 'cat; echo "a  b" >&2; exit 3' < data 2> said | sha1sum
        echo ${PIPESTATUS[0]} "$(cat said)"; qrsh -inherit -nostdin $other 'cat; kill -9 $$' < data
        echo $?"""
    assert pair.output(sge(pair, script)) == f"{hashlib.sha1(data).hexdigest()}  -\n3 a  b\n137\n"


def test_a_task_can_start_tasks_and_gets_its_own_nodes_variables_even_with_dash_v(pair):
    script = """export A=1 first=$HOSTNAME; qrsh -inherit $other 'echo [$A]'
        qrsh -inherit -V $other 'test $HOSTNAME != $first -a -d $TMPDIR -a $TMPDIR != '$TMPDIR' &&
            qrsh -inherit -V $first echo \\$A \\$HOSTNAME' | sed s/$first/first/"""
    assert pair.output(sge(pair, script)) == "[]\n1 first\n"


@pytest.mark.parametrize(
    ("settings", "taken"),
    [
        ("control_slaves = true, job_is_first_task = false", 2),
        ("control_slaves = true, job_is_first_task = true", 1),
        ("control_slaves = false", 0),
    ],
)
def test_a_parallel_environment_decides_how_many_tasks_a_host_takes(pair, settings, taken):
    pair.qmgr(f"create environment own allocation_rule = $pe_slots, {settings}")
    nested = "qrsh -inherit $HOSTNAME echo taken\\; " + "qrsh -inherit $HOSTNAME echo taken\\\\\\; "
    output = pair.output(sge(pair, f"{nested} qrsh -inherit $HOSTNAME echo taken", "own", 2))
    assert output.count("taken\n") == taken
    assert "didn't accept task" in output


def test_what_tasks_leave_behind_ends_with_the_job_and_their_cpu_time_is_the_jobs(pair):
    burn = "import time\nwhile time.process_time() < 0.5: pass"
    script = f"""pbsdsh -n 2 sh -c 'setsid sleep 600 & echo $! $TMPDIR'
        pbsdsh -u python3 -c '{burn}'"""
    job = pbs(pair, script)
    pid, scratch = pair.output(job).split()
    assert not is_alive(int(pid))
    assert not os.path.exists(scratch)
    assert pair.client.job(job).cpu_seconds >= 1


def test_what_is_left_on_a_sister_does_not_get_the_time_of_dash_notify(pair):
    left = "qrsh -inherit $other 'trap \"\" USR2; sleep 600 >/dev/null 2>&1 &'"
    job = sge(pair, f"#$ -notify\n{left}")
    assert pair.client.wait(job, timeout=30).exit_status == 0


@pytest.mark.parametrize(
    ("rule", "slots", "lines"),
    [("$fill_up", 3, "2 1"), ("$round_robin", 2, "1 1"), ("2", 4, "2 2"), ("$pe_slots", 2, "2")],
)
def test_every_host_has_the_host_file_of_the_allocation_rule(pair, rule, slots, lines):
    name = f"rule{rule.strip('$')}"
    pair.qmgr(f"create environment {name} allocation_rule = {rule}")
    script = "qrsh -inherit $other 'cat $PE_HOSTFILE' | cut -d' ' -f2 | xargs"
    assert pair.output(sge(pair, script, name, slots)) == f"{lines}\n"


def test_a_task_ends_when_its_launcher_is_killed(pair):
    gate = pair.gate()
    script = (
        f"pbs_tmrsh n2 'echo $$ > {pair.work}/task; exec sleep 600' & echo $! > {pair.work}/rsh"
    )
    job = pbs(pair, f"{script}; {gate.wait_command}")
    task, launcher = (int(pair.read_when_written(name)) for name in ("task", "rsh"))
    os.kill(launcher, signal.SIGKILL)
    wait_until_gone(task)
    assert pair.state(job) is State.RUNNING
    gate.open()


def test_qdel_reaches_the_tasks_on_every_node(pair):
    job = pbs(pair, f"pbsdsh sh -c 'echo $$ > {pair.work}/pid$PBS_VNODENUM; exec sleep 600'; true")
    pids = [int(pair.read_when_written(f"pid{slot}")) for slot in range(4)]
    pair.ok("qdel", job)
    assert pair.wait_until_finished(job).cause is Cause.CANCELLED
    assert not any(map(is_alive, pids))


def test_a_breach_on_a_sister_ends_the_whole_job_and_names_the_host(pair):
    hog = "python3 -c 'import time; held = b\"x\" * 300_000_000; time.sleep(600)'"
    job = pbs(pair, f"pbsdsh -n 2 {hog}", *BOTH, "-l", "pmem=50mb")
    ended = pair.wait_until_finished(job)
    assert ended.cause is Cause.MEMORY
    assert ended.comment.startswith("on n2.example.org: ")
    assert f"job killed: {ended.comment}" in pair.output(job)


def test_a_job_whose_shepherd_dies_on_a_sister_is_ended_everywhere(pair):
    script = f"pbsdsh -n 2 sh -c 'echo $PPID $$ > {pair.work}/orphan; exec sleep 600'"
    job = pbs(pair, script)
    shepherd, task = map(int, pair.read_when_written("orphan").split())
    os.kill(shepherd, signal.SIGKILL)
    ended = pair.wait_until_finished(job)
    assert (ended.cause, is_alive(task)) == (Cause.UNKNOWN, False)
    assert ended.comment.startswith("on n2.example.org: ")


def test_tasks_on_the_jobs_own_node_need_no_server(cluster):
    gate = cluster.gate()
    job = cluster.qsub(f"{gate.wait_command}; pbsdsh echo ran > {cluster.work}/ran")
    cluster.wait_until_running(job)
    with cluster.crashed("server", "agent", "launcher"):
        gate.open()
        assert cluster.read_when_written("ran") == "ran"


def test_many_launchers_at_once_all_get_their_answers(pair):
    script = """for n in $(seq 60); do pbs_tmrsh -n n2 "echo $n" & done | sort -n | xargs"""
    assert pair.output(pbs(pair, script)).split() == [str(n) for n in range(1, 61)]


def test_another_user_cannot_start_a_task_in_a_job(site, users):
    job = site.qsub("env > draft; mv draft env; sleep 600", "-d", ".", user=users.ana)
    theirs = dict(line.split("=", 1) for line in site.read_when_written("env").splitlines())
    assert site.ok("pbsdsh", "id", "-un", env=theirs, user=users.ana) == f"{users.ana.name}\n"
    assert "another user's" in site.refused("pbsdsh", "id", env=theirs, user=users.ben)
    site.ok("qdel", job)
    site.wait_until_finished(job)
    assert "has ended" in site.refused("pbsdsh", "id", env=theirs, user=users.ana)
