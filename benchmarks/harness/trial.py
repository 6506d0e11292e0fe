"""What the runner asks of a worker, and what comes back."""

from dataclasses import dataclass, field
from enum import StrEnum

Figures = dict[str, float]


class BenchmarkError(Exception):
    """A system, or a step in setting one up, did not do what was asked."""


class Variant(StrEnum):
    """How gridmill is installed and set up. Peers have only the standard variant."""

    STANDARD = "standard"  # By pip, and with no login shell because the peers start none.
    LOGIN_SHELL = "login-shell"
    UV = "uv"


@dataclass(frozen=True)
class Trial:
    """One measure of one freshly started system."""

    system: str
    variant: Variant
    slots: int
    measure: str
    size: int  # Tasks, jobs, samples or seconds: the measure says which.

    @property
    def name(self) -> str:
        return f"{self.system}-{self.measure}-{self.variant}-{self.slots}"


@dataclass(frozen=True)
class Result:
    """A trial's figures, or why there are none."""

    trial: Trial
    figures: Figures = field(default_factory=dict)
    version: str | None = None
    error: str | None = None
