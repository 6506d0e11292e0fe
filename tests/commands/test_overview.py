"""What `Client` gives a display: the overview, searches, the timeline and a job's story."""

import pytest

from gridmill import RefusedError, State
from harness.cluster import task
from harness.waiting import eventually


def names(page):
    return [job.name for job in page.jobs]


def test_overview_shows_what_nodes_have_and_who_may_use_them(new_cluster):
    cluster = new_cluster().rehearse("plain np=2\nlens np=4 gpus=2 vision\n")
    cluster.qmgr("create queue vision enabled=true,started=true,resources_default.neednodes=vision")
    cluster.ok("setres", "-n", "repair", "-s", "+10:00:00", "plain")
    wide = {"nodes": "1:ppn=3:gpus=1", "mem": "64mb", "walltime": 600}
    gate, client = cluster.gate(), cluster.client
    first, _ = client.submit_many([gate.wait_command] * 2, queue="vision", resources=wide)
    cluster.wait_until_running(first)

    overview = client.overview()

    plain, lens = sorted(overview.nodes, key=lambda node: node.capacity.slots)
    assert (plain.queues, plain.reservations) == (("batch",), ("repair",))
    assert (lens.queues, lens.reservations, lens.jobs) == (("batch", "vision"), (), 1)
    used = lens.capacity
    assert (used.used_slots, used.used_gpus, used.used_memory_bytes) == (3, 1, 64 * 2**20)
    assert (overview.total.slots, overview.total.used_slots, overview.total.gpus) == (6, 3, 2)
    batch, vision = overview.queues
    assert (batch.is_locked, batch.slots, batch.mean_wait_seconds) == (False, 6, 0)
    assert (vision.is_locked, vision.slots, vision.used_slots) == (True, 4, 3)
    assert (vision.jobs[State.RUNNING], vision.jobs[State.QUEUED]) == (1, 1)
    assert 0 < vision.mean_wait_seconds == overview.mean_wait_seconds < 120
    (share,) = (each for each in overview.shares if each.kind == "user")
    assert (share.name, round(share.percent), share.used_slots) == (overview.caller, 100, 3)
    assert names(client.search(node="lens")) == ["STDIN"]
    assert client.overview(nodes=False).nodes == []


def test_search_pages_through_the_jobs_that_meet_every_condition(cluster):
    client = cluster.client
    failed = cluster.wait_until_finished(client.submit("exit 3", name="Align-old")).id
    client.submit_many(["true"] * 1500, name="align-new", hold=True)
    array = client.submit(cluster.gate().wait_command, name="sweep", array="1-5")
    cluster.wait_until_running(task(array, 1))

    assert names(client.search(limit=2)) == ["sweep", "align-new"]
    last = client.search("ALIGN batch", offset=1499)
    assert (names(last), last.total) == (["align-new", "Align-old"], 1501)
    assert client.search(state=State.HELD).total == 1500
    assert [job.tasks.total for job in client.search(state=State.RUNNING).jobs] == [5]
    assert client.search(failed=True).jobs == client.search(state=State.FINISHED).jobs != []
    assert client.search("sweep", owner="nobody").total == client.search(queue="other").total == 0
    assert [job.id for job in client.search(task(array, 4)).jobs] == [task(array, 4)]
    tasks = client.tasks(array, offset=1, limit=2)
    assert ([job.id for job in tasks.jobs], tasks.total) == ([task(array, 2), task(array, 3)], 5)
    assert client.tasks(array, offset=5).jobs == client.tasks(failed).jobs == []
    cluster.qmgr("set server keep_completed = 0")
    eventually(lambda: not client.search(failed=True).total)
    assert [job.exit_status for job in client.search(failed).jobs] == [3]


def test_an_arrays_failed_tasks_are_paged_through_while_others_wait(shared):
    client = shared.client
    array = client.submit("exit $((PBS_ARRAYID % 2))", array="1-3000", hold=True)
    assert client.tasks(array, failed=True).total == 0
    shared.ok("qdel", "-t", "2500", array)
    shared.ok("qrls", "-t", "1-5", array)
    client.wait_all([task(array, index) for index in range(1, 6)])

    def failed(**page):
        found = client.tasks(array, failed=True, **page)
        assert found.total == 4
        return [job.id for job in found.jobs]

    assert failed() == [task(array, index) for index in (1, 3, 5, 2500)]
    assert failed(offset=1, limit=2) == [task(array, 3), task(array, 5)]
    assert failed(offset=2**63) == failed(limit=0) == []


def test_walltime_used_stands_still_while_an_operator_suspends_a_job(site, users):
    job = site.qsub(site.gate().wait_command, user=users.ana)
    site.wait_until_running(job)
    site.ok("qsig", "-s", "suspend", job)
    (row,) = site.client.timeline().running
    assert row.is_suspended
    assert 0 < row.wall_seconds == site.client.story(job).job.wall_seconds
    assert "suspended" in site.ok("gridmill", "top", user=users.ben)


@pytest.mark.parametrize("options", [{"limit": 1001}, {"offset": -1}, {"text": "x" * 257}])
def test_search_past_a_limit_is_refused(shared, options):
    with pytest.raises(RefusedError):
        shared.client.search(**options)


def test_timeline_expects_each_job_when_why_does(cluster):
    client, script = cluster.client, cluster.gate().wait_command
    jobs = [
        client.submit(script, resources={"ncpus": slots, "walltime": seconds})
        for slots, seconds in [(1, 900), (1, 600), (2, 300), (1, 5000), (1, 4000), (2, 60)]
    ]
    client.submit(script, hold=True)
    cluster.wait_until_running(jobs[1])

    timeline = client.timeline()

    assert [job.id for job in timeline.running] == [jobs[1], jobs[0]]
    expected = {each.job.id: each.expected_start for each in timeline.upcoming}
    assert expected == {job: client.why(job).expected_start for job in jobs[2:]}
    assert round(expected[jobs[5]] - timeline.running[1].started_at) == 900 + 300 + 5000


def test_displays_show_only_what_the_caller_may_see(site, users):
    script = site.gate().wait_command
    running, _ = (site.qsub(script, "-l", "ncpus=2", user=users.ana) for _ in range(2))
    site.wait_until_running(running)
    site.ok("qhold", site.qsub(user=users.ben), user=users.ben)
    site.ok("qhold", held := site.qsub(user=users.ana), user=users.ana)
    program = f"""
import gridmill
client = gridmill.Client()
timeline, shares = client.timeline(), client.overview().shares
pages = client.search(), client.search("{running}"), client.search(node="{site.name}")
print(*(page.total for page in pages), len(timeline.running), len(timeline.upcoming), end=" ")
print(any(share.name == "{users.ana.name}" for share in shares))
story = client.story("{held}")
print(story.may_control, len(story.history))
"""
    assert site.ok("python", "-c", program, user=users.ana) == "4 1 1 1 1 True\nTrue 2\n"
    assert site.ok("python", "-c", program, user=users.ben) == "4 1 1 1 1 True\nFalse 1\n"
    site.qmgr("set server query_other_jobs = false")
    program = f"try: exec({program!r})\nexcept gridmill.RefusedError: print('refused')"
    assert site.ok("python", "-c", program, user=users.ben) == "1 0 0 0 0 False\nrefused\n"
    program = "import gridmill; gridmill.Client().timeline()"
    site.ok("python", "-c", program, user=users.cyd)
    assert users.cyd.name not in {share.name for share in site.client.overview().shares}
