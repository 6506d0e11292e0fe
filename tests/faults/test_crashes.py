import os
import random
import shutil
import signal
import subprocess
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from msgspec.structs import replace

from gridmill import Cause, State, __version__
from gridmill.node.journal import Journal
from gridmill.node.processes import Census, inspect
from harness.cluster import number, task
from harness.users import install_publicly, public_interpreter
from harness.waiting import eventually, is_alive, wait_until_gone


def kill_shepherd_of(pid):
    shepherd = inspect(pid).parent
    os.kill(shepherd, signal.SIGKILL)
    wait_until_gone(shepherd)


def cut_power(cluster, leaders):
    """End the daemons, the shepherds and the jobs, with no chance for any to see the others go."""
    cluster.kill("server", "agent", "launcher")
    for leader in leaders:
        kill_shepherd_of(leader)
        os.killpg(leader, signal.SIGKILL)
    wait_until_gone(*leaders)


@contextmanager
def handed_to_a_stuck_shepherd(cluster, script, *options):
    """Yield a job, and the shepherd that has been sent it but does nothing."""
    shepherd = int(cluster.output(cluster.qsub("echo $PPID")))
    anchor = inspect(shepherd).parent
    try:
        for pid in (anchor, shepherd):
            os.kill(pid, signal.SIGSTOP)
            eventually(inspect(pid).is_stopped)
        job = cluster.qsub(script, *options)
        path = cluster.home.nodes / cluster.name / "journal"
        eventually(
            lambda: any(
                record.shepherd and record.run.number == int(number(job))
                for record in Journal(path).runs.values()
            )
        )
        yield job, shepherd
    finally:
        with suppress(ProcessLookupError):
            os.kill(anchor, signal.SIGCONT)


def edit_journal(cluster, change):
    journal = Journal(cluster.home.nodes / cluster.name / "journal")
    for record in list(journal.runs.values()):
        journal.put(change(record))
    journal.commit()


@pytest.mark.parametrize(
    "daemons", [["server"], ["agent"], ["launcher"], ["server", "agent", "launcher"]], ids="+".join
)
def test_jobs_outlive_daemons_and_keep_their_exit_status(cluster, daemons):
    early_gate, late_gate = cluster.gate(), cluster.gate()
    early = cluster.qsub(f"{early_gate.wait_command}; exit 3")
    late = cluster.qsub(f"{late_gate.wait_command}; exit 4")
    early_pid, late_pid = map(cluster.wait_until_running, (early, late))
    with cluster.crashed(*daemons):
        early_gate.open()
        wait_until_gone(early_pid)
    assert cluster.wait_until_finished(early).exit_status == 3
    assert cluster.wait_until_running(late) == late_pid
    late_gate.open()
    assert [(job.exit_status, job.run_count) for job in cluster.client.wait_all([early, late])] == [
        (3, 1),
        (4, 1),
    ]


def test_six_tasks_on_two_slots_through_a_crash_of_the_server(cluster):
    gates = [cluster.gate() for _ in range(6)]
    script = (
        "echo + $PBS_ARRAYID >> log; while [ -e gate-$PBS_ARRAYID ]; do sleep 0.05; done; "
        "echo - $PBS_ARRAYID >> log; exit $PBS_ARRAYID"
    )
    array = cluster.qsub(script, "-d", ".", "-t", "0-5")
    pid = cluster.wait_until_running(task(array, 1))
    with cluster.crashed("server"):
        gates.pop(1).open()
        wait_until_gone(pid)
    cluster.wait_until_running(task(array, 2))
    for gate in gates:
        gate.open()
    cluster.wait_until_finished(array)
    assert [job.exit_status for job in cluster.client.jobs([array], tasks=True)] == list(range(6))
    events = [line.split() for line in (cluster.work / "log").read_text().splitlines()]
    assert sorted(index for sign, index in events if sign == "+") == list("012345")
    signs = [sign for sign, _ in events]
    assert max(signs[:end].count("+") - signs[:end].count("-") for end in range(len(signs))) == 2
    assert int(number(cluster.qsub())) > int(number(array))


def test_a_stream_of_jobs_runs_exactly_once_through_random_kills(cluster):
    cluster.ok("gridmill", "up", "--slots", "8")
    chance, done = random.Random(1), threading.Event()
    script = "echo $PBS_JOBID >> log; exit $((PBS_ARRAYID % 5))"

    def submit_until_done():
        arrays = []
        while not done.is_set():
            arrays.append(cluster.qsub(script, "-d", ".", "-t", "0-19", "-joe", "-o", "/dev/null"))
            cluster.client.wait(arrays[max(0, len(arrays) - 3)])
        return arrays

    log = cluster.work / "log"
    log.touch()
    with ThreadPoolExecutor() as pool:
        submitters = [pool.submit(submit_until_done) for _ in range(2)]
        try:
            for _ in range(15):
                goal = log.stat().st_size + chance.randrange(1, 400)
                eventually(lambda goal=goal: log.stat().st_size >= goal)
                with cluster.crashed(
                    *chance.sample(["agent", "launcher", "server"], chance.randint(1, 2))
                ):
                    pass
        finally:
            done.set()
        arrays = [array for submitter in submitters for array in submitter.result()]
    cluster.client.wait_all(arrays, timeout=60)
    tasks = cluster.client.jobs(tasks=True)
    ends = [job for _, kind, job, _ in cluster.accounting() if kind == "E"]
    assert sorted(ends) == sorted(job.id for job in tasks)
    assert Counter(log.read_text().split()) == Counter(
        task(array, index) for array in arrays for index in range(20)
    )
    assert [job.exit_status for job in tasks] == [index % 5 for _ in arrays for index in range(20)]


def test_commands_ride_out_a_restart(cluster):
    with cluster.crashed("server"):
        waiting = cluster.popen("qsub", "-h", stdin=subprocess.DEVNULL)
    assert waiting.communicate() == (f"1.{cluster.name}\n".encode(), b"")


def test_a_job_whose_parent_dies_runs_on_and_ends_with_its_status_unknown(cluster):
    gate = cluster.gate()
    script = (
        "echo $TMPDIR >> log; (setsid sleep 600 & echo $! > stray); "
        f"{gate.wait_command}; cat $PBS_NODEFILE"
    )
    job = cluster.qsub(script, "-d", ".", "-l", "ncpus=2")
    follower = cluster.qsub()
    pid, stray = cluster.wait_until_running(job), int(cluster.read_when_written("stray"))
    with cluster.crashed("agent", "launcher"):
        kill_shepherd_of(pid)
    assert [cluster.state(job), cluster.state(follower)] == [State.RUNNING, State.QUEUED]
    gate.open()
    record = cluster.wait_until_finished(job)
    assert (record.cause, record.exit_status, record.run_count) == (Cause.UNKNOWN, -4, 1)
    assert "unknown" in record.comment
    assert (cluster.work / "STDIN.o1").read_text() == f"{cluster.name}\n" * 2
    assert not is_alive(stray)
    assert not os.path.exists(cluster.read_when_written("log"))


def test_a_job_whose_shepherd_dies_before_starting_it_runs_after_all(cluster):
    options = ("-d", ".", "-r", "n")
    with handed_to_a_stuck_shepherd(cluster, "echo ran >> log; exit 3", *options) as (job, pid):
        os.kill(pid, signal.SIGKILL)
        record = cluster.wait_until_finished(job)
    assert (record.exit_status, record.run_count) == (3, 1)
    assert (cluster.work / "log").read_text() == "ran\n"


def test_a_job_waits_while_there_is_room_for_an_anchor_but_not_its_shepherd(users, new_cluster):
    cluster, ana = new_cluster(commands=users.commands, owner=users.ana).up(), users.ana
    launcher, log = cluster.pid_of("launcher"), cluster.home.nodes / cluster.name / "launcher.log"

    def allow(count):
        command = ["prlimit", f"--pid={launcher}", f"--nproc={count}:"]
        subprocess.run(command, user=ana.uid, group=ana.gid, check=True)

    daemons = filter(None, map(cluster.pid_of, ("server", "broker", "agent", "launcher")))
    allow(sum(inspect(pid).threads for pid in daemons) + 1)
    job = cluster.qsub("exit 3", "-r", "n")
    eventually(lambda: "has gone" in log.read_text())
    allow(1000)
    assert eventually(lambda: cluster.attributes(job).get("exit_status")) == "3"


@pytest.mark.parametrize("daemons", [[], ["agent", "launcher"]], ids=["same", "next"])
def test_a_job_whose_shepherd_hangs_can_be_deleted_under_any_launcher(cluster, daemons):
    with handed_to_a_stuck_shepherd(cluster, "touch ran", "-d", ".", "-K", "0") as (job, _):
        with cluster.crashed(*daemons):
            pass
        cluster.ok("qdel", job)
        assert cluster.client.wait(job, timeout=20).cause is Cause.CANCELLED
    assert not (cluster.work / "ran").exists()


def test_a_job_that_is_found_again_can_still_be_deleted_and_run_out_of_time(cluster):
    deleted, overdue = cluster.qsub("exec sleep 600"), cluster.qsub("exec sleep 600")
    pids = list(map(cluster.wait_until_running, (deleted, overdue)))
    for pid in pids:
        kill_shepherd_of(pid)
    cluster.ok("qdel", deleted)
    cluster.ok("qalter", "-l", "walltime=1", overdue)
    assert [job.cause for job in cluster.client.wait_all([deleted, overdue])] == [
        Cause.CANCELLED,
        Cause.WALLTIME,
    ]
    assert not any(map(is_alive, pids))


def test_walltime_is_enforced_while_the_server_and_agent_are_down(cluster):
    job = cluster.qsub("exec sleep 600", "-l", "walltime=3")
    pid = cluster.wait_until_running(job)
    with cluster.crashed("server", "agent"):
        wait_until_gone(pid)
    assert cluster.wait_until_finished(job).exit_status == -11


def test_a_job_deleted_while_its_node_is_away_ends_when_it_returns(cluster):
    job = cluster.qsub("exec sleep 600")
    cluster.wait_until_running(job)
    with cluster.crashed("agent"):
        cluster.ok("qdel", job)
    assert cluster.wait_until_finished(job).exit_status == 271


def test_after_a_reboot_only_rerunnable_jobs_run_again(cluster):
    gate = cluster.gate()
    again, once = cluster.qsub(gate.wait_command), cluster.qsub(gate.wait_command, "-r", "n")
    cut_power(cluster, list(map(cluster.wait_until_running, (again, once))))
    edit_journal(cluster, lambda record: replace(record, boot_id="the last boot"))
    gate.open()
    cluster.ok("gridmill", "up")
    records = cluster.client.wait_all([again, once], timeout=60)
    assert [(job.cause, job.run_count) for job in records] == [(Cause.EXITED, 2), (Cause.REBOOT, 1)]
    assert "rebooted" in records[1].comment


def test_a_job_that_a_shutdown_ends_is_run_again(cluster):
    job = cluster.qsub("[ -e first ] || { touch first; exec sleep 600; }", "-d", ".")
    pid = cluster.wait_until_running(job)
    eventually((cluster.work / "first").exists)
    shepherd = inspect(pid).parent
    with cluster.crashed("server", "agent", "launcher"):
        for each in (shepherd, pid):
            os.kill(each, signal.SIGTERM)
        wait_until_gone(shepherd)
        edit_journal(cluster, lambda record: replace(record, boot_id="the last boot"))
    record = cluster.wait_until_finished(job)
    assert (record.exit_status, record.run_count) == (0, 2)


def test_a_stray_sigterm_to_a_shepherd_repeats_nothing(cluster):
    cluster.ok("gridmill", "up", "--slots", "1")
    first, second = cluster.qsub("exec sleep 600"), cluster.qsub("exit 3")
    pid = cluster.wait_until_running(first)
    for each in (inspect(pid).parent, pid):
        os.kill(each, signal.SIGTERM)
    records = cluster.client.wait_all([first, second], timeout=60)
    assert [(job.exit_status, job.run_count) for job in records] == [(271, 1), (3, 1)]


def test_a_job_cannot_get_away_by_stopping_or_killing_its_shepherd(cluster):
    gate = cluster.gate()
    script = f"(env -i setsid sleep 600 & echo $! > stray); {gate.wait_command}"
    job = cluster.qsub(script, "-d", ".", "-K", "0")
    pid, stray = cluster.wait_until_running(job), int(cluster.read_when_written("stray"))
    os.kill(inspect(pid).parent, signal.SIGSTOP)
    cluster.ok("qsig", "-s", "STOP", job)
    eventually(lambda: ") T " in Path(f"/proc/{pid}/stat").read_text())
    kill_shepherd_of(pid)
    cluster.ok("qdel", job)
    cluster.wait_until_finished(job)
    assert not is_alive(stray)


@pytest.mark.parametrize(
    "tail", [b'{"type":"RunRecord","run":[9,', b"\0" * 4096], ids=["half", "zeros"]
)
def test_a_torn_journal_is_read_and_a_stranger_with_a_recorded_pid_is_left_alone(cluster, tail):
    jobs = [cluster.qsub("exec sleep 600") for _ in range(2)]
    cut_power(cluster, list(map(cluster.wait_until_running, jobs)))
    with subprocess.Popen(["sleep", "600"], start_new_session=True) as stranger:
        try:
            edit_journal(
                cluster,
                lambda record: replace(
                    record, started=record.started and replace(record.started, pid=stranger.pid)
                ),
            )
            with (cluster.home.nodes / cluster.name / "journal").open("ab") as file:
                file.write(tail)
            cluster.ok("gridmill", "up")
            records = cluster.client.wait_all(jobs, timeout=60)
            assert [(job.cause, job.run_count) for job in records] == [(Cause.UNKNOWN, 1)] * 2
            assert stranger.poll() is None
        finally:
            stranger.kill()


def test_after_an_upgrade_old_jobs_drain_beside_new_ones(users, new_cluster):
    cluster = new_cluster()
    cluster.commands = install_publicly(cluster.root / "old", public_interpreter())
    (version_file,) = (cluster.root / "old").glob("lib/*/site-packages/gridmill/__init__.py")
    version_file.write_text(version_file.read_text() + '\n__version__ = "0.0.1"\n')
    gate = cluster.up().gate()
    old = cluster.qsub(f"echo $PBS_VERSION; {gate.wait_command}; exit 3")
    old_shepherd = inspect(cluster.wait_until_running(old)).parent
    cluster.ok("gridmill", "down")
    shutil.rmtree(cluster.root / "old")
    cluster.commands = users.commands
    cluster.ok("gridmill", "up")
    assert cluster.output(cluster.qsub("echo $PBS_VERSION")) == f"gridmill-{__version__}\n"
    gate.open()
    assert (cluster.output(old), cluster.client.job(old).exit_status) == ("gridmill-0.0.1\n", 3)
    wait_until_gone(old_shepherd)


def test_nothing_is_left_running_or_lying_about_after_down(cluster):
    cluster.wait_until_finished(cluster.qsub("true", "-t", "1-20"))
    daemons = [cluster.pid_of(daemon) for daemon in ("server", "agent")]
    pids = daemons + [process.pid for process in Census().descendants(daemons)]
    cluster.ok("gridmill", "down")
    wait_until_gone(*pids)
    assert set(cluster.home.spool.iterdir()) == {cluster.home.commands, cluster.home.undelivered}
