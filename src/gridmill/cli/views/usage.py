"""`gridmill usage`."""

import csv
import sys
from argparse import Namespace

from gridmill.cli.printing import print_json
from gridmill.client import Client

_HOUR_SECONDS = 3600
_FORMULA_STARTS = ("=", "+", "-", "@")


def usage(arguments: Namespace) -> int:
    with Client() as client:
        found = client.usage(
            arguments.by, period=arguments.period, since=arguments.since, until=arguments.until
        )
    labels = ["period"] * bool(arguments.period) + list(dict.fromkeys(arguments.by))
    titles = [*labels, "runs", "slot_hours", "cpu_hours"]
    names = [[getattr(row, label) for label in labels] for row in found]
    amounts = [
        [
            row.runs,
            round(row.slot_seconds / _HOUR_SECONDS, 6),
            round(row.cpu_seconds / _HOUR_SECONDS, 6),
        ]
        for row in found
    ]
    rows = sorted(zip(names, amounts, strict=True))
    if arguments.json:
        print_json([dict(zip(titles, [*left, *right], strict=True)) for left, right in rows])
    elif arguments.csv:
        cells = (
            [*map(_as_text, left), runs, f"{slot:.6f}", f"{cpu:.6f}"]
            for left, (runs, slot, cpu) in rows
        )
        csv.writer(sys.stdout, lineterminator="\n").writerows([titles, *cells])
    else:
        table = [
            [*left, f"{runs:,}", f"{slot:,.2f}", f"{cpu:,.2f}"] for left, (runs, slot, cpu) in rows
        ]
        _print_table([titles, *table], len(labels))
    return 0


def _as_text(name: str) -> str:
    """Users choose their accounts' names, which a spreadsheet must not take for formulas."""
    return f"'{name}" if name.startswith(_FORMULA_STARTS) else name


def _print_table(rows: list[list[str]], left_columns: int) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (
            (cell or "-").ljust(width) if column < left_columns else cell.rjust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        print("  ".join(cells))
