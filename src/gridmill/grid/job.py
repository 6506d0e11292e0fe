"""A JDL as matchmaking sees it."""

from functools import cache
from typing import NamedTuple

from gridmill.grid.access import Identity
from gridmill.grid.classad.evaluator import Scope, evaluate
from gridmill.grid.classad.parser import parse_ad, parse_expression
from gridmill.grid.classad.syntax import Definition, Literal, Node, conjuncts
from gridmill.grid.classad.values import UNDEFINED, Value, fold, literal
from gridmill.grid.errors import JdlError, Position
from gridmill.grid.reach import Reach
from gridmill.model.text import quoted

_VO_KEYS = ("virtualorganisation", "virtualorganization")
_REFUSED_JOB_TYPES = ("checkpointable", "partitionable")
SETTINGS = (
    "requirements",
    "rank",
    "type",
    "jobtype",
    *_VO_KEYS,
    "fuzzyrank",
    "fuzzy_factor",
    "shortdeadlinejob",
    "cpunumber",
    "nodenumber",
    "hostnumber",
    "smpgranularity",
    "wholenodes",
)
"""The attributes that matchmaking reads. `Job` can read no others, or its key would be unsound."""


class Clause(NamedTuple):
    """An expression, the text that it is in, and who asked for it if the user did not."""

    expression: Node
    source: str
    origin: str = ""

    def text(self, node: Node | None = None) -> str:
        """Return the expression or a part of it, on one line."""
        node = node or self.expression
        return " ".join(map(str.strip, self.source[node.start : node.end].splitlines()))


def _clause(text: str, origin: str) -> Clause:
    return Clause(parse_expression(text), text, origin)


DEFAULT_RANK = _clause("-other.GlueCEStateEstimatedResponseTime", "by default")


@cache
def standing_clauses(short_deadline: bool) -> tuple[Clause, ...]:
    """Return what is required of a CE whatever the job's Requirements say."""
    # gLite's form of the last one also ruled out a CE that publishes no limit. It let in a
    # full one, though, where the count is that of a VO's view and the limit is the whole CE's.
    limit, jobs = "other.GlueCEPolicyMaxTotalJobs", "other.GlueCEStateTotalJobs"
    is_full = f"other.CEIsFull || {limit} > 0 && {jobs} >= {limit}"
    negation = "" if short_deadline else "!"
    return (
        _clause('other.GlueCEStateStatus == "Production"', "by default"),
        _clause(f'{negation}RegExp("sdj$", other.GlueCEUniqueID)', "from ShortDeadlineJob"),
        _clause(f"({is_full}) isnt true", "the CE's job limit"),
    )


class Job:
    """A parsed JDL. Making one raises `JdlError` if the text cannot be matched as it is."""

    def __init__(self, text: str, vo: str | None = None) -> None:
        """`vo` takes the place of the text's VirtualOrganisation, in expressions too."""
        self.text = text
        self.ad = parse_ad(text)
        if vo is not None:
            given = Definition(0, 0, "VirtualOrganisation", Literal(0, 0, vo))
            self.ad.definitions.update(dict.fromkeys(_VO_KEYS, given))
        self.scope = Scope(self.ad)
        self._settings = {key: self.ad.definitions.get(key) for key in SETTINGS}
        self._check_type()
        self.vo = self._text("virtualorganisation") or self._text("virtualorganization")
        self.short_deadline = self._flag("shortdeadlinejob")
        self.fuzzy_factor = self._fuzzy_factor()
        requirements, rank = self._settings["requirements"], self._settings["rank"]
        own = conjuncts(requirements.expression) if requirements else ()
        self.clauses = (*(Clause(each, text) for each in own), *self._cpu_clauses())
        self.rank = Clause(rank.expression, text) if rank else DEFAULT_RANK
        # The user's SignificantAttributes is not trusted: `other.X >= Need` is the same text for
        # every value of Need.
        settings = {key: each for key, each in self._settings.items() if each}
        reach = Reach((each.expression for each in settings.values()), self.ad)
        self.significant = settings.keys() | reach.attributes
        self.is_volatile = reach.is_volatile
        self._reads_vo = any(map(reach.may_read, _VO_KEYS))
        significant = map(self.ad.definitions.__getitem__, sorted(self.significant))
        self.key = (vo or "", *(text[each.start : each.end] for each in significant))
        """Jobs with equal keys match the same CEs with the same ranks, unless they are volatile."""

    def position(self, node: Node) -> Position:
        return Position.of(node.start, self.text)

    def submitted_as(self, vo: str | None, fqan: str | None) -> tuple["Job", Identity | None]:
        """Return the job as it reads for a VO or an FQAN, if one is given, and who is asking."""
        identity = Identity.of(vo, fqan)
        if identity is None:
            return self, Identity.of(self.vo, None)
        return Job(self.text, identity.vo) if self._reads_vo else self, identity

    def _cpu_clauses(self) -> list[Clause]:
        cpus = self._count("cpunumber") or self._count("nodenumber")
        hosts, granularity = self._count("hostnumber"), self._count("smpgranularity")
        if hosts and granularity and not self._flag("wholenodes"):
            raise self._refusal("hostnumber", "left out beside SMPGranularity, unless WholeNodes")
        needs = (
            ("GlueCEInfoTotalCPUs", cpus, "CpuNumber"),
            ("GlueHostArchitectureSMPSize", granularity, "SMPGranularity"),
            ("GlueHostArchitectureSMPSize", hosts and -(-cpus // hosts), "HostNumber"),
        )
        return [_clause(f"other.{name} >= {n}", f"from {origin}") for name, n, origin in needs if n]

    def _check_type(self) -> None:
        if fold(self._text("type") or "job") != "job":
            raise self._refusal("type", '"job"; match each node of a collection or DAG by itself')
        kinds = self._value("jobtype")
        for kind in kinds if isinstance(kinds, tuple) else (kinds,):
            if isinstance(kind, str) and fold(kind) in _REFUSED_JOB_TYPES:
                raise self._refusal("jobtype", '"normal", "parametric", "mpich" or "interactive"')

    def _fuzzy_factor(self) -> float | None:
        if not self._flag("fuzzyrank"):
            return None
        factor = self._value("fuzzy_factor")
        if factor is UNDEFINED:
            return 1.0
        if isinstance(factor, bool) or not (isinstance(factor, int | float) and factor >= 0):
            raise self._refusal("fuzzy_factor", "a number, and not negative")
        return float(factor)

    def _text(self, key: str) -> str | None:
        value = self._value(key)
        if value is UNDEFINED and not self._settings[key]:
            return None
        if not isinstance(value, str):
            raise self._refusal(key, "a string in double quotes")
        return value

    def _flag(self, key: str) -> bool:
        value = self._value(key) if self._settings[key] else False
        if not isinstance(value, bool):
            raise self._refusal(key, "true or false")
        return value

    def _count(self, key: str) -> int:
        """Return a positive number, or 0 if the attribute is absent."""
        if not self._settings[key]:
            return 0
        value = self._value(key)
        if type(value) is not int or value < 1:
            raise self._refusal(key, "a whole number, at least 1")
        return value

    def _value(self, key: str) -> Value:
        definition = self._settings[key]
        return evaluate(definition.expression, self.scope) if definition else UNDEFINED

    def _refusal(self, key: str, wanted: str) -> JdlError:
        definition = self.ad.definitions[key]
        found = quoted(literal(self._value(key)))
        detail = f"{definition.name} is {found}, but must be {wanted}"
        return JdlError(detail, self.position(definition.expression))
