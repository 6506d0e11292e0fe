"""What carries over when a queue's jobs run on Slurm."""

import os
import re
import shutil
import signal
import time
from contextlib import ExitStack
from pathlib import Path

from gridmill.model.attempt import Submitter, Verdict
from harness.attempts import Sender
from harness.cluster import number, task
from harness.waiting import eventually


def test_job_runs_in_slurm_as_its_owner_with_its_variables_output_status_and_usage(site, ana):
    odd = "a 'b' \"$c\" `d` %j\n\udcff"
    script = """#!/bin/bash
        id -un; echo "$SLURM_JOB_PARTITION $PBS_QUEUE $PBS_NP $HOME $PWD $(umask)"
        cat "$PBS_NODEFILE"; printf '%s|' "$ODD" "$command" "$1" "$SBATCH_PARTITION"
        printenv not.a-name; touch "$TMPDIR/x"; echo "$TMPDIR" >&2
        while (($(cut -d' ' -f14 /proc/$$/stat) < 5)); do for i in {1..5000}; do :; done; done
        exit 137"""
    variables = {"ODD": odd, "command": "mine", "SBATCH_PARTITION": "no", "not.a-name": "kept"}
    variables["PERL5OPT"] = "-Mnone"
    options = ("-V", "-l", "nodes=1:ppn=2,mem=100mb", "-o", "new/%j $(x).out", "-F", "'one arg'")
    job = ana.qsub(script, *options, env=variables, umask=0o027)
    home = ana.user.home
    assert site.output(job) == (
        f"{ana.user.name}\nbatch far 2 {home} {home} 0027\nlocalhost\nlocalhost\n"
        f"{odd}|mine|one arg|no|kept\n"
    )
    assert (site.work / "new" / "%j $(x).out").stat().st_uid == ana.user.uid
    assert not os.path.exists(site.output(job, 1).strip())
    record = site.wait_until_finished(job)
    assert (record.exit_status, record.run_count, record.hosts) == (137, 1, ("localhost",))
    assert record.cpu_seconds >= 0.05
    eventually(lambda: not ana.bundles())


def test_arrays_of_every_dialect_get_their_own_indices_and_files(site, ana):
    torque = ana.qsub(
        "echo $PBS_ARRAYID$SLURM_ARRAY_TASK_ID; exit $((PBS_ARRAYID % 2))", "-t", "4,5,70000"
    )
    pro = ana.qsub("echo $PBS_ARRAY_INDEX $NCPUS", "-J", "1-2", "-l", "select=1:ncpus=2")
    options = ("-terse", "-cwd", "-t", "2-4:2", "-o", "$JOB_NAME.$TASK_ID@$HOSTNAME", "-N", "sge")
    sge = ana.qsub("echo $SGE_TASK_ID $SGE_STDOUT_PATH", *options)
    assert [site.output(task(torque, index)) for index in (4, 5, 70000)] == [
        "4\n",
        "5\n",
        "70000\n",
    ]
    assert site.wait_until_finished(torque).exit_status == 1
    assert site.output(task(pro, 2)) == "2 2\n"
    site.wait_until_finished(f"{number(sge)}[]")
    path = site.work / "sge.4@localhost"
    assert path.read_text() == f"4 {path}\n"


def test_job_on_several_nodes_has_them_in_its_node_file(site, ana, pair):
    shown = "scontrol show job $SLURM_JOB_ID | grep -oE '(TimeLimit|MinMemoryNode| Features)=[^ ]*'"
    nodes = ana.qsub("echo $PBS_NUM_NODES $(cat $PBS_NODEFILE)", "-l", "nodes=2:ppn=2", queue=pair)
    chunks = ana.qsub("echo $(cat $PBS_NODEFILE)", "-l", "select=2:ncpus=2:mpiprocs=1", queue=pair)
    loose = ana.qsub(
        "echo $NHOSTS $NSLOTS; cat $PE_HOSTFILE", "-terse", "-cwd", "-pe", "mpi", "4", queue=pair
    )
    fast = ana.qsub(shown, "-l", "nodes=1:fast,mem=200mb,walltime=90", queue=pair)
    assert site.output(nodes) == "2 n1 n1 n2 n2\n"
    assert site.attributes(nodes)["exec_host"] == "n1/0+n1/1+n2/0+n2/1"
    assert site.output(chunks) == "n1 n2\n"
    assert site.output(loose) == "2 4\nn1 2 pair@n1 UNDEFINED\nn2 2 pair@n2 UNDEFINED\n"
    assert site.output(fast).split() == [
        "TimeLimit=00:02:00",
        "MinMemoryNode=200M",
        "Features=fast",
    ]


def test_each_chunk_has_its_own_mpiprocs_in_the_node_file(site, ana, pair):
    expected = {
        (pair, "1:ncpus=2:mpiprocs=1+1:ncpus=2:mpiprocs=2", "scatter"): "n1 n2 n2",
        (pair, "1:mpiprocs=0+3:mpiprocs=2", "free"): "n1 n1 n2 n2 n2 n2",
        ("far", "1:mpiprocs=0+2:mpiprocs=2", "free"): "localhost " * 4,
        ("far", "1:mpiprocs=1+2:mpiprocs=2", "pack"): "localhost " * 5,
    }
    jobs = [
        ana.qsub("cat $PBS_NODEFILE", "-l", f"select={select}", "-l", f"place={place}", queue=queue)
        for queue, select, place in expected
    ]
    assert [site.output(job).split() for job in jobs] == list(map(str.split, expected.values()))


def test_long_node_file_is_not_written_out_for_each_task_that_waits(site, slurm, ana):
    slurm.set_partition("DOWN")
    array = ana.qsub("uniq -c $PBS_NODEFILE", "-J", "1-2", "-l", "select=1:mpiprocs=10000")
    eventually(slurm.jobs)
    assert (ana.bundles()[0] / "1").stat().st_size < 10_000
    slurm.set_partition("UP")
    assert site.output(task(array, 2)).split() == ["10000", "localhost"]


def test_job_is_killed_at_its_walltime_and_a_signal_is_told_from_a_status(site, ana):
    late = ana.qsub(
        "trap '' TERM; x=$(head -c 20M /dev/zero | tr '\\0' x); sleep 60; :", "-l", "walltime=2"
    )
    killed = ana.qsub("sleep 1.5; kill -KILL $$")  # By then its memory has been noted.
    mimic = ana.qsub(f"exit {128 + signal.SIGINT}")
    assert site.wait_until_finished(killed).exit_status == 256 + signal.SIGKILL
    assert site.wait_until_finished(mimic).exit_status == 128 + signal.SIGINT
    assert "job killed: walltime 3 exceeded limit 2" in site.output(late, 1)
    assert site.wait_until_finished(late).exit_status == -11
    assert site.wait_until_finished(late).peak_memory_bytes > 0


def test_times_of_a_chain_of_jobs_are_in_order_and_hold_their_walltimes(site, ana):
    jobs = [ana.qsub("sleep 0.7", "-h")]
    for _ in range(4):
        jobs.append(ana.qsub("sleep 0.7", "-W", f"depend=afterok:{jobs[-1]}"))
    times = [time.time()]
    site.ok("qrls", jobs[0])
    for record in map(site.wait_until_finished, jobs):
        assert record.ended_at - record.started_at > 0.68
        times += [record.started_at, record.ended_at]
    times.append(time.time())
    assert times == sorted(times)


def test_limits_on_processes_and_cpu_time_hold(site, ana):
    limited = ana.qsub("#!/bin/bash\nulimit -f; ulimit -Hf; ulimit -t", "-l", "file=8kb,pcput=50")
    busy = ana.qsub("(while :; do :; done) & (while :; do :; done)", "-l", "cput=1")
    assert site.output(limited).split() == ["8", "8", "50"]
    assert re.search(r"job killed: cput \d+ exceeded limit 1\n", site.output(busy, 1))


def test_script_has_a_login_shell_of_either_family_and_only_its_own_descriptors(site, ana):
    (site.work / "input").write_text("read\n")
    (site.work / "input").chmod(0o644)
    script = "#!/bin/sh\ncat; grep -E 'SigIgn|SigBlk' /proc/self/status; exec ls /proc/self/fd"
    site.qmgr("set server login_shell = true")
    for shell in ("/bin/bash", "/bin/tcsh"):
        job = ana.qsub(script, "-terse", "-cwd", "-S", shell, "-i", "input")
        *_, word, _, blocked, _, ignored, a, b, c, listed = site.output(job).split()
        assert (word, a, b, c, listed) == ("read", "0", "1", "2", "3")
        assert (int(blocked, 16), int(ignored, 16) & 0xFFFF) == (0, 0)  # tcsh ignores higher ones.


def test_job_that_cannot_start_says_why(site, ana):
    no_output = ana.qsub("true", "-o", "/proc/none")
    no_program = ana.qsub("#!/no/such/shell\ntrue")
    assert site.wait_until_finished(no_output).exit_status == -9
    assert "cannot write /proc/none: No such file" in site.wait_until_finished(no_output).comment
    assert site.wait_until_finished(no_program).exit_status == -8
    assert "cannot run /no/such/shell: No such file" in site.output(no_program, 1)


def test_files_are_staged_in_and_out(site, ana):
    (site.work / "in put").write_text("text")
    (site.work / "in put").chmod(0o644)
    staging = (
        f"stagein=$TMPDIR/in@{site.name}:{site.work}/in put",
        f"stageout=$TMPDIR/*.out@{site.name}:{site.work}/results",
    )
    job = ana.qsub("cd $TMPDIR; tee a.out b.out <in", "-W", staging[0], "-W", staging[1])
    assert site.output(job) == "text"
    assert [path.read_text() for path in (site.work / "results").iterdir()] == ["text"] * 2


def test_what_cannot_be_staged_is_said_and_what_is_left_is_kept(site, ana):
    lacking = ana.qsub("true", "-W", f"stagein=$TMPDIR/in@{site.name}:{site.work}/none")
    stuck = ana.qsub(
        "echo $TMPDIR; echo kept >$TMPDIR/a", "-W", f"stageout=$TMPDIR/a@{site.name}:/proc/no/a"
    )
    assert re.search("stage in .*/in: No such file", site.wait_until_finished(lacking).comment)
    assert re.search("stage out .*/a: No such file", site.wait_until_finished(stuck).comment)
    scratch = Path(site.output(stuck).strip())
    assert (scratch / "a").read_text() == "kept\n"
    shutil.rmtree(scratch)


def test_jdl_job_has_its_sandboxes(site, ana):
    sender, large = Sender(site.home), "0123456789" * 500_000
    ending, outputs = sender.run(
        "id -un; echo $SLURM_JOB_PARTITION; cp large a.dat; ln -s /etc/passwd b.dat; exit 7",
        by=Submitter(ana.user.uid, ana.user.name),
        queue="far",
        inputs=[sender.file("large", large)],
        outputs=("out", "*.dat"),
    )
    assert (ending.verdict, ending.exit_code) == (Verdict.DONE, 7)
    assert outputs == {"out": f"{ana.user.name}\nbatch\n", "a.dat": large}
    eventually(lambda: not ana.bundles())


def test_server_without_privileges_hands_jobs_over_through_its_node(slurm, users, new_cluster):
    server = new_cluster(commands=users.commands, owner=users.cyd)
    node = new_cluster(commands=users.commands)
    with ExitStack() as stack:
        for cluster, arguments, options in (
            (server, ["server", "--all-users"], {"env": {"SLURM_CONF": str(slurm.configuration)}}),
            (node, ["node", "--server-home", server.home.path], {"prefix": slurm.in_its_network}),
        ):
            daemon = stack.enter_context(cluster.popen("gridmill", *arguments, **options))
            stack.callback(daemon.terminate)
        eventually(lambda: "free" in node.run("gridmill", "status").stdout)
        node.qmgr("set queue batch engine = slurm")
        job = node.qsub("echo $(id -un) $SLURM_JOB_PARTITION", user=users.ben)
        assert node.output(job).endswith(f"{users.ben.name} batch\n")
