"""A JDL as matchmaking sees it."""

from functools import cache
from typing import NamedTuple

from gridmill.grid.classad.evaluator import Scope, evaluate
from gridmill.grid.classad.functions import VOLATILE
from gridmill.grid.classad.parser import parse_ad, parse_expression
from gridmill.grid.classad.syntax import (
    JOB_NAMES,
    Call,
    Name,
    Node,
    Select,
    conjuncts,
    walk,
)
from gridmill.grid.classad.values import UNDEFINED, Value, fold, literal
from gridmill.grid.errors import JdlError, Position
from gridmill.model.text import quoted

_SETTINGS = (
    "requirements",
    "rank",
    "type",
    "virtualorganisation",
    "virtualorganization",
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
    # gLite's form of the last one also ruled out a CE that publishes no limit.
    limit, jobs = "other.GlueCEPolicyMaxTotalJobs", "other.GlueCEStateTotalJobs"
    negation = "" if short_deadline else "!"
    return (
        _clause('other.GlueCEStateStatus == "Production"', "by default"),
        _clause(f'{negation}RegExp("sdj$", other.GlueCEUniqueID)', "from ShortDeadlineJob"),
        _clause(f"({limit} > 0 && {jobs} >= {limit}) isnt true", "the CE's job limit"),
    )


class Job:
    """A parsed JDL. Making one raises `JdlError` if the text cannot be matched as it is."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.ad = parse_ad(text)
        self.scope = Scope(self.ad)
        self._settings = {key: self.ad.definitions.get(key) for key in _SETTINGS}
        self._check_type()
        self.vo = self._text("virtualorganisation") or self._text("virtualorganization")
        self.short_deadline = self._flag("shortdeadlinejob")
        self.fuzzy_factor = self._fuzzy_factor()
        requirements, rank = self._settings["requirements"], self._settings["rank"]
        own = conjuncts(requirements.expression) if requirements else ()
        self.clauses = (*(Clause(each, text) for each in own), *self._cpu_clauses())
        self.rank = Clause(rank.expression, text) if rank else DEFAULT_RANK
        self.significant, self.is_volatile = self._reach()
        self.key = tuple(
            text[definition.start : definition.end]
            for definition in map(self.ad.definitions.__getitem__, sorted(self.significant))
        )
        """Jobs with equal keys match the same CEs with the same ranks, unless they are volatile."""

    def position(self, node: Node) -> Position:
        return Position.of(node.start, self.text)

    def _reach(self) -> tuple[set[str], bool]:
        """Return the attributes that matching may read, and whether it may read a clock or dice.

        The user's SignificantAttributes is not trusted: `other.X >= Need` is the same text for
        every value of Need. Any name that is mentioned counts, whichever ad it turns out to be in.
        """
        definitions = self.ad.definitions
        pending = [key for key, definition in self._settings.items() if definition]
        reached, is_volatile = set(pending), False
        for key in pending:
            selected_from = set()
            for node in walk(definitions[key].expression):
                if isinstance(node, Call):
                    is_volatile |= node.key in VOLATILE or node.key == "eval"
                elif isinstance(node, Name | Select):
                    if isinstance(node, Select):
                        selected_from.add(id(node.ad))
                    # An ad that is used whole, as in `self[name]`, gives all its attributes away.
                    is_whole = node.key in JOB_NAMES and id(node) not in selected_from
                    for mentioned in definitions if is_whole else (node.key,):
                        if mentioned in definitions and mentioned not in reached:
                            reached.add(mentioned)
                            pending.append(mentioned)
        return reached, is_volatile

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
