"""The accounting log, tracejob, usage, retention and mail."""

import csv
import json
import re
import sqlite3
import time
from contextlib import closing

import pytest

from gridmill import RefusedError
from harness.cluster import task
from harness.waiting import eventually

APEL_NEEDS = {"user", "group", "start", "end", "exec_host"} | {
    f"resources_used.{name}" for name in ("walltime", "cput", "mem", "vmem")
}


def test_the_accounting_log_meets_apels_rules_whatever_a_job_is_called(cluster):
    gate = cluster.gate()
    odd = cluster.qsub("exit 3", "-N", "a;b=c", "-A", "x y;z", "-l", "nodes=1:ppn=2,other=p;q")
    cluster.wait_until_finished(odd)
    doomed = cluster.qsub(
        "true", "-h", "-W", f"depend=afterok:{(deleted := cluster.qsub('true', '-h'))}"
    )
    cluster.ok("qdel", deleted)
    array = cluster.qsub(gate.wait_command, "-t", "1")
    cluster.wait_until_running(task(array, 1))
    cluster.ok("qrerun", array)
    eventually(lambda: cluster.client.job(task(array, 1)).run_count == 2)
    gate.open()
    cluster.wait_until_finished(array)

    kinds, ends = {}, {}
    for stamp, kind, job, message in cluster.accounting():
        time.strptime(stamp, "%m/%d/%Y %H:%M:%S")
        kinds[job] = kinds.get(job, "") + kind
        if kind == "E":
            ends[job] = fields = dict(word.split("=", 1) for word in message.split(" "))
            assert fields.keys() >= APEL_NEEDS
            assert re.fullmatch(r"\d+kb", fields["resources_used.mem"])
            assert int(fields["start"]) <= int(fields["end"])
    assert kinds == {odd: "QSE", deleted: "QD", doomed: "QA", array: "Q", task(array, 1): "SRSE"}
    expected = {
        "jobname": "a_b=c",
        "account": "x_y_z",
        "Exit_status": "3",
        "Resource_List.nodes": "1:ppn=2",
    }
    assert ends[odd].items() >= expected.items()


@pytest.mark.parametrize("damage", [lambda data: data[:-20], lambda data: data[:-20] + b"\0" * 40])
def test_lines_that_a_crash_kept_from_the_file_are_written_once(cluster, damage):
    for _ in range(10):
        jobs = [cluster.qsub("true", "-h") for _ in range(2)]
        with cluster.crashed("server"):
            with closing(sqlite3.connect(cluster.home.database)) as database:
                unsynced = database.execute("SELECT count(*) FROM accounting_lines").fetchone()[0]
            if unsynced:  # Else a checkpoint has just come between, and nothing can be lost.
                path = max(cluster.home.accounting.iterdir())
                path.write_bytes(damage(path.read_bytes()))
        if unsynced:
            break
    assert unsynced
    assert [fields[2] for fields in cluster.accounting()] == [
        job.id for job in cluster.client.jobs()
    ]
    assert cluster.accounting()[-1][1:] == ["Q", jobs[-1], "queue=batch"]


def test_tracejob_tells_a_jobs_story_in_order(shared):
    job = shared.qsub("exit 3", "-h")
    shared.ok("qalter", "-p", "1", job)
    shared.ok("qrls", job)
    shared.wait_until_finished(job)
    heading, *lines = shared.ok("tracejob", "-v", job).strip().replace("\n\n", "\n").splitlines()
    assert heading == f"Job: {job}"
    assert [line[21:].split()[:2] for line in lines] == [
        ["S", "Job"],
        ["S", "altered"],
        ["S", "released"],
        ["S", "Job"],
        ["M", "started,"],
        ["S", "Exit_status=3"],
        ["A", f"user={shared.client.job(job).owner}"],
    ]
    assert " A " not in shared.ok("tracejob", "-a", job)


def test_usage_is_added_up_in_each_format_and_outlasts_a_restart(site, users):
    jobs = [site.qsub("sleep 0.3", "-l", "ncpus=2", "-A", "=cmd", user=users.ana) for _ in range(2)]
    site.client.wait_all(
        [*jobs, site.qsub(user=users.ben), site.qsub("true", "-o", "/none/x", user=users.ben)]
    )
    with site.crashed("server"):
        pass
    ana, ben = json.loads(site.ok("gridmill", "usage", "--json"))
    assert [(row["user"], row["runs"]) for row in (ana, ben)] == [
        (users.ana.name, 2),
        (users.ben.name, 1),
    ]
    assert ana["slot_hours"] * 3600 >= 2 * 2 * 0.3 - 0.01
    share = float(re.search(rf"{users.ana.name} +([\d.]+)", site.ok("diagnose", "-f"))[1])
    assert (share > 50) == (ana["slot_hours"] > ben["slot_hours"])

    rows = list(
        csv.reader(site.ok("gridmill", "usage", "--by", "queue,account", "--csv").splitlines())
    )
    assert [row[:3] for row in rows] == [
        ["queue", "account", "runs"],
        ["batch", "", "1"],
        ["batch", "'=cmd", "2"],
    ]
    titles, *table = map(
        str.split, site.ok("gridmill", "usage", "--by", "group", "--period", "year").splitlines()
    )
    assert (titles[:3], table[0][1:3]) == (["period", "group", "runs"], [users.ana.name, "2"])
    assert site.ok("gridmill", "usage", "--json", "--until", "2020-01-01") == "[]\n"
    assert site.ok("gridmill", "usage", "--json", "--since", "2999-01-01") == "[]\n"

    site.qmgr("set server query_other_jobs = false")
    assert json.loads(site.ok("gridmill", "usage", "--json", user=users.ben)) == [ben]


def test_old_jobs_and_their_scripts_are_dropped_and_nothing_else(cluster):
    def is_forgotten(job):
        try:
            return not cluster.client.job(job)
        except RefusedError:
            return True

    old = cluster.qsub("true # a secret", "-t", "1-3")
    unfinished = cluster.qsub("echo kept", "-t", "1-2", "-h")
    cluster.ok("qrls", task(unfinished, 1))
    cluster.client.wait_all([old, task(unfinished, 1)])
    cluster.qmgr("set server keep_completed = 0, job_history_duration = 1")
    eventually(lambda: is_forgotten(old) and is_forgotten(task(old, 1)))
    assert cluster.client.job(task(unfinished, 1)).exit_status == 0
    assert cluster.client.usage()[0].runs == 4
    assert cluster.client.usage("queue") == cluster.client.usage(["queue"])
    cluster.ok("gridmill", "down")
    with closing(sqlite3.connect(cluster.home.database)) as database:
        assert not any(
            b"a secret" in data for (data,) in database.execute("SELECT data FROM blobs")
        )
    cluster.ok("gridmill", "up")
    cluster.qmgr("unset server job_history_duration")
    cluster.ok("qrls", unfinished)
    assert cluster.output(task(unfinished, 2)) == "kept\n"


def test_mail_that_is_waiting_goes_out_before_the_server_stops(cluster):
    gate, mail = cluster.gate(), cluster.work / "mail"
    sendmail = cluster.program("sendmail", f"{gate.wait_command}; echo sent >> {mail}")
    cluster.qmgr(f"set server sendmail_path = {sendmail}")
    cluster.wait_until_finished(cluster.qsub("true", "-m", "be"))
    with cluster.popen("gridmill", "down") as down:
        eventually(lambda: "waiting for mail" in (cluster.home.state / "server.log").read_text())
        gate.open()
        assert down.wait() == 0
    assert mail.read_text() == "sent\n" * 2


def test_mail_goes_out_at_the_points_asked_for(cluster):
    cluster.qmgr("set server sendmail_path = /no/sendmail")
    assert "-m has no effect" in cluster.run("qsub", "-m", "e", "-h").stderr
    sendmail = cluster.program("sendmail", f'{{ echo "== $*"; cat; }} >> {cluster.work}/mail')
    cluster.qmgr(f"set server sendmail_path = {sendmail}, mail_domain = example.org")
    for script, *options in (
        ["true", "-N", "quiet"],
        ["true", "-N", "fine", "-m", "f"],
        ["true", "-N", "both", "-m", "be", "-M", "a@example.org,-oQ/tmp"],
        ["exit 1", "-N", "array", "-m", "f", "-t", "1-3"],
        ["#!/none", "-N", "mute", "-m", "n"],
        ["#!/none", "-N", "aborted"],
    ):
        owner = cluster.wait_until_finished(cluster.qsub(script, *options)).owner
    eventually(lambda: "Exit_status=-8" in cluster.read_when_written("mail"))
    mails = (cluster.work / "mail").read_text().split("== ")[1:]
    assert [re.search(r"Job Name: +(\w+)", mail)[1] for mail in mails] == [
        "both",
        "both",
        "array",
        "aborted",
    ]
    assert mails[0].startswith(
        "-oi -f adm -- a@example.org\nTo: a@example.org\nSubject: PBS JOB 4."
    )
    assert ["Begun execution" in mails[0], "Execution terminated\nExit_status=0" in mails[1]] == [
        True,
        True,
    ]
    assert f"To: {owner}@example.org" in mails[3]


def test_like_jobs_share_their_stored_script_and_a_small_one_is_kept_once_an_era(cluster):
    small, large = "echo small", "echo large" + "\n#" * 50_000
    for next_number in (10, 1000, 5000):
        cluster.qmgr(f"set server next_job_number = {next_number}")
        jobs = [cluster.qsub(script, "-h") for script in (small, small, large)]
    cluster.ok("qrls", *jobs)
    assert [cluster.output(job) for job in jobs] == ["small\n", "small\n", "large\n"]
    cluster.ok("gridmill", "down")
    with closing(sqlite3.connect(cluster.home.database)) as database:
        starts = [start for (start,) in database.execute("SELECT substr(data, 1, 10) FROM blobs")]
    assert (starts.count(b"echo small"), starts.count(b"echo large")) == (2, 1)
