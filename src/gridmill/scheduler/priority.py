"""Maui's priority: components, each a weighted sum of factors."""

from collections.abc import Mapping
from math import inf

from msgspec import Struct

from gridmill.model.limits import MIB
from gridmill.model.resources import Request
from gridmill.scheduler.amounts import UNLIMITED_SECONDS
from gridmill.scheduler.ledger import Ledger, Tally
from gridmill.scheduler.parties import Limit, Party, PartyTerms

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

_RANGE_OF_BOUND = {"": (-inf, inf), "+": (0.0, inf), "-": (-inf, 0.0)}


class Growth(Struct, frozen=True, gc=False):
    """The part of a priority that comes from what a job asks for, and from waiting."""

    resources: float
    at_first: float
    """All of it, before any waiting."""
    per_second: float


class Profile(Struct, frozen=True):
    """A party's terms, weighed, and tied to the tallies that they are measured by."""

    credentials: float
    shares: list[tuple[Tally, float, float, float, float]]
    """For each target: the tally, the weight, the percentage, and the least and most it counts."""
    limits: list[tuple[Limit, Tally]]
    soft_limits: list[tuple[Limit, Tally]]
    user: Tally

    def fairshare(self, now: float, percent_per_usage: float) -> float:
        total = 0.0
        for tally, weight, target, least, most in self.shares:
            owed = target - tally.usage(now) * percent_per_usage
            total += weight * (least if owed < least else most if owed > most else owed)
        return total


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

    def profile(
        self, party: Party, terms: PartyTerms, ledger: Ledger, *, relative: bool
    ) -> Profile:
        shares = []
        for scope, (target, bound) in terms.targets.items():
            if weight := self.of["fs" + _maui_name(scope[0])]:
                weight /= target if relative and target else 1
                shares.append((ledger.tallies[scope], weight, target, *_RANGE_OF_BOUND[bound]))
        limits = [(limit, ledger.tallies[limit.scope]) for limit in terms.limits]
        return Profile(
            sum(self.of[_maui_name(kind)] * value for kind, value in terms.priorities.items()),
            shares,
            limits,
            [(limit, tally) for limit, tally in limits if limit.soft < limit.hard],
            ledger.tallies["user", party.user],
        )

    def growth(self, request: Request) -> Growth:
        """Queue time is in minutes. The expansion factor is 1 plus the wait over the walltime."""
        resources = (
            self.of["node"] * request.nodes
            + self.of["proc"] * request.slots
            + self.of["mem"] * request.memory_bytes / MIB
            + self.of["walltime"] * (request.walltime_seconds or 0)
        )
        expansion = self.of["xfactor"] / (request.walltime_seconds or UNLIMITED_SECONDS)
        return Growth(
            resources, resources + self.of["xfactor"], self.of["queuetime"] / 60 + expansion
        )


def _maui_name(kind: str) -> str:
    return "class" if kind == "queue" else kind
