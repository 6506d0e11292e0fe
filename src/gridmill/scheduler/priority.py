"""Maui's priority: components, each a weighted sum of factors."""

from collections.abc import Mapping

from gridmill.model.limits import MIB
from gridmill.model.resources import Request
from gridmill.scheduler.amounts import UNLIMITED_SECONDS
from gridmill.scheduler.ledger import Ledger
from gridmill.scheduler.parties import PartyTerms

FACTORS = {
    "cred": ("user", "group", "account", "class"),
    "fs": ("fsuser", "fsgroup", "fsaccount", "fsclass"),
    "service": ("queuetime", "xfactor"),
    "res": ("node", "proc", "mem", "walltime"),
}
"""Each component's factors, by the names of their weights in `maui.cfg` less WEIGHT."""

DEFAULT_WEIGHTS = {
    **{factor: 0.0 for factors in FACTORS.values() for factor in factors},
    **dict.fromkeys([*FACTORS, *FACTORS["cred"]], 1.0),
}
"""With these, jobs tie unless a priority has been set, and ties are what users share evenly."""


class Weights:
    def __init__(self, given: Mapping[str, str]) -> None:
        weights = DEFAULT_WEIGHTS | {name: float(value) for name, value in given.items()}
        self.of = {
            factor: weights[component] * weights[factor]
            for component, factors in FACTORS.items()
            for factor in factors
        }
        """Each factor's weight times its component's."""
        self.uses_time = any(self.of[factor] for factor in FACTORS["service"])
        self.uses_size = any(self.of[factor] for factor in FACTORS["res"])

    def credentials(self, terms: PartyTerms) -> float:
        return sum(self.of[_maui_name(kind)] * value for kind, value in terms.priorities.items())

    def fairshare(self, terms: PartyTerms, ledger: Ledger, now: float, *, relative: bool) -> float:
        total = 0.0
        for scope, (target, bound) in terms.targets.items():
            if weight := self.of["fs" + _maui_name(scope[0])]:
                owed = target - ledger.percent(scope, now)
                owed = max(owed, 0) if bound == "+" else min(owed, 0) if bound == "-" else owed
                total += weight * (owed / target if relative and target else owed)
        return total

    def service(self, request: Request, waited_seconds: float) -> float:
        expansion = 1 + waited_seconds / (request.walltime_seconds or UNLIMITED_SECONDS)
        return self.of["queuetime"] * waited_seconds / 60 + self.of["xfactor"] * expansion

    def resources(self, request: Request) -> float:
        return (
            self.of["node"] * request.nodes
            + self.of["proc"] * request.slots
            + self.of["mem"] * request.memory_bytes / MIB
            + self.of["walltime"] * (request.walltime_seconds or 0)
        )

    def of_job(self, request: Request, waited_seconds: float) -> float:
        """Return the part of a priority that differs between the jobs of one party."""
        service = self.service(request, waited_seconds) if self.uses_time else 0.0
        return service + (self.resources(request) if self.uses_size else 0.0)


def _maui_name(kind: str) -> str:
    return "class" if kind == "queue" else kind
