"""Waiting in Slurm, and what users and managers can do meanwhile."""

import re
import shutil
import signal
import time

from gridmill import State
from gridmill.server.core.delegation import WINDOW_JOBS
from harness.cluster import task
from harness.slurm import SLOTS
from harness.waiting import eventually


def test_job_is_queued_while_it_waits_in_slurm_and_why_gives_slurms_reason(site, slurm, ana):
    slurm.set_partition("DOWN")
    job, gate = ana.qsub("echo first"), site.gate()
    after = ana.qsub(gate.wait_command, "-W", f"depend=after:{job}")
    eventually(lambda: "PartitionDown" in site.ok("gridmill", "why", job))
    (slurm_id,) = slurm.jobs()
    assert f"it waits in Slurm, as job {slurm_id}" in site.attributes(job)["comment"]
    assert [site.attributes(each)["job_state"] for each in (job, after)] == ["Q", "H"]
    slurm.set_partition("UP")
    site.wait_until_running(after)
    assert "it runs in Slurm" in site.ok("gridmill", "why", after)
    assert re.search(
        r"far@localhost .*\n +\d+ .* r ",
        site.ok("qstat", "-f", "-u", "*", env={"GRIDMILL_DIALECT": "sge"}),
    )
    assert site.output(job) == "first\n"


def test_hold_change_move_and_deletion_take_a_waiting_job_back(site, slurm, ana):
    slurm.set_partition("DOWN")
    script = f"echo $PBS_JOBNAME ${{SLURM_JOB_PARTITION:-here}} >>{site.work}/ran"
    held, changed, moved, deleted = (ana.qsub(script, "-N", name) for name in "abcd")
    array = ana.qsub(script, "-t", "1-3")
    eventually(lambda: len(slurm.jobs()) == 7)
    site.ok("qhold", held)
    site.ok("qalter", "-N", "renamed", changed)
    site.ok("qdel", deleted, array)
    assert [site.state(each) for each in (deleted, task(array, 2))] == [State.FINISHED] * 2
    site.ok("qmove", "batch", moved)
    site.wait_until_finished(moved)
    eventually(lambda: slurm.jobs("%j") == ["renamed"])
    slurm.set_partition("UP")
    site.wait_until_finished(changed)
    assert site.state(held) is State.HELD
    site.ok("qrls", held)
    site.wait_until_finished(held)
    assert (site.work / "ran").read_text() == "c here\nrenamed batch\na batch\n"


def test_running_job_gets_signals_and_can_be_rerun_and_deleted(site, slurm, ana):
    script = f"trap 'echo got >{site.work}/signal' USR1; echo run; while :; do sleep 0.1; done"
    job = ana.qsub(script)
    site.wait_until_running(job)
    eventually((site.work / "STDIN.o1").read_text)
    site.ok("qsig", "-s", "USR1", job)
    assert site.read_when_written("signal") == "got"
    assert "were fixed" in site.refused("qalter", "-l", "walltime=100", job)
    site.ok("qrerun", job)
    eventually(lambda: (site.work / "STDIN.o1").read_text() == "run\nrun\n")
    site.ok("qdel", job, user=ana.user)
    record = site.wait_until_finished(job)
    assert (record.exit_status, record.run_count) == (271, 2)
    assert record.comment == f"deleted by {ana.user.name}"


def test_job_that_asked_for_notice_gets_it_before_it_is_deleted(site, ana):
    script = (
        f"trap 'echo warned; exit' USR2; echo >{site.work}/ready y; while :; do sleep 0.1; done"
    )
    job = ana.qsub(script, "-terse", "-cwd", "-notify")
    site.read_when_written("ready")
    site.ok("qdel", job)
    assert site.output(job) == "warned\n"
    assert site.wait_until_finished(job).exit_status == 271


def test_job_that_ignores_sigterm_outlasts_qsig_but_not_qdel(site, ana):
    site.qmgr("set queue far kill_delay = 0")
    ticks = site.work / "ticks"
    job = ana.qsub(
        f"trap 'echo >>{site.work}/got y' TERM; while :; do echo >>{ticks}; sleep 0.1; done"
    )
    site.wait_until_running(job)
    eventually(ticks.exists)
    site.ok("qsig", "-s", "TERM", job)
    site.read_when_written("got")
    before = ticks.stat().st_size
    eventually(lambda: ticks.stat().st_size > before + 25, 30)
    site.ok("qdel", job)
    assert site.wait_until_finished(job).exit_status == 256 + signal.SIGKILL


def test_job_that_has_ended_before_it_is_deleted_keeps_its_status(site, slurm, ana):
    """Nothing is heard of its end until after the order, by a clock that is a little fast."""
    gate = site.gate()
    job = ana.qsub(f"{gate.wait_command}; exit 3")
    site.wait_until_running(job)
    (mark,) = ana.bundles()[0].glob("*.mark")
    with slurm.stopped():
        gate.open()
        eventually(lambda: b"ended=" in mark.read_bytes())
        with mark.open("ab") as file:
            file.write(b"\0ended=%d\0" % (time.time() + 100))
        site.ok("qdel", job)
    assert site.wait_until_finished(job).exit_status == 3


def test_time_for_which_slurm_suspends_a_job_is_no_walltime(site, slurm, ana):
    gate, ready = site.gate(), site.work / "ready"
    script = f"trap '' TSTP; sleep 1.5; echo $$ >{ready}; {gate.wait_command}"
    job = ana.qsub(script, "-l", "walltime=9")
    site.read_when_written("ready")
    slurm.ok("scontrol", "suspend", *slurm.jobs())
    eventually(lambda: time.time() > ready.stat().st_mtime + 9)
    slurm.ok("scontrol", "resume", *slurm.jobs())
    gate.open()
    record = site.wait_until_finished(job)
    assert record.exit_status == 0
    assert record.ended_at - record.started_at > 9
    assert "00:00:01" <= site.attributes(job)["resources_used.walltime"] < "00:00:09"


def test_job_that_is_cancelled_in_slurm_ends_and_says_so(site, slurm, ana):
    running = ana.qsub("sleep 600", "-l", f"nodes=1:ppn={SLOTS}")
    site.wait_until_running(running)
    waiting = ana.qsub()
    eventually(lambda: len(slurm.jobs()) == 2)
    slurm.ok("scancel", *sorted(slurm.jobs(), key=int, reverse=True))
    for job, runs in ((running, 1), (waiting, 0)):
        record = site.wait_until_finished(job)
        assert (record.exit_status, record.run_count) == (271, runs)
        assert re.fullmatch(r"Slurm ended job \d+: CANCELLED", record.comment)


def test_job_can_be_cancelled_while_its_nodes_are_being_listed(site, slurm, ana, pair):
    real, wait = shutil.which("scontrol"), site.gate().wait_command
    site.program(
        "scontrol", f'[ "$2" = hostnames ] || exec {real} "$@"; echo y >{site.work}/asked; {wait}'
    )
    site.path = f"{site.root}:{site.path}"
    with site.crashed("server"):
        pass
    job = ana.qsub("true", "-l", "nodes=2", queue=pair)
    site.read_when_written("asked")
    slurm.ok("scancel", *slurm.jobs())
    record = site.wait_until_finished(job)
    assert (record.exit_status, record.run_count) == (271, 0)


def test_limits_count_the_jobs_that_wait_in_slurm(site, slurm, ana):
    slurm.set_partition("DOWN")
    site.qmgr("set queue far max_user_run = 3")
    array = ana.qsub("true", "-t", "1-3%2")
    jobs = [ana.qsub(), ana.qsub()]
    eventually(lambda: len(slurm.jobs()) == 3)
    assert "as many tasks as it may" in site.ok("gridmill", "why", array)
    assert "queue far max_user_run, which is 3" in site.ok("gridmill", "why", jobs[1])
    slurm.set_partition("UP")
    assert [site.wait_until_finished(job).exit_status for job in (array, *jobs)] == [0] * 3


def test_what_cannot_carry_over_is_refused_with_the_reason(site, ana, pair):
    for options, reason in (
        (("-I",), "where a job has no terminal"),
        (("-W", "depend=synccount:1"), "starts no jobs together"),
        (("-l", "nodes=1:ppn=1+1:ppn=2"), "must have the same size"),
        (("-l", "nodes=3"), "3 nodes of 1 slot, and partition pair has room for 2"),
        (("-l", "mem=2gb"), "partition pair has room for 0"),
        (("-l", "nodes=1:slow"), "no node of partition pair has slow"),
        (("-l", "walltime=2:00:00"), "no job for more than 01:00:00"),
    ):
        assert reason in ana.refusal(*options, queue=pair)


def test_job_that_slurm_refuses_ends_with_its_words(site, ana):
    site.qmgr("set queue far engine_queue = closed")
    record = site.wait_until_finished(ana.qsub())
    assert (record.exit_status, record.run_count) == (-8, 0)
    assert "group not permitted" in record.comment


def test_manager_is_told_of_an_unknown_partition_and_of_missing_commands(site, ana):
    said = site.run("qmgr", "-c", "set queue far engine_queue = nope").stderr
    assert (
        "Slurm has no partition 'nope'; for the queue's engine_queue there is batch, closed, pair"
        in said
    )
    job = ana.qsub()
    assert "no partition 'nope'" in site.ok("gridmill", "why", job)
    site.qmgr("unset queue far engine_queue")
    assert site.wait_until_finished(job).exit_status == 0
    assert "'lsf' is not native or slurm" in site.refused(
        "qmgr", "-c", "set queue far engine = lsf"
    )
    site.path = str(site.work)
    with site.crashed("server"):
        pass
    assert (
        "Slurm's sbatch is not in"
        in site.run("qmgr", "-c", "set queue batch engine = slurm").stderr
    )


def test_queue_is_published_with_slurms_capacity(site, ana, pair):
    def published(queue, attribute):
        entries = site.ok("gridmill", "glue").replace("\n ", "").split("\n\n")
        entry = next(each for each in entries if f"GlueCEName: {queue}\n" in each)
        return int(re.search(rf"{attribute}: (\d+)", entry)[1])

    assert published("far", "GlueCEInfoTotalCPUs") == SLOTS
    assert published(pair, "GlueCEInfoTotalCPUs") == 4
    assert published(pair, "GlueCEPolicyMaxWallClockTime") == 60
    site.slurm.ok("sbatch", "-n", "3", "-D", "/", "-o", "/dev/null", "--wrap", "sleep 600")
    site.wait_until_running(ana.qsub("sleep 600"))
    eventually(lambda: published("far", "GlueCEStateFreeCPUs") == SLOTS - 4)
    assert published("far", "GlueCEStateRunningJobs") == 1


def test_one_squeue_covers_the_jobs_of_all_users(site, slurm, ana, users):
    asked = site.work / "asked"
    site.program("squeue", f'echo "$*" >>{asked}; exec {shutil.which("squeue")} "$@"')
    site.path = f"{site.root}:{site.path}"
    with site.crashed("server"):
        slurm.set_partition("DOWN")
    began = time.monotonic()
    ana.qsub("true", "-t", "1-50")
    eventually(slurm.jobs)
    last = site.qsub("true", "-q", "far", user=users.ben)
    eventually(lambda: "PartitionDown" in site.ok("gridmill", "why", last))
    polls = asked.read_text().splitlines()
    assert polls[-1].endswith(f"--user={users.ana.uid},{users.ben.uid}")
    assert len(polls) <= 1 + (time.monotonic() - began) / 0.33


def test_large_array_goes_to_slurm_a_window_at_a_time(site, slurm, ana):
    slurm.set_partition("DOWN")
    array = ana.qsub("true", "-t", "1-100000")
    eventually(lambda: len(slurm.jobs()) == WINDOW_JOBS)
    site.ok("qdel", "-t", "1-10", array)
    eventually(lambda: len(slurm.jobs()) == 2 * WINDOW_JOBS - 10)
    site.ok("qdel", array)
    assert site.state(array) is State.FINISHED
    eventually(lambda: not slurm.jobs() and not ana.bundles())
