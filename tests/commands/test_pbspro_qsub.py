"""PBS Pro's `qsub`, and what its jobs find around them."""

import pytest

from harness.cluster import number, task
from harness.waiting import eventually

PRO = {"GRIDMILL_DIALECT": "pbspro"}
REPORT = 'echo "$NCPUS $OMP_NUM_THREADS" $(wc -l < "$PBS_NODEFILE")'


@pytest.mark.parametrize(
    ("resources", "report"),
    [
        ("select=1:ncpus=1:mem=477MB", "1 1 1"),
        ("select=1:ncpus=4", "4 4 1"),
        ("select=4:ncpus=1", "1 1 4"),
        ("select=2:ncpus=2:mpiprocs=2:ompthreads=1,place=pack", "1 1 4"),
        ("select=1:ncpus=1:mpiprocs=0+1:ncpus=3:mpiprocs=3", "1 1 3"),
        ("select=1:ncpus=2:mpiprocs=2,place=scatter:exclhost", "2 2 2"),
    ],
)
def test_select_decides_the_threads_and_the_node_file(shared, resources, report):
    result = shared.run("qsub", stdin=f"#PBS -l {resources}\n{REPORT}")
    assert result.stderr == ""
    assert shared.output(result.stdout.strip()) == report + "\n"


def test_node_file_lists_each_chunks_node_in_the_order_of_the_chunks(new_cluster):
    cluster = new_cluster().rehearse("n1 np=2\nn2 np=4 fast\n")
    script = 'echo $HOSTNAME: $(cat "$PBS_NODEFILE")'
    free = cluster.qsub(script, "-l", "select=1:fast=true+1:ncpus=2:mpiprocs=2:host=n1+1:ncpus=3")
    apart = cluster.qsub(script, "-l", "select=1:ncpus=3+1:mpiprocs=2", "-l", "place=scatter")
    assert cluster.output(free) == "n2: n2 n1 n1 n2\n"
    assert cluster.output(apart) == "n2: n2 n1 n1\n"


def test_subjobs_have_pbs_pros_file_names(shared):
    array = shared.qsub("echo $PBS_JOBNAME", "-J", "2-6:4", "-N", "a", "-e", "^array_index^/err")
    shared.wait_until_finished(array)
    for index in (2, 6):
        assert (shared.work / f"a.o{number(array)}.{index}").read_text() == "a\n"
        assert (shared.work / str(index) / "err").exists()


@pytest.mark.parametrize("option", ["-J", "-t"])
def test_any_array_task_has_the_variables_of_both_dialects(shared, option):
    array = shared.qsub("echo $PBS_ARRAYID $PBS_ARRAY_INDEX $PBS_ARRAY_ID", option, "7-8")
    assert shared.output(task(array, 8)) == f"8 8 {array}\n"


def test_blocking_qsub_exits_as_its_job_does(shared):
    result = shared.run("qsub", "-W", "block=true", stdin="exit 7")
    assert (result.returncode, result.stderr) == (7, "")
    assert shared.client.job(result.stdout.strip()).exit_status == 7
    script = "#PBS -W block=true\n#PBS -J 0-1\nexit $((PBS_ARRAY_INDEX * 5))"
    assert shared.run("qsub", stdin=script).returncode == 5
    assert shared.run("qsub", "-Wblock=false", "-h", stdin=script).returncode == 0


def test_blocking_qsub_exits_with_3_if_its_job_is_deleted_before_it_runs(shared):
    with shared.popen("qsub", "-h", "-Wblock=true", "--", "true") as process:
        shared.ok("qdel", process.stdout.readline().decode())
        assert process.wait(60) == 3


def test_program_after_two_hyphens_gets_its_arguments_unchanged(shared):
    job = shared.ok("qsub", "-N", "p", "--", "printf", "%s|", "-l", "a b", "$HOME", "--").strip()
    assert shared.output(job) == "-l|a b|$HOME|--|"
    assert "after --" in shared.refused("qsub", "--", status=2, env=PRO)


@pytest.mark.parametrize("operands", [["job.sh"], ["-job.sh"], ["-"], []])
def test_two_hyphens_before_a_script_only_end_torques_options(shared, operands):
    script = "#PBS -N read\necho $PBS_JOBNAME"
    for name in ("job.sh", "-job.sh"):
        (shared.work / name).write_text(script)
    assert shared.output(shared.qsub(script, "--", *operands)) == "read\n"


def test_lone_word_after_two_hyphens_is_a_program_unless_it_is_torques_script(shared):
    assert shared.output(shared.qsub("", "--", "echo")) == "\n"
    assert shared.output(shared.qsub("", "--", "/bin/echo")) == "\n"
    program = shared.program("lone", "#PBS -N read\necho $PBS_JOBNAME")
    assert shared.output(shared.qsub("", "--", str(program), env=PRO)) == "STDIN\n"
    assert shared.output(shared.qsub("", "-lselect=1", "--", str(program))) == "STDIN\n"


def test_umask_is_decimal_until_something_else_chooses_pbs_pro(shared):
    assert shared.output(shared.qsub("umask", "-W", "umask=18")) == "0022\n"
    assert shared.output(shared.qsub("#PBS -W umask=63\numask")) == "0077\n"
    assert "octal" in shared.refused("qsub", "-W", "umask=9", stdin="true", env=PRO)


def test_all_variables_include_the_users_own_pbs_account(shared):
    script, own = 'echo "$PBS_ACCOUNT"', {"PBS_ACCOUNT": "mars"}
    assert shared.output(shared.qsub(script, "-V", env=own)) == "mars\n"
    assert shared.output(shared.qsub(script, "-V", env=own | {"PBS_JOBID": "1.a"})) == "\n"


def test_output_is_removed_only_after_success(shared):
    good, bad = (shared.qsub(f"exit {status}", "-R", "e", "-N", "r") for status in (0, 1))
    shared.client.wait_all([good, bad], timeout=60)
    names = {f"r.o{number(good)}", f"r.o{number(bad)}", f"r.e{number(bad)}"}
    eventually(lambda: {path.name for path in shared.work.iterdir()} == names)


def test_file_that_also_holds_a_kept_stream_is_not_removed(shared):
    shared.wait_until_finished(shared.qsub("echo kept", "-R", "e", "-o", "log", "-e", "log"))
    assert (shared.work / "log").read_text() == "kept\n"


def test_qalter_has_the_output_of_a_torque_job_removed(shared):
    job = shared.qsub("true", "-h", "-N", "r")
    shared.ok("qalter", "-R", "e", job)
    shared.ok("qrls", job)
    shared.wait_until_finished(job)
    eventually(lambda: [path.name for path in shared.work.iterdir()] == [f"r.o{number(job)}"])


@pytest.mark.parametrize(
    "words", ["-W max_run_subjobs=2", "-l nodes=1,place=free", "-S /bin/sh -- true"]
)
def test_option_that_has_no_effect_on_this_job_says_so(shared, words):
    assert "has no effect" in shared.run("qsub", *words.split(), stdin="true").stderr


@pytest.mark.parametrize("words", ["-W max_run_subjobs=2", "-l place=pack"])
def test_change_that_has_no_effect_on_this_job_says_so(shared, words):
    job = shared.qsub("true", "-h", "-l", "nodes=1")
    result = shared.run("qalter", *words.split(), job)
    assert result.returncode == 0
    assert "has no effect" in result.stderr


def test_blocking_qsub_says_why_its_program_did_not_start(shared):
    result = shared.run("qsub", "-Wblock=true", "--", "no-such-program")
    assert result.returncode != 0
    assert "cannot run no-such-program" in result.stderr


def test_direct_output_goes_where_it_was_asked_for(shared):
    shared.wait_until_finished(shared.qsub("#PBS -k oed\n#PBS -o out\necho here"))
    assert (shared.work / "out").read_text() == "here\n"


def test_project_is_kept_and_can_be_changed(shared):
    result = shared.run("qsub", "-h", "-P", "mars", stdin="true")
    assert result.stderr == ""
    assert shared.ok("qselect", "-P", "mars") == result.stdout
    shared.ok("qalter", "-P", "venus", result.stdout)
    assert shared.attributes(result.stdout, env=PRO)["project"] == "venus"


def test_qalter_puts_select_in_the_place_of_nodes_and_back(shared):
    job = shared.qsub("true", "-h", "-l", "nodes=1:ppn=2")
    shared.ok("qalter", "-l", "select=3:ncpus=1", job)
    assert shared.attributes(job, env=PRO)["Resource_List.ncpus"] == "3"
    assert "do not all fit" in shared.refused("qalter", "-l", "select=5", job)
    shared.ok("qalter", "-l", "nodes=1:ppn=4", job, env=PRO)
    assert shared.attributes(job, env=PRO)["Resource_List.select"] == "1:ncpus=4"


def test_script_as_saved_on_windows_is_still_known_for_pbs_pros(shared):
    array = shared.qsub(
        "\ufeff#!/bin/sh\r\n#PBS -J 1-2\r\n#PBS -l Select=1:NCPUS=2\r\necho $NCPUS\r\n"
    )
    assert shared.output(task(array, 1)) == "2\n"


def test_site_can_make_pbs_pro_its_dialect_with_default_chunks(shared):
    shared.qmgr("set server dialect = pbspro, resources_default.select = 1:ncpus=2")
    shared.qmgr("set queue batch resources_default.place = free:excl")
    job = shared.qsub(REPORT)
    assert shared.output(job) == "2 2 1\n"
    assert "Resource_List.place = free:excl" in shared.ok("qstat", "-xf", job)


def test_attributes_of_both_dialects_go_in_one_option(shared):
    first = shared.qsub()
    attributes = f"umask=27,depend=afterok:{first},block=true,afterany:{first}"
    assert shared.output(shared.qsub("umask", "-W", attributes)) == "0027\n"


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("-l select=1:ncpu=2", "did you mean ncpus?"),
        ("-l select=1:mem=4", "did you mean 4gb?"),
        ("-l select=1:walltime=10:00", "after a comma"),
        ("-l select=1,nodes=1", "not for both"),
        ("-l select=2,place=scatter", "2 different nodes"),
        ("-l select=1:model=sky", "property sky"),
        ("-l place=group=rack", "free|pack|scatter"),
        ("-J 5-1", "not a range"),
        ("-W block=maybe", "neither true nor false"),
    ],
)
def test_bad_request_is_refused_with_its_reason(shared, words, complaint):
    assert complaint in shared.refused("qsub", *words.split(), stdin="true")
