"""No failure on either side loses a job or runs it twice."""

import shutil
from contextlib import suppress
from subprocess import CalledProcessError

import pytest

from gridmill import State
from harness.slurm import SLOTS
from harness.waiting import eventually


@pytest.fixture
def note(site):
    """A command that notes each run of a job, and a function that lists the notes."""
    path = site.work / "runs"
    return f"echo $PBS_JOBID >>{path}", lambda: sorted(path.read_text().split())


def use_sbatch(site, text):
    """Restart the server with an sbatch that is this script, in which $real is Slurm's."""
    site.program("sbatch", f"real={shutil.which('sbatch')}\n{text}")
    site.path = f"{site.root}:{site.path}"
    with site.crashed("server"):
        pass


def test_status_outlives_a_crash_of_the_server_and_slurms_memory(site, slurm, ana, note):
    (command, runs), gate = note, site.gate()
    seen = ana.qsub(f"{command}; {gate.wait_command}; exit 3", "-l", f"nodes=1:ppn={SLOTS}")
    site.wait_until_running(seen)
    unseen = ana.qsub(f"{command}; exit 4")
    never_run = ana.qsub(command, "-l", "nodes=1:ppn=2", "-N", "kept")
    eventually(lambda: len(slurm.jobs()) == 3)
    with site.crashed("server"):
        slurm.ok("scontrol", "hold", "name=kept")
        gate.open()
        eventually(lambda: slurm.jobs("%j") == ["kept"])
        with slurm.stopped(forgetting=True):
            pass
        assert slurm.ok("squeue", "-h", "--states=all") == ""
    records = [site.wait_until_finished(job) for job in (seen, unseen, never_run)]
    assert [(each.exit_status, each.run_count) for each in records] == [(3, 1), (4, 1), (0, 1)]
    assert runs() == sorted([seen, unseen, never_run])
    eventually(lambda: not ana.bundles())


def test_jobs_ride_out_a_restart_of_slurm(site, slurm, ana, note):
    (command, runs), gate = note, site.gate()
    running = ana.qsub(f"{command}; {gate.wait_command}; exit 3")
    site.wait_until_running(running)
    purged = ana.qsub("sleep 600")
    site.wait_until_running(purged)
    with slurm.stopped():
        late = ana.qsub(command)
        eventually(lambda: "cannot ask Slurm" in site.ok("gridmill", "why", running))
        assert site.state(running) is State.RUNNING
        site.ok("qdel", "-p", purged)
        assert site.wait_until_finished(purged).run_count == 1
    gate.open()
    assert [site.wait_until_finished(job).exit_status for job in (running, late)] == [3, 0]
    assert runs() == sorted([running, late])


def test_job_whose_submission_gets_no_reply_runs_once(site, ana, note):
    command, runs = note
    use_sbatch(site, '$real "$@" >/dev/null; echo "Socket timed out on send/recv"; exit 1')
    job = ana.qsub(f"{command}; exit 3")
    assert site.wait_until_finished(job).exit_status == 3
    assert runs() == [job]


def test_submission_that_arrives_after_it_was_given_up_does_not_run(site, slurm, ana, note):
    (command, runs), gate, late = note, site.gate(), site.work / "late"
    # The first is held, and without its ticket, and so as good as still on its way.
    hidden = 'while [ "${1#--}" != "$1" ]; do shift; done; $real --parsable -H -D / -o /dev/null'
    use_sbatch(site, f'[ -e {late} ] && exec $real "$@"; {hidden} "$@" >{late}; exit 1')
    job = ana.qsub(f"{command}; {gate.wait_command}")
    eventually(lambda: site.attributes(job)["job_state"] == "W")
    site.ok("qalter", "-a", "200001010000", job)  # It would be tried again only after a while.
    site.wait_until_running(job)
    slurm.ok("scontrol", "release", late.read_text().strip())
    eventually(lambda: len(slurm.jobs()) == 1)
    gate.open()
    assert site.wait_until_finished(job).exit_status == 0
    assert runs() == [job]


def test_server_that_dies_in_the_middle_of_a_submission_repeats_nothing(site, ana, note):
    (command, runs), gate = note, site.gate()
    use_sbatch(site, f'$real "$@"; echo >>{site.work}/sent yes; {gate.wait_command}')
    array = ana.qsub(command, "-t", "1-4")
    site.read_when_written("sent")
    with site.crashed("server"):
        gate.open()
    assert site.wait_until_finished(array).exit_status == 0
    assert runs() == [array.replace("[]", f"[{index}]") for index in range(1, 5)]


def test_job_whose_bundle_is_removed_ends_unknown_and_is_not_repeated(site, ana, note):
    command, runs = note
    job = ana.qsub(f"{command}; rm -rf ~/.gridmill-jobs")
    record = site.wait_until_finished(job)
    assert (record.exit_status, runs()) == (-4, [job])
    assert "has been removed" in record.comment


def test_node_failure_requeues_only_a_rerunnable_job(site, slurm, ana, pair, note):
    (command, runs), gate = note, site.gate()
    script = f"{command}; {gate.wait_command}"
    again, once = (ana.qsub(script, "-r", r, "-l", "nodes=n2", queue=pair) for r in "yn")
    for job in (again, once):
        site.wait_until_running(job)
    eventually(lambda: len(runs()) == 2)
    slurm.ok("scontrol", "update", "NodeName=n2", "State=DOWN", "Reason=test")
    try:
        assert "NODE_FAIL" in site.wait_until_finished(once).comment
    finally:
        with suppress(CalledProcessError):  # It may have come back by itself.
            slurm.ok("scontrol", "update", "NodeName=n2", "State=RESUME")
    eventually(lambda: len(runs()) == 3)
    gate.open()
    record = site.wait_until_finished(again)
    assert (record.exit_status, record.run_count, runs()) == (0, 2, [again, again, once])


def test_waiting_task_that_is_cancelled_in_slurm_is_handed_over_again(site, slurm, ana, note):
    command, runs = note
    slurm.set_partition("DOWN")
    array = ana.qsub(command, "-t", "1-3")
    eventually(lambda: len(slurm.jobs()) == 3)
    slurm.ok("scancel", slurm.jobs()[1])
    slurm.set_partition("UP")
    assert site.wait_until_finished(array).exit_status == 0
    assert runs() == [array.replace("[]", f"[{index}]") for index in range(1, 4)]
