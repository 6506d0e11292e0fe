"""`gridmill wait` and `gridmill rerun`."""

import json

from hypothesis import given
from hypothesis import strategies as st

from gridmill import State
from gridmill.model.indices import IndexSet
from harness.cluster import task
from harness.terminal import Terminal


def test_wait_says_how_each_job_ended_and_fails_if_any_did(shared):
    good, bad = shared.qsub(), shared.qsub("exit 3")
    array = shared.qsub("exit $((PBS_ARRAYID == 2))", "-t", "1-4")
    result = shared.run("gridmill", "wait", good, bad, array)
    assert (result.returncode, result.stderr) == (1, "")
    assert result.stdout.splitlines() == [
        f"{good}: succeeded",
        f"{bad}: failed with exit status 3",
        f"{array}: 3 of 4 succeeded, 1 failed",
    ]
    (found,) = json.loads(shared.ok("gridmill", "wait", "--json", task(array, 1)))
    assert (found["succeeded"], found["exit_status"]) == (1, 0)


def test_wait_gives_up_at_its_timeout_and_refuses_an_unknown_job_at_once(shared):
    held = shared.qsub("true", "-h")
    result = shared.run("gridmill", "wait", held, "--timeout", "0.1")
    assert (result.returncode, result.stdout) == (124, f"{held}: still held\n")
    assert "no job 99999" in shared.refused("gridmill", "wait", held, "99999")


def test_a_terminal_shows_an_arrays_progress(shared):
    gate = shared.gate()
    array = shared.qsub(f"[ $PBS_ARRAYID != 3 ] || {gate.wait_command}", "-t", "1-3")
    with Terminal(shared, "gridmill", "wait", array, env={"TERM": "xterm"}) as screen:
        screen.expect("━.*2 of 3 succeeded, 1 running")
        gate.open()
        screen.expect(": 3 of 3 succeeded")
        assert screen.process.wait(60) == 0


def test_a_terminal_shows_a_collections_progress_and_logs_its_running_node(cluster):
    gate = cluster.gate()
    (cluster.work / "set").mkdir()
    for name, script in (("a", "exit 1"), ("b", f"echo live; {gate.wait_command}")):
        program = cluster.program(name, script)
        (cluster.work / f"set/{name}.jdl").write_text(f'Executable="{program}"; StdOutput="out";')
    job = cluster.ok("glite-wms-job-submit", "-a", "--nomsg", "--collection", "set").strip()
    with Terminal(
        cluster, "gridmill", "wait", job, env={"TERM": "xterm"}, size=(30, 160)
    ) as screen:
        screen.expect("━.*0 of 2 succeeded, 1 failed, 1 running")
        node = cluster.client.grid.nodes(job)[1].id
        with cluster.popen("gridmill", "logs", "-f", node) as follower:
            assert follower.stdout.readline() == b"live\n"
            gate.open()
            assert b"glite-wms-job-output" in follower.communicate(timeout=60)[1]
        screen.expect(": 1 of 2 succeeded, 1 failed")
        assert screen.process.wait(60) == 1
    assert "glite-wms-job-output" in cluster.refused("gridmill", "logs", node)


def test_rerun_submits_only_the_failed_tasks_with_the_same_script_and_settings(shared):
    script = "echo $PBS_ARRAYID $WORD; [ -e $PBS_O_WORKDIR/mended ] || exit $((PBS_ARRAYID % 2))"
    array = shared.qsub(script, "-t", "1-6%2", "-v", "WORD=kept", "-N", "sweep", "-h")
    assert "has not finished" in shared.refused("gridmill", "rerun", array, "--failed")
    shared.ok("qdel", "-t", "6", array)
    shared.ok("qrls", array)
    shared.wait_until_finished(array)
    (shared.work / "mended").touch()

    again = shared.ok("gridmill", "rerun", array, "--failed").strip()
    assert shared.wait_until_finished(again).name == "sweep"
    tasks = shared.client.jobs([again], tasks=True)
    assert [shared.output(each.id) for each in tasks] == [f"{i} kept\n" for i in (1, 3, 5, 6)]
    result = shared.run("gridmill", "rerun", again, "--failed")
    assert (result.returncode, result.stdout) == (0, "")

    whole = shared.client.job(shared.ok("gridmill", "rerun", again, "--hold").strip())
    assert (whole.state, whole.tasks.total) == (State.HELD, 4)


def test_every_task_of_an_array_whose_dependency_failed_counts_as_failed(shared):
    first = shared.qsub("false", "-h")
    array = shared.qsub("true", "-t", "1-3", "-W", f"depend=afterok:{first}")
    shared.ok("qrls", first)
    shared.wait_until_finished(array)
    again = shared.client.rerun(array, only_failed=True)
    assert shared.wait_until_finished(again).tasks.succeeded == 3


def test_a_job_with_no_script_and_a_single_task_can_be_rerun(shared):
    job = shared.ok("qsub", "-terse", "-cwd", "-b", "y", "-t", "2-4:2", "echo", "$SGE_TASK_ID")
    number = job.partition(".")[0]
    shared.wait_until_finished(number)
    assert shared.output(task(shared.client.rerun(f"{number}.4"), 4)) == "4\n"


def test_only_its_owner_can_rerun_a_job_and_the_queue_judges_it_anew(site, users):
    job = site.qsub("id -un; false", user=users.ana)
    site.wait_until_finished(job)
    for other in (users.ben, None):
        assert "only its owner" in site.refused("gridmill", "rerun", job, user=other)
    again = site.ok("gridmill", "rerun", job, "--failed", user=users.ana).strip()
    assert site.output(again) == f"{users.ana.name}\n"
    site.ok("qdisable", "batch")
    assert "batch" in site.refused("gridmill", "rerun", job, user=users.ana)


@given(st.sets(st.integers(0, 60)))
def test_any_choice_of_tasks_is_kept_exactly(indices):
    assert list(IndexSet.of_ascending(sorted(indices))) == sorted(indices)
