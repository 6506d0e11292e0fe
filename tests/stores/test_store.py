"""What holds in both databases."""

import time
from itertools import chain
from math import inf

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from gridmill.model.errors import SetupError
from gridmill.model.ids import WHOLE, JobKey
from gridmill.model.job import Run
from gridmill.model.outcome import Usage
from gridmill.model.record import Happening, Record
from gridmill.model.site import new_site
from gridmill.scheduler.parties import Party
from gridmill.server.store import Lines, Receipt, StoreError
from gridmill.server.store.bundles import Bundles
from gridmill.server.store.schema import SCHEMA_VERSION
from gridmill.server.usage import Used
from stores.support import SITE, commit, job, numbers


def test_the_first_server_names_the_site(place):
    assert place.open().next_number() == 1
    assert place.open(new_site("other")).site() == SITE


def test_all_of_a_commit_is_there_for_the_next_server(place):
    site, script = replace(SITE, restored_at=1.5), bytes(range(256)) * 16_384
    big = job(10**15 - 1, 2**31 - 1, name="'?%s é")
    commit(
        place.open(),
        big,
        site=site,
        next_number=10**15,
        blobs={b"\0digest": script, b"empty": b""},
        receipts={(b"\0key", 2**32 - 2): Receipt(None, b"reply")},
        accounting=Lines("20270101", b"line\n"),
    )
    store = place.open()
    assert (store.site(), store.next_number(), store.job(big.key)) == (site, 10**15, big)
    assert (store.blob(b"\0digest"), store.blob(b"empty")) == (script, b"")
    assert store.receipt(b"\0key", 2**32 - 2) == Receipt(None, b"reply")
    assert store.receipt(b"\0key", 0) is None
    assert store.accounting_lines() == [Lines("20270101", b"line\n")]


def test_blobs_that_come_in_bundles_are_stored_each_by_itself(store):
    blobs, bundles = {b"%d" % number: b"x" * 4 * number for number in range(2500)}, Bundles()
    for digest, data in blobs.items():
        bundles.add(digest, data)
        bundles.add(b"1", blobs[b"1"])
    assert len(bundles.compressed) == 2
    commit(store, job(1), blobs=bundles.loose(), bundles=bundles.compressed)
    assert store.blobs(blobs) == blobs


def test_a_commit_of_many_jobs_keeps_each_as_it_is(store):
    for every in (1000, 30, 2):
        jobs = [job(n, ended_at=None if n // every % 2 == 0 else 5.0) for n in range(1, 101)]
        commit(store, *jobs)
        assert list(store.listed_jobs(ended_after=0)) == jobs
        assert list(store.listed_jobs(ended_after=9)) == [j for j in jobs if not j.outcome]


def test_a_commit_that_fails_leaves_nothing_and_the_next_one_works(store):
    for number in range(1, 9):
        with pytest.raises(StoreError, match=r"(?i)null"):
            commit(
                store,
                *map(job, range(100, 100 + number**3)),
                next_number=100,
                blobs={b"digest": None},
                receipts={(b"key", 0): Receipt(None, b"")},
            )
        store.probe()
        commit(store, job(number), receipts={(b"key", number): Receipt(None, b"")})
    assert (numbers(store), store.next_number()) == (list(range(1, 9)), 1)


def test_the_epoch_follows_the_clock_and_grows_even_if_that_is_set_back(place):
    before = int(time.time() * 1000)
    assert before <= place.open().epoch <= time.time() * 1000
    place.close()
    place.sql(f"UPDATE epoch SET epoch = {before * 2}")
    assert [place.open().epoch, place.open().epoch] == [before * 2 + 1, before * 2 + 2]


def test_a_database_from_a_later_version_is_refused_untouched(place):
    place.open()
    place.close()
    place.set_version(SCHEMA_VERSION + 1)
    before = place.contents()
    with pytest.raises(SetupError, match="install the newer gridmill"):
        place.open()
    assert place.contents() == before


def test_usage_adds_up_and_comes_a_day_at_a_time(store):
    ran = replace(job(1), run=Run(0, (), session=1, usage=Usage(10.0, 0.1)))
    for moments in ([900, 901], [1799, 1800], [90_000]):
        commit(store, records=[Record(Happening.ENDED, at, ran) for at in moments])
    party = Party("ana", "lab", "", "batch")
    first, second, third = (
        Used(bucket, party, runs, 10.0 * runs, 0.1 * runs)
        for bucket, runs in ((900, 3), (1800, 1), (90_000, 1))
    )
    assert list(map(sorted, store.usage(-inf, inf))) == [[first, second], [third]]
    assert list(store.usage(900.5, None)) == [[second], [third]]
    assert list(store.usage(900, 1800)) == [[first]]


def test_many_runs_of_one_party_can_end_in_one_commit(store):
    ran = replace(job(1), run=Run(0, (), session=1, usage=Usage(10.0, 0.5)))
    commit(store, records=[Record(Happening.ENDED, 900, ran)] * 100)
    assert [used[2:] for day in store.usage(0, None) for used in day] == [(100, 1000.0, 50.0)]


def test_runs_that_differ_only_in_their_parallel_environments_can_end_in_one_commit(store):
    ran = replace(job(1), run=Run(0, (), session=1, usage=Usage(10.0, 0.5)))
    specs = [replace(ran.spec, account=str(n), environment=pe) for n in range(20) for pe in "ab"]
    commit(store, records=[Record(Happening.ENDED, 900, replace(ran, spec=each)) for each in specs])
    assert [used[2:] for day in store.usage(0, None) for used in day] == [(2, 20.0, 1.0)] * 20


def test_a_receipt_is_found_however_many_have_come_since_and_in_whatever_order(place):
    store, keys = place.open(), [b"r%04d" % (number * 7 % 2100) for number in range(2100)]
    for start in range(0, len(keys), 300):
        commit(store, receipts={(key, 0): Receipt(None, key) for key in keys[start : start + 300]})
    assert all(store.receipt(key, 0) == (None, key) for key in keys[::20])
    assert place.open().receipt(max(keys), 0) == (None, max(keys))


class Model:
    """The store, as dictionaries. Each method also does the same to a real one."""

    def __init__(self, place):
        self.place, self.store = place, place.open()
        self.jobs, self.blobs, self.receipts = {}, {}, {}
        for table in ("jobs", "blobs", "receipts"):
            place.sql(f"DELETE FROM {table}")

    def commit(self, jobs, blobs, receipts):
        commit(self.store, *jobs, blobs=blobs, receipts=receipts)
        self.jobs |= {each.key: each for each in jobs}
        self.blobs = blobs | self.blobs
        self.receipts |= receipts

    def purge(self, before):
        old = [
            key
            for key, each in self.jobs.items()
            if each.outcome
            and each.outcome.ended_at < before
            and (key.task == WHOLE or JobKey(key.number) not in self.jobs)
        ]
        assert self.store.purge(before, 100) == len(old)
        for key in old:
            del self.jobs[key]

    def drop_blobs(self, digests):
        self.store.drop_blobs(digests)
        self.blobs = {digest: data for digest, data in self.blobs.items() if digest not in digests}

    def expire_receipts(self, now):
        self.store.expire_receipts(now)
        for key, (expires_at, _) in list(self.receipts.items()):
            if expires_at is not None and expires_at < now:
                del self.receipts[key]

    def reopen(self):
        self.store = self.place.open()

    def check(self):
        store, jobs = self.store, [self.jobs[key] for key in sorted(self.jobs)]
        assert list(chain(*store.all_jobs(3))) == jobs
        assert list(store.listed_jobs(2.0)) == [
            each
            for each in jobs
            if not each.outcome or (each.outcome.ended_at > 2 and not each.is_task)
        ]
        ended = [each for each in jobs if each.outcome and each.outcome.ended_at >= 2]
        ended.sort(key=lambda each: each.outcome.ended_at)
        assert list(chain(*store.ended_jobs(2.0, 2))) == ended
        assert store.blobs([b"absent", *self.blobs]) == self.blobs
        assert store.job(JobKey(2)) == self.jobs.get(JobKey(2))
        assert store.tasks(1, 0, 1) == {
            task: self.jobs[1, task] for task in (0, 1) if (1, task) in self.jobs
        }
        assert list(chain(*store.all_digests(2))) == sorted(self.blobs)
        assert {digest: store.blob(digest) for digest in self.blobs} == self.blobs
        assert store.blobs([*(b"no%d" % n for n in range(49)), *self.blobs]) == self.blobs
        assert [store.receipt(*key) for key in KEYS] == list(map(self.receipts.get, KEYS))


KEYS = [(b"a", 0), (b"a", 1), (b"\xff", 0)]
moments = st.sampled_from([1.0, 2.0, 2.5, 4.0])
digests = st.sampled_from([b"\0", b"\0\0", b"a", b"B", b"\xff"])
some_job = st.builds(job, st.integers(1, 3), st.integers(WHOLE, 2), st.none() | moments, st.text())
steps = st.one_of(
    st.tuples(
        st.just(Model.commit),
        st.lists(some_job, min_size=1, max_size=6),
        st.dictionaries(digests, st.binary()),
        st.dictionaries(
            st.sampled_from(KEYS), st.builds(Receipt, st.none() | moments, st.binary())
        ),
    ),
    st.tuples(st.sampled_from([Model.purge, Model.expire_receipts]), moments),
    st.tuples(st.just(Model.drop_blobs), st.lists(digests)),
    st.tuples(st.just(Model.reopen)),
)


@settings(max_examples=30)
@given(steps=st.lists(steps, min_size=6, max_size=16))
def test_the_store_agrees_with_dictionaries(place, steps):
    model = Model(place)
    for step, *arguments in steps:
        step(model, *arguments)
        model.check()
