"""Measure gridmill's matcher against HTCondor's ClassAd library. README.md has the method."""

import argparse
import gc
import statistics
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import synthetic
from cases import CLIENT_JOB, HEADLINE, OTHERS, UNTUNED, Case
from contenders import Classad2, Gridmill

from gridmill.grid import LdifFile, LiveSnapshot, Snapshot

Row = tuple[str, ...]
SMALL_GRID_CES = 500
LIKE_JOBS = 100_000
DISTINCT_JOBS = 4_000
REFRESHES = 1_000
MATCHES_PER_REFRESH = 1_000
KINDS_PER_REFRESH = 20


def timed(action: Callable[[], Any]) -> tuple[float, Any]:
    started = time.perf_counter()
    result = action()
    return time.perf_counter() - started, result


def megabytes(field: str) -> float:
    status = Path("/proc/self/status").read_text()
    return int(status.partition(f"{field}:")[2].split()[0]) / 1024


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function in a new process, so that its memory is its own."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def verdict(target: str, is_met: bool) -> str:
    return f"{target}: {'met' if is_met else 'MISSED'}"


def load(contender: type, path: Path) -> tuple[float, float]:
    before = megabytes("VmRSS")
    seconds, _ = timed(partial(contender, path))
    return seconds, megabytes("VmHWM") - before


def loading(ldif: Path, classads: Path) -> Iterator[Row]:
    ours, theirs = apart(load, Gridmill, ldif), apart(load, Classad2, classads)
    for name, mine, other in zip(("Load, s", "Load, peak MB"), ours, theirs, strict=True):
        yield (
            name,
            "",
            f"{other:,.1f}",
            f"{mine:,.1f}",
            f"{other / mine:.1f}x",
            verdict("1x", mine < other),
        )


def speeds(ldif: Path, classads: Path, repeats: int) -> Iterator[Row]:
    ours, theirs = Gridmill(ldif), Classad2(classads)
    gc.freeze()

    def compare(case: Case) -> tuple[float, Row]:
        found, expected = ours.match(case), theirs.match(case)
        if [(each.ce, each.rank) for each in found] != sorted(
            expected, key=lambda x: (-x[1], x[0])
        ):
            raise SystemExit(f"the two disagree on {case.name}")
        runs = [
            [timed(partial(each.match, case))[0] for each in (ours, theirs)] for _ in range(repeats)
        ]
        mine, other = (1000 * statistics.median(column) for column in zip(*runs, strict=True))
        figures = f"{len(found):,}", f"{other:,.1f}", f"{mine:,.2f}", f"{other / mine:.1f}x"
        return other / mine, (f"{case.name}, ms", *figures, verdict("2x", other >= 2 * mine))

    ratios, rows = zip(*map(compare, HEADLINE), strict=True)
    yield from rows
    mean = statistics.geometric_mean(ratios)
    yield "Geometric mean of those", "", "", "", f"{mean:.1f}x", verdict("10x", mean >= 10)
    yield from (compare(case)[1] for case in (*OTHERS, *UNTUNED))


def match_all(snapshot: Snapshot, jobs: Iterable[str]) -> None:
    for job in jobs:
        snapshot.match(job)


def distinct_per_second(snapshot: Snapshot, vo: str, first: int = 0) -> float:
    jobs = [CLIENT_JOB % (first + n, vo, n) for n in range(DISTINCT_JOBS)]
    return len(jobs) / timed(lambda: sum(len(list(snapshot.match(job))) for job in jobs))[0]


def throughput(ldif: Path, vo: str) -> Iterator[Row]:
    live = LiveSnapshot([LdifFile(ldif)])
    rate = statistics.median(
        distinct_per_second(live.current, vo, run * DISTINCT_JOBS // 4) for run in (0, 4, 8)
    )
    name = f"Distinct matches a second, {len(live.current.ces)} CEs"
    yield name, f"{rate:,.0f}", verdict("2,000", rate >= 2000)

    jobs = [CLIENT_JOB % (512, vo, n) for n in range(LIKE_JOBS)]
    seconds, _ = timed(partial(match_all, live.current, jobs))
    yield (
        f"{LIKE_JOBS:,} like jobs, each its own text, s",
        f"{seconds:.2f}",
        verdict("1", seconds < 1),
    )

    waits = []
    refresher = threading.Thread(target=lambda: [live.refresh() for _ in range(10)])
    refresher.start()
    while refresher.is_alive():
        waits.append(timed(partial(live.current.match, CLIENT_JOB % (len(waits), vo, 0)))[0])
    yield "Distinct matches a second during refreshes", f"{len(waits) / sum(waits):,.0f}", ""
    yield "The longest of those, ms", f"{1000 * max(waits):.0f}", ""


def endure(ldif: Path) -> list[tuple[float, float]]:
    """Return the seconds of matching and the memory after each refresh."""
    live, samples = LiveSnapshot([LdifFile(ldif)]), []
    for refresh in range(REFRESHES):
        live.refresh()
        first_kind = refresh * KINDS_PER_REFRESH
        jobs = [
            CLIENT_JOB % (first_kind + n * KINDS_PER_REFRESH // MATCHES_PER_REFRESH, "demo", n)
            for n in range(MATCHES_PER_REFRESH)
        ]
        samples.append((timed(partial(match_all, live.current, jobs))[0], megabytes("VmRSS")))
    return samples


def endurance(ldif: Path) -> Iterator[Row]:
    samples, tenth = apart(endure, ldif), REFRESHES // 10
    first, last = (
        [statistics.median(column) for column in zip(*part, strict=True)]
        for part in (samples[:tenth], samples[-tenth:])
    )
    rates = " / ".join(f"{MATCHES_PER_REFRESH / part[0]:,.0f}" for part in (first, last))
    run = f"{REFRESHES * MATCHES_PER_REFRESH:,} matches and {REFRESHES:,} refreshes"
    yield (
        f"{run}: matches a second, first / last tenth",
        rates,
        verdict("within 10%", last[0] < 1.1 * first[0]),
    )
    sizes = f"{first[1]:.0f} / {last[1]:.0f}"
    yield "The same: resident MB", sizes, verdict("within 10%", last[1] < 1.1 * first[1])


def print_table(heading: Row, *groups: Iterable[Row]) -> None:
    for rows in ([heading, ("---",) * len(heading)], *groups):
        for row in rows:
            print(f"| {' | '.join(row)} |", flush=True)
    print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ces", type=int, nargs="*", default=[10_000, 100_000], metavar="N")
    parser.add_argument("--repeats", type=int, default=5, metavar="N")
    parser.add_argument("--ldif", type=Path, help="a real grid, for the rows on throughput")
    parser.add_argument("--vo", default="demo", help="a VO of that grid")
    parser.add_argument("--no-endurance", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        small = synthetic.write_ldif(folder / "small.ldif", SMALL_GRID_CES)
        tiny = synthetic.write_ldif(folder / "tiny.ldif", SMALL_GRID_CES // 5)
        print_table(
            ("Measure", "gridmill", "Target"),
            throughput(arguments.ldif or small, arguments.vo),
            () if arguments.no_endurance else endurance(tiny),
        )
        for ces in arguments.ces:
            files = (
                synthetic.write_ldif(folder / "grid.ldif", ces),
                synthetic.write_classads(folder / "grid.classads", ces),
            )
            heading = f"{ces:,} CEs", "Matches", "classad2", "gridmill", "Ratio", "Target"
            print_table(heading, loading(*files), speeds(*files, arguments.repeats))


if __name__ == "__main__":
    main()
