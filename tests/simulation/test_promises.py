"""Whatever crashes, and whatever becomes of messages, the product keeps its promises."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from simulation.calls import simulated
from simulation.world import crashing_everywhere, simulate

SEEDS = 300
COMMITTERS = ("server", "launcher", "broker")
FAULTS = {
    *(f"{who} crashed {side} a commit" for who in COMMITTERS for side in ("before", "after")),
    *(f"failed commit of a {who}" for who in COMMITTERS),
    *(f"{who} killed" for who in ("server", "agent", "launcher", "shepherd")),
    *(f"{how} message" for how in ("dropped", "delayed", "split")),
    *("repeated order", "message that its sender had given up", "broken stream", "partition"),
    *("power loss", "lost write", "stall", "clock step", "server stopped", "refused request"),
}
ENDS = {
    *(f"job {cause}" for cause in ("exited", "cancelled", "dependency", "walltime", "reboot")),
    *(f"grid job {state}" for state in ("Done", "Cancelled", "Aborted")),
    "rerun",
}
TRACING = """
import sys
from simulation.calls import simulated
from simulation.world import simulate
with simulated():
    print(sorted((seed, simulate(int(seed)).trace) for seed in sys.argv[1:]))
"""


@pytest.fixture(autouse=True)
def _simulated():
    with simulated():
        yield


@pytest.mark.timeout(600)
def test_no_promise_is_broken_by_any_mix_of_faults():
    reached = Counter()
    for seed in range(SEEDS):
        result = simulate(seed)
        assert not result.failure, f"make simulate SEED={seed}: {result.failure}"
        reached += result.reached
    assert reached.keys() >= FAULTS | ENDS


@pytest.mark.timeout(600)
@pytest.mark.parametrize(("seed", "committers"), [(1, COMMITTERS[:2]), (4, COMMITTERS)])
def test_no_promise_is_broken_by_a_crash_at_any_commit_point(seed, committers):
    crashed = set()
    for point, result in crashing_everywhere(seed, steps=1, is_stormy=False):
        assert not result.failure, f"at commit point {point}: {result.failure}"
        (crash,) = (fault for fault in result.reached if "crashed" in fault)
        crashed.add(crash.split()[0])
    assert crashed >= set(committers)


def test_a_seed_gives_the_same_trace_whatever_the_hash_seed_and_whatever_ran_before():
    def traces(seeds, hash_seed):
        surroundings = {"PYTHONHASHSEED": hash_seed, "PYTHONPATH": str(Path(__file__).parents[1])}
        command = [sys.executable, "-c", TRACING, *seeds]
        return subprocess.check_output(command, env=os.environ | surroundings, text=True)

    first = traces("1234", "1")
    assert " starts on " in first
    assert traces("4321", "2") == first
