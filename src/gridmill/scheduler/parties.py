"""On whose behalf a job runs, and the terms that the site has set for them."""

from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct

from gridmill.model.job import Job
from gridmill.model.settings import UNNAMED, Terms, soft_and_hard
from gridmill.model.site import Site

Scope = tuple[str, ...]
"""What usage is added up by, such as `("user", "ana")` or `("queue", "long", "user", "ana")`."""

EVERYONE: Scope = ()
KINDS = ("user", "group", "account", "queue")


class Party(NamedTuple):
    """The jobs of one party have the same priority by who they are, and the same limits."""

    user: str
    group: str
    account: str
    queue: str
    environment: str = ""
    """The parallel environment, which has a limit but no priority and no stored usage."""


def party_of(job: Job) -> Party:
    owner, spec = job.owner, job.spec
    return Party(owner.name, owner.group, spec.account, spec.queue, spec.environment)


@lru_cache(maxsize=4096)
def scopes_of(party: Party) -> tuple[Scope, ...]:
    named = [scope for scope in zip(Party._fields, party, strict=True) if scope[1]]
    in_queue = [("queue", party.queue, *scope) for scope in named[:2]]
    return (EVERYONE, *named, *in_queue)


class Target(NamedTuple):
    percent: float
    bound: str
    """`+`: it only raises priority. `-`: it only lowers it. Empty: it does both."""


class Limit(Struct, frozen=True, gc=False, cache_hash=True):
    attribute: str
    """What an administrator would change."""
    scope: Scope
    of_slots: bool
    """It counts slots rather than jobs."""
    soft: int
    hard: int


class PartyTerms(NamedTuple):
    priorities: dict[str, float]
    targets: dict[Scope, Target]
    limits: list[Limit]


def terms_for(site: Site, party: Party) -> PartyTerms:
    settings, queue = site.settings, site.queues[party.queue]
    terms = PartyTerms({"queue": queue.priority}, {}, [])
    in_queue = ("queue", queue.name)
    for rules, label, scope in (
        (settings, "server", EVERYONE),
        (queue, f"queue {queue.name}", in_queue),
    ):
        for attribute, within, most in (
            ("max_running", (), rules.max_running),
            ("max_user_run", ("user", party.user), rules.max_user_run),
            ("max_group_run", ("group", party.group), rules.max_group_run),
        ):
            if most:
                terms.limits.append(
                    Limit(f"{label} {attribute}", scope + within, False, most, most)
                )
    if most := queue.max_slots:
        terms.limits.append(Limit(f"queue {queue.name} max_slots", in_queue, True, most, most))
    environment = site.environments.get(party.environment)
    if environment and (slots := environment.slots) is not None:
        scope = ("environment", environment.name)
        terms.limits.append(
            Limit(f"environment {environment.name} slots", scope, True, slots, slots)
        )
    if queue.fairshare_target:
        terms.targets[in_queue] = _target(queue.fairshare_target)
    tables = (settings.users, settings.groups, settings.accounts)
    for kind, name, table in zip(KINDS, party, tables, strict=False):
        if name:
            _add_terms(terms, kind, name, table)
    return terms


def _add_terms(terms: PartyTerms, kind: str, name: str, table: Terms) -> None:
    def entry(values: dict[str, str]) -> tuple[str, str]:
        key = name if name in values else UNNAMED
        return key, values.get(key, "")

    terms.priorities[kind] = float(entry(table.priority)[1] or 0)
    if target := entry(table.fairshare_target)[1]:
        terms.targets[kind, name] = _target(target)
    for unit, values in (("jobs", table.max_jobs), ("slots", table.max_slots)):
        key, text = entry(values)
        soft, hard = soft_and_hard(text)
        if hard:
            attribute = f"server {kind}_max_{unit}.{key}"
            terms.limits.append(Limit(attribute, (kind, name), unit == "slots", soft, hard))


def _target(text: str) -> Target:
    number = text.rstrip("+-")
    return Target(float(number), text[len(number) :])
