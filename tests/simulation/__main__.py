"""Run many seeds on all CPUs, or replay one: `make simulate`."""

import argparse
import os
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from simulation.calls import simulated
from simulation.world import crashing_everywhere, simulate

_SEEDS_AT_A_TIME = 20


def main():
    parser = argparse.ArgumentParser(prog="python -m simulation", description=__doc__)
    add = parser.add_argument
    add("--seeds", type=int, default=10_000, help="how many to run")
    add("--first", type=int, default=0, help="the first of them")
    add("--everywhere", action="store_true", help="run each once for each of its commit points")
    add("--workers", type=int, default=len(os.sched_getaffinity(0)))
    add("--replay", metavar="SEED[@POINT]", type=_case, help="print one run's trace and logs")
    options = parser.parse_args()
    if options.replay:
        return _replay(*options.replay)
    seeds = range(options.first, options.first + options.seeds)
    size, work = (1, _run_everywhere) if options.everywhere else (_SEEDS_AT_A_TIME, _run)
    with ProcessPoolExecutor(options.workers) as pool:
        shares = pool.map(work, (seeds[at : at + size] for at in range(0, len(seeds), size)))
        return _report(case for share in shares for case in share.items())


def _case(text):
    seed, _, point = text.partition("@")
    return int(seed), int(point) if point else None


def _replay(seed, point):
    with simulated():
        result = simulate(seed, crash_point=point, shows_logs=True)
    print(*result.trace, sep="\n")
    return bool(result.failure)


def _run(seeds):
    with simulated():
        return {seed: simulate(seed) for seed in seeds}


def _run_everywhere(seeds):
    with simulated():
        return {f"{seed}@{at}": run for seed in seeds for at, run in crashing_everywhere(seed)}


def _report(results):
    reached, runs, failures = Counter(), 0, 0
    for case, result in results:
        reached += result.reached
        runs += 1
        if result.failure:
            failures += 1
            print(f"seed {case}: {result.failure}")
            print(f"  to replay it: make simulate SEED={case}", flush=True)
    for fault, count in sorted(reached.items()):
        print(f"{count:>10,}  {fault}")
    print(f"{runs:,} runs, {failures:,} failed")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
