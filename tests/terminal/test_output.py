"""`Client.output` and `gridmill logs`."""

import os
from pathlib import Path

from harness.cluster import task
from harness.terminal import Terminal


def test_output_is_read_from_an_offset_or_from_the_end(shared):
    job = shared.qsub("printf 0123456789; printf oops >&2")
    shared.wait_until_finished(job)
    first = shared.client.output(job, most_bytes=4)
    assert (first.data, first.end, first.size, first.trouble) == (b"0123", 4, 10, "")
    assert shared.client.output(job, offset=first.end).data == b"456789"
    assert shared.client.output(job, offset=-3).data == b"789"
    assert shared.client.output(job, "stderr", offset=-99).data == b"oops"


def test_what_other_jobs_left_in_the_file_is_not_the_jobs_output(shared):
    (shared.work / "log").write_text("earlier\n")
    job = shared.qsub("#$ -cwd -o log -j y -terse\necho mine")
    shared.wait_until_finished(job)
    assert shared.client.output(job).data == shared.client.output(job, offset=-99).data == b"mine\n"


def test_output_that_cannot_be_read_says_why(shared):
    held, array, done = shared.qsub("true", "-h"), shared.qsub("true", "-t", "1"), shared.qsub()
    assert shared.client.output(held).trouble == "it has not started"
    assert "tasks has its own" in shared.client.output(array).trouble
    shared.wait_until_finished(array)
    assert not shared.client.output(task(array, 1)).trouble
    path = Path(os.fsdecode(shared.wait_until_finished(done).outputs[0]))
    path.unlink()
    assert "No such file" in shared.client.output(done).trouble
    os.mkfifo(path)
    assert "not a plain file" in shared.client.output(done).trouble


def test_an_operator_is_shown_only_files_that_belong_to_the_jobs_owner(site, users):
    job = site.qsub("echo hers", user=users.ana)
    path = Path(os.fsdecode(site.wait_until_finished(job).outputs[0]))
    assert site.client.output(job).data == b"hers\n"
    (site.root / "roots").write_text("not hers")
    path.unlink()
    path.symlink_to(site.root / "roots")
    found = site.client.output(job)
    assert (found.data, found.trouble) == (b"", f"{path}: it does not belong to {users.ana.name}")


def test_logs_shows_what_there_is_so_far_and_with_f_the_rest(shared):
    gate = shared.gate()
    job = shared.qsub(f"echo early; {gate.wait_command}; echo late; echo oops >&2", "-h")
    assert "it has not started" in shared.run("gridmill", "logs", job).stderr
    with shared.popen("gridmill", "logs", "-f", job) as follower:
        assert b"waits" in follower.stderr.readline()
        shared.ok("qrls", job)
        assert follower.stdout.readline() == b"early\n"
        assert shared.ok("gridmill", "logs", job) == "early\n"
        gate.open()
        assert follower.communicate(timeout=60) == (b"late\n", b"oops\n")
    assert follower.returncode == 0
    assert shared.ok("gridmill", "logs", "-c", "3", job) == "te\n"


def test_logs_of_an_array_has_every_task_and_tells_of_a_missing_file(shared):
    array = shared.qsub("echo $PBS_ARRAYID", "-t", "1-3")
    assert sorted(shared.ok("gridmill", "logs", "-f", array).split()) == ["1", "2", "3"]
    os.unlink(shared.client.job(task(array, 2)).outputs[0])
    result = shared.run("gridmill", "logs", array)
    assert (result.returncode, result.stdout) == (1, "1\n3\n")
    assert "No such file" in result.stderr


def test_a_stream_that_is_thrown_away_is_no_fault(shared):
    job = shared.qsub("echo kept", "-e", "/dev/null")
    assert shared.ok("gridmill", "logs", "-f", job) == "kept\n"
    assert shared.client.output(job, "stderr").trouble == "its stderr is sent to /dev/null"


def test_logs_does_not_wait_for_the_output_of_an_interactive_job(shared):
    with Terminal(shared, "qsub", "-I", "-h") as terminal:
        job = terminal.expect(r"waiting for job (\S+) to start")[1]
        assert "it is interactive" in shared.refused("gridmill", "logs", "-f", job)


def test_anothers_output_is_kept_from_users_and_cannot_drive_an_operators_terminal(site, users):
    gate = site.gate()
    script = rf"printf '\033]0;title\007end\n'; {gate.wait_command}"
    job = site.qsub(script, "-W", "umask=022", user=users.ana)
    site.wait_until_running(job)
    for hers in (job, site.qsub("true", "-h", "-t", "1-2", user=users.ana)):
        assert "that you may see" in site.refused("gridmill", "logs", "-f", hers, user=users.ben)
    with Terminal(site, "gridmill", "logs", "-f", job) as screen:
        assert screen.expect("(.*)end")[1] == r"\x1b]0;title\x07"
    assert site.ok("gridmill", "logs", job) == "\x1b]0;title\x07end\n"
