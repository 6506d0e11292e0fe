"""`make ordeal` runs the first test at full size. ORDEAL_SEED picks other jobs and faults."""

import os
import time
from collections import Counter
from dataclasses import replace

import pytest

from harness.ordeal import oracle
from harness.ordeal.course import FULL, SMALL, Ordeal
from harness.ordeal.oracle import Ending, Entry, Evidence, Mark, Promise

SIZE = FULL if "ORDEAL_IN_FULL" in os.environ else SMALL
SEED = int(os.environ.get("ORDEAL_SEED", "1"))


@pytest.mark.timeout(3600 if SIZE is FULL else 600)
def test_every_promise_holds_through_kills_full_disks_clock_steps_and_a_partition(lab, users):
    began, ordeal = time.monotonic(), Ordeal(lab, users, SIZE, SEED)
    evidence = ordeal.run()
    breaches = oracle.breaches(evidence)
    tracebacks = [line for victim in ordeal.victims for line in victim.tracebacks()]

    jobs, begun = Counter(), {mark.name for mark in evidence.marks}
    for receipt in ordeal.receipts:
        jobs[receipt.order.way] += receipt.order.count * bool(receipt.ids)
    rows = {
        "jobs acknowledged": len(evidence.promises),
        **{f"  by {way}": count for way, count in sorted(jobs.items())},
        "requests refused for a full disk": sum("disk" in each.refusal for each in ordeal.receipts),
        **dict(sorted(ordeal.faults.items())),
        "runs given back unstarted": sum(entry.kind == "R" for entry in evidence.entries),
        "statuses that died with a shepherd": len(oracle.unknown(evidence)),
        "  of jobs that had yet to begin": len(set(oracle.unknown(evidence)) - begun),
        "tracebacks": len(tracebacks),
        "promises broken": len(breaches),
    }
    print(f"\nseed {SEED}, {time.monotonic() - began:.0f} s")
    print(*(f"{count:>8,}  {what}" for what, count in rows.items()), sep="\n")
    complaints = "\n".join(breaches[:20] + tracebacks[:3])
    assert not complaints, complaints
    assert len(evidence.promises) >= SIZE.jobs


def marks(text):
    """`+a` is the start of job a, on n1 as user 7."""
    return [Mark(word[0], word[1:], "n1", 7) for word in text.split()]


SOUND = Evidence(
    promises={name: Promise(7, 2, frozenset({"n1"}), 0) for name in "ab"},
    endings={"a": Ending("1", "n1", 0), "b": Ending("2", "n1", 0)},
    marks=marks("+a -a +b -b"),
    entries=[Entry("S", "1"), Entry("E", "1", 0), Entry("S", "2"), Entry("E", "2", 0)],
    unended=[],
    slots={"n1": 3, "n2": 3},
    killed_shepherds=0,
)


def promised(**changes):
    return {"promises": SOUND.promises | {"b": SOUND.promises["b"]._replace(**changes)}}


def ended(**changes):
    return {"endings": SOUND.endings | {"b": SOUND.endings["b"]._replace(**changes)}}


PLANTED = {
    "b was lost": {"marks": marks("+a -a")},
    "b was cut short": {"marks": marks("+a -a +b")},
    "a ran twice": {"marks": marks("+a -a +b -b +a -a")},
    "c ran, though it was refused": {"marks": marks("+a -a +b -b +c -c")},
    "n1 was oversubscribed by b": {"marks": marks("+a +b -a -b")},
    "b broke a lock by running on n1": promised(hosts={"n2"}),
    "b ran as user 7": promised(uid=8),
    "b has the status 0, not 1": promised(status=1),
    "b ran on n1, and is said to have run elsewhere": ended(host="n2"),
    "1 statuses are unknown, after 0 killed shepherds": ended(status=oracle.UNKNOWN_STATUS),
    "b has no ending": {"endings": {"a": SOUND.endings["a"]}},
    "3 has not ended": {"unended": ["3"]},
    "2 is accounted with the statuses [], not 0": {"entries": SOUND.entries[:2]},
    "2 is accounted with the statuses [0, 0], not 0": {"entries": SOUND.entries * 2},
    "2 is accounted with +1 starts beside its ends": {"entries": [*SOUND.entries, Entry("S", "2")]},
    "3 is accounted, though no one was told of it": {"entries": [Entry("E", "3", 0)]},
}


@pytest.mark.parametrize("breach", PLANTED)
def test_the_oracle_finds_a_breach_that_is_planted(breach):
    assert oracle.breaches(SOUND) == []
    assert breach in oracle.breaches(replace(SOUND, **PLANTED[breach]))
