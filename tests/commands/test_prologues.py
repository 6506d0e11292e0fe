"""Prologues and epilogues: the site's, and a job's own."""

import os

import pytest

from gridmill import Cause, State
from harness.waiting import eventually, wait_until_gone

_TELL = 'echo "$(basename $0) $(id -un) [$SECRET]"'


@pytest.fixture
def hooks(site):
    """Writes the site's scripts, by name."""
    (site.root / "priv").mkdir()
    (site.root / "priv").chmod(0o751)
    site.qmgr(f"set server prologue_folder = {site.root}/priv")
    return lambda name, text: site.program(f"priv/{name}", text)


def _history(cluster, job):
    return cluster.ok("tracejob", job)


def test_scripts_run_in_torques_order_as_root_or_as_the_owner(site, users, hooks):
    for name in ("prologue", "prologue.user", "epilogue", "epilogue.user"):
        hooks(name, _TELL)
    for name in ("work/before", "work/after"):
        site.program(name, _TELL)

    options = ("-v", "SECRET=mine", "-l", "prologue=before,epilogue=after")
    job = site.qsub("echo the job", *options, user=users.ana)

    ana = users.ana.name
    assert site.output(job).splitlines() == [
        "prologue root []",
        f"prologue.user {ana} [mine]",
        f"before {ana} [mine]",
        "the job",
        f"after {ana} [mine]",
        f"epilogue.user {ana} [mine]",
        "epilogue root []",
    ]


def test_roots_scripts_have_no_users_groups(site, users, hooks):
    for name in ("prologue", "epilogue"):
        hooks(name, "id -Gn")

    job = site.qsub("id -Gn", user=users.ana)

    assert site.output(job).splitlines() == ["root", f"{users.ana.name} {users.lab}", "root"]


def test_a_queues_prolog_takes_the_place_of_the_global_one_and_runs_as_the_owner(site, users):
    before, after, own = (site.program(name, _TELL) for name in ("before", "after", "own"))
    (site.work / "global").write_text(f"prolog {before}\nepilog {after}\n")
    site.ok("qconf", "-Mconf", "global")
    site.ok("qconf", "-mattr", "queue", "prolog", own, "batch")

    job = site.qsub("echo the job", "-v", "SECRET=mine", user=users.ana)

    ana = users.ana.name
    assert site.output(job).splitlines() == [f"own {ana} [mine]", "the job", f"after {ana} [mine]"]
    assert f"{own}\n" in site.ok("qconf", "-sq", "batch")
    said = site.run("qconf", "-mattr", "queue", "prolog", f"root@{own}", "batch").stderr
    assert "prolog is kept, but has no effect" in said
    assert site.output(site.qsub(user=users.ana)).startswith(f"before {ana}")


def test_a_manager_cannot_name_a_prolog(site, users):
    site.qmgr(f"set server managers = {users.ana.name}")
    for subject in ("server prolog", "server epilog", "queue batch prolog", "queue batch epilog"):
        said = site.refused("qmgr", "-c", f"set {subject} = /bin/true", user=users.ana)
        assert "only the user who started gridmill" in said


def test_scripts_get_torques_arguments(site, users, hooks):
    for name in ("prologue", "epilogue"):
        hooks(name, 'printf "%s|" "$@"; echo; cat $PBS_NODEFILE >&2')

    options = ("-N", "a$b", "-l", "nodes=1:ppn=2,walltime=60")
    job = site.qsub("echo $$; exit 7", *options, user=users.ana)

    before, session, after = site.output(job).splitlines()
    who = [job, users.ana.name, users.ana.name, "a$b"]
    asked = "neednodes=1:ppn=2,nodect=1,nodes=1:ppn=2,walltime=00:01:00"
    assert before.split("|") == [*who, asked, "batch", "", ""]
    *first, used, queue, account, status, _ = after.split("|")
    assert (first, queue, account, status) == ([*who, session, asked], "batch", "", "7")
    assert [each.partition("=")[0] for each in used.split(",")] == [
        "cput",
        "mem",
        "vmem",
        "walltime",
    ]
    assert site.output(job, 1) == f"{site.name}\n" * 4


def test_status_1_aborts_the_job_and_the_epilogue_still_clears_up(site, users, hooks):
    hooks("prologue", "echo no licence >&2; exit 1")
    hooks("epilogue", 'echo "cleared up after ${10}"')

    job = site.qsub("echo ran", user=users.ana)

    record = site.wait_until_finished(job)
    assert (record.cause, record.exit_status) == (Cause.ABORTED, -2)
    assert site.output(job) == "cleared up after -2\n"
    assert site.output(job, 1).startswith("no licence\n=>> PBS: cannot start: ")
    assert "prologue exited with status 1" in site.ok("gridmill", "why", job, user=users.ana)


def test_another_status_requeues_the_job_and_leaves_the_node_in_service(site, users, hooks):
    hooks("prologue", f"[ $4 = other ] || [ -e {site.work}/ready ] || exit 2")

    job = site.qsub("echo ran", "-r", "n", user=users.ana)
    eventually(lambda: site.state(job) is State.DEFERRED)
    assert "exited with status 2" in _history(site, job)
    assert site.ok("pbsnodes", "-l") == ""
    assert site.output(site.qsub("echo other", "-N", "other", user=users.ben)) == "other\n"

    (site.work / "ready").touch()
    assert site.output(job) == "ran\n"
    assert site.client.job(job).run_count == 1


def test_a_prologue_that_hangs_is_killed_with_all_it_started_and_its_node_rests(site, hooks):
    site.qmgr("set server prologalarm = 1")
    prologue = hooks("prologue", f"setsid sleep 600 & echo $! > {site.work}/pid; wait")

    job = site.qsub("echo ran")

    wait_until_gone(int(site.read_when_written("pid")))
    eventually(lambda: "did not end within 1 s" in site.ok("pbsnodes", "-l", "-n"))
    prologue.unlink()
    assert site.output(job) == "ran\n"


def test_an_epilogue_that_fails_or_hangs_is_noted_and_changes_no_status(site, hooks):
    site.qmgr("set server prologalarm = 1")
    hooks("epilogue.user", "exit 3")
    hooks("epilogue", "sleep 600")

    record = site.wait_until_finished(site.qsub("true"))

    assert record.exit_status == 0
    assert "epilogue.user exited with status 3; " in record.comment
    assert record.comment.endswith("epilogue did not end within 1 s")


def test_what_a_prologue_uses_is_not_the_jobs(site, hooks):
    hooks("prologue", "timeout 3 sh -c 'while :; do :; done'; head -c 80M /dev/zero | tail >&-; :")

    job = site.qsub("true", "-l", "walltime=2,mem=40mb")

    record = site.wait_until_finished(job)
    assert record.exit_status == 0
    assert record.cpu_seconds < 0.2
    assert record.peak_memory_bytes < 20e6


def test_a_jobs_own_prologue_is_held_to_its_limits(shared):
    shared.program("work/greedy", "head -c 400M /dev/zero | tail >/dev/null; sleep 600")

    record = shared.wait_until_finished(shared.qsub("true", "-l", "mem=30mb,prologue=greedy"))

    assert record.cause is Cause.ABORTED
    assert "exceeded limit" in record.comment


def test_deleting_a_job_lets_roots_prologue_finish_and_runs_the_epilogue(site, users, hooks):
    gate = site.gate()
    hooks("prologue", f"echo begun > {site.work}/begun; {gate.wait_command}; echo finished")
    hooks("epilogue", "echo cleared up")
    job = site.qsub("echo ran", user=users.ana)
    site.read_when_written("begun")

    site.ok("qsig", "-s", "KILL", job, user=users.ana)
    site.ok("qdel", "-W", "0", job, user=users.ana)
    gate.open()

    assert site.output(job) == "finished\ncleared up\n"
    assert site.client.job(job).cause is Cause.CANCELLED


def test_the_epilogue_runs_even_if_the_jobs_shepherd_was_killed(site, hooks):
    hooks("epilogue", f'echo "$1 ${{10}}" > {site.work}/cleared')
    gate = site.gate()
    job = site.qsub(f"echo $PPID > {site.work}/shepherd; {gate.wait_command}")
    site.wait_until_running(job)

    os.kill(shepherd := int(site.read_when_written("shepherd")), 9)
    wait_until_gone(shepherd)
    gate.open()

    assert site.read_when_written("cleared") == f"{job} -4"


@pytest.mark.parametrize("fault", ["owner", "mode", "link", "link on the way", "no folder"])
def test_root_runs_no_script_that_a_user_could_change(site, users, hooks, fault):
    script = hooks("prologue", f"touch {site.work}/ran")
    if fault == "owner":
        os.chown(script, users.ana.uid, -1)
    elif fault == "mode":
        script.chmod(0o757)
    elif fault == "link":
        script.symlink_to(script.rename(site.root / "elsewhere"))
        os.lchown(script, users.ana.uid, -1)
    elif fault == "link on the way":
        (anas := users.ana.home / "prologue").symlink_to(script.rename(site.root / "elsewhere"))
        os.lchown(anas, users.ana.uid, -1)
        script.symlink_to(anas)
    else:
        script.parent.rename(site.root / "moved")

    job = site.qsub("true", user=users.ana)

    cause = "No such file" if fault == "no folder" else "a user other than root could change it"
    eventually(lambda: (site.work / "ran").exists() or cause in site.ok("pbsnodes", "-l", "-n"))
    assert site.state(job) is not State.FINISHED
    assert not (site.work / "ran").exists()


def test_root_follows_its_own_links_to_a_script(site, hooks):
    script = hooks("prologue", _TELL)
    (site.root / "linked").symlink_to("priv")
    script.rename(site.root / "priv/real")
    script.symlink_to("../linked/real")
    assert site.output(site.qsub()) == "prologue root []\n"


def test_no_manager_can_have_a_program_run_as_someone_else(site, users):
    site.qmgr(f"set server managers += {users.ben.name}@*")
    script = site.program("theirs", f"touch {site.work}/ran")
    job = site.qsub("true", "-h", user=users.ana)

    assert "only the user who started" in site.refused(
        "qmgr", "-c", f"set server prologue_folder = {site.root}", user=users.ben
    )
    assert "only its owner" in site.refused(
        "qalter", "-l", f"epilogue={script}", job, user=users.ben
    )
    default = f"set queue batch resources_default.prologue = {script}"
    assert "no effect" in site.run("qmgr", "-c", default, user=users.ben).stderr
    site.wait_until_finished(site.qsub("true", user=users.ana))
    assert not (site.work / "ran").exists()


@pytest.mark.extended
def test_other_nodes_run_the_parallel_scripts_and_can_abort_the_job(new_cluster):
    cluster = new_cluster().rehearse("n1\nn2\n")
    cluster.qmgr(f"set server prologue_folder = {cluster.root}")
    log = cluster.work / "log"
    for name in ("prologue", "prologue.parallel", "epilogue", "epilogue.parallel"):
        cluster.program(name, f"echo {name} $PBS_NODENUM $PBS_MSHOST >> {log}")

    cluster.wait_until_finished(cluster.qsub("true", "-l", "nodes=2"))
    assert log.read_text().splitlines() == [
        "prologue.parallel 1 n1",
        "prologue 0 n1",
        "epilogue 0 n1",
        "epilogue.parallel 1 n1",
    ]

    cluster.program("prologue", "sleep 2.5")
    job = cluster.qsub("pbsdsh -u sh -c 'echo ran; exec sleep 600'", "-l", "nodes=2,walltime=2")
    assert cluster.output(job) == "ran\nran\n", "the walltime began before the script"
    assert cluster.client.job(job).cause is Cause.WALLTIME

    cluster.program("prologue.parallel", "exit 1")
    record = cluster.wait_until_finished(cluster.qsub(f"touch {cluster.work}/ran", "-l", "nodes=2"))
    assert (record.cause, (cluster.work / "ran").exists()) == (Cause.ABORTED, False)
    assert "on n2" in record.comment
