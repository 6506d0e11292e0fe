"""Turning JDLs into one request."""

import os
from collections.abc import Callable, Iterable
from typing import NamedTuple

from msgspec import Raw, msgpack
from msgspec.structs import replace

from gridmill import grid
from gridmill.broker import api, limits
from gridmill.broker.jdl import compounds
from gridmill.broker.jdl.ad import Ad, Source
from gridmill.broker.jdl.compounds import Member
from gridmill.broker.jdl.demand import demand_text, settings_text
from gridmill.broker.jdl.files import Files, read_source, source_of
from gridmill.broker.jdl.work import check_storage, job_types, read_work, without_effect
from gridmill.grid.classad.syntax import AdOf
from gridmill.grid.classad.values import fold, literal
from gridmill.grid.lint import misspellings
from gridmill.model import work as works
from gridmill.model.attempt import Cores, Work
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.limits import JOBS_PER_REQUEST, REQUEST_BYTES, TEXT_CHARACTERS, enforce
from gridmill.model.text import printable, quoted

_MOST_NOTICES = 20
_LINTED = 50
"""So many distinct demands, and sets of attribute names, are checked for likely mistakes."""
_RUNNING_LIMITS = ("max_running_nodes", "max_nodes_running")

_encode = msgpack.Encoder().encode


class Choices(NamedTuple):
    """What the user has said beside the JDLs. The first three replace the JDLs' own."""

    vo: str | None = None
    submit_to: str | None = None
    expires_at: float | None = None
    defaults: str | os.PathLike[str] | None = None
    """Attributes for the jobs that lack them."""
    adapt: Callable[[Work], Work] = lambda work: work


class Reader:
    def __init__(self, choices: Choices) -> None:
        self.descriptions: list[api.Description] = []
        self.demands: dict[api.Demand, int] = {}
        self.files = Files()
        self.notices: dict[str, None] = {}
        self._choices = choices
        self._defaults = (
            Ad.parse(source_of(choices.defaults, "defaults")) if choices.defaults else None
        )
        self._jobs = self._bytes = 0
        self._vos: dict[str, str] = {}
        self._names_seen: set[frozenset[str]] = set()

    def add(self, jdl: str | os.PathLike[str]) -> None:
        """Add a JDL's text, its file, or a folder of such files."""
        if not isinstance(jdl, str) and os.path.isdir(jdl):
            self._add_folder(os.fspath(jdl))
            return
        source = source_of(jdl, f"JDL {len(self.descriptions) + 1}" if self.descriptions else "JDL")
        ad = Ad.parse(source, most=limits.COMPOUND_CHARACTERS)
        kind = _kind(ad)
        if kind == "job" and self._defaults:
            ad = ad.over(self._defaults)
        if kind != "job":
            check_storage(ad)
            self._add_compound(
                ad, map(_plain, compounds.members(ad, self.files)), has_dependencies=True
            )
        elif "parametric" in job_types(ad):
            self._add_compound(ad, compounds.parametric(ad), has_dependencies=False)
        else:
            if "parameters" in ad:
                self._notice('Parameters has no effect without JobType = "parametric"')
            self.descriptions.append(api.Description([self._plan(Member("", ad))], tags=_tags(ad)))

    def _add_folder(self, folder: str) -> None:
        """Add a collection of the JDL files in a folder, each node with its file's name."""
        names = sorted(name for name in os.listdir(folder) if name.lower().endswith(".jdl"))
        names = [name for name in names if not name.startswith(".")]
        if not names:
            raise RefusedError(Fault.BAD_SCRIPT, f"there is no .jdl file in {quoted(folder)}")
        members = (
            _plain(Member(printable(name[:-4]), Ad.parse(read_source(os.path.join(folder, name)))))
            for name in names
        )
        self._add_compound(Ad({}, {}, Source(folder, ""), None), members, has_dependencies=False)

    def _add_compound(self, ad: Ad, members: Iterable[Member], *, has_dependencies: bool) -> None:
        if ad.flag("nodescollocation"):
            raise ad.refusal("nodescollocation", "is not supported; name the one CE in SubmitTo")
        self._check_names(ad)
        plans, names = [], dict[str, None]()
        for member in members:
            name = member.name
            if name in names or name != printable(name) or not 0 < len(name) <= TEXT_CHARACTERS:
                raise RefusedError(
                    Fault.BAD_VALUE,
                    f"{ad.home.name}: a node is called {quoted(name)}, but names must differ, and "
                    f"be printable text of at most {TEXT_CHARACTERS} characters",
                )
            names[name] = None
            plans.append(self._plan(member))
        successors = compounds.successors(ad, list(names)) if has_dependencies else {}
        most = max(ad.integer(key, 0) for key in _RUNNING_LIMITS)
        self.descriptions.append(api.Description(plans, True, successors, most, _tags(ad)))

    def _plan(self, member: Member) -> Raw:
        self._jobs += 1
        enforce(self._jobs, JOBS_PER_REQUEST, "jobs in one request")
        choices = self._choices
        ad = member.ad.over(self._defaults) if self._defaults else member.ad
        self._check_names(ad)
        work = choices.adapt(read_work(ad, self.files))
        if member.environment:
            work = replace(work, environment=(*work.environment, *member.environment))
        submit_to = choices.submit_to or ad.text("submitto")
        try:
            works.check(work)
            demand = self._demand(ad, work.cores, submit_to)
        except (RefusedError, grid.JdlError) as error:
            where = f"{ad.home.name}, in {member.name}" if member.name else ad.home.name
            fault = error.fault if isinstance(error, RefusedError) else Fault.BAD_VALUE
            raise RefusedError(fault, f"{where}: {error.detail}") from None
        expires_at = choices.expires_at or ad.integer("expirytime", 0, default=-1)
        plan = api.Plan(
            work,
            demand,
            member.name,
            self._retries(ad, "retrycount", 0),
            self._retries(ad, "shallowretrycount", -1),
            None if expires_at < 0 else min(expires_at, api.LATEST_TIME),
        )
        self._grow(len(encoded := _encode(plan)))
        return Raw(encoded)

    def _grow(self, size_bytes: int) -> None:
        """A short JDL can stand for more than fits in memory, so this cannot wait for the end."""
        self._bytes += size_bytes
        enforce(self._bytes, REQUEST_BYTES, "bytes in one request, once expanded")

    def _demand(self, ad: Ad, cores: Cores, submit_to: str) -> int:
        if (text := demand_text(ad)) not in self._vos:
            enforce(len(text), limits.DEMAND_CHARACTERS, "characters of Requirements and Rank")
            if len(self._vos) < _LINTED:
                for remark in grid.remarks(grid.Job(text, self._choices.vo)):
                    self._notice(f"{ad.home.name}: {printable(remark.detail)}")
            self._vos[text] = self._checked_vo(settings_text(ad))
        slots = cores.total or max(cores.hosts, 1) * max(cores.per_host, 1)
        demand = api.Demand(text, self._vos[text], submit_to, slots)
        if demand not in self.demands:
            self._grow(len(text))
        return self.demands.setdefault(demand, len(self.demands))

    def _checked_vo(self, settings: str) -> str:
        if settings not in self._vos:
            job, _ = grid.Job(settings, self._choices.vo).submitted_as(None, None)
            self._vos[settings] = job.vo or ""
        return self._vos[settings]

    def _retries(self, ad: Ad, key: str, least: int) -> int:
        if (count := ad.integer(key, least)) > limits.RETRIES:
            self._notice(f"{ad.definitions[key].name} is cut to the limit of {limits.RETRIES}")
        return min(count, limits.RETRIES)

    def _check_names(self, ad: Ad) -> None:
        if len(self._names_seen) < _LINTED and frozenset(ad.definitions) not in self._names_seen:
            self._names_seen.add(frozenset(ad.definitions))
            for name in without_effect(ad):
                self._notice(f"{name} has no effect")
            for _, detail in misspellings(AdOf(0, 0, ad.definitions)):
                self._notice(f"{ad.home.name}: {printable(detail)}")

    def _notice(self, text: str) -> None:
        if len(self.notices) < _MOST_NOTICES:
            self.notices[text] = None


def _kind(ad: Ad) -> str:
    if (kind := fold(ad.text("type") or "job")) not in ("job", "collection", "dag"):
        raise ad.mistyped("type", kind, '"job", "collection" or "dag"')
    if kind == "job" and "nodes" in ad and "executable" not in ad:
        raise ad.refusal("nodes", 'needs Type = "collection" or Type = "dag"')
    return kind


def _plain(member: Member) -> Member:
    ad = member.ad
    if _kind(ad) != "job":
        raise ad.refusal("type", 'must be "job" in a node')
    if "parametric" in job_types(ad):
        raise ad.refusal("jobtype", 'cannot be "parametric" in a node')
    return member


def _tags(ad: Ad) -> tuple[tuple[str, str], ...]:
    if "usertags" not in ad:
        return ()
    if not isinstance(expression := ad.definitions["usertags"].expression, AdOf):
        raise ad.refusal("usertags", 'must be as in [ name = "value" ]')
    tags = Ad.of(expression, ad.sources["usertags"], ad)
    values = ((each.name, tags.value(key)) for key, each in tags.definitions.items())
    return tuple(
        (printable(name), printable(value if isinstance(value, str) else literal(value)))
        for name, value in values
    )
