import json
import os
import signal
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from gridmill import Cause, State
from harness.waiting import eventually, is_alive, wait_until_gone


def test_up_is_repeatable_and_remembers_its_options(new_cluster):
    cluster = new_cluster()
    cluster.ok("gridmill", "up", "--slots", "3")
    status = json.loads(cluster.ok("gridmill", "status", "--json"))
    (node,) = status["nodes"]
    assert status["server"]["pid"] == cluster.pid_of("server")
    assert (node["name"], node["state"], node["pid"], node["slots"]) == (
        cluster.name,
        "free",
        cluster.pid_of("agent"),
        3,
    )
    cluster.ok("gridmill", "up")
    assert json.loads(cluster.ok("gridmill", "status", "--json")) == status
    cluster.ok("gridmill", "down")
    assert cluster.run("gridmill", "status").returncode == 3
    assert "3 slots" in cluster.ok("gridmill", "up")
    assert "5 slots" in cluster.ok("gridmill", "up", "--slots", "5")


def test_several_ups_at_once_start_one_installation(new_cluster):
    cluster = new_cluster()
    processes = [cluster.popen("gridmill", "up") for _ in range(4)]
    assert [(process.communicate()[1], process.returncode)[1] for process in processes] == [0] * 4
    assert len(cluster.client.status().nodes) == 1


def test_no_network_port_is_opened(cluster):
    protocols = set()
    for pid in map(cluster.pid_of, ("server", "agent", "launcher")):
        for descriptor in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(OSError):  # It is no socket, or has just been closed.
                protocols.add(os.getxattr(descriptor, "system.sockprotoname")[:4])
    assert protocols == {b"UNIX"}


def test_down_leaves_jobs_running_and_their_status_is_kept(cluster):
    gate = cluster.gate()
    job = cluster.qsub(f"{gate.wait_command}; exit 5")
    pid, launcher = cluster.wait_until_running(job), cluster.pid_of("launcher")
    assert "running jobs go on" in cluster.ok("gridmill", "down")
    assert is_alive(pid)
    gate.open()
    wait_until_gone(pid, launcher)
    cluster.ok("gridmill", "up")
    assert cluster.wait_until_finished(job).exit_status == 5


def test_down_kill_ends_running_jobs_and_keeps_waiting_ones(cluster):
    running, waiting = cluster.qsub("sleep 600", "-l", "ncpus=2"), cluster.qsub("echo later")
    pid = cluster.wait_until_running(running)
    cluster.ok("gridmill", "down", "--kill")
    assert not is_alive(pid)
    assert (cluster.pid_of("server"), cluster.pid_of("agent")) == (None, None)
    eventually(lambda: cluster.pid_of("launcher") is None)
    cluster.ok("gridmill", "up")
    assert cluster.wait_until_finished(running).cause is Cause.CANCELLED
    assert cluster.output(waiting) == "later\n"


def test_the_daemons_run_in_the_foreground_in_either_order(new_cluster):
    cluster = new_cluster()
    with cluster.popen("gridmill", "node") as node, cluster.popen("gridmill", "server") as server:
        try:
            eventually(cluster.home.socket.exists)
            assert (
                cluster.wait_until_finished(cluster.qsub("exit 4", "-v", "HOME=/none")).exit_status
                == 4
            )
        finally:
            for daemon in (node, server):
                daemon.terminate()
                daemon.communicate()
    assert (node.returncode, server.returncode) == (0, 0)


def test_a_second_server_or_agent_on_the_same_folder_is_refused(cluster):
    assert f"(pid {cluster.pid_of('server')}) is already running" in cluster.refused(
        "gridmill", "server"
    )
    assert "already running" in cluster.refused("gridmill", "node")
    assert cluster.output(cluster.qsub("echo fine")) == "fine\n"


def test_up_fails_with_the_cause(cluster):
    cluster.ok("gridmill", "down")
    cluster.home.database.write_text("this is not a database, although it has the name of one")
    assert "file is not a database" in cluster.refused("gridmill", "up")


def test_a_long_path_with_blanks_works(new_cluster):
    cluster = new_cluster(home_name="a folder's name " * 12 + "/" + "x" * 200).up()
    cluster.qmgr("set server login_shell = true")
    assert cluster.output(
        cluster.qsub('#!/bin/sh\nwc -l < "$PBS_NODEFILE"', "-v", "HOME=/none")
    ).endswith("1\n")


def test_a_host_whose_name_does_not_resolve_works(namespaces, new_cluster):
    cluster = new_cluster()
    cluster.name = "no-such-host"
    cluster.ok(
        "gridmill",
        "up",
        prefix=["unshare", "-u", "sh", "-c", 'hostname no-such-host.invalid && "$@"', "-"],
    )
    assert socket.gethostname() != cluster.name
    assert cluster.output(cluster.qsub("cat $PBS_NODEFILE", "-v", "HOME=/none")).endswith(
        "no-such-host\n"
    )


def test_with_no_installation_a_command_says_how_to_start_one_without_retrying(new_cluster):
    complaint = new_cluster().refused("qstat", env={"PBS_CLIENTRETRY": "600"})
    assert "there is no installation" in complaint
    assert "gridmill up" in complaint


def test_long_after_down_a_command_does_not_wait_for_a_restart(cluster):
    cluster.ok("gridmill", "down")
    os.utime(cluster.home.path, (0, time.time() - 60))
    assert "is not running; start it with: gridmill up" in cluster.refused("qstat")


def test_run_starts_an_installation_shows_both_streams_and_exits_as_the_job_does(new_cluster):
    cluster = new_cluster()
    (cluster.work / "job.pbs").write_text(
        "#!/bin/sh\n#PBS -v HOME=/none\necho out; echo err >&2; exit 3\n"
    )
    result = cluster.run("gridmill", "run", "job.pbs")
    assert (result.returncode, result.stdout[-4:], result.stderr[-4:]) == (3, "out\n", "err\n")
    assert "No such file" in cluster.refused("gridmill", "run", "missing.pbs")


def test_run_shows_output_live_and_cancels_on_ctrl_c(shared):
    (shared.work / "job.pbs").write_text("echo early; sleep 600")
    with shared.popen("gridmill", "run", "job.pbs", "-N", "live") as process:
        assert process.stdout.readline() == b"early\n"
        (job,) = shared.ok("qselect", "-N", "live").split()
        assert shared.state(job) is State.RUNNING
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
    assert shared.wait_until_finished(job).cause is Cause.CANCELLED


def test_run_shows_every_task_and_reports_a_signal_as_a_shell_does(shared):
    (shared.work / "job.pbs").write_text("#PBS -t 1-3\necho $PBS_ARRAYID; kill -9 $$")
    result = shared.run("gridmill", "run", "job.pbs")
    assert (result.returncode, sorted(result.stdout.split())) == (137, ["1", "2", "3"])


def test_a_closed_pipe_ends_a_listing_quietly(shared):
    shared.qsub("true", "-h", "-t", "1-20000")
    with shared.popen("qstat", "-t", stdin=subprocess.DEVNULL) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)
