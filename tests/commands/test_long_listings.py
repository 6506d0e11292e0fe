"""What makes long listings quick must not show in them."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.cluster import number


@pytest.mark.parametrize("options", ["-f", "-x", "-f -F json"])
def test_like_jobs_are_listed_together_as_each_is_alone(cluster, options):
    """Their numbers gain a digit, occur in their other attributes, and are cut by wrapping."""
    cluster.qmgr("set server next_job_number = 96")
    ids = []
    for length in range(50, 62):
        stem = f"{'x' * (length - len(str(cluster.work)) - len(cluster.name))}101"
        ids += cluster.client.submit_many(["true"] * 6, hold=True, name=stem, cwd=cluster.work)

    def listed(*operands):
        text = cluster.ok("qstat", *options.split(), *operands)
        return (
            json.loads(text)["Jobs"]
            if "json" in options
            else re.sub(r"<\?.*|</?Data>|\n", "", text)
        )

    assert listed() == listed(*ids)


def test_jobs_that_are_all_different_keep_their_own_details(cluster):
    ids = cluster.client.submit_many([f"#PBS -N j{n}\ntrue" for n in range(450)], hold=True)
    listing = cluster.ok("qstat", "-x")
    paths = re.findall(r"<Output_Path>[^<]*/([^/<]*)<", listing)
    assert paths == [f"j{n}.o{number(job)}" for n, job in enumerate(ids)]
    with cluster.crashed("server"):
        pass
    assert cluster.ok("qstat", "-x") == listing


@pytest.mark.parametrize(
    ("dialect", "options", "held"),
    [("torque", [], " H "), ("sge", [], " hqw "), ("torque", ["-f"], "job_state = H")],
)
def test_a_listing_that_many_poll_shows_a_change_at_once(shared, dialect, options, held):
    shared.qmgr("set server scheduling = false")
    ids = shared.client.submit_many(["true"] * 300)

    def count(_=None):
        return shared.ok("qstat", *options, env={"GRIDMILL_DIALECT": dialect}).count(held)

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(count, range(16))) == {0}
    shared.ok("qhold", ids[7])
    assert count() == 1


def test_a_full_listing_that_many_poll_is_each_callers_own_and_gives_todays_reasons(site, users):
    site.qmgr("set server scheduling = false")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: site.qsub("true", "-v", "KEY=secret", user=users.ana), range(25)))
        list(pool.map(lambda _: site.ok("qstat", "-f", user=users.ana), range(16)))
    assert "secret" not in site.ok("qstat", "-f", user=users.ben)
    site.ok("qstop", "batch")
    assert site.ok("qstat", "-f", user=users.ana).count("queue batch is stopped") == 25


def test_text_that_like_jobs_share_shows_nothing_private_to_others(site, users):
    """There are enough of them for their details to be read in bulk."""
    for index in range(30):
        site.qsub("true", "-h", "-o", f"secret{index}", "-v", "KEY=secret", user=users.ana)
    for index in range(30):
        site.qsub("true", "-h", "-o", f"mine{index}", user=users.ben)
    for options in ("-f -1", "-x", "-f -F json"):
        text = site.ok("qstat", *options.split(), user=users.ben)
        assert "secret" not in text
        assert len(set(re.findall("/mine[0-9]+", text))) == 30
