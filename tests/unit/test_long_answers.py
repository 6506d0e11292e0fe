"""The parts that keep a long answer small in memory, steady, and out of others' way."""

import asyncio
import random
import time
from types import SimpleNamespace

import pytest

from gridmill.model.ids import JobKey
from gridmill.server import turns
from gridmill.server.bulk import BulkReader
from gridmill.server.session import PIECE_JOBS, in_pieces

MIB = 2**20


@pytest.mark.parametrize("seed", range(5))
def test_blobs_come_in_order_and_in_runs_of_no_great_size(seed):
    chance = random.Random(seed)
    stored = {b"%d" % n: b"%d " % n * chance.choice([1, 9, 9000]) for n in range(300)}
    reader = BulkReader(SimpleNamespace(blobs=lambda some: {key: stored[key] for key in some}))
    reader.keep(dict(chance.sample(list(stored.items()), 100)))
    digests = chance.choices([None, *stored], k=600)
    runs = list(reader.runs(digests, bytes))
    assert [blob for run in runs for blob in run] == list(map(stored.get, digests))
    assert max(sum(map(len, filter(None, run))) for run in runs) < MIB


def test_only_the_newest_small_blobs_are_kept_at_hand():
    asked = set()
    reader = BulkReader(SimpleNamespace(blobs=lambda some: asked.update(some) or {}))
    reader.keep({b"%d" % n: b"small" for n in range(20_000)} | {b"large": bytes(9000)})
    list(reader.runs([b"0", b"19999", b"large"], bytes))
    assert asked == {b"0", b"large"}


def test_a_job_that_leaves_changes_no_piece_but_its_own():
    jobs = [SimpleNamespace(key=JobKey(number)) for number in range(1, 5000)]
    before, after = list(in_pieces(jobs)), list(in_pieces(jobs[1:]))
    assert before[1:] == after[1:]
    assert max(map(len, before)) <= PIECE_JOBS


@pytest.mark.parametrize("commits", [0, 1])
def test_constant_polling_is_slowed_only_while_the_server_has_other_work(commits, monkeypatch):
    engine, clock = SimpleNamespace(turns=0), SimpleNamespace(now=time.monotonic(), slept=0)

    async def sleep(seconds):
        clock.now, clock.slept = clock.now + seconds, clock.slept + seconds

    async def poll_for_100_seconds():
        line = turns.Turns(engine)
        for _ in range(10_000):
            engine.turns += commits
            clock.now += 0.01
            await line.take(0.01)

    monkeypatch.setattr(turns, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(turns, "asyncio", SimpleNamespace(Lock=asyncio.Lock, sleep=sleep))
    asyncio.run(poll_for_100_seconds())
    assert 150 < clock.slept < 250 if commits else clock.slept == 0
