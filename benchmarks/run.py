#!/usr/bin/env python3
"""Measure gridmill and its peers in one run, and print a Markdown table. Needs root."""

import argparse
import json
import os
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from types import FrameType

from harness import machine, report
from harness.measures import MEASURES
from harness.plan import plan
from harness.runner import Runner
from harness.systems import SYSTEMS
from harness.trial import BenchmarkError, Result, Trial

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, names in (("--systems", list(SYSTEMS)), ("--measures", list(MEASURES))):
        parser.add_argument(
            flag, nargs="+", choices=names, default=names, metavar="NAME", help="of %(choices)s"
        )
    parser.add_argument("--quick", action="store_true", help="small sizes, to check the set-up")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every trial here")
    parser.add_argument(
        "--work-in",
        type=Path,
        # Not /var/tmp: gridmill refuses to keep its state beneath a folder that anyone can write.
        default=Path("/var/lib"),
        metavar="DIR",
        help="where the temporary work folder goes (default: %(default)s)",
    )
    options = parser.parse_args()
    if os.geteuid() != 0:
        parser.error("needs root, to make namespaces and to run jobs as another user")
    if not options.work_in.is_dir() or machine.file_system(options.work_in) in {"tmpfs", "ramfs"}:
        parser.error(f"--work-in needs a folder on a real disk, not {options.work_in}")
    if options.json and not options.json.parent.is_dir():
        parser.error(f"--json needs a file in an existing folder, not {options.json}")
    return options


def exit_once(signal_number: int, _frame: FrameType | None) -> None:
    """Unwind, which stops the running system, and let no further signal cut that short."""
    for stop_signal in STOP_SIGNALS:
        signal.signal(stop_signal, signal.SIG_IGN)
    sys.exit(128 + signal_number)


def run_trials(trials: Sequence[Trial], parent: Path) -> list[Result]:
    """Run the trials in a new work folder, which is kept only if one of them fails."""
    work = Path(tempfile.mkdtemp(prefix="gridmill-benchmark-", dir=parent)).resolve()
    results: list[Result] = []
    try:
        work.chmod(0o755)
        runner = Runner(work)
        print(f"Installing, in {work}", file=sys.stderr)
        runner.prepare(trials)
        for position, trial in enumerate(trials, 1):
            start = time.monotonic()
            results.append(result := runner.run(trial))
            figures = (f"{name} {report.number(value)}" for name, value in result.figures.items())
            step = f"{position}/{len(trials)} {trial.name} ({time.monotonic() - start:.0f} s)"
            print(f"{step}: {result.error or ', '.join(figures)}", file=sys.stderr)
    finally:
        if any(result.error for result in results):
            print(f"The logs are kept in {work}", file=sys.stderr)
        else:
            shutil.rmtree(work)
    return results


def main() -> int:
    options = parse_options()
    os.umask(0o022)  # The unprivileged user has to read what root installs.
    for stop_signal in STOP_SIGNALS:
        signal.signal(stop_signal, exit_once)
    systems = [name for name in SYSTEMS if name in options.systems]
    measures = [name for name in MEASURES if name in options.measures]
    results = run_trials(list(plan(systems, measures, quick=options.quick)), options.work_in)
    hardware = machine.describe(options.work_in)
    print(report.markdown(results, hardware))
    if options.json:
        document = {"machine": hardware, "results": [asdict(result) for result in results]}
        options.json.write_text(json.dumps(document, indent=2) + "\n")
    return 1 if any(result.error for result in results) else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except BenchmarkError as error:
        sys.exit(str(error))
