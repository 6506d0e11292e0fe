"""Grid Engine's commands that show and control jobs."""

import re
from xml.etree import ElementTree

import pytest

from harness.cluster import number
from harness.waiting import eventually

SGE = {"env": {"GRIDMILL_DIALECT": "sge"}}


def submit(cluster, *options, script="true", **how):
    return number(cluster.qsub(script, "-terse", "-cwd", *options, **how))


def rows(cluster, *options, **how):
    """Return each row's id, state and tasks."""
    lines = cluster.ok("qstat", *options, **SGE, **how).splitlines()[2:]
    return [(line[:7].strip(), line[40:45].strip(), line[103:].strip()) for line in lines]


def records(cluster, *options, **how):
    blocks = re.findall("^={62}\n((?:[a-z].*\n)+)", cluster.ok("qacct", *options, **how), re.M)
    return [{line[:13].strip(): line[13:].strip() for line in b.splitlines()} for b in blocks]


def xml(cluster, *options, **how):
    return ElementTree.fromstring(cluster.ok("qstat", "-xml", *options, **how))


def test_with_no_jobs_qstat_prints_nothing_and_its_xml_has_both_lists(shared):
    assert shared.ok("qstat", **SGE) == ""
    assert [child.tag for child in xml(shared, "-ext", "-urg")] == ["queue_info", "job_info"]


def test_running_jobs_come_first_and_waiting_tasks_are_ranges(shared):
    held = submit(shared, "-h")
    array = submit(shared, "-t", "1-9", "-tc", "1", script=shared.gate().wait_command)
    shared.wait_until_running(f"{array}[1]")
    shared.ok("qhold", f"{array}.5")

    assert rows(shared) == [
        (array, "r", "1"),
        (held, "hqw", ""),
        (array, "qw", "2-4:1,6-9:1"),
        (array, "hqw", "5"),
    ]
    assert rows(shared, "-s", "rs") == [(array, "r", "1")]
    assert rows(shared, "-s", "hu") == [(held, "hqw", ""), (array, "hqw", "5")]
    assert len(rows(shared, "-g", "d")) == 10
    shared.ok("qrls", f"{array}.5")
    assert rows(shared, "-s", "p")[1:] == [(array, "qw", "2-9:1")]


def test_a_million_waiting_tasks_are_one_row_and_go_with_one_command(shared):
    array = submit(shared, "-h", "-t", "1-1000000")
    assert shared.ok("qdel", f"{array}.2-999999").endswith(f"tasks 2-999999:1 of job {array}\n")
    assert rows(shared) == [(array, "hqw", "1,1000000")]
    assert [each["taskid"] for each in records(shared, "-j", array, "-t", "7-8")] == ["7", "8"]


def test_an_option_that_only_one_dialect_has_chooses_it(shared):
    job = number(shared.qsub("true", "-h"))
    for options in (["-j", job], ["-s", "p"], ["-ext"], ["-g", "d"]):
        assert re.match("job-ID|=====", shared.ok("qstat", *options))
    assert shared.ok("qstat").startswith("Job ID")

    shared.qmgr("set server dialect = sge")
    assert shared.ok("qstat").startswith("job-ID")
    assert shared.ok("qstat", "-f", job).startswith("Job Id: ")
    assert shared.ok("qstat", "-Q").startswith("Queue")
    assert shared.ok("qdel", "-W", "0", job) == ""


def test_a_job_of_any_dialect_shows_its_requests_and_why_it_waits(shared):
    job = shared.qsub("true", "-h", "-l", "walltime=10:00,nodes=1:ppn=2,pvmem=1gb")
    text = shared.ok("qstat", "-j", job)
    assert "hard resource_list:         h_rt=600,h_vmem=1G\n" in text
    assert "scheduling info:            it has a hold (user)\n" in text
    assert f"hold (user)\n\t{number(job)}\n" in shared.ok("qstat", "-j")
    (row,) = xml(shared, "-r").iter("job_list")
    assert (row.findtext("slots"), row.findtext("hard_request[@name='h_rt']")) == ("2", "600")


def test_users_text_stays_text_in_xml_and_tables(shared):
    name, value = "a<b>&c", "</x>\n\x1b[2J"
    job = submit(shared, "-h", "-N", name, "-v", f"V={value}")
    assert xml(shared, "-r").findtext(".//full_job_name") == name
    assert "</x>\\n\\x1b[2J" in [each.text for each in xml(shared, "-j", job).iter("VA_value")]
    assert "V=</x>\\n\\x1b[2J\n" in shared.ok("qstat", "-j", job)


def test_a_job_is_in_qacct_by_the_time_it_has_left_qstat(shared):
    job = submit(shared, script="exit 3")
    eventually(lambda: shared.run("qstat", "-j", job).returncode)

    (record,) = records(shared, "-j", job)
    assert (record["failed"], record["exit_status"], record["taskid"]) == ("0", "3", "undefined")
    assert shared.refused("qstat", "-j", job) == f"Following jobs do not exist: \n{job}\n"
    assert xml(shared, "-j", job).tag == "unknown_jobs"


def test_qacct_tells_every_unhappy_end_from_success(shared):
    killed = submit(shared, script="kill -9 $$")
    late = submit(shared, "-l", "h_rt=1", script="sleep 60")
    unstarted = submit(shared, "-h")
    assert "not found" in shared.refused("qacct", "-j", unstarted, status=1)
    shared.ok("qdel", unstarted)
    shared.client.wait_all([killed, late], timeout=60)

    ends = [records(shared, "-j", job)[0] for job in (killed, late, unstarted)]
    assert [end["failed"].split()[0] for end in ends] == ["100", "37", "100"]
    assert [end["exit_status"].split()[0] for end in ends] == ["137"] * 3


def test_qacct_selects_and_adds_up_the_stored_history(cluster):
    cluster.qmgr("set server keep_completed = 0")
    cluster.client.submit_many(["true"] * 2100, hold=True, name="many")
    cluster.ok("qdel", "all")
    cluster.wait_until_finished(submit(cluster, "-t", "1-3", "-N", "few", "-A", "x"))

    assert len({each["jobnumber"] for each in records(cluster, "-j", "m*")}) == 2100
    assert [each["taskid"] for each in records(cluster, "-j", "few", "-t", "2")] == ["2"]
    assert len(records(cluster, "-j", "-A", "x", "-q", "batch", "-d", "1")) == 3
    assert records(cluster, "-j", "-b", "203701010000") == []
    assert records(cluster, "-j", "-e", "200001010000") == []
    assert [row.split()[0] for row in cluster.ok("qacct", "-A").splitlines()[2:]] == ["sge", "x"]
    assert cluster.ok("qacct").startswith("Total System Usage\n")


def test_qdel_takes_names_patterns_and_the_ids_of_any_qsub(shared):
    jobs = [submit(shared, "-h", "-N", name) for name in ("sim1", "sim2", "other", "kept")]
    array = shared.qsub("true", "-h", "-t", "0-2")

    result = shared.run("qdel", "sim*,other", array.replace("[]", "[0]"), "999999", **SGE)

    assert result.returncode == 1
    assert result.stdout.count("has deleted job") == 4
    assert result.stdout.endswith('denied: job "999999" does not exist\n')
    assert rows(shared) == [(jobs[3], "hqw", ""), (number(array), "hqw", "1,2")]


def test_qmod_lets_a_job_in_error_be_tried_again_and_reruns_one_that_runs(shared):
    gate = shared.gate()
    script = f"[ -e tried ] || {{ touch tried; exit 100; }}; {gate.wait_command}"
    job = submit(shared, "-r", "y", script=script)
    eventually(lambda: rows(shared) == [(job, "Eqw", "")])
    assert "error reason          1:" in shared.ok("qstat", "-j", job)

    assert f"cleared error state of job {job}" in shared.ok("qmod", "-cj", job)
    shared.wait_until_running(job)
    assert shared.ok("qmod", "-rj", job).startswith("Pushed rescheduling")
    eventually(lambda: shared.attributes(job).get("start_count") == "3")
    assert rows(shared) == [(job, "Rr", "")]


def test_a_disabled_queue_or_host_accepts_jobs_and_starts_none(cluster):
    cluster.qmgr("create queue long queue_type=execution,enabled=true,started=true")
    cluster.ok("qmod", "-d", "batch")
    job = submit(cluster)
    cluster.wait_until_finished(submit(cluster, "-q", "long"))
    assert rows(cluster) == [(job, "qw", "")]
    assert rows(cluster, "-q", "l*") == []
    states = {
        q.findtext("name"): q.findtext("state") for q in xml(cluster, "-f").iter("Queue-List")
    }
    assert states == {f"batch@{cluster.name}": "d", f"long@{cluster.name}": None}

    cluster.ok("qmod", "-d", f"*@{cluster.name}")
    assert "offline" in cluster.ok("pbsnodes", "-l")
    assert "by itself" in cluster.refused("qmod", "-e", "batch")
    cluster.ok("qmod", "-e", "*")
    assert cluster.wait_until_finished(job).exit_status == 0


def test_qhost_shows_slots_and_jobs_and_no_load(shared):
    job = submit(shared, "-pe", "smp", "2", script=shared.gate().wait_command)
    shared.wait_until_running(job)

    assert shared.ok("qhost").splitlines()[3].split()[2:7] == ["4", "-", "-", "-", "-"]
    host = ElementTree.fromstring(shared.ok("qhost", "-xml", "-q", "-j", "-h", shared.name))[1]
    assert host.findtext("queue/queuevalue[@name='slots_used']") == "2"
    assert [each.get("name") for each in host.iter("job")] == [job, job]
    assert shared.ok("qstat", "-g", "c").splitlines()[2].split()[2:6] == ["2", "0", "2", "4"]


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("qstat -s x", "'x'"),
        ("qstat -g z", "'z'"),
        ("qstat -q nowhere", "'nowhere'"),
        ("qstat 41", "-j"),
        ("qstat -qs d", "not supported"),
        ("qdel", "at least one job"),
        ("qdel ,", "at least one job"),
        ("qdel 41.5-1", "'5-1'"),
        ("qdel 41.x", "'41.x'"),
        ("qdel 41 42 -t 1", "one job"),
        ("qhold -h x 41", "'x'"),
        ("qacct -b soon", "'soon'"),
        ("qacct -t 1", "-j"),
        ("qhost -h nowhere", "'nowhere'"),
        ("qmod -sq batch", "not supported"),
    ],
)
def test_bad_input_is_named(shared, line, named):
    assert named in shared.refused(*line.split(), status=1, **SGE)


def test_others_see_a_job_but_not_what_is_private_and_cannot_touch_it(site, users):
    ana, ben = {"user": users.ana}, {"user": users.ben}
    done = submit(site, **ana)
    job = submit(site, "-h", "-N", "mine", "-v", "KEY=secret", "-o", "secret", **ana)
    site.wait_until_finished(done)

    assert rows(site, **ben) == []
    assert rows(site, "-u", "*", **ben) == [(job, "hqw", "")]
    for options in ([], ["-xml"]):
        assert "secret" in site.ok("qstat", "-j", job, *options, **ana)
        assert "secret" not in site.ok("qstat", "-j", job, *options, **ben)
    for line in (f"qdel {job}", "qdel mine", "qdel -u *", f"qrls {job}", "qmod -d batch"):
        assert site.run(*line.split(), **SGE, **ben).returncode
    assert site.run("qhold", "-h", "o", job, **SGE, **ana).returncode == 10
    assert rows(site, **ana) == [(job, "hqw", "")]

    site.qmgr("set server query_other_jobs = false")
    assert rows(site, "-u", "*", **ben) == []
    assert records(site, "-j", **ben) == []
    assert "not found" in site.refused("qacct", "-j", done, **ben)
    assert "do not exist" in site.refused("qstat", "-j", job, **ben)
    for command in (["qdel"], ["qhold"], ["qmod", "-cj"]):
        hidden, absent = (site.run(*command, each, **SGE, **ben) for each in (job, "999999"))
        assert hidden.stdout == absent.stdout.replace("999999", job)
        assert hidden.returncode == absent.returncode
