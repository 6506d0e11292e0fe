"""Grid Engine's qsub. What can be compared with the real one is in `tests/peers`."""

import os
import signal

import pytest

from gridmill import Client, State
from gridmill.model.outcome import Cause
from harness.waiting import eventually

SGE = {"GRIDMILL_DIALECT": "sge"}


def qsub(cluster, script, *options, **more):
    return cluster.qsub(script, "-terse", "-cwd", *options, **more).partition(".")[0]


def resources(cluster, *options):
    return cluster.client.job(qsub(cluster, "true", "-h", *options)).resources


def wait_for_error(cluster, job):
    eventually(lambda: "error state" in cluster.client.why(job).summary)
    return cluster.client.why(job)


@pytest.mark.parametrize(
    ("script", "options", "is_sge"),
    [
        ("true", [], False),
        ("true", ["-cwd"], True),
        ("true", ["-j", "y"], True),
        ("true", ["-l", "h_rt=10"], True),
        ("#$ -N a\ntrue", [], True),
        ("\ufeff#$ -N a\r\ntrue\r\n", [], True),
        ("true\n#$ -N a", [], True),
        ("#PBS -N a\ncat <<E\n#$ -N b\n#$ -V\nE", [], False),
        ("#$ -V\n#$ -N a\n#$ -S /bin/sh\n#PBS -j oe\n#PBS -o b\ntrue", [], True),
        ("#$ -V\n#$ -N a\n#$ -cwd\n#PBS -N a\n#PBS -l walltime=10\ntrue", [], False),
        ("cat >inner <<E\n#$ -N b\nE", [], False),
        ("#$---------\n#$ ---- notes\ntrue", [], False),
        ("  #$ -N indented\ntrue", [], False),
        ("#$ -N a\n#PBS -N b\ntrue", [], False),
        ("#$ -N a\ntrue", ["-l", "walltime=10"], False),
    ],
)
def test_options_and_then_directives_choose_the_dialect(shared, script, options, is_sge):
    assert shared.qsub(script, "-h", *options).startswith("Your job ") == is_sge


def test_a_commands_own_arguments_say_nothing_of_the_dialect(shared):
    job = qsub(shared, "", "-b", "y", "/bin/echo", "-J", "1-2", "--", "x")
    assert shared.output(job) == "-J 1-2 -- x\n"


def test_the_submit_filter_binds_a_command_too(shared):
    program = shared.program("filter", "cat; echo '#$ -l h_rt=7'")
    shared.qmgr(f"set server submit_filter = {program}")
    assert resources(shared, "-b", "y", "true") == {"walltime": "00:00:07"}


def test_directives_of_only_the_other_dialect_are_pointed_out(shared):
    result = shared.run("qsub", "-h", stdin="#PBS -N lost\ntrue", env=SGE)
    assert '("STDIN")' in result.stdout
    assert "ignoring the script's #PBS lines" in result.stderr
    assert "#$ lines" in shared.run("qsub", "-h", "-j", "oe", stdin="#$ -N lost\ntrue").stderr


def test_the_python_interface_reads_such_a_script_and_applies_its_keywords(shared):
    script = "#$ -N own -l h_rt=90 -j y\necho $JOB_NAME $PWD"
    job = shared.client.submit(script, name="given", cwd=shared.work)
    assert shared.output(job) == f"given {shared.work}\n"
    assert shared.client.job(job).resources == {"walltime": "00:01:30"}


def test_gridmill_run_runs_such_a_script(shared):
    (shared.work / "job.sh").write_text("#$ -cwd\necho $NSLOTS; exit 3")
    result = shared.run("gridmill", "run", "job.sh")
    assert (result.stdout, result.returncode) == ("1\n", 3)


def test_gridmill_run_gives_up_a_job_in_the_error_state(shared):
    (shared.work / "job.sh").write_text("#$ -cwd -i missing\ntrue")
    assert "missing: No such file" in shared.refused("gridmill", "run", "job.sh", status=1)


def test_the_folders_defaults_override_the_homes_until_clear(shared):
    (here := shared.work / "here").mkdir()
    (shared.work / ".sge_request").write_text("# mine\r\n-N home -l h_rt=5\r\n")
    (here / ".sge_request").write_text("\n-N here\n")
    job = shared.client.job(qsub(shared, "true", "-h", cwd=here))
    assert (job.name, job.resources) == ("here", {"walltime": "00:00:05"})
    job = shared.client.job(qsub(shared, "true", "-clear", "-terse", "-h", cwd=here))
    assert (job.name, job.resources) == ("STDIN", {})


def test_a_strangers_defaults_in_a_public_folder_are_not_read(shared, root):
    (shared.work / ".sge_request").write_text("-N planted\n")
    os.chown(shared.work / ".sge_request", 54321, -1)
    assert shared.client.job(qsub(shared, "true", "-h")).name == "STDIN"


def test_options_can_come_from_a_file_or_after_another_prefix(shared):
    (shared.work / "options").write_text("-C '#GE' # not the usual\n")
    job = qsub(shared, "#$ -N no\n#GE -N yes\ntrue", "-h", "-@", "options")
    assert shared.client.job(job).name == "yes"


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("true\n#$ -foo", "line 2: unknown option '-foo'"),
        ("#$ \u2013N x", "EN DASH"),
        ("#$ -l h_vmem=4", "did you mean 4G?"),
        ("#$ -l h_rtt=4", "did you mean h_rt?"),
        ("#$ -@ /etc/passwd", "only on qsub's own command line"),
        ("#$ -pe smp 99", "it needs 99 slots"),
        ("#$ -l 'h=(a'", "is not an expression"),
        ("#$ -t 1-2000000", "over the limit"),
    ],
)
def test_a_bad_directive_is_refused_with_the_reason(shared, script, said):
    assert said in shared.refused("qsub", "-cwd", stdin=script)


def test_resources_have_grid_engines_units(shared):
    asked = resources(shared, "-l", "h_rt=1::1,h_vmem=2M,mf=3m,vf=1m", "-pe", "smp", "2")
    assert asked == {"walltime": "01:00:01", "pvmem": "2mb", "pmem": "3000000b", "ncpus": "2"}


def test_a_range_of_slots_gets_the_most_that_are_free(shared):
    shared.wait_until_running(qsub(shared, shared.gate().wait_command))
    assert resources(shared, "-pe", "smp", "2-") == {"ncpus": "3"}
    assert resources(shared, "-pe", "mp*", "4-8") == {"procs": "4"}


def test_soft_requests_are_dropped_if_they_cannot_be_met(shared):
    assert resources(shared, "-soft", "-l", "mf=1M") == {"pmem": "1mb"}
    assert resources(shared, "-soft", "-l", "mf=900T", "-q", "none") == {}


def test_a_site_has_countables_properties_and_queues_to_choose_from(shared):
    for statement in (
        "set server resources_available.licence = 8",
        f"set node {shared.name} properties = fast",
        "set queue batch resources_max.walltime = 60",
        "create queue long queue_type=execution, enabled=true, started=true",
    ):
        shared.qmgr(statement)
    asked = resources(shared, "-l", "licence=2,fast", "-pe", "smp", "2")
    assert asked == {"licence": "4", "feature": "fast", "ncpus": "2"}
    for options, queue in (
        ([], "batch"),
        (["-l", "h_rt=600"], "long"),
        (["-q", f"l*@{shared.name}"], "long"),
        (["-q", "batch,long", "-l", "h_rt=600"], "long"),
        (["-soft", "-q", "long@@fast"], "long"),
    ):
        assert shared.client.job(qsub(shared, "true", "-h", *options)).queue == queue


def test_a_host_expression_binds_a_job_to_a_group_or_to_one_host(new_cluster):
    cluster = new_cluster().rehearse("n1 np=1 pair\nn2 np=1 pair\nn3 np=1\n")
    assert resources(cluster, "-l", "h=!n3") == {"feature": "pair"}
    assert resources(cluster, "-q", "*@n3") == {"host": "n3"}
    assert "bound to n1" in cluster.run("qsub", "-h", "-l", "h=n1|n3", stdin="true").stderr
    job = qsub(cluster, "echo $NHOSTS; cut -d' ' -f2- $PE_HOSTFILE | sort", "-pe", "mpi", "3")
    assert cluster.output(job) == "3\n" + "".join(f"1 batch@n{n} UNDEFINED\n" for n in "123")


def test_of_paths_for_several_hosts_the_one_for_any_host_is_used(shared):
    (shared.work / "in,put").write_text("fed\n")
    options = ["-cwd", "-sync", "y", "-i", "in,put", "-o"]
    result = shared.run("qsub", *options, "n1:/fast/log,:any.log", stdin="cat")
    assert "a path for one host has no effect" in result.stderr
    assert (shared.work / "any.log").read_text().endswith("fed\n")
    refused = shared.run("qsub", *options, "n1:/fast/log,n2:/slow/log", stdin="cat")
    assert refused.returncode
    assert "just one path has no host" in refused.stderr


@pytest.mark.parametrize("target", ["queue batch ", "server configuration."])
def test_qmgr_says_how_script_from_stdin_acts(shared, target):
    result = shared.run("qmgr", "-c", f"set {target}shell_start_mode = script_from_stdin")
    assert "script_from_stdin acts as posix_compliant" in result.stderr


def test_unix_behavior_honours_the_first_line(shared):
    script = "#!/bin/cat\necho shell"
    assert shared.output(qsub(shared, script)) == "shell\n"
    shared.qmgr("set queue batch shell_start_mode = unix_behavior")
    assert shared.output(qsub(shared, script)) == script


@pytest.mark.parametrize(
    "shell", ["/bin/bash", pytest.param("/bin/tcsh", marks=pytest.mark.needs("/bin/tcsh"))]
)
def test_a_login_shell_passes_on_standard_input(shared, shell):
    shared.qmgr("set server login_shell = true")
    (shared.work / "in put").write_text("fed\n")
    assert shared.output(qsub(shared, "cat\n", "-S", shell, "-i", "in put")).endswith("fed\n")


def test_a_job_waits_for_ids_names_and_patterns_whatever_their_status(shared):
    gates = [shared.gate() for _ in range(3)]
    first = [
        qsub(shared, f"{gate.wait_command}; exit 1", "-N", name)
        for gate, name in zip(gates, ("one", "two", "three"), strict=True)
    ]
    job = qsub(shared, "true", "-hold_jid", f"{first[0]},two,999999", "-hold_jid", "th*,none")
    for gate, each in zip(gates, first, strict=True):
        assert shared.state(job) is State.HELD
        gate.open()
        shared.wait_until_finished(each)
    assert shared.wait_until_finished(job).exit_status == 0


def test_each_task_waits_for_its_counterparts_even_across_a_restart(cluster):
    gate = cluster.gate()
    first = qsub(cluster, f"[ $SGE_TASK_ID != 2 ] || {gate.wait_command}", "-t", "1-4", "-N", "a")
    second = qsub(cluster, "true", "-t", "1-4:2", "-hold_jid_ad", "a")
    cluster.wait_until_finished(f"{second}[3]")
    with cluster.crashed("server"):
        pass
    assert f"{first}[2]" in cluster.client.why(f"{second}.1").summary
    gate.open()
    assert cluster.wait_until_finished(second).exit_status == 0


def test_arrays_of_different_ranges_cannot_be_paired(shared):
    first = qsub(shared, "true", "-h", "-t", "1-4")
    said = shared.refused("qsub", "-t", "1-9", "-hold_jid_ad", first, stdin="true")
    assert "same range" in said


def test_sync_outlasts_a_restart_of_the_server(cluster):
    gate = cluster.gate()
    words = ("-sync", "y", "-terse", "-cwd", "-b", "y", f"{gate.wait_command}; exit 5")
    with cluster.popen("qsub", *words) as process:
        job = process.stdout.readline().decode().strip()
        with cluster.crashed("server"):
            gate.open()
        assert process.stderr.read().decode() == f"Job {job} exited with exit code 5.\n"
        assert process.wait(60) == 5
    assert len(cluster.client.jobs()) == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_of_sync_deletes_the_job(shared, number):
    with shared.popen("qsub", "-sync", "y", "-terse", "-cwd", "-b", "y", "sleep", "600") as process:
        job = process.stdout.readline().decode().strip()
        process.send_signal(number)
        assert process.wait(60) == 130
    assert shared.wait_until_finished(job).cause is Cause.CANCELLED


def test_now_leaves_no_job_behind_that_cannot_start(shared):
    shared.wait_until_running(qsub(shared, shared.gate().wait_command, "-pe", "smp", "4"))
    result = shared.run("qsub", "-terse", "-now", "y", stdin="true")
    assert result.returncode == 1
    assert shared.client.job(result.stdout.strip()).cause is Cause.CANCELLED
    assert "no suitable queues" in shared.refused("qsub", "-w", "p", stdin="true")


def test_aiidas_spelling_of_a_hold_is_taken(shared):
    assert shared.state(qsub(shared, "#$ -h True\ntrue")) is State.HELD
    assert "'False' is not an option" in shared.refused("qsub", stdin="#$ -h False\ntrue")


def test_status_100_keeps_a_job_and_its_dependants_waiting(shared):
    job = qsub(shared, "[ $RESTARTED = 1 ] || exit 100")
    dependant = qsub(shared, "true", "-hold_jid", job)
    why = wait_for_error(shared, job)
    assert why.details == ["its script exited with status 100"]
    assert f"qmod -cj {job}" in why.remedy
    assert "error state" in shared.client.why(dependant).details[0]
    shared.ok("qmod", "-cj", job)
    assert shared.wait_until_finished(dependant).exit_status == 0


@pytest.mark.parametrize(
    "options", [["-o", "/proc/no/where"], ["-wd", "/no/where"], ["-S", "/no/where"]]
)
def test_a_job_that_cannot_start_is_in_the_error_state(shared, options):
    job = qsub(shared, "true", "-e", "/dev/null", "-o", "/dev/null", *options)
    assert "/no/where" in wait_for_error(shared, job).details[0]


def test_the_reason_for_an_error_is_private(site, users):
    job = qsub(site, "true", "-i", "secret", user=users.ana)
    wait_for_error(site, job)
    assert "secret" in site.ok("gridmill", "why", job, user=users.ana)
    assert "secret" not in site.ok("gridmill", "why", job, user=users.ben)
    assert "secret" not in site.ok("qstat", "-f", job, user=users.ben)


def test_only_operators_raise_a_priority(site, users):
    assert "operator" in site.refused("qsub", "-cwd", "-p", "1", stdin="true", user=users.ana)


@pytest.mark.parametrize(("options", "heard"), [([], ""), (["-notify"], "USR2\n")])
def test_a_deleted_job_is_warned_only_with_notify(shared, options, heard):
    traps = "".join(f"trap 'echo {name}; exit' {name}; " for name in ("TERM", "USR2"))
    job = qsub(shared, f"trap '' USR2; sleep 600 & {traps} echo on > ready; wait", *options)
    shared.read_when_written("ready")
    shared.client.cancel(job)
    assert shared.output(job) == heard


def test_s_rt_sends_sigusr1(shared):
    job = qsub(shared, "trap 'echo USR1; exit' USR1; sleep 600 & wait", "-l", "s_rt=2")
    assert shared.output(job) == "USR1\n"


def test_a_job_submits_in_its_own_dialect_without_passing_on_its_identity(shared):
    script = "echo 'echo $NSLOTS.$PE' | qsub -V -o $PWD/inner -e /dev/null"
    assert shared.output(qsub(shared, script, "-pe", "smp", "2")).startswith("Your job ")
    assert shared.read_when_written("inner") == "1."


def test_qalter_changes_a_waiting_job(shared):
    job = qsub(shared, "echo $NSLOTS $A", "-h", "-l", "mf=1M", "-hold_jid", qsub(shared, "x", "-h"))
    shared.ok("qalter", "-pe", "smp", "2", "-N", "new", "-v", "A=1", job)
    assert shared.client.job(job).resources == {"pmem": "1mb", "ncpus": "2"}
    shared.ok("qalter", "-l", "h_rt=60", "-hold_jid", "NONE", "-h", "U", "new")
    assert shared.output(job) == "2 1\n"
    ended = shared.client.job(job)
    assert ended.resources == {"walltime": "00:01:00", "ncpus": "2"}
    assert ended.outputs[0].endswith(f"/new.o{job}".encode())


def test_qalter_takes_all_of_a_users_jobs_and_says_which_tasks_it_changed(shared):
    job, array = qsub(shared, "true", "-h"), qsub(shared, "true", "-h", "-t", "1-3")
    shared.ok("qalter", "-u", "*", "-p", "-7", env=SGE)

    assert [shared.attributes(each)["Priority"] for each in (job, array)] == ["-7"] * 2
    assert shared.run("qalter", "-u", "nobody", "-p", "-1", job, env=SGE).returncode == 1
    said = shared.ok("qalter", "-N", "odd", f"{array}.2")
    assert said == f"modified job name of job-array task {array}.2\n"


def test_a_dependency_that_could_hold_nothing_back_is_refused(shared):
    job = qsub(shared, "true", "-h")

    assert "own predecessor" in shared.run("qalter", "-hold_jid", job, job).stdout
    for option in ("-hold_jid", "-hold_jid_ad"):
        assert "list of jobs" in shared.refused(
            "qsub", "-t", "1", option, "", stdin="true", status=7
        )


@pytest.mark.parametrize("directive", ["#$ -sync y", "#PBS -W block=true"])
def test_python_is_told_that_only_qsub_waits(shared, directive):
    notices = []
    with Client(shared.home.path, on_notice=notices.append) as client:
        client.submit_many([f"{directive}\ntrue"], hold=True)

    assert notices == [f"{directive.partition(' ')[2]} has no effect outside qsub"]


def test_qalter_changes_only_some_things_of_a_running_job(shared):
    job = qsub(shared, shared.gate().wait_command, "-l", "h_rt=600")
    shared.wait_until_running(job)
    shared.ok("qalter", "-l", "h_rt=500", "-N", "renamed", job)
    assert "running job" in shared.run("qalter", "-j", "y", job).stdout


def test_qalter_moves_a_job_and_limits_an_array(shared):
    shared.qmgr("create queue long queue_type=execution, enabled=true, started=true")
    job = qsub(shared, shared.gate().wait_command, "-h", "-t", "1-3")
    shared.ok("qalter", "-q", "l*", "-tc", "1", "-h", "U", job)
    shared.wait_until_running(f"{job}[1]")
    assert shared.client.job(job).queue == "long"
    assert "qalter -tc" in shared.client.why(job).remedy


@pytest.mark.parametrize(
    ("rule", "said"),
    [
        ("set environment own user_lists = few", "not open to user"),
        ("set environment own slots = 1", "1 slots in all"),
        ("set queue batch environments = smp", "does not offer"),
    ],
)
def test_qalter_is_no_way_into_a_closed_environment(shared, rule, said):
    shared.qmgr("set server access_lists.few = somebody")
    shared.qmgr(f"create environment own allocation_rule = $pe_slots; {rule}")
    job = qsub(shared, "true", "-h", "-pe", "smp", "2")
    assert said in shared.run("qalter", "-pe", "own", "2", job).stdout


@pytest.mark.parametrize("options", [["-notify"], ["-l", "h_rt=INFINITY"]])
def test_qalter_refuses_what_would_not_reach_a_running_job(shared, options):
    job = qsub(shared, shared.gate().wait_command, "-l", "h_rt=600")
    shared.wait_until_running(job)
    assert "running job" in shared.run("qalter", *options, job).stdout


def test_qalter_moves_and_changes_a_job_in_one_step_or_not_at_all(shared):
    shared.qmgr("create queue short queue_type=execution, enabled=true, started=true")
    shared.qmgr("set queue short resources_max.walltime = 60")
    job = qsub(shared, "true", "-h", "-l", "h_rt=50")
    for refused in (["-tc", "3"], ["-l", "h_rt=70"]):
        assert shared.run("qalter", "-q", "short", *refused, job).returncode == 1
        assert shared.client.job(job).queue == "batch"
    shared.ok("qalter", "-l", "h_rt=1000", job)
    shared.ok("qalter", "-q", "short", "-l", "h_rt=10", "-h", "U", job)
    assert shared.wait_until_finished(job).queue == "short"


@pytest.mark.parametrize(
    "rule", ["from_route_only=true", "acl_user_enable=true, acl_users=somebody", "max_queuable=1"]
)
def test_qalter_is_no_way_into_a_closed_queue(shared, rule):
    shared.qmgr(f"create queue own queue_type=execution, enabled=true, {rule}")
    job = qsub(shared, "true", "-h", "-t", "1-2")
    assert "denied" in shared.run("qalter", "-q", "own", job).stdout


def test_qalter_q_changes_where_a_job_runs_and_nothing_else(new_cluster):
    cluster = new_cluster().rehearse("n1 np=2\nn2 np=2\n")
    job = cluster.qsub("true", "-h", "-l", "mem=10mb,cput=100,ncpus=2,host=n1")
    before = cluster.client.job(job).resources
    cluster.ok("qalter", "-q", "batch@n2", job)
    assert cluster.client.job(job).resources == before | {"host": "n2"}


def test_qalter_refuses_what_a_torque_job_would_ignore(shared):
    job = shared.qsub("true", "-h")
    assert "only for" in shared.run("qalter", "-i", "input", job, env=SGE).stdout


def test_files_of_options_are_bounded_together(shared):
    (shared.work / "options").write_text(f"-cwd #{'.' * 100_000}\n")
    assert "over the limit" in shared.refused("qsub", *["-@", "options"] * 3, stdin="true")


def test_the_patterns_of_queues_are_bounded_together(shared):
    options = ["-q", "batch@" + "|".join("*" * 40)] * 2
    assert "operators in -q" in shared.refused("qsub", "-cwd", *options, stdin="true")


def test_repeating_an_option_does_not_copy_the_environment_again(shared):
    wide = {f"V{number}": "1" for number in range(20_000)}
    assert shared.state(qsub(shared, "#$ -V\n" * 20_000, "-h", env=wide)) is State.HELD


def test_several_ranges_of_slots_give_the_most_that_is_in_any(shared):
    assert resources(shared, "-pe", "smp", "9-,3,1-2,2") == {"ncpus": "3"}


def test_a_long_list_of_slot_counts_is_read_to_its_end(shared):
    assert resources(shared, "-pe", "smp", "9," * 100 + "2") == {"ncpus": "2"}
    assert "'x' is not" in shared.refused("qsub", "-pe", "smp", "2," * 100 + "x", stdin="true")


def test_notify_gives_its_whole_time_at_h_rt(shared):
    shared.qmgr("set queue batch kill_delay = 0")
    script = "trap '' USR2; sleep 600 & trap 'sleep 1; echo saved; exit' USR2; wait"
    assert shared.output(qsub(shared, script, "-notify", "-l", "h_rt=1")) == "saved\n"


@pytest.mark.parametrize("pause", ["", "sleep 1"])
def test_gridmill_run_shows_only_what_its_job_appends(shared, pause):
    (shared.work / "log").write_text("earlier\n")
    (shared.work / "job.sh").write_text(f"#$ -cwd -o log -t 1-2 -tc 1\necho $SGE_TASK_ID; {pause}")
    assert shared.ok("gridmill", "run", "job.sh") == "1\n2\n"


def test_s_rt_may_come_close_to_the_queues_limit(shared):
    shared.qmgr("set queue batch resources_max.walltime = 100")
    assert resources(shared, "-l", "s_rt=90") == {"walltime": "00:01:40"}
    assert "max walltime" in shared.refused("qsub", "-l", "s_rt=101", stdin="true")


def test_the_notify_time_gives_way_to_a_reservation(cluster):
    cluster.qmgr("set queue batch kill_delay = 0, notify = 7200")
    cluster.ok("setres", "-s", "+1:00:00", "-d", "60", "ALL")
    job = qsub(cluster, "trap '' USR2; sleep 600", "-notify", "-l", "h_rt=1")
    assert cluster.wait_until_finished(job).cause is Cause.WALLTIME


@pytest.mark.parametrize("dialect", ["sge", "torque", "pbspro"])
def test_a_managers_hold_on_a_job_in_the_error_state_is_not_the_owners_to_clear(
    site, users, dialect
):
    env = {"GRIDMILL_DIALECT": dialect}
    job = qsub(site, "true", "-i", "missing", user=users.ana)
    wait_for_error(site, job)
    assert site.run("qalter", "-h", "s", job, user=users.ana, env=env).returncode
    site.ok("qalter", "-h", "n", job, user=users.ana, env=env)
    assert site.client.job(job).error

    site.ok("qalter", "-h", "s", job, env=env)
    site.run("qmod", "-cj", job, user=users.ana)
    assert "system" in site.client.why(job).summary
