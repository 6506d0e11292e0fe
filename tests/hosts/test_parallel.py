"""Jobs that span machines: MPI, outages, and a terminal on another host."""

import subprocess
from itertools import product
from pathlib import Path

import pytest

from gridmill import Cause, State
from harness.terminal import Terminal
from harness.waiting import eventually, is_alive, wait_until_gone

REQUESTS = {
    "torque": "-l nodes=n1:ppn=2:gpus=1+n2:ppn=2:gpus=1 -d .",
    "pbspro": "-l select=2:ncpus=2:mpiprocs=2:ngpus=1,place=scatter -d .",
    "sge": "-terse -pe pairs 4 -l gpu=1 -cwd",
}
FLAVOURS = ["openmpi", "mpich"]


@pytest.mark.needs(*(f"mpicc.{flavour}" for flavour in FLAVOURS))
def test_a_plain_mpirun_has_the_whole_allocation_and_each_rank_its_hosts_gpus(lab, head, users):
    for flavour in FLAVOURS:
        command = [f"mpicc.{flavour}", Path(__file__).with_name("sum.c"), "-o", head.work / flavour]
        subprocess.run(command, check=True, umask=0o022)
    lab.member("n1", slots=3)
    lab.member("n2", slots=2, munge=False)
    head.qmgr("set node n1 gpus = 2; set node n2 gpus = 1")
    head.qmgr("create environment pairs allocation_rule = 2")
    head.qsub("sleep 600", "-l", "nodes=n1:gpus=1")  # So that the hosts give different GPUs.
    ranks = ["n1 4 6 [1] set n1"] * 2 + ["n2 4 6 [0] set n2"] * 2
    for flavour, (dialect, request) in product(FLAVOURS, REQUESTS.items()):
        script, env = f"OWN=set mpirun.{flavour} ./{flavour}", {"GRIDMILL_DIALECT": dialect}
        job = head.qsub(script, *request.split(), env=env, user=users.ana)
        output = sorted(head.output(job).splitlines())
        assert output == ranks, (flavour, dialect, head.output(job, 1))
        assert head.client.job(job).exit_status == 0


def test_a_tasks_output_and_status_outlast_crashes_and_a_partition(lab, head, users):
    first, second = lab.member("n1"), lab.member("n2")
    gates = [head.gate() for _ in range(5)]
    steps = "; ".join(f"echo {step}; {gate.wait_command}" for step, gate in enumerate(gates))
    script = f"pbs_tmrsh n2 'id -un; hostname; {steps}; exit 3' > {head.work}/said"
    job = head.qsub(script, "-l", "nodes=n1+n2", user=users.ana)
    outages = [
        head.crashed("server"),
        first.crashed("agent"),
        second.crashed("agent"),
        second.crashed("launcher"),
        lab.network.cut_off(second.machine),
    ]
    for step, (gate, outage) in enumerate(zip(gates, outages, strict=True)):
        eventually(lambda step=step: head.read_when_written("said").endswith(f"\n{step}"))
        with outage:
            gate.open()
            if gate is gates[-1]:
                head.wait_until_node_is("down", second)
    assert head.wait_until_finished(job).exit_status == 3
    assert head.read_when_written("said").split() == [users.ana.name, "n2", *"01234"]


@pytest.mark.parametrize("lost_name", ["n1", "n2"], ids=["first", "sister"])
def test_losing_either_host_requeues_the_whole_job(lab, head, users, lost_name):
    hosts = {name: lab.member(name) for name in ("n1", "n2")}
    lost = hosts[lost_name]
    script = f"pbsdsh sh -c 'echo $$ > {head.work}/$(hostname); exec sleep 600'"
    job = head.qsub(script, "-l", "nodes=n1+n2", user=users.ana)
    pids = {name: int(head.read_when_written(name)) for name in hosts}
    head.ok("qhold", job)
    with lab.network.cut_off(lost.machine):
        head.wait_until_node_is("down", lost)
        head.ok("gridmill", "lost", lost_name)
        eventually(lambda: head.state(job) is State.HELD)
        assert [name for name, pid in pids.items() if is_alive(pid)] == [lost_name]
    wait_until_gone(pids[lost_name])


def test_a_terminal_on_one_host_reaches_a_shell_on_another_and_takes_it_along(lab, head, users):
    login = lab.member("login", slots=0)
    lab.member("n1")
    with Terminal(login, "qsub", "-I", user=users.ana) as terminal:
        job = terminal.expect(r"waiting for job (\S+) to start")[1]
        host, user, pid = terminal.answer_to("$(hostname) $(stat -Lc %U /dev/stdin) $$").split()
        assert (host, user) == ("n1", users.ana.name)
        with login.crashed("agent"):
            terminal.resize(50, 70)
        eventually(lambda: terminal.answer_to("$(stty size)") == "50 70")
        terminal.process.kill()
        assert head.wait_until_finished(job).cause is Cause.CANCELLED
    assert not is_alive(int(pid))
