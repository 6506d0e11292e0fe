"""The rows of the report: which figures are compared, and gridmill's target for each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import harmonic_mean

from harness.systems import CEILING, SUBJECT
from harness.trial import Result, Variant


@dataclass(frozen=True)
class Target:
    """A bound on gridmill's figure: a floor where more is better, otherwise a ceiling."""

    factor: float
    of: str
    baseline: Callable[["Comparison"], float | None]


@dataclass(frozen=True)
class Row:
    title: str  # May contain {size}.
    measure: str
    figure: str
    target: Target | None = None
    variant: Variant = Variant.STANDARD
    more_is_better: bool = False
    peer_figure: str = ""  # What the peers are measured by, if not the same.
    is_mean: bool = False  # Of the rates at all slot counts, rather than the best of them.

    def figure_of(self, result: Result) -> float | None:
        is_peer = result.trial.system not in (SUBJECT, CEILING)
        return result.figures.get((is_peer and self.peer_figure) or self.figure)


@dataclass(frozen=True)
class Comparison:
    """One row, applied to the results of a run. A figure that the run lacks is None."""

    row: Row
    results: Sequence[Result]

    def attempts(self, system: str) -> list[Result]:
        """Return a system's results for this row, failures included."""
        variant = self.row.variant if system == SUBJECT else Variant.STANDARD
        return [
            result
            for result in self.results
            if (result.trial.system, result.trial.variant) == (system, variant)
            and result.trial.measure == self.row.measure
        ]

    def best(self, *systems: str) -> Result | None:
        """Return the best result of these systems, at any slot count."""
        choose = max if self.row.more_is_better else min
        attempts = (result for system in systems for result in self.attempts(system))
        results = [result for result in attempts if self.row.figure_of(result) is not None]
        return choose(results, key=lambda result: self.row.figure_of(result) or 0, default=None)

    def figure(self, *systems: str) -> float | None:
        """Return the best figure of these systems."""
        result = self.best(*systems)
        if result and self.row.is_mean:
            rates = [self.row.figure_of(each) for each in self.attempts(result.trial.system)]
            return None if None in rates else harmonic_mean(rates)
        return self.row.figure_of(result) if result else None

    def ratio(self, baseline: float | None) -> float | None:
        """Return gridmill's figure as a multiple of a baseline."""
        figure = self.figure(SUBJECT)
        return None if figure is None or baseline is None else figure / baseline

    def peers(self) -> list[str]:
        """Return the peers to compare with: none if one failed, as it might have been the best."""
        peers = sorted({result.trial.system for result in self.results} - {SUBJECT, CEILING})
        failed = any(result.error for peer in peers for result in self.attempts(peer))
        return [] if failed else peers


def best_peer(comparison: Comparison) -> float | None:
    return comparison.figure(*comparison.peers())


def _figure_of(system: str) -> Callable[[Comparison], float | None]:
    return lambda comparison: comparison.figure(system)


def _bare_python(comparison: Comparison) -> float | None:
    result = comparison.best(SUBJECT)
    return result.figures["python_ms"] if result else None


def _fastest_lister(comparison: Comparison) -> float | None:
    by_time = replace(comparison, row=replace(comparison.row, figure="list_ms"))
    result = by_time.best(*comparison.peers())
    return result.figures[comparison.row.figure] if result else None


_THROUGHPUT = Target(10, "best peer", best_peer)
_CEILING = Target(1, "HyperQueue", _figure_of(CEILING))
_SEPARATE = Target(2, "best peer", best_peer)
_SUBMISSIONS = Target(10, "sbatch", _figure_of("slurm"))
_SANDBOXES = Target(2, "HTCondor", best_peer)
_ON_SLURM = Target(0.9, "Slurm", best_peer)
_START = Target(0.5, "Grid Engine", _figure_of("gridengine"))
_COMMAND = Target(1.25, "bare Python", _bare_python)
_LISTING = Target(0.5, "best peer", best_peer)
_MEMORY = Target(0.5, "fastest lister", _fastest_lister)
_LAUNCH = Target(1, "srun", best_peer)
_POLLED = Target(0.5, "its quiet rate", lambda _: 100)

_DIALECT_COMMANDS = {
    **{name: name for name in ("qsub", "qstat")},
    "qstat_j": "qstat -j",
    "qstat_xml": "qstat -xml",
    "qacct": "qacct -j",
    **{name: name for name in ("qhost", "qconf", "qmod", "qalter", "qhold", "qrls", "qdel")},
    "qstat_json": "qstat -f -F json",
    "pbsnodes_json": "pbsnodes -F json",
}
_FULL_LISTINGS = {
    "full": "qstat -f",
    "torque_xml": "qstat -x",
    "sge_xml": "qstat -xml -r",
    "json": "qstat -f -F json",
}
_POLLED_LISTINGS = {
    "default": "the default listing",
    "sge": "gridmill's Grid Engine qstat",
    "sge_xml": "gridmill's qstat -xml -r",
    "full": "gridmill's qstat -f",
    "json": "gridmill's qstat -f -F json",
}

_rate = partial(Row, more_is_better=True)
_BY_COMMAND, _BY_API = "command_jobs_per_s", "api_jobs_per_s"

ROWS = (
    _rate("Array of {size:,}, jobs/s", "array", "jobs_per_s", _THROUGHPUT),
    _rate("The same, against the ceiling", "array", "jobs_per_s", _CEILING),
    _rate(
        "The same, gridmill with a login shell", "array", "jobs_per_s", None, Variant.LOGIN_SHELL
    ),
    _rate("{size:,} separate jobs by command, jobs/s", "separate", _BY_COMMAND, _SEPARATE),
    _rate(
        "The same, gridmill and HyperQueue by their APIs",
        "separate",
        _BY_API,
        _SEPARATE,
        peer_figure=_BY_COMMAND,
    ),
    _rate(
        "The same by command, for the least system in Python",
        "separate",
        "least_jobs_per_s",
        peer_figure=_BY_COMMAND,
    ),
    _rate("Submissions by 8 loops of the command, jobs/s", "submissions", _BY_COMMAND),
    _rate(
        "The same, gridmill by 8 clients of its API",
        "submissions",
        _BY_API,
        _SUBMISSIONS,
        peer_figure=_BY_COMMAND,
    ),
    _rate("{size:,} jobs with sandboxes, jobs/s", "sandboxes", "jobs_per_s", _SANDBOXES),
    _rate(
        "The same, gridmill with a login shell",
        "sandboxes",
        "jobs_per_s",
        None,
        Variant.LOGIN_SHELL,
    ),
    *(
        _rate(f"On Slurm with {n} slots, an array, jobs/s", f"slurm_{n}", "jobs_per_s", _ON_SLURM)
        for n in (16, 64)
    ),
    _rate("The same with about 512, mean", "slurm_512", "jobs_per_s", _ON_SLURM, is_mean=True),
    _rate("The same, in the least wrapper", "slurm_wrapped", "jobs_per_s", is_mean=True),
    _rate("On Slurm with 64 slots, separate jobs/s", "slurm_separate", _BY_COMMAND, _ON_SLURM),
    Row("Submit to start, ms", "latency", "start_ms", _START),
    Row(
        "Submit to start, gridmill with a login shell, ms",
        "latency",
        "start_ms",
        variant=Variant.LOGIN_SHELL,
    ),
    Row("The same for a bare Python that runs the script itself, ms", "latency", "floor_ms"),
    Row("Submit command, gridmill by pip, ms", "commands", "submit_ms", _COMMAND),
    Row("Submit command, gridmill by uv, ms", "commands", "submit_ms", _COMMAND, Variant.UV),
    Row("Status command, gridmill by pip, ms", "commands", "status_ms", _COMMAND),
    Row("Status command, gridmill by uv, ms", "commands", "status_ms", _COMMAND, Variant.UV),
    Row("Run {size:,} tasks in a job, by srun or pbsdsh, ms", "tasks", "launch_ms", _LAUNCH),
    Row("List {size:,} jobs, ms", "listing", "list_ms", _LISTING),
    Row("Server memory at {size:,} jobs, MB", "listing", "server_mb", _MEMORY),
    *(
        Row(f"Dialect command {line}, ms", "dialect_commands", f"{name}_ms", _COMMAND)
        for name, line in _DIALECT_COMMANDS.items()
    ),
    *(
        Row(
            f"All of {{size:,}} {kind} jobs, gridmill by {line}, ms",
            measure,
            f"{name}_ms",
            _LISTING,
            peer_figure="full_ms",
        )
        for measure, kind in (("full_listing", "like"), ("named_listing", "named"))
        for name, line in _FULL_LISTINGS.items()
    ),
    Row("Server memory after listing all of {size:,} jobs, MB", "full_listing", "server_mb"),
    *(
        _rate(
            f"20 clients poll {line}: {title}",
            "polled",
            f"{name}_{unit}",
            target,
        )
        for name, line in _POLLED_LISTINGS.items()
        for title, unit, target in (
            ("job rate kept, %", "percent", _POLLED),
            ("listings/s", "listings_per_s", None),
        )
    ),
)
