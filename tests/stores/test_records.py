"""A job comes back from its record as it was, and a restart sees it as the last server did."""

import gc
import random
import weakref

from msgspec import msgpack
from msgspec.structs import replace

from gridmill.model.ids import JobKey
from gridmill.model.job import Job, Owner, Run, Share, Spec, State
from gridmill.model.outcome import Cause, Outcome
from gridmill.model.site import new_site
from gridmill.server.core.cluster import Cluster
from gridmill.server.store.records import decode_job, decode_jobs, encode_job


def jobs_at_rest(count):
    pick = random.Random(count).choice
    for number in range(1, count + 1):
        uid, resources = pick([1000, 1001]), pick([(), (("walltime", "01:00:00"),)])
        state = pick([State.QUEUED] * 4 + [State.HELD, State.FINISHED])
        spec = Spec(pick(["a", "b"]), pick(["batch", "other"]), resources, priority=pick([0, 5]))
        yield Job(
            JobKey(number),
            Owner(uid, f"user{uid}", 100, "lab"),
            replace(
                spec,
                account=pick(["", "x"]),
                environment=pick(["", "mpi"]),
                notify=pick([False, True]),
            ),
            pick([b"these", b"those"]),
            submitted_at=pick([1.5, 2.5]),
            changed_at=pick([1.5, 2.5]),
            resources=resources,
            state=state,
            turn=pick([0, 0, count - number]),
            eligible_at=pick([0.0, 1.5, 2.5]),
            outcome=Outcome(Cause.CANCELLED, pick([3.0, 4.0])) if state is State.FINISHED else None,
        )


def test_jobs_come_back_as_they_were_stored_by_this_version_or_by_an_earlier_one():
    jobs = list(jobs_at_rest(500))
    jobs.append(replace(jobs[0], run=Run(1.0, (Share("node", (0,)),))))
    for encode in (encode_job, msgpack.encode):
        records = list(map(encode, jobs))
        assert list(decode_jobs(records)) == list(map(decode_job, records)) == jobs


def test_like_jobs_that_are_read_together_share_their_memory():
    job = next(jobs_at_rest(1))
    renamed = replace(job, spec=replace(job.spec, name="own"))
    first, like, named = decode_jobs(map(encode_job, [job, job, renamed]))
    assert like.spec is first.spec
    assert like.details is first.details
    assert named.owner is first.owner


def test_jobs_that_are_taken_up_in_groups_stand_as_if_each_had_been_put():
    site = new_site("head")
    settings = replace(
        site.settings,
        priority_weight={"queuetime": "1"},
        accounts=replace(site.settings.accounts, max_jobs={"x": "1"}),
    )
    site = replace(
        site, settings=settings, queues=dict.fromkeys(["batch", "other"], site.queues["batch"])
    )
    jobs = list(decode_jobs(map(encode_job, jobs_at_rest(2000))))
    loaded, put = (Cluster(site, each, 2001, lambda _: None) for each in (jobs, []))
    for job in jobs:
        put.put(job)

    def standing(cluster):
        table, parties = cluster.jobs, cluster.scheduler.backlog.parties
        lines = {
            party: {line.shape.key: (line.first, list(line.jobs)) for line in each.ordered}
            for party, each in parties.items()
        }
        ends = {queue: sorted(each) for queue, each in cluster.finished.items()}
        counts = (table.counts, table.unfinished, table.waiting, table.mean_wait_seconds(9))
        return list(table), counts, lines, ends

    assert standing(loaded) == standing(put)


def test_the_jobs_of_a_state_that_is_replaced_are_freed_without_the_collector():
    """A server hides what it has loaded from the collector, and reloads if a commit fails."""
    queued = (job for job in jobs_at_rest(20) if job.spec.queue == "batch")
    gc.disable()
    try:
        table = weakref.ref(Cluster(new_site("head"), queued, 21, lambda _: None).jobs)
        assert table() is None
    finally:
        gc.enable()
