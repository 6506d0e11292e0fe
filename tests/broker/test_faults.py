"""Crashes and outages, with real daemons."""

import os
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from gridmill import Client
from harness.jdl import ended, outputs, paired, shell, until_state
from harness.waiting import eventually


def sweep(command, count, more=""):
    return shell(command, f'JobType = "parametric"; Parameters = {count}; {more}')


@pytest.mark.extended
def test_broker_killed_again_and_again_runs_each_job_once(cluster):
    log, each, generator = cluster.work / "log", 25, random.Random(8)
    log.touch()

    def submit_all():
        with Client(cluster.home.path, retry_seconds=60) as client:
            texts = (sweep(f"echo {n}._PARAM_ | tee -a {log}", each) for n in range(8))
            return list(map(client.grid.submit, texts))

    with ThreadPoolExecutor() as pool:
        submitting = pool.submit(submit_all)
        for runs in sorted(generator.sample(range(8 * each), 5)):
            eventually(lambda runs=runs: len(log.read_text().split()) >= runs, 60)
            eventually(lambda: cluster.client.status().broker and cluster.pid_of("broker"))
            cluster.kill("broker")
        ids = submitting.result()
    for n, job in enumerate(ids):
        assert outputs(cluster, job) == {f"Node_{i}/out": f"{n}.{i}\n" for i in range(each)}
    assert Counter(log.read_text().split()).most_common(1)[0][1] == 1
    assert [job.id for job in cluster.client.grid.jobs()] == ids
    assert len(cluster.client.jobs()) == 8 * each


@pytest.mark.extended
def test_job_that_ends_while_the_server_and_its_broker_are_down_is_followed_up(cluster):
    gate = cluster.gate()
    job = cluster.client.grid.submit(shell(f"{gate.wait_command}; echo late; exit 3"))
    until_state(cluster, job, "Running")
    with cluster.crashed("server"):
        eventually(lambda: cluster.pid_of("broker") is None)
        gate.open()
    assert ended(cluster, job).exit_code == 3
    assert outputs(cluster, job) == {"out": "late\n"}


def test_site_that_is_out_of_touch_is_skipped_and_a_cancellation_waits_for_it(
    cluster, new_cluster, users
):
    me = ended(cluster, cluster.client.grid.submit(shell("true"))).owner
    far = paired(cluster, new_cluster(commands=users.commands), "far", me, users.ben.name)
    prefers_far, gate = 'Rank = RegExp("^far", other.GlueCEUniqueID) ? 1 : 0', far.gate()
    stranded = cluster.client.grid.submit(shell(gate.wait_command, prefers_far))
    assert until_state(cluster, stranded, "Running").destination.startswith("far:")
    assert "far:2119" in cluster.ok("gridmill", "match", "-", stdin=shell("true"))

    with far.crashed("server"):
        eventually(lambda: "out of touch" in cluster.ok("gridmill", "why", stranded))
        cluster.client.grid.cancel(stranded)
        other = cluster.client.grid.submit(shell("id -u", prefers_far))
        assert outputs(cluster, other) == {"out": f"{os.geteuid()}\n"}
        assert cluster.client.grid.job(stranded).state == "Running"
    assert ended(cluster, stranded).state == "Cancelled"

    given_up = cluster.client.grid.submit(
        shell(gate.wait_command, f"RetryCount = 1; {prefers_far}")
    )
    assert until_state(cluster, given_up, "Running").site == "far"
    far.kill("server")
    cluster.ok("gridmill", "sites", "unpair", "far", "--force")
    gate.open()
    assert (ended(cluster, given_up).exit_code, ended(cluster, given_up).site) == (0, "")


@pytest.mark.extended
def test_attempt_that_a_restored_site_does_not_know_is_a_deep_failure(cluster):
    cluster.ok("gridmill", "down")
    before = cluster.home.database.read_bytes()
    gate = cluster.up().gate()
    job = cluster.client.grid.submit(shell(gate.wait_command, "ShallowRetryCount = 3"))
    until_state(cluster, job, "Running")
    cluster.ok("gridmill", "down", "--kill")
    cluster.home.database.write_bytes(before)
    assert ended(cluster.up(), job).reason == "hit job retry count (0)"
    assert "the site no longer knows of it" in cluster.ok("gridmill", "why", job)
