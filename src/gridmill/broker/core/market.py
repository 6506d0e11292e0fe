"""The CEs that jobs can be sent to, with what has been sent since they were described.

A want is matched against the snapshot once. From then on a CE's published load is overlaid with
what has been booked there, and its Rank is evaluated again, so a burst spreads as it would if the
sites were asked after every job.
"""

import random
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from math import inf, isfinite, nan
from typing import NamedTuple

from msgspec.structs import replace

from gridmill import grid
from gridmill.broker.core.job import Want
from gridmill.broker.core.load import LOAD_KEYS, Bookings, Ce, Pool, Target
from gridmill.grid.classad.evaluator import evaluate
from gridmill.grid.classad.syntax import Node
from gridmill.grid.classad.values import Record
from gridmill.grid.memo import Memo
from gridmill.grid.reach import Reach
from gridmill.model.attempt import Submitter, Terms
from gridmill.model.offer import Offer

_REMEMBERED_CHARACTERS = 2**20
_CHARACTERS_PER_WANT = 300
"""With its text, this measures the memory that a want takes once it is parsed and matched."""
_REFUSAL_SECONDS = 10.0

Score = tuple[float, float, int]


class _Ranking(dict[str, Score]):
    """Each CE's score under one Rank, worked out on demand. Of ties, the emptiest wins."""

    def __init__(self, job: grid.Job, ads: Mapping[str, Record], ces: Mapping[str, Ce]) -> None:
        self.ads = ads
        self.moves_seen = 0
        self._job = job
        self._ces = ces

    def __missing__(self, name: str) -> Score:
        ce = self._ces[name]
        rank = evaluate(
            self._job.rank.expression, self._job.scope, ce.with_bookings(self.ads[name])
        )
        real = float(rank) if type(rank) is int or type(rank) is float else nan
        real = real if isfinite(real) else -inf
        self[name] = score = (real, -ce.crowding, -ce.booked_jobs)
        return score


class _Shortlist(NamedTuple):
    job: grid.Job
    ces: list[str]
    ranking: _Ranking
    guards: list[Node]
    """The requirements that read a CE's load, and so may stop being true."""


class Market:
    def __init__(self, ldif: Callable[[Offer], str], generator: random.Random) -> None:
        self.version = 0
        """It changes whenever a want that found no CE may find one."""
        self.terms: dict[str, Terms] = {}
        """Of the sites that are in touch."""
        self.troubles: dict[str, str] = {}
        """Of the others."""
        self.ldif = ldif
        self._generator = generator
        self._bookings: dict[str, Bookings] = {}
        self._bookings_since_asked: dict[str, Bookings] = {}
        self._refusals: dict[Want, dict[str, str]] = {}
        self._forgiven_at = 0.0
        self._parsed: Memo[Want, grid.Job] = Memo(_REMEMBERED_CHARACTERS)
        self._snapshot: grid.Snapshot | None = None
        self._ces: dict[str, Ce] | None = None
        self._forget_rankings()

    def asking(self, site: str, unconfirmed: Iterable[tuple[str, int]]) -> None:
        """A site is being asked for its terms, and may not have these queues' jobs and slots."""
        bookings = self._bookings_since_asked[site] = Bookings()
        for queue, slots in unconfirmed:
            bookings.add(queue, slots)

    def described(self, site: str, terms: Terms) -> None:
        terms = replace(terms, offer=replace(terms.offer, time=0.0))
        was_booked = site in self._bookings and bool(self._bookings[site].jobs)
        self._bookings[site] = self._bookings_since_asked.pop(site)
        self.troubles.pop(site, None)
        if terms != self.terms.get(site):
            self.terms[site], self._snapshot = terms, None
        if was_booked or self._snapshot is None:
            self._forget_rankings()

    def withdraw(self, site: str, trouble: str | None) -> None:
        """A site is out of touch or, with no trouble, no longer paired."""
        self.troubles.pop(site, None)
        if trouble is not None:
            self.troubles[site] = trouble
        if self.terms.pop(site, None):
            self._snapshot = None
            self._forget_rankings()

    def refused(self, want: Want, ce: str, reason: str) -> None:
        self._refusals.setdefault(want, {})[ce] = reason

    def refusals(self, want: Want) -> Mapping[str, str]:
        return self._refusals.get(want, {})

    def tick(self, now: float) -> None:
        """Not all that makes a CE refuse a job is published, and a requirement may read a clock."""
        if abs(now - self._forgiven_at) >= _REFUSAL_SECONDS:
            self._forgiven_at = now
            self._refusals.clear()
            self._forget_rankings()

    def offers(self) -> dict[str, Offer]:
        """Two sites on one host have the same CE ids by default. The later one gets its name."""
        offers: dict[str, Offer] = {}
        for site, terms in sorted(self.terms.items()):
            prefix = terms.offer.ce_prefix
            if any(prefix.lower() == each.ce_prefix.lower() for each in offers.values()):
                prefix = f"{site}.{prefix}"
            offers[site] = replace(terms.offer, ce_prefix=prefix)
        return offers

    @property
    def snapshot(self) -> grid.Snapshot:
        if self._snapshot is None:
            texts = (grid.LdifText(self.ldif(each)) for each in self.offers().values())
            self._snapshot = grid.Snapshot(texts)
        return self._snapshot

    def parsed(self, want: Want) -> grid.Job:
        if (job := self._parsed.get(want)) is None:
            job = grid.Job(want.demand.text, want.submitter.vo or None)
            self._parsed.keep(want, job, _cost(job))
        return job

    def site_of(self, ce: str) -> str | None:
        found = self._all_ces().get(ce)
        return None if found is None else found.target.site

    def choose(self, want: Want, failed_at: Sequence[str] = ()) -> Target | None:
        """Return where a job should go, and count it there. It may raise `JdlError`."""
        ces, refusals = self._all_ces(), self.refusals(want)
        job, names, ranking, guards = self._shortlist(want)
        for pool in set(self._moves[ranking.moves_seen :]):
            for name in pool.ces:
                ranking.pop(name, None)
        ranking.moves_seen = len(self._moves)
        while names:
            ce = ces[self._best(job, self._untried(names, failed_at), ranking)]
            name = ce.target.ce
            ad = ce.with_bookings(ranking.ads[name]) if guards else None
            is_fit = ad is None or all(evaluate(each, job.scope, ad) is True for each in guards)
            if is_fit and name not in refusals and not ce.is_full:
                self._book(ce, want.demand.slots)
                return ce.target
            names.remove(name)
        return None

    def _best(self, job: grid.Job, names: list[str], ranking: _Ranking) -> str:
        if len(names) == 1:
            return names[0]
        if job.fuzzy_factor is None:
            return max(names, key=ranking.__getitem__)
        ranks = [ranking[name][0] for name in names]
        return grid.Matches.of(names, ranks, job.fuzzy_factor).choose(self._generator).ce

    def _untried(self, names: list[str], failed_at: Sequence[str]) -> list[str]:
        """Prefer another site to another queue of a site that has failed, and that to the same."""
        if not failed_at:
            return names
        sites = set(map(self.site_of, failed_at))
        others = [name for name in names if name not in failed_at]
        return [name for name in others if self.site_of(name) not in sites] or others or names

    def _book(self, ce: Ce, slots: int) -> None:
        site, queue, _ = ce.target
        self._bookings[site].add(queue, slots)
        if site in self._bookings_since_asked:
            self._bookings_since_asked[site].add(queue, slots)
        if ce.book(slots):
            self._moves.append(ce.pool)

    def _shortlist(self, want: Want) -> _Shortlist:
        if found := self._shortlists.get(want):
            return found
        job = self.parsed(want)
        usable, ranking = self._usable(want.submitter), self._ranking(job)
        if ce := want.demand.submit_to:
            found = _Shortlist(job, [ce] if ce in usable else [], ranking, [])
        else:
            suited = filter(usable.__contains__, self.snapshot.suited(job))
            names = [name for name in suited if ranking[name][0] > -inf]
            found = _Shortlist(job, names, ranking, _guards(job))
        return found if job.is_volatile else self._shortlists.keep(want, found, _cost(job))

    def _usable(self, submitter: Submitter) -> set[str]:
        """Return the CEs of the sites that have an account for someone."""
        if submitter not in self._usable_by:
            sites = {site for site, terms in self.terms.items() if terms.admits(submitter)}
            ces = self._all_ces().items()
            self._usable_by[submitter] = {name for name, ce in ces if ce.target.site in sites}
        return self._usable_by[submitter]

    def _ranking(self, job: grid.Job) -> _Ranking:
        """Wants that differ only in their requirements share one."""
        is_shared = not (job.is_volatile or Reach([job.rank.expression], job.ad).attributes)
        key = job.rank.text(), job.vo, job.short_deadline
        if is_shared and (found := self._rankings.get(key)) is not None:
            return found
        ranking = _Ranking(job, self.snapshot.ads(job), self._all_ces())
        ranking.moves_seen = len(self._moves)
        return self._rankings.keep(key, ranking, _cost(job)) if is_shared else ranking

    def _all_ces(self) -> dict[str, Ce]:
        if self._ces is None:
            self._ces = {}
            for site, offer in self.offers().items():
                pools = {each.node_set: Pool() for each in offer.queues}
                for queue in offer.queues:
                    target = Target(site, queue.name, offer.ce_prefix + queue.name)
                    ce = Ce(target, queue, pools[queue.node_set], self._bookings[site])
                    self._ces.setdefault(target.ce, ce)
        return self._ces

    def _forget_rankings(self) -> None:
        self.version += 1
        self._ces = None
        self._usable_by: dict[Submitter, set[str]] = {}
        self._moves: list[Pool] = []
        self._shortlists: Memo[Want, _Shortlist] = Memo(_REMEMBERED_CHARACTERS)
        self._rankings: Memo[Hashable, _Ranking] = Memo(_REMEMBERED_CHARACTERS)


def _guards(job: grid.Job) -> list[Node]:
    clauses = [each.expression for each in job.clauses]
    return [each for each in clauses if any(map(Reach([each], job.ad).may_read, LOAD_KEYS))]


def _cost(job: grid.Job) -> int:
    return _CHARACTERS_PER_WANT + len(job.text)
