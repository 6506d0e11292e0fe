"""What a site promises a broker: once, whatever happens, and only its own jobs."""

import asyncio
import sqlite3
import time
from contextlib import closing

import pytest

from gridmill.model.attempt import Submitter, Verdict
from gridmill.model.errors import UnreachableError
from harness.attempts import Sender
from harness.cluster import number
from harness.waiting import eventually


def test_attempt_runs_once_however_often_it_is_sent(cluster):
    cluster.qmgr("set server keep_completed = 0, job_history_duration = 1")
    sender, log = Sender(cluster.home), cluster.work / "log"
    attempt = sender.attempt(f"echo ran >>{log}; echo done")
    assert sender.submit(attempt, attempt) == {}
    with cluster.crashed("server"), pytest.raises(UnreachableError, match="not running"):
        sender.submit(attempt)
    assert sender.submit(attempt) == {}
    assert sender.ending(attempt).exit_code == 0

    younger = cluster.qsub()
    eventually(lambda: cluster.run("qstat", "-f", younger).returncode)
    assert sender.submit(attempt) == {}
    assert sender.outputs(attempt) == {"out": "done\n"}

    sender.call(lambda site: site.release([attempt.key]))
    assert sender.submit(attempt) == {}
    assert (sender.reports(), sender.outputs(attempt)) == ({}, {})
    assert log.read_text() == "ran\n"


def test_job_that_ends_while_the_server_is_down_keeps_its_output(cluster):
    sender, gate = Sender(cluster.home), cluster.gate()
    attempt = sender.attempt(f"touch {cluster.work}/up; {gate.wait_command}; echo late; exit 3")
    sender.submit(attempt)
    eventually((cluster.work / "up").exists)
    with cluster.crashed("server"):
        gate.open()
        eventually(lambda: list(cluster.home.undelivered.glob("*/stageout-0")))
    assert sender.ending(attempt).exit_code == 3
    assert sender.outputs(attempt) == {"out": "late\n"}


def test_shared_file_travels_once_even_in_concurrent_requests(shared):
    sender = Sender(shared.home)
    data = sender.file("data", f"{time.time()}" * 100_000)
    attempts = [sender.attempt("wc -c <data", inputs=[data]) for _ in range(4)]

    async def together(site):
        return await asyncio.gather(*(site.submit([each], sender.read) for each in attempts[1:]))

    assert sender.call(together) == [{}] * 3
    assert sender.submit(attempts[0]) == {}
    assert sender.reads[data.digest] == 1
    for attempt in attempts:
        sender.ending(attempt)
        assert sender.outputs(attempt) == {"out": f"{data.size}\n"}


def test_one_refusal_leaves_the_rest_of_a_batch_alone(shared):
    sender = Sender(shared.home)
    forged = sender.file("data", "as announced")
    sender.contents[forged.digest] = b"as delivered"
    bad = [sender.attempt(inputs=[forged]), sender.attempt(queue="none")]
    good = sender.attempt()
    refusals = sender.submit(*bad, good)
    assert refusals.keys() == {each.key for each in bad}
    assert refusals[bad[0].key].reason == "the broker did not send 'data' whole"
    assert sender.ending(good).verdict is Verdict.DONE


def test_attempt_that_is_refused_when_sent_again_is_refused_when_its_first_copy_comes(cluster):
    sender = Sender(cluster.home)
    refused_once, repeated = sender.attempt(), sender.attempt()
    cluster.qmgr("set queue batch enabled = false")
    assert sender.submit(refused_once)
    assert sender.call(lambda site: site.submit([repeated], sender.read, is_repeat=True))
    cluster.qmgr("set queue batch enabled = true")
    assert sender.submit(refused_once, repeated).keys() == {repeated.key}
    assert sender.reports().keys() == {refused_once.key}


def test_cancelled_attempt_ends_and_one_that_had_not_arrived_never_runs(shared):
    sender = Sender(shared.home)
    running, late = sender.attempt(shared.gate().wait_command), sender.attempt()
    sender.submit(running)
    job = sender.wait_until_running(running).job_id
    assert "running" in sender.call(lambda site: site.explain(running.key)).summary
    sender.call(lambda site: site.cancel([running.key, late.key]))
    sender.submit(late)
    assert [sender.ending(each).verdict for each in (running, late)] == [Verdict.CANCELLED] * 2
    assert max(int(number(each)) for each in shared.listed_ids()) == int(number(job))


def test_job_runs_as_its_user_under_the_sites_vos_and_access_lists(site, users):
    sender = Sender(site.home)

    def member(user, vo):
        return Submitter(user.uid, user.name, vo)

    script = "id -un; id -gn; stat -c %U job.sh"
    _, outputs = sender.run(script, by=member(users.ben, "any"))
    assert outputs["out"].split() == [users.ben.name] * 3

    site.qmgr(f"set server vo_groups.demo = {users.lab}")
    _, outputs = sender.run(script, by=member(users.ana, "Demo"))
    assert outputs["out"].split() == [users.ana.name, users.lab, users.ana.name]
    assert "not a member of the VO 'demo'" in sender.refusal(by=member(users.ben, "demo"))
    assert "not a member of the VO 'any'" in sender.refusal(by=member(users.ana, "any"))

    site.qmgr(f"set queue batch acl_user_enable = true, acl_users = {users.ben.name}")
    assert "is not open to user" in sender.refusal(by=member(users.ana, "demo"))


def test_old_files_are_dropped_unless_a_job_still_needs_them(cluster):
    sender = Sender(cluster.home)
    done, waiting = sender.attempt("echo done"), sender.attempt("echo waited")
    sender.submit(done)
    sender.ending(done)
    sender.call(lambda site: site.release([done.key]))
    cluster.qmgr("set queue batch started = false")
    sender.submit(waiting)

    with closing(sqlite3.connect(cluster.home.database, isolation_level=None)) as database:
        with cluster.crashed("server"):
            database.execute("UPDATE inputs SET used_at = 0")
            database.execute("UPDATE attempts SET released_at = 0 WHERE released_at > 0")
        counts = [f"(SELECT count(*) FROM {table})" for table in ("attempts", "inputs", "pieces")]
        eventually(lambda: database.execute(f"SELECT {','.join(counts)}").fetchall() == [(1, 1, 1)])
    cluster.qmgr("set queue batch started = true")
    sender.ending(waiting)
    assert sender.outputs(waiting) == {"out": "waited\n"}
