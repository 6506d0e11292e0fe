"""`qsub -I`, `qrsh` and `qlogin`."""

import signal
import termios
from functools import partial

import pytest

from gridmill import Cause, RefusedError, State
from harness.terminal import Terminal
from harness.waiting import eventually, is_alive, wait_until_gone

SHELLS = {
    "torque": ("qsub", "-I"),
    "pbspro": ("qsub", "-I", "-l", "select=1:ncpus=1"),
    "qrsh": ("qrsh",),
    "qlogin": ("qlogin",),
}


def only_job(cluster):
    return eventually(
        lambda: [j.id for j in cluster.client.jobs() if j.state is not State.FINISHED]
    )[0]


@pytest.mark.parametrize("command", SHELLS.values(), ids=SHELLS)
def test_a_shell_has_a_real_terminal_that_follows_the_window_and_takes_ctrl_c(shared, command):
    with Terminal(shared, *command) as terminal:
        assert (
            terminal.answer_to("$(stty size) $TERM $(tty | cut -c-9)") == "30 100 vt220 /dev/pts/"
        )
        terminal.resize(41, 132)
        eventually(lambda: terminal.answer_to("$(stty size)") == "41 132")
        terminal.type("sh -c 'echo pid=$$.; exec sleep 600'\r")
        pid = int(terminal.expect(r"pid=(\d+)\.")[1])
        terminal.type("\x03")
        wait_until_gone(pid)
        assert terminal.answer_to("$?") == "130"
        terminal.type("exit 7\r")
        assert terminal.process.wait() == 7
        assert termios.tcgetattr(terminal.slave)[3] & termios.ICANON
    assert not list(shared.work.glob("*.[oe][0-9]*"))


def test_qsub_says_what_torque_says_and_takes_only_the_directives_of_a_script(shared):
    (shared.work / "script").write_text("#PBS -N talk -l nodes=1:ppn=2\ntouch $PBS_O_WORKDIR/ran\n")
    with Terminal(shared, "qsub", "-I", "script") as terminal:
        job = terminal.expect(r"qsub: waiting for job (\S+) to start")[1]
        terminal.expect(f"qsub: job {job} ready")
        answer = terminal.answer_to("$PBS_JOBNAME $PBS_ENVIRONMENT" + " $(pbsdsh echo x | xargs)")
        assert answer == "talk PBS_INTERACTIVE x x"
        for dialect in ("torque", "pbspro"):
            shown = shared.attributes(job, env={"GRIDMILL_DIALECT": dialect})
            assert shown["interactive"] == "True"
            assert not shown.keys() & {"Output_Path", "Error_Path"}
        assert "interactive" in shared.refused("qrerun", "-f", job)
        terminal.type("exit\r")
        terminal.expect(f"qsub: job {job} completed")
    assert not (shared.work / "ran").exists()


@pytest.mark.parametrize("how", ["hang-up", "hang-up with no signal", "kill", "escape"])
def test_a_dropped_connection_ends_the_job(shared, how):
    on_hang_up = signal.SIG_IGN if "no signal" in how else signal.SIG_DFL
    start = partial(signal.signal, signal.SIGHUP, on_hang_up)
    with Terminal(shared, "qsub", "-I", preexec_fn=start) as terminal:
        pid, job = int(terminal.answer_to("$$")), only_job(shared)
        {
            "hang-up": terminal.hang_up,
            "hang-up with no signal": terminal.hang_up,
            "kill": terminal.process.kill,
            "escape": lambda: terminal.type("~."),
        }[how]()
        ended = shared.wait_until_finished(job)
    assert (ended.cause, is_alive(pid)) == (Cause.CANCELLED, False)
    assert "its terminal hung up" in ended.comment


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_job_that_still_waits_goes_with_its_command(shared, number):
    with Terminal(shared, "qsub", "-I", "-h") as terminal:
        job = terminal.expect(r"waiting for job (\S+) to start")[1]
        if number == signal.SIGKILL:
            eventually(lambda: is_waiting_for_the_server(terminal.process.pid))
        terminal.process.send_signal(number)
        assert shared.wait_until_finished(job).cause is Cause.CANCELLED


def is_waiting_for_the_server(pid):
    with open(f"/proc/{pid}/wchan") as file:
        return "unix_stream" in file.read()


def test_the_user_is_told_why_the_job_was_ended(shared):
    with Terminal(shared, "qsub", "-I", "-l", "walltime=1") as terminal:
        terminal.expect(r"was ended: walltime \d+ exceeded limit 1")
        assert terminal.process.wait()


def test_a_command_has_the_callers_streams_and_gives_its_status(shared):
    text = "line\n" * 300_000
    result = shared.run(
        "qrsh", "-cwd", "cat; echo $JOB_NAME $PWD >&2; tty >&2; exit 99", stdin=text
    )
    assert (result.returncode, result.stdout == text) == (99, True)
    assert result.stderr == f"cat; {shared.work}\nnot a tty\n"
    assert shared.ok("qrsh", "-pty", "y", "-nostdin", "tty").startswith("/dev/pts/")
    assert shared.ok("qrsh", "-pty", "y", "wc -c", stdin="no end").endswith("6\r\n")
    assert shared.ok("qrsh", "-noshell", "echo", "$HOME") == "$HOME\n"
    assert "\n\n2\n\n" in shared.ok("qsub", "-I", "-x", "echo $((1 + 1))")
    assert "\n\n$0\n\n" in shared.ok("qsub", "-I", "-l", "select=1", "--", "echo", "$0")
    assert "missing: No such file" in shared.refused("qrsh", "-noshell", "missing", status=127)


def test_qrsh_gives_up_on_a_full_cluster_unless_told_to_wait(shared):
    gate = shared.gate()
    shared.wait_until_running(shared.qsub(gate.wait_command, "-l", "nodes=1:ppn=4"))
    assert "could not be scheduled, try again later" in shared.refused("qrsh", "true")
    with shared.popen("qrsh", "-now", "n", "echo", "at last") as waiting:
        eventually(lambda: State.QUEUED in [job.state for job in shared.client.jobs()])
        gate.open()
        assert waiting.communicate() == (b"at last\n", b"")


def test_what_cannot_be_interactive_is_refused(shared):
    assert "cannot be an array" in shared.refused("qsub", "-I", "-t", "1-2")
    assert "-x goes with -I" in shared.refused("qsub", "-x", "true")
    assert "only qsub" in shared.refused("qalter", "-W", "interactive=true", shared.qsub("", "-h"))
    with pytest.raises(RefusedError, match="only qsub"):
        shared.client.submit("#PBS -I\n")
    shared.qmgr("set queue batch disallowed_types = interactive")
    assert "type interactive" in shared.refused("qsub", "-I")


def test_a_session_goes_on_through_a_restart_of_every_daemon(cluster):
    with Terminal(cluster, "qsub", "-I") as terminal:
        shell = terminal.answer_to("$$")
        with cluster.crashed("server", "agent", "launcher"):
            terminal.type("kept=yes\r")
        assert terminal.answer_to("$$ $kept") == f"{shell} yes"
        cluster.ok("gridmill", "down")
        cluster.ok("gridmill", "up")
        terminal.type("exit 5\r")
        assert terminal.process.wait() == 5
