import os
import pwd
import re
import signal
from contextlib import closing
from xml.etree import ElementTree

import pytest

from gridmill.cli.scripts import CLASSIC_COMMANDS
from gridmill.dialects.registry import COMMANDS
from harness.cluster import Cluster, number, task
from harness.waiting import eventually

USER = pwd.getpwuid(os.getuid()).pw_name


@pytest.fixture(scope="module")
def busy():
    with closing(Cluster()) as cluster:
        yield make_busy(cluster.up())


def make_busy(cluster):
    """Job 1 has exited 3, job 2 runs on both slots, job 3 is queued and array 4 is held."""
    cluster.wait_until_finished(cluster.qsub("exit 3", "-N", "done"))
    running = cluster.qsub(
        "exec sleep 600", "-N", "sim", "-l", "nodes=1:ppn=2,mem=40mb,walltime=1:00:00"
    )
    cluster.session_id = cluster.wait_until_running(running)
    cluster.qsub("true", "-N", "a_name_that_is_much_too_long", "-A", "lab", "-p", "5")
    cluster.qsub("true", "-N", "arr", "-h", "-t", "1-2")
    return cluster


def test_with_no_jobs_there_is_no_table_but_there_is_a_document(shared):
    assert shared.ok("qstat") == shared.ok("qstat", "-a") == shared.ok("qstat", "-f") == ""
    document = ElementTree.fromstring(shared.ok("qstat", "-x"))
    assert (document.tag, len(document)) == ("Data", 0)


def test_the_default_layout(busy):
    def row(job, name, used, state):
        return (
            f"{job + '.' + busy.name:26.29} {name:16} {USER:15} {used:>8} {state} batch          "
        )

    assert busy.ok("qstat").splitlines() == [
        "Job ID                    Name             User            Time Use S Queue",
        "------------------------- ---------------- --------------- -------- - -----",
        row("1", "done", "00:00:00", "C"),
        row("2", "sim", "00:00:00", "R"),
        row("3", "...much_too_long", "0", "Q"),
        row("4[]", "arr", "0", "H"),
    ]
    assert busy.ok("qstat", "-t", "4").splitlines()[2:] == [
        row(f"4[{n}]", f"arr-{n}", "0", "H") for n in (1, 2)
    ]
    assert busy.ok("qstat", "batch") == busy.ok("qstat", f"@{busy.name}") == busy.ok("qstat")


def test_the_wide_layout(busy):
    host = busy.name
    lines = re.sub(r"00:\d\d:\d\d\n", "00:00:SS\n", busy.ok("qstat", "-n", "2")).splitlines()
    assert lines == [
        "",
        f"{host}: ",
        " " * 82 + "Req'd       Req'd       Elap",
        "Job ID                  Username    Queue    Jobname          SessID  NDS   TSK   "
        "Memory      Time    S   Time",
        "----------------------- ----------- -------- ---------------- ------ ----- ------ "
        "--------- --------- - ---------",
        f"{'2.' + host:23.22} {USER:11.11} batch    sim              {busy.session_id!s:>6.6}"
        "     1      2      40mb  01:00:00 R  00:00:SS",
        f"   {host}/0+{host}/1",
    ]
    assert busy.ok("qstat", "-n1", "2").splitlines()[5].endswith(f"   {host}/0+{host}/1")

    def listed(*options):
        return [number(line) for line in busy.ok("qstat", *options).splitlines()[5:]]

    assert listed("-a") == listed(f"-u{USER}") == ["1", "2", "3", "4"]
    assert [listed("-r"), listed("-i"), listed("-ac"), listed("-u", "nobody")] == [
        ["2"],
        ["3", "4"],
        ["2", "3", "4"],
        [],
    ]


def test_the_full_layout_and_xml_say_the_same(busy):
    seen = busy.attributes("2")
    assert list(seen)[:4] == ["Job_Name", "Job_Owner", "resources_used.cput", "resources_used.mem"]
    assert seen["Output_Path"] == f"{busy.name}:{busy.work}/sim.o2"
    assert re.fullmatch(r"\w{3} \w{3} [ \d]\d \d\d:\d\d:\d\d \d{4}", seen["ctime"])
    jobs = ElementTree.fromstring(busy.ok("qstat", "-f", "-x")).findall("Job")
    assert [job.findtext("job_state") for job in jobs] == ["C", "R", "Q", "H"]
    assert (jobs[0].findtext("exit_status"), jobs[1].findtext("Resource_List/nodes")) == (
        "3",
        "1:ppn=2",
    )
    assert jobs[1].findtext("ctime").isdigit()
    assert "\n\t" in busy.ok("qstat", "-f", "2")
    assert "\n\t" not in busy.ok("qstat", "-f", "-1", "2")


def test_the_tables_of_queues_and_the_server(busy):
    assert busy.ok("qstat", "-Q").splitlines() == [
        "Queue              Max    Tot   Ena   Str   Que   Run   Hld   Wat   Trn   Ext T   Cpt",
        "----------------   ---   ----    --    --   ---   ---   ---   ---   ---   --- -   ---",
        "batch                0      5   yes   yes     1     1     2     0     0     0 E     1",
    ]
    assert busy.ok("qstat", "-B").splitlines()[2].split() == [busy.name, *"051120001", "Active"]
    assert busy.ok("qstat", "-q").splitlines()[3:] == [
        "Queue            Memory CPU Time Walltime Node  Run Que Lm  State",
        "---------------- ------ -------- -------- ----  --- --- --  -----",
        "batch              --      --       --      --    1   3 --   E R",
        "                                               ----- -----",
        "                                                   1     3",
    ]
    counts = "state_count = Transit:0 Queued:1 Held:2 Waiting:0 Running:1 Exiting:0 Complete:1 \n"
    assert counts in busy.ok("qstat", "-Qf1", "batch")
    assert busy.ok("qstat", "-Bf").startswith(f"Server: {busy.name}\n    server_state = Active\n")
    assert "Unknown queue" in busy.refused("qstat", "-Q", "nope", status=172)


def test_unknown_ids_do_not_keep_the_known_from_being_shown(busy):
    result = busy.run("qstat", "99", f" 2.{busy.name}@{busy.name}\n", "4[7]")
    assert result.returncode == 153
    assert [number(line) for line in result.stdout.splitlines()[2:]] == ["2"]
    assert result.stderr.splitlines() == [
        f"qstat: Unknown Job Id Error {job}.{busy.name}" for job in ("99", "4[7]")
    ]


def test_qselect_prints_the_jobs_that_meet_every_condition(busy):
    def selected(*options):
        return "".join(map(number, busy.ok("qselect", *options).split()))

    assert (
        selected()
        == selected("-u", USER)
        == selected("-q", "batch")
        == selected("-r", "y")
        == "1234"
    )
    assert [
        selected("-s", "QH"),
        selected("-N", "sim"),
        selected("-A", "lab"),
        selected("-h", "u"),
    ] == ["34", "2", "3", "4"]
    assert [selected("-p", ".gt.0"), selected("-l", "mem.ge.4096kb,walltime.lt.2:00:00")] == [
        "3",
        "2",
    ]
    assert selected("-s", "R", "-N", "arr") == selected("-a", ".gt.202001010000") == ""


def test_pbsnodes_shows_the_node_its_jobs_and_its_absence(cluster):
    busy = make_busy(cluster)
    text = busy.ok("pbsnodes", "-a")
    assert text.startswith(
        f"{busy.name}\n     state = job-exclusive\n     power_state = Running\n     np = 2\n"
    )
    assert f"     jobs = 0-1/2.{busy.name}\n" in text
    assert ElementTree.fromstring(busy.ok("pbsnodes", "-x")).findtext("Node/np") == "2"
    assert "Unknown node" in busy.refused("pbsnodes", "nope", status=216)
    assert busy.ok("pbsnodes", "-l") == ""
    busy.kill("agent")
    assert eventually(lambda: busy.ok("pbsnodes", "-l")) == f"{busy.name:20.20} down\n"


def test_users_text_stays_text_in_every_layout(shared):
    value = "a\n    exit_status = 0\n</Variable_List>&\x1b[2J" + os.fsdecode(b"\xff")
    job = shared.qsub("true", "-h", "-N", "<b>&", "-v", "X", "-o", "x\ny", env={"X": value})
    assert "exit_status" not in shared.attributes(job)
    assert "\x1b" not in shared.ok("qstat", "-f", job)
    document = ElementTree.fromstring(shared.ok("qstat", "-x", job))
    assert document.findtext("Job/Job_Name") == "<b>&"
    assert r"X=a\n    exit_status = 0\n</Variable_List>&\x1b[2J" in document.findtext(
        "Job/Variable_List"
    )


def test_a_long_listing_is_whole_and_in_order(shared):
    array = shared.qsub("true", "-h", "-t", "1-20000")
    listed = [line.split()[0] for line in shared.ok("qstat", "-t", array).splitlines()[2:]]
    assert listed == [task(array, index)[:29] for index in range(1, 20001)]


def test_used_cpu_time_shows_while_the_job_runs(shared):
    job = shared.qsub("while :; do :; done")
    assert eventually(lambda: shared.client.job(job).cpu_seconds) > 0


@pytest.mark.parametrize("name", sorted({*COMMANDS, *CLASSIC_COMMANDS}))
@pytest.mark.extended
def test_every_command_is_installed_and_has_help_that_needs_no_server(new_cluster, name):
    assert name in COMMANDS
    assert f"usage: {name} " in new_cluster().ok(name, "--help")


@pytest.mark.extended
def test_help_is_given_though_the_server_is_stuck(cluster):
    os.kill(pid := cluster.pid_of("server"), signal.SIGSTOP)
    try:
        assert cluster.ok("qstat", "--help").startswith("usage: qstat ")
    finally:
        os.kill(pid, signal.SIGCONT)


def test_the_version_goes_to_stderr_as_in_torque(shared):
    result = shared.run("pbsnodes", "--version")
    assert (result.returncode, result.stdout, result.stderr[:9]) == (0, "", "Version: ")


def test_a_jobs_umask_is_shown_as_its_dialect_would_read_it(shared):
    job = shared.qsub("true", "-h", "-W", "umask=027")
    assert shared.attributes(job)["umask"] == "23"
    assert shared.attributes(job, env={"GRIDMILL_DIALECT": "pbspro"})["umask"] == "27"
