import os
import pwd
import shutil
import stat
import time
from pathlib import Path

import pytest

from gridmill import Cause, State
from harness.cluster import number, task

PRINT_ENVIRONMENT = "#!/bin/sh\ncat /proc/$$/environ; exit\n"


def environment_of(cluster, job):
    return dict(entry.split("=", 1) for entry in cluster.output(job).split("\0") if entry)


def test_a_script_runs_with_its_directives_and_leaves_its_two_outputs(shared):
    (shared.work / "sim.pbs").write_text("#!/bin/sh\n#PBS -N sim\necho out; echo err >&2; exit 3\n")
    result = shared.run("qsub", "sim.pbs")
    job = result.stdout.strip()
    assert (result.stdout, result.stderr) == (f"{number(job)}.{shared.name}\n", "")
    (shared.work / "sim.pbs").unlink()
    assert shared.wait_until_finished(job).exit_status == 3
    assert (shared.work / f"sim.o{number(job)}").read_text() == "out\n"
    assert (shared.work / f"sim.e{number(job)}").read_text() == "err\n"


def test_the_command_line_beats_later_directives_which_beat_earlier_ones(shared):
    script = "#PBS -N one -A lab -l mem=10mb,walltime=10\n#PBS -N two -l walltime=20 -p 5\n"
    seen = shared.attributes(shared.qsub(script, "-h", "-p", "-7", "-lwalltime=30", "-rn"))
    assert (
        seen.items()
        >= {
            "Job_Name": "two",
            "Account_Name": "lab",
            "Priority": "-7",
            "Rerunable": "False",
            "Resource_List.mem": "10mb",
            "Resource_List.walltime": "00:00:30",
            "Hold_Types": "u",
        }.items()
    )


def test_a_job_finds_torques_environment(shared):
    own = {"LANG": "C", "SECRET": "x", "PBS_ARRAYID": "9"}
    job = shared.qsub(PRINT_ENVIRONMENT, "-N", "env", "-l", "nodes=1:ppn=2,walltime=1:00", env=own)
    seen, entry = environment_of(shared, job), pwd.getpwuid(os.getuid())
    assert (
        seen.items()
        >= {
            "HOME": entry.pw_dir,
            "USER": entry.pw_name,
            "PBS_ENVIRONMENT": "PBS_BATCH",
            "PBS_JOBID": job,
            "PBS_JOBNAME": "env",
            "PBS_NP": "2",
            "PBS_NUM_NODES": "1",
            "PBS_NUM_PPN": "2",
            "PBS_O_HOST": shared.name,
            "PBS_O_LANG": "C",
            "PBS_O_PATH": "/usr/bin:/bin",
            "PBS_O_QUEUE": "batch",
            "PBS_O_WORKDIR": str(shared.work),
            "PBS_QUEUE": "batch",
            "PBS_WALLTIME": "60",
        }.items()
    )
    assert not seen.keys() & {"SECRET", "PBS_ARRAYID", "LANG"}


def test_the_node_file_has_a_line_for_each_slot(shared):
    assert (
        shared.output(shared.qsub("cat $PBS_NODEFILE", "-l", "procs=3")) == f"{shared.name}\n" * 3
    )


def test_tmpdir_is_private_and_is_removed_whatever_is_in_it(shared):
    script = "cd $TMPDIR; pwd; stat -c %a .; mkdir -p a/b; ln -s $PBS_O_WORKDIR a/b/c; chmod 0 a"
    path, mode = shared.output(shared.qsub(script)).split()
    assert mode == "700"
    assert not os.path.lexists(path)
    assert stat.S_IMODE(shared.work.stat().st_mode) == 0o1777


def test_tmpdir_is_removed_however_deep_it_is(shared):
    nest = "for (1 .. 3000) { mkdir $_ for qw(a b); symlink '..', 'up'; chdir 'a' or die }"
    job = shared.qsub(f"#!/usr/bin/perl\nprint $ENV{{TMPDIR}}; chdir $ENV{{TMPDIR}}; {nest}")
    path = shared.output(job)
    assert path.startswith("/")
    assert shared.client.job(job).exit_status == 0
    assert not os.path.lexists(path)


def test_a_job_starts_at_home_unless_told_otherwise(shared):
    (shared.work / "sub").mkdir()
    script = "pwd; echo $PBS_O_WORKDIR ${PBS_O_INITDIR-unset}"
    home, sub = os.path.realpath(pwd.getpwuid(os.getuid()).pw_dir), shared.work / "sub"
    assert shared.output(shared.qsub(script)) == f"{home}\n{shared.work} unset\n"
    assert shared.output(shared.qsub(script, "-d", "sub")) == f"{sub}\n{shared.work} {sub}\n"
    assert shared.output(shared.qsub(script, "-w", "sub")) == f"{home}\n{sub} unset\n"
    assert "nowhere: No such file" in shared.refused("qsub", "-d", "nowhere", stdin=script)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["-j", "oe"], {"x.oN": "o\ne\n"}),
        (["-j", "eo"], {"x.eN": "o\ne\n"}),
        (["-o", "a", "-e", "localhost:WORK/b"], {"a": "o\n", "b": "e\n"}),
        (["-o", "same", "-e", "same"], {"same": "o\ne\n"}),
        (["-o", "old", "-e", "new/"], {"old/x.oN": "o\n", "new/x.eN": "e\n"}),
        (["-o", "new/deep/out.txt", "-e", "/dev/null"], {"new/deep/out.txt": "o\n"}),
        (
            ["-joe", "-o", "${PBS_JOBNAME}-$PBS_QUEUE-$(id)-12:30"],
            {"x-batch-$(id)-12:30": "o\ne\n"},
        ),
        (["-t", "3", "-o", "a", "-e", "/dev/null"], {"a-3": "o\n"}),
        (["-t", "3", "-joe", "-o", "old"], {"old/x.oN-3": "o\ne\n"}),
    ],
)
def test_output_goes_where_the_options_say(shared, options, expected):
    (shared.work / "old").mkdir()
    options = [option.replace("WORK", str(shared.work)) for option in options]
    job = shared.qsub("echo o; echo e >&2", "-N", "x", *options)
    assert shared.wait_until_finished(job).exit_status == 0
    files = (path for path in shared.work.rglob("*") if path.is_file())
    written = {str(path.relative_to(shared.work)): path.read_text() for path in files}
    assert written == {name.replace("N", number(job)): text for name, text in expected.items()}
    assert not Path("/dev/null-3").exists()


def test_output_is_written_live_and_replaces_an_old_file(shared):
    gate = shared.gate()
    (shared.work / "out").write_text("")
    (shared.work / "err").write_text("old")
    job = shared.qsub(f"echo early; {gate.wait_command}", "-o", "out", "-e", "err")
    assert shared.read_when_written("out") == "early"
    assert (shared.state(job), (shared.work / "err").read_text()) == (State.RUNNING, "")


def test_output_has_the_submitters_umask_unless_one_is_given(shared):
    shared.wait_until_finished(shared.qsub("true", "-joe", "-o", "a", umask=0o027))
    shared.wait_until_finished(shared.qsub("true", "-joe", "-o", "b", "-W", "umask=077"))
    modes = [stat.S_IMODE((shared.work / name).stat().st_mode) for name in "ab"]
    assert modes == [0o640, 0o600]


def test_an_output_that_cannot_be_opened_fails_the_job_once_and_not_the_node(shared):
    os.mkfifo(shared.work / "fifo")
    (shared.work / "file").touch()
    for path in ("fifo", "file/out"):
        record = shared.wait_until_finished(shared.qsub("touch $PBS_O_WORKDIR/ran", "-o", path))
        assert (record.exit_status, record.cause, record.run_count) == (-9, Cause.NO_OUTPUT, 1)
        assert f"{shared.work / path}: " in record.comment
    assert not (shared.work / "ran").exists()
    assert shared.output(shared.qsub("echo fine")) == "fine\n"


def test_values_arrive_unchanged_by_either_way_of_passing_them(shared):
    awkward = "red,green 'a' \"b\" $x \\ \n\t" + os.fsdecode(b"\xff")
    own = {"L": "red,green", "A": awkward, "BASH_FUNC_f%%": "() { :; }", "EMPTY": ""}
    by_value = shared.qsub(PRINT_ENVIRONMENT, "-v", "L='red,green',N=2", "-v", "M=3")
    by_name = shared.qsub(PRINT_ENVIRONMENT, "-v", "L,A,UNSET", env=own)
    whole = shared.qsub(
        PRINT_ENVIRONMENT, "-v", "L=mine", "-V", env=own | {"PBS_JOBID": "old", "PBS_ARRAYID": "1"}
    )
    assert (
        environment_of(shared, by_value).items() >= {"L": "red,green", "N": "2", "M": "3"}.items()
    )
    assert environment_of(shared, by_name).items() >= {"L": "red,green", "A": awkward}.items()
    seen = environment_of(shared, whole)
    assert seen.items() >= (own | {"L": "mine", "PBS_JOBID": whole}).items()
    assert not seen.keys() & {"LC_CTYPE", "PBS_ARRAYID"}


def test_the_commands_work_under_a_foreign_python_setup_and_pass_it_on(shared):
    (shared.work / "gridmill.py").write_text("raise SystemExit('the wrong one')")
    foreign = {"PYTHONHOME": "/opt/none", "PYTHONPATH": str(shared.work)}
    job = shared.qsub(PRINT_ENVIRONMENT, "-V", env=foreign)
    assert environment_of(shared, job).items() >= foreign.items()
    assert "running" in shared.ok("gridmill", "status", env=foreign)


@pytest.mark.parametrize(
    "shell", ["bash", "sh", pytest.param("tcsh", marks=pytest.mark.needs("tcsh"))]
)
@pytest.mark.parametrize("login", ["true", "false"])
def test_arguments_reach_the_script_as_text_under_any_shell(shared, shell, login):
    shared.qmgr(f"set server login_shell = {login}")
    script = "#!/bin/sh\nprintf '<%s>' \"$@\"; exit 7"
    options = ["-S", shutil.which(shell), "-v", f"HOME={shared.work}"]
    job = shared.qsub(script, *options, "-F", "a 'b c' '$(id)' \"it's!\" #x")
    assert shared.output(job).endswith("<a><b c><$(id)><it's!><#x>")
    assert shared.wait_until_finished(job).exit_status == 7


def test_a_login_shell_reads_the_profile_and_is_the_default(new_cluster):
    cluster = new_cluster()
    cluster.ok("gridmill", "up")
    (cluster.work / ".profile").write_text("export MODULE=loaded\n")
    script, options = (
        "#!/bin/sh\necho ${MODULE-missing}",
        ["-v", f"HOME={cluster.work}", "-S", "/bin/sh"],
    )
    assert cluster.output(cluster.qsub(script, *options)).endswith("loaded\n")
    cluster.qmgr("set server login_shell = false")
    assert cluster.output(cluster.qsub(script, *options)) == "missing\n"


@pytest.mark.parametrize("login", ["true", "false"])
def test_a_job_finds_gridmills_commands_or_keeps_the_path_that_it_was_given(shared, login):
    shared.qmgr(f"set server login_shell = {login}")
    (shared.work / ".profile").write_text("PATH=/usr/bin:/bin\n")
    options = ["-v", f"HOME={shared.work}", "-S", "/bin/sh"]
    parent = shared.qsub("qsub -h -N child", *options)
    assert shared.output(parent).endswith(f"{int(number(parent)) + 1}.{shared.name}\n")
    assert shared.output(shared.qsub("echo $PATH", *options, "-v", "PATH=/my bin")).endswith(
        "/my bin\n"
    )


def test_an_output_path_that_expands_without_end_fails_only_its_job(shared):
    job = shared.qsub("true", "-v", "A", "-o", "$A" * 600, env={"A": "x" * 120_000})
    assert shared.wait_until_finished(job).comment.endswith("File name too long")
    assert shared.output(shared.qsub("echo fine")) == "fine\n"


def test_an_output_path_of_too_many_new_folders_fails_only_its_job(shared):
    record = shared.wait_until_finished(shared.qsub("true", "-o", "d/" * 1500 + "out"))
    assert (record.cause, record.run_count) == (Cause.NO_OUTPUT, 1)


def test_a_value_that_looks_like_help_is_a_value(shared):
    assert shared.output(shared.qsub('echo "$1"', "-F", "--version")) == "--version\n"
    assert shared.ok("qsub", "-h", "--help").startswith("usage: qsub")


def test_a_closed_standard_input_is_an_empty_script(shared):
    job = shared.qsub(prefix=["sh", "-c", '"$@" <&-', "-"])
    assert shared.wait_until_finished(job).exit_status == 0


def test_this_host_can_be_asked_for_by_any_of_its_names(shared):
    for name in ("localhost", shared.name, f"{shared.name}.example.org"):
        assert shared.client.job(shared.qsub("true", "-l", f"nodes={name}")).hosts == (shared.name,)


def test_the_shell_runs_a_script_that_names_no_interpreter(shared):
    assert shared.output(shared.qsub("readlink /proc/$$/exe; :", "-S", "/bin/bash")).endswith(
        "bash\n"
    )
    record = shared.wait_until_finished(shared.qsub("#!/no/such/shell\n"))
    assert (record.exit_status, record.comment) == (
        -8,
        "cannot run /no/such/shell: No such file or directory",
    )


@pytest.mark.parametrize(
    "saved",
    [
        b"#!/bin/sh\r\n#PBS -N win\r\necho $PBS_JOBNAME\r\n",
        b"\xef\xbb\xbf#!/bin/sh\n#PBS -N win\necho $PBS_JOBNAME\n",
    ],
)
def test_a_script_from_windows_runs_with_a_notice_and_is_left_untouched(shared, saved):
    (shared.work / "job").write_bytes(saved)
    result = shared.run("qsub", "job")
    assert "the job's copy" in result.stderr
    assert shared.output(result.stdout) == "win\n"
    assert (shared.work / "job").read_bytes() == saved


def test_a_script_with_a_binary_tail_runs_byte_exact(shared):
    script = os.fsdecode(b'#!/bin/sh\ncat "$0"; exit\n\r\n\0\xff\r')
    assert shared.output(shared.qsub(script)) == script


def test_a_late_directive_is_ignored_with_a_warning(shared):
    result = shared.run("qsub", stdin="#!/bin/sh\ntrue\n#PBS -N late\n")
    assert "line 3" in result.stderr
    assert shared.client.job(result.stdout).name == "STDIN"


def test_another_prefix_or_none_can_mark_directives(shared):
    script = "#PBS -N pbs\n#X -N x\n"
    names = [shared.client.job(shared.qsub(script, "-C", prefix)).name for prefix in ("#X", "")]
    assert names == ["x", "STDIN"]


def test_z_prints_no_id(shared):
    assert shared.ok("qsub", "-z", "-h", "-N", "quiet") == ""
    assert shared.ok("qselect", "-N", "quiet", "-s", "H")


def test_a_job_waits_for_its_start_time(shared):
    start = int(time.time()) + 3
    job = shared.qsub(
        "true", "-a", time.strftime("%Y%m%d%H%M.%S", time.gmtime(start + 3600)), env={"TZ": "CET-1"}
    )
    later = shared.qsub("true", "-a", "209901010000")
    assert shared.wait_until_finished(job).started_at >= start
    assert shared.attributes(later)["job_state"] == "W"


def test_each_task_of_an_array_runs_once_with_its_index(shared):
    array = shared.qsub("echo $PBS_ARRAYID $PBS_JOBID $PBS_JOBNAME", "-N", "a", "-t", "1,10-14:2")
    assert array == f"{number(array)}[].{shared.name}"
    assert shared.wait_until_finished(array).exit_status == 0
    outputs = {path.name: path.read_text() for path in shared.work.glob("a.o*")}
    assert outputs == {
        f"a.o{number(array)}-{index}": f"{index} {task(array, index)} a-{index}\n"
        for index in (1, 10, 12, 14)
    }


def test_all_conditions_hold_however_they_are_given(shared):
    plain, other, array = (
        shared.qsub("true", "-h"),
        shared.qsub("true", "-h"),
        shared.qsub("true", "-h", "-t", "1-2"),
    )
    waiting_array = shared.qsub("true", "-t", "1-2", "-W", f"depend=afterok:{plain}")
    script = f"#PBS -W depend=afterany:{other}\n"
    waiter = shared.qsub(
        script, "-W", f"depend=afterok:{plain}", "-W", f"umask=022,depend=afterokarray:{array}"
    )
    for job in (plain, array, other):
        assert shared.state(waiter) is State.HELD
        shared.ok("qrls", job)
        shared.wait_until_finished(job)
    assert [job.exit_status for job in shared.client.wait_all([waiting_array, waiter])] == [0, 0]


def test_a_finished_job_can_be_depended_on_after_a_restart_and_once_unlisted(cluster):
    good, bad = cluster.qsub("exit 0"), cluster.qsub("exit 1")
    cluster.client.wait_all([good, bad])

    def check():
        for depend in (f"afterok:{good}", f"afterany:{bad}"):
            assert cluster.output(cluster.qsub("echo ran", "-W", f"depend={depend}")) == "ran\n"
        assert "exit status 1" in cluster.refused("qsub", "-W", f"depend=afterok:{bad}", status=208)
        assert "no job 999999" in cluster.refused("qsub", "-W", "depend=afterok:999999", status=208)

    check()
    with cluster.crashed("server"):
        pass
    check()
    cluster.qmgr("set server keep_completed = 0")
    assert cluster.ok("qstat") == ""
    check()
    assert cluster.attributes(bad)["exit_status"] == "1"


@pytest.mark.parametrize(
    ("arguments", "script", "status", "words"),
    [
        (
            ["-q", "nope"],
            "",
            172,
            "qsub: submit error (Unknown queue MSG=no queue is called 'nope'",
        ),
        (["-l", "foo=1"], "", 189, "qsub: submit error (Unknown resource type "),
        (
            ["-l", "nodes=1:ppn=5"],
            "",
            190,
            "Job exceeds queue resource limits MSG=cannot locate feasible nodes",
        ),
        (["-l", "mem=1pb"], "", 190, "memory"),
        (["-l", "nodes=1:fast"], "", 190, "fast"),
        (["-l", "nodes=1,ncpus=1"], "", 4, "not for both"),
        (["-l", "mem=4"], "", 2, "did you mean 4gb"),
        (["-t", "5-1"], "", 235, "Bad Job Array Request"),
        (["-p", "2000"], "", 2, "from -1024 to 1023"),
        (["-N", "two words"], "", 2, "illegal -N value"),
        (["-u", "someone"], "", 177, "Bad UID for job execution"),
        (["-a", "999912312359"], "", 2, "not a time"),
        (["-o", "/dev/stdout"], "", 2, "gridmill run"),
        ([], "#PBS \udc96N x\n", 2, "EN DASH"),
        (["-X"], "", 2, "not supported"),
        (["-Y"], "", 2, "usage: qsub"),
        (["-N"], "", 2, "-N needs a value"),
        (["a", "b"], "", 2, "with -F"),
        (["missing.pbs"], "", 1, "qsub: missing.pbs: No such file or directory"),
        (["."], "", 1, "Is a directory"),
        ([], "\n#PBS \u2013N x\n", 2, "line 2: '\u2013N' starts with '\u2013' (U+2013 EN DASH)"),
        ([], "#PBS -l walltime=soon\n", 2, "line 1: illegal -l value: walltime: 'soon'"),
    ],
)
def test_a_mistake_is_refused_with_torques_status_and_its_cause(
    shared, arguments, script, status, words
):
    before = shared.listed_ids()
    assert words in shared.refused("qsub", *arguments, stdin=script, status=status)
    assert shared.listed_ids() <= before


@pytest.mark.parametrize("text", ["NACCESSPOLICY:SINGLEJOB", '"FLAGS:A;naccesspolicy:singlejob"'])
def test_mauis_way_to_ask_for_whole_nodes_is_honoured(shared, text):
    job = shared.qsub(f"#PBS -W x={text}\ntrue", "-h")
    assert shared.client.job(job).resources["naccesspolicy"] == "singlejob"


def test_an_option_without_effect_says_so(shared):
    result = shared.run("qsub", "-c", "enabled", "-l", "opsys=linux", "-m", "n", "-W", "x=FLAGS:A")
    assert result.returncode == 0
    assert [line.endswith("has no effect") for line in result.stderr.splitlines()] == [True] * 3
