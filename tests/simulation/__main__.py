"""Run many seeds on all CPUs, or replay one: `make simulate`."""

import argparse
import os
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from simulation.calls import simulated
from simulation.world import simulate

_SEEDS_AT_A_TIME = 20


def main():
    parser = argparse.ArgumentParser(prog="python -m simulation", description=__doc__)
    parser.add_argument("--seeds", type=int, default=10_000, help="how many to run")
    parser.add_argument("--first", type=int, default=0, help="the first of them")
    parser.add_argument("--workers", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--replay", type=int, metavar="SEED", help="print its trace and its logs")
    options = parser.parse_args()
    if options.replay is not None:
        return _replay(options.replay)
    return _sweep(range(options.first, options.first + options.seeds), options.workers)


def _replay(seed):
    with simulated():
        result = simulate(seed, shows_logs=True)
    print(*result.trace, sep="\n")
    return bool(result.failure)


def _sweep(seeds, workers):
    reached, failures = Counter(), 0
    shares = [seeds[at : at + _SEEDS_AT_A_TIME] for at in range(0, len(seeds), _SEEDS_AT_A_TIME)]
    with ProcessPoolExecutor(workers) as pool:
        for share in pool.map(_simulate_all, shares):
            for seed, result in share.items():
                reached += result.reached
                if result.failure:
                    failures += 1
                    print(complaint(seed, result), flush=True)
    for fault, count in sorted(reached.items()):
        print(f"{count:>10,}  {fault}")
    print(f"{len(seeds):,} seeds, {failures:,} failed")
    return bool(failures)


def _simulate_all(seeds):
    with simulated():
        return {seed: simulate(seed) for seed in seeds}


def complaint(seed, result):
    return f"seed {seed}: {result.failure}\n  to replay it: make simulate SEED={seed}"


if __name__ == "__main__":
    sys.exit(main())
