"""Measure a cluster of several hosts on this machine, and print a Markdown table. Needs root."""

import argparse
import os
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2] / "tests"))  # For its daemons and installations.

import authentication
import delivery
import features
import page
import scale
import takeover
from lab import Lab, file_system

from gridmill.link.descriptors import raise_file_limit

MEASURES = {
    "authentication": authentication.requests,
    "commands": authentication.commands,
    "sqlite": scale.on_sqlite,
    "postgresql": scale.on_postgresql,
    "page": page.measure,
    "features": features.measure,
    "takeover": takeover.measure,
    "delivery": delivery.measure,
}
# Nothing outlives the first process of a PID namespace. It is a shell, which reaps orphans.
ISOLATED = (
    *("unshare", "--net", "--pid", "--mount-proc", "--kill-child"),
    *("sh", "-c", 'trap : INT; "$@" --isolated; exit', "sh"),
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--measures", nargs="+", choices=MEASURES, default=list(MEASURES))
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if os.geteuid() != 0:
        parser.error("run it as root, to make namespaces")
    if file_system("/tmp") == "tmpfs":
        parser.error("the databases go in /tmp, which must be on a real disk")
    if not options.isolated:
        os.execvp(ISOLATED[0], [*ISOLATED, sys.executable, *sys.argv])
    raise_file_limit()
    print("| Measure | Result | Compared with | Target | Met |\n|---|---|---|---|---|")
    for name in options.measures:
        with Lab() as lab:
            for row in MEASURES[name](lab):
                print(row, flush=True)


if __name__ == "__main__":
    main()
