"""Render a run's results as Markdown."""

from collections.abc import Sequence

from harness.comparison import ROWS, Comparison, best_peer
from harness.systems import SUBJECT, SYSTEMS
from harness.trial import Result, Variant

MISSING = "-"


def markdown(results: Sequence[Result], machine: str) -> str:
    """Return the table, and under it the hardware, the versions and any failures."""
    systems = list(dict.fromkeys(result.trial.system for result in results))
    sizes = {result.trial.measure: result.trial.size for result in results}
    titles = [SYSTEMS[system].title for system in systems]
    table = [["Measure", *titles, "gridmill / best peer", "Target", "Met"]]
    for row in ROWS:
        if row.measure not in sizes or (row.variant != Variant.STANDARD and SUBJECT not in systems):
            continue
        comparison = Comparison(row, results)
        ratio = comparison.ratio(best_peer(comparison))
        table.append(
            [
                row.title.format(size=sizes[row.measure]),
                *(_figure_cell(comparison, system) for system in systems),
                MISSING if ratio is None else f"{ratio:.2f}x",
                *_target_cells(comparison),
            ]
        )
    versions = {SYSTEMS[r.trial.system].title: r.version for r in results if r.version}
    footer = ", ".join([machine, *(f"{title} {version}" for title, version in versions.items())])
    failures = [f"Failed: {result.trial.name}." for result in results if result.error]
    return "\n\n".join([_aligned(table), f"{footer}.", *failures])


def number(value: float) -> str:
    """Format a figure with no more digits than the noise leaves meaningful."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}"


def _figure_cell(comparison: Comparison, system: str) -> str:
    if not (result := comparison.best(system)) or (value := comparison.figure(system)) is None:
        return "failed" if any(each.error for each in comparison.attempts(system)) else MISSING
    had_a_choice = len(comparison.attempts(system)) > 1 and not comparison.row.is_mean
    return f"{number(value)} ({result.trial.slots} slots)" if had_a_choice else number(value)


def _target_cells(comparison: Comparison) -> tuple[str, str]:
    row = comparison.row
    if not (target := row.target):
        return MISSING, MISSING
    wanted = f"{'at least' if row.more_is_better else 'at most'} {target.factor}x {target.of}"
    baseline = target.baseline(comparison)
    if baseline is None or (ratio := comparison.ratio(baseline)) is None:
        return wanted, MISSING
    met = ratio >= target.factor if row.more_is_better else ratio <= target.factor
    return wanted, f"{'yes' if met else 'NO'}: {ratio:.2f}x of {number(baseline)}"


def _aligned(table: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    header, *body = table
    lines = [header, ["-" * width for width in widths], *body]
    return "\n".join(f"| {' | '.join(map(str.ljust, cells, widths))} |" for cells in lines)
