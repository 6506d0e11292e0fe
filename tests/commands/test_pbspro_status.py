"""PBS Pro's `qstat`, `pbsnodes` and the commands that act on jobs."""

import json

import pytest

from gridmill.model.settings import DIALECTS
from harness.cluster import number, task

PRO = {"GRIDMILL_DIALECT": "pbspro"}


def strict(text):
    def unique(pairs):
        assert len(pairs) == len(dict(pairs)), pairs
        return dict(pairs)

    return json.loads(text, object_pairs_hook=unique, parse_constant=pytest.fail)


def described(cluster, *words, **options):
    return strict(cluster.ok("qstat", "-f", "-F", "json", *words, **options))["Jobs"]


def states(cluster, *words):
    rows = cluster.ok("qstat", "-w", *words, env=PRO).splitlines()[2:]
    return [(row.split(".")[0], row.split()[4]) for row in rows]


def test_json_has_numbers_as_numbers_and_users_values_as_strings(shared):
    values = {"ID": "007", "F": ".5", "H": "nan", "Q": 'a"b\\\n,é', "RAW": "\udcff"}
    request = "select=1:ncpus=2:mem=477MB"
    job = shared.qsub("true", "-h", "-N", "12", "-l", request, "-v", ",".join(values), env=values)
    [found] = described(shared, job, number(job)).values()
    assert found["Variable_List"].items() >= (values | {"RAW": "\\xff"}).items()
    assert (found["Job_Name"], found["job_state"], found["Priority"]) == ("12", "H", 0)
    assert found["Resource_List"] == {
        "mem": "477mb",
        "ncpus": 2,
        "nodect": 1,
        "place": "free",
        "select": "1:ncpus=2:mem=477MB",
    }


@pytest.mark.parametrize("setting", ["torque", "sge", "pbspro"])
def test_json_is_pbs_pros_whatever_the_setting(shared, setting):
    job = shared.qsub("exit 3")
    shared.wait_until_finished(job)
    found = described(shared, "-x", job, env={"GRIDMILL_DIALECT": setting})[job]
    assert (found["job_state"], found["Exit_status"]) == ("F", 3)


def test_json_is_whole_with_no_jobs_and_with_some_unknown(shared):
    assert described(shared) == {}
    jobs = [shared.qsub("true", "-h") for _ in range(2)]
    result = shared.run("qstat", "-fxFjson", jobs[0], "999999", jobs[1])
    assert list(strict(result.stdout)["Jobs"]) == jobs
    assert result.stderr == f"qstat: Unknown Job Id 999999.{shared.name}\n"
    assert result.returncode == 153


def test_finished_job_is_shown_only_on_request(shared):
    job = shared.qsub()
    shared.wait_until_finished(job)
    assert shared.refused("qstat", "-f", job, env=PRO, status=35) == (
        f"qstat: {job} Job has finished, use -x or -H to obtain historical job information\n"
    )
    assert shared.ok("qstat", env=PRO) == ""
    assert (number(job), "F") in states(shared, "-x")
    assert shared.ok("qstat", "-H", job).splitlines()[-1].split()[-2] == "F"
    assert "    Exit_status = 0\n" in shared.ok("qstat", "-fx", job, env=PRO)


def test_exit_status_tells_walltime_from_deletion(shared):
    late, deleted = shared.qsub("sleep 600", "-l", "walltime=1"), shared.qsub("sleep 600")
    shared.wait_until_running(deleted)
    shared.ok("qdel", deleted, env=PRO)
    shared.client.wait_all([late, deleted], timeout=60)
    found = described(shared, "-x", late, deleted)
    assert [each["Exit_status"] for each in found.values()] == [-29, 265]


def test_array_that_has_begun_is_listed_before_its_subjobs(shared):
    script = f"[ $PBS_ARRAYID = 1 ] || {shared.gate().wait_command}"
    plain, array = shared.qsub("true", "-h"), shared.qsub(script, "-t", "1-3%1")
    shared.wait_until_running(task(array, 2))
    whole = [(f"{number(array)}[]", "B")]
    subjobs = [(f"{number(array)}[{index}]", state) for index, state in enumerate("XRQ", 1)]
    assert states(shared, "-t") == [(number(plain), "H"), *whole, *subjobs]
    assert (states(shared, "-J"), states(shared, "-Jt")) == (whole, subjobs)
    assert states(shared, task(array, 1)) == subjobs[:1]
    counts = described(shared, array)[array]["array_state_count"]
    assert counts == "Queued:1 Running:1 Exiting:0 Expired:1"


def test_tables_have_pbs_pros_columns(shared):
    job = shared.qsub("true", "-h", "-N", "a-name-that-is-too-long", "-l", "mem=2gb,walltime=600")
    title, rule, row = shared.ok("qstat", job, env=PRO).splitlines()
    assert title == "Job id            Name             User              Time Use S Queue"
    assert rule == "----------------  ---------------- ----------------  -------- - -----"
    assert (row[18:34], row[60:69]) == ("a-name-that-is-*", "0 H batch")
    *_, title, _, row = shared.ok("qstat", "-a", job, env=PRO).splitlines()
    assert (
        title == "Job ID          Username Queue    Jobname    SessID NDS TSK Memory Time  S Time"
    )
    assert row[25:] == "batch    a-name-th*    --    1   1    2gb 00:10 H   -- "


def test_server_can_be_found_and_then_named_as_nextflow_does(shared):
    job = shared.qsub(shared.gate().wait_command, "-l", "select=1:ncpus=2")
    shared.wait_until_running(job)
    server = shared.ok("qstat", "-B", "-f", env=PRO).splitlines()[0].removeprefix("Server: ")
    text = shared.ok("qstat", "-f", f"@{server}", env=PRO)
    assert text.startswith(f"Job Id: {job}\n")
    assert f"    exec_host = {shared.name}/0*2\n" in text
    assert strict(shared.ok("qstat", "-Bf", "-F", "json"))["Server"][server]["total_jobs"] >= 1
    assert "batch" in strict(shared.ok("qstat", "-Qf", "-F", "json"))["Queue"]
    assert "|job_state=R|" in shared.ok("qstat", "-f", "-F", "dsv", job)


def test_json_keeps_another_users_variables_and_paths_from_view(site, users):
    job = site.qsub("true", "-h", "-v", "TOKEN=secret", "-o", "secret.txt", user=users.ana)
    assert "secret" in str(described(site, job, user=users.ana))
    assert "secret" not in site.run("qstat", "-f", "-F", "json", user=users.ben).stdout


def test_pbsnodes_shows_what_is_free_as_json_and_as_a_table(shared):
    job = shared.qsub(shared.gate().wait_command, "-l", "select=3")
    shared.wait_until_running(job)
    node = strict(shared.ok("pbsnodes", "-a", "-F", "json"))["nodes"][shared.name]
    assert (node["jobs"], node["resources_assigned"]["ncpus"]) == ([job], 3)
    summary = strict(shared.ok("pbsnodes", "-aSj", "-F", "json"))["nodes"][shared.name]
    assert (summary["ncpus f/t"], summary["Running Jobs"]) == ("1/4", 1)
    assert shared.ok("pbsnodes", "-aSj").split()[-4:] == ["1/4", "0/0", "0/0", job]
    assert shared.ok("pbsnodes", "-aS").split()[-4:] == ["4", "0", "0", "--"]
    assert "     resources_available.ncpus = 4\n" in shared.ok("pbsnodes", "-av")


def test_version_says_pbs_pro_only_in_that_dialect(shared):
    assert shared.ok("pbsnodes", "--version", env=PRO).startswith("pbs_version = PBSPro")
    assert "PBSPro" not in shared.ok("pbsnodes", "--version")


def test_help_and_version_are_in_the_sites_dialect_unless_the_variable_says_otherwise(shared):
    questions = [("pbsnodes", "--version"), ("qsub", "--help"), ("qstat", "--help")]

    def answers(**given):
        return [shared.ok(*question, **given) for question in questions]

    by_variable = {name: answers(env={"GRIDMILL_DIALECT": name}) for name in DIALECTS}
    assert len({each[1] for each in by_variable.values()}) == len(DIALECTS)
    for name, expected in by_variable.items():
        shared.qmgr(f"set server dialect = {name}")
        assert answers() == expected
        assert answers(env=PRO) == by_variable["pbspro"]


def test_commands_say_that_a_job_has_finished_or_is_unknown(shared):
    job = shared.qsub()
    shared.wait_until_finished(job)
    for name in ("qdel", "qhold", "qrls", "qsig"):
        assert shared.refused(name, job, env=PRO, status=35) == f"{name}: Job has finished {job}\n"
    assert "Unknown Job Id 999999" in shared.refused("qdel", "999999", env=PRO, status=153)
    shared.ok("qdel", "-x", job)


def test_forced_deletion_does_not_wait_for_the_kill_delay(shared):
    job = shared.qsub("trap '' TERM; echo deaf > $PBS_O_WORKDIR/ready; sleep 600", "-K", "500")
    shared.read_when_written("ready")
    shared.ok("qdel", "-W", "force", job)
    shared.wait_until_finished(job)


def test_qselect_leaves_out_history_and_knows_subjobs(shared):
    done, array = shared.qsub("true", "-N", "pick"), shared.qsub("true", "-hJ1-2", "-N", "pick")
    shared.wait_until_finished(done)

    def selected(*options):
        return shared.ok("qselect", "-N", "pick", *options, env=PRO).split()

    assert selected() == selected("-xJ") == selected("-l", "ncpus.eq.1") == [array]
    assert selected("-H") == selected("-x", "-s", "F") == [done]
    assert selected("-T") == [task(array, 1), task(array, 2)]


def test_a_range_of_subjobs_names_each_of_them(shared):
    array = shared.qsub("true", "-h", "-J", "1-6")
    shared.ok("qdel", task(array, "1-5:2"))

    shown = described(shared, task(array, "1-4"))
    assert [each["job_state"] for each in shown.values()] == list("XHXH")
    assert "over the limit" in shared.refused("qdel", task(array, "1-60000"))
