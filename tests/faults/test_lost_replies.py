"""A command that has made its job, but has not heard so, asks again."""

import socket

import pytest

from gridmill.link import dial

_QUESTIONS = (dial.ASK_STDIN, dial.ASK_ENVIRONMENT, dial.ASK_IS_FOLDER, dial.ASK_DEFAULTS)


@pytest.fixture
def unanswered(cluster, new_cluster):
    """The command first talks to a go-between, which hangs up instead of passing on the reply."""
    detour = new_cluster()
    detour.home.prepare()

    def carry_questions(relay):
        server, kind = dial.Connection(bytes(cluster.home.path)), _QUESTIONS[0]
        while kind in _QUESTIONS:
            header = relay.recv(dial.LENGTH_BYTES, socket.MSG_WAITALL)
            server.socket.sendall(header + relay.recv(int.from_bytes(header), socket.MSG_WAITALL))
            kind, body = server.receive()
            relay.sendall(dial.frame(kind, body) * (kind in _QUESTIONS))
        server.close()

    def run(line, script, meanwhile):
        (cluster.work / "script").write_text(script)
        with socket.socket(socket.AF_UNIX) as listener, open(cluster.work / "script") as stdin:
            listener.bind(str(detour.home.socket))
            listener.settimeout(30)
            listener.listen()
            command = detour.popen(*line.split(), stdin=stdin, cwd=cluster.work)
            with listener.accept()[0] as relay:
                carry_questions(relay)
                assert len(cluster.client.jobs()) == 1
                meanwhile()
                detour.home.socket.unlink()
                detour.home.socket.symlink_to(cluster.home.socket)
        stdout, stderr = command.communicate(timeout=60)
        detour.home.socket.unlink()
        assert len(cluster.client.jobs()) == 1, stderr
        return command.returncode, stdout.decode().replace(cluster.name, "head")

    return run


def test_a_submission_happens_once_even_if_its_queue_has_been_disabled(cluster, unanswered):
    assert unanswered("qsub -h", "true", lambda: cluster.ok("qdisable", "batch")) == (0, "1.head\n")


def test_a_submission_is_not_refused_for_a_folder_that_has_gone(cluster, unanswered):
    (folder := cluster.work / "folder").mkdir()
    assert unanswered("qsub -h -d folder", "true", folder.rmdir) == (0, "1.head\n")


@pytest.mark.parametrize(
    ("line", "script", "expected"),
    [
        ("qsub", "#PBS -z\ntrue", (0, "")),
        ("qsub -J 1-2", "#PBS -W block=true\nexit 3", (3, "1[].head\n")),
        (
            "qsub -cwd -t 2-6:2",
            "true",
            (0, 'Your job-array 1.2-6:2 ("STDIN") has been submitted\n'),
        ),
        ("qsub -cwd", "#$ -terse -sync y\nexit 3", (3, "1\n")),
        ("qrsh -nostdin -now n exit 3", "", (3, "")),
    ],
)
def test_a_job_that_would_now_be_refused_is_answered_for_as_its_options_ask(
    cluster, unanswered, line, script, expected
):
    def refuse_all():
        cluster.qmgr(f"set server submit_filter = {cluster.program('filter', 'exit 1')}")

    assert unanswered(line, script, refuse_all) == expected
