"""Warnings about a JDL that is valid, but is unlikely to mean what its author thinks."""

from collections.abc import Collection, Iterator
from itertools import islice
from typing import NamedTuple

from gridmill.grid.classad import lexer, patterns
from gridmill.grid.classad.functions import FUNCTIONS
from gridmill.grid.classad.operators import ORDERINGS
from gridmill.grid.classad.syntax import (
    CE_NAMES,
    JOB_NAMES,
    AdOf,
    Call,
    Chain,
    Definition,
    ListOf,
    Literal,
    Name,
    Node,
    Select,
    walk,
)
from gridmill.grid.errors import Position
from gridmill.grid.glue.schema import ADDED_NAMES, ATTRIBUTES, NESTED_NAMES
from gridmill.grid.job import Job
from gridmill.grid.spelling import did_you_mean, nearest
from gridmill.model.text import printable, quoted, to_bytes

_JDL_NAMES = """
    Type JobType Executable Arguments StdInput StdOutput StdError InputSandbox InputSandboxBaseURI
    OutputSandbox OutputSandboxDestURI OutputSandboxBaseDestURI Environment VirtualOrganisation
    VirtualOrganization Requirements Rank DefaultRank FuzzyRank fuzzy_factor RetryCount
    ShallowRetryCount ExpiryTime Prologue PrologueArguments Epilogue EpilogueArguments CpuNumber
    NodeNumber SMPGranularity HostNumber WholeNodes AllowZippedISB ZippedISB SignificantAttributes
    SubmitTo ShortDeadlineJob InputData DataRequirements DataAccessProtocol OutputSE OutputData
    MyProxyServer LBAddress HLRLocation UserTags PerusalFileEnable PerusalTimeInterval
    EnableWmsFeedback Parameters ParameterStart ParameterStep Nodes NodeName Dependencies JobName
    BatchSystem QueueName CERequirements File Description NodesCollocation DefaultNodeRetryCount
    DefaultNodeShallowRetryCount max_running_nodes max_nodes_running node_retry_count node_type
"""
_JDL_ATTRIBUTES = {name.lower(): name for name in _JDL_NAMES.split()}
_CE_ATTRIBUTES = {
    name.lower(): name for name in (*(each.name for each in ATTRIBUTES.values()), *ADDED_NAMES)
}
_WITHOUT_EFFECT = ("submitto", "inputdata", "datarequirements", "outputse", "cerequirements")
_CLASS_ESCAPES = b"dDwWsS"
_MOST_REMARKS = 50
# Looking for near misses is slow, and a JDL for people has far fewer attributes than this.
_MOST_NAMES_CHECKED = 500


class Remark(NamedTuple):
    position: Position
    detail: str

    def __str__(self) -> str:
        return f"{self.position}: {printable(self.detail)}"


def remarks(job: Job, published: Collection[str] = ()) -> list[Remark]:
    """Return the warnings about a job. `published` holds the keys that some CE has."""
    found = islice(_Linter(job, published).remarks(), _MOST_REMARKS)
    return sorted(Remark(job.position(node), detail) for node, detail in found)


def misspellings(ad: AdOf) -> Iterator[tuple[Node, str]]:
    """Yield the attributes that nothing reads, and that are nearly named as one of JDL's."""
    unknown = [each for key, each in ad.definitions.items() if key not in _JDL_ATTRIBUTES]
    nodes = walk(ad) if unknown else ()
    mentioned = {node.key for node in nodes if isinstance(node, Name | Select)}
    for each in unknown[:_MOST_NAMES_CHECKED]:
        key = each.name.lower()
        if key not in mentioned and (meant := nearest(key, _JDL_ATTRIBUTES.values())):
            yield each, f"{quoted(each.name)} is unknown; did you mean {meant}?"


class _Linter:
    def __init__(self, job: Job, published: Collection[str]) -> None:
        self._job = job
        self._published = published
        nodes = list(walk(job.ad))
        self._defined = {node.name.lower(): node.name for node in nodes if type(node) is Definition}

    def remarks(self) -> Iterator[tuple[Node, str]]:
        definitions = self._job.ad.definitions
        for key, definition in islice(definitions.items(), _MOST_NAMES_CHECKED):
            if key in _WITHOUT_EFFECT:
                yield definition, f"{definition.name} has no effect on which CEs are listed"
        yield from misspellings(self._job.ad)
        for key in sorted(self._job.significant):
            for node in walk(definitions[key].expression):
                if detail := self._about(node):
                    yield node, detail

    def _about(self, node: Node) -> str | None:
        match node:
            case Name(key=key) if key not in CE_NAMES | JOB_NAMES and key not in self._defined:
                return self._about_undefined(node)
            case Select(ad=Name(key=owner), key=key) if owner in CE_NAMES:
                return self._about_ce_attribute(node, key)
            case Select():
                return self._about_nested(node)
            case Call():
                return self._about_call(node)
            case Chain(operators=[symbol], operands=[left, right]) if symbol in ORDERINGS:
                return self._about_comparison(left, right) or self._about_comparison(right, left)
            case Literal(value=str(text)) if "_PARAM_" in text:
                return "_PARAM_ is not replaced when CEs are listed"
        return None

    def _about_undefined(self, node: Name) -> str:
        text = self._source(node)
        detail = f"{quoted(text)} is not an attribute of the job, so it is undefined"
        if node.key in self._published or node.key in _CE_ATTRIBUTES:
            return f"{detail}; did you mean other.{text}?"
        own = islice(self._defined.values(), _MOST_NAMES_CHECKED)
        known = (*own, *(f"other.{name}" for name in _CE_ATTRIBUTES.values()))
        return detail + did_you_mean(text, known)

    def _about_ce_attribute(self, node: Select, key: str) -> str | None:
        if key in _CE_ATTRIBUTES or key in self._published:
            return None
        text = self._source(node).rpartition(".")[2]
        return f"no CE has the attribute {quoted(text)}" + did_you_mean(
            key, _CE_ATTRIBUTES.values()
        )

    def _about_nested(self, node: Select) -> str | None:
        known = NESTED_NAMES.get(_path_in_ce(node.ad))
        if known is None or node.key in map(str.lower, known):
            return None
        owner, _, name = self._source(node).rpartition(".")
        return f"{quoted(owner)} has no attribute {quoted(name)}" + did_you_mean(node.key, known)

    def _about_call(self, node: Call) -> str | None:
        function = FUNCTIONS.get(node.key)
        if function is None:
            advice = did_you_mean(node.key, (each.name for each in FUNCTIONS.values()))
            return f"there is no function {quoted(self._source(node).partition('(')[0])}{advice}"
        if not function.takes(len(node.arguments)):
            counts = dict.fromkeys(map(str, (function.fewest_arguments, function.most_arguments)))
            return f"{function.name} takes {' or '.join(counts)} arguments"
        if node.key == "member" and _is_list(node.arguments[0]):
            return "Member takes the value first, then the list"
        if node.key in patterns.OPTIONS_AT:
            return self._about_pattern(node)
        return None

    def _about_pattern(self, node: Call) -> str | None:
        pattern, subject = node.arguments[:2]
        if node.key == "regexp" and _is_list(subject):
            return "RegExp takes a string; for a list, use regexpMember"
        if not (isinstance(pattern, Literal) and isinstance(pattern.value, str)):
            return None
        for escape in lexer.ESCAPE.findall(to_bytes(self._source(pattern))):
            if escape in _CLASS_ESCAPES:
                letter = escape.decode()
                return rf"in a string, \{letter} is just the letter {letter}; write \\{letter}"
        options = node.arguments[patterns.OPTIONS_AT[node.key] :]
        flags = "".join(str(each.value) for each in options if isinstance(each, Literal))
        if isinstance(fault := patterns.compiled(pattern.value, flags), str):
            return f"{quoted(pattern.value)} is not a regular expression for RE2: {fault}"
        return None

    def _about_comparison(self, node: Node, other_side: Node) -> str | None:
        if not (isinstance(node, Select) and (attribute := ATTRIBUTES.get(node.key))):
            return None
        if attribute.is_list:
            return f"{attribute.name} is a list; test it with Member(value, list)"
        kind = type(other_side.value) if isinstance(other_side, Literal) else None
        if attribute.is_integer and kind is str:
            return f"{attribute.name} is a number; compare it with one, without quotes"
        if not attribute.is_integer and kind in (int, float) and not node.key.endswith("boundip"):
            return f"{attribute.name} is a string; use quotes, or convert it with real()"
        return None

    def _source(self, node: Node) -> str:
        return self._job.text[node.start : node.end]


def _path_in_ce(node: Node) -> str:
    """Return `a.b` for `other.A.B`, and nothing for what is not a part of the CE's ad."""
    keys = []
    while isinstance(node, Select):
        keys.append(node.key)
        node = node.ad
    return ".".join(reversed(keys)) if isinstance(node, Name) and node.key in CE_NAMES else ""


def _is_list(node: Node) -> bool:
    if isinstance(node, Select) and node.key in ATTRIBUTES:
        return ATTRIBUTES[node.key].is_list
    return isinstance(node, ListOf)
