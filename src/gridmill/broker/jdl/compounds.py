"""The nodes of parametric jobs, collections and DAGs, and a DAG's dependencies."""

from collections.abc import Iterator, Sequence
from itertools import groupby, islice, product
from typing import NamedTuple

from gridmill.broker import limits
from gridmill.broker.circles import find_circle
from gridmill.broker.jdl.ad import Ad, Source
from gridmill.broker.jdl.files import Files, read_source
from gridmill.grid.classad.syntax import AdOf, ListOf, Literal, Name, Node
from gridmill.grid.classad.values import SMALLEST_INTEGER, fold, literal
from gridmill.model.errors import suggestion
from gridmill.model.limits import JOBS_PER_REQUEST, REQUEST_BYTES, enforce
from gridmill.model.text import quoted

_PARAMETER = "_PARAM_"
_INHERITED = (
    "requirements",
    "rank",
    "fuzzyrank",
    "fuzzy_factor",
    "inputsandbox",
    "inputsandboxbaseuri",
    "outputsandbox",
    "outputsandboxbasedesturi",
    "retrycount",
    "shallowretrycount",
    "submitto",
    "expirytime",
    "virtualorganisation",
    "virtualorganization",
)
_NODE_DEFAULTS = {
    "defaultnoderetrycount": "retrycount",
    "defaultnodeshallowretrycount": "shallowretrycount",
}


class Member(NamedTuple):
    name: str
    ad: Ad
    environment: tuple[str, ...] = ()


def parametric(ad: Ad) -> Iterator[Member]:
    """Only the attributes that hold the parameter are parsed again for each value."""
    varying = ";\n".join(text for text in map(ad.written, ad.definitions) if _PARAMETER in text)
    values = _parameters(ad)
    enforce(len(varying) * len(values), REQUEST_BYTES, "bytes in one request, once expanded")
    for value in map(str, values):
        name, node = f"Node_{value}", ad
        if varying:
            text = varying.replace(_PARAMETER, literal(value)[1:-1])
            node = ad.under(Ad.parse(Source(f"{ad.home.name}, in {name}", text, ad.home.folder)))
        # The node's shell reads the assignment, and the value must come through as it is.
        escaped = "".join("\\" * (each in '\\$`"') + each for each in value)
        yield Member(name, node, (f'ParameterValue="{escaped}"',))


def _parameters(ad: Ad) -> Sequence[object]:
    if "parameters" not in ad:
        raise ad.refusal("jobtype", "is parametric, so Parameters must be a number or a list")
    expression = ad.definitions["parameters"].expression
    is_list = isinstance(expression, ListOf)
    start = ad.integer("parameterstart", 0 if is_list else SMALLEST_INTEGER)
    step = ad.integer("parameterstep", 1, default=1)
    values: Sequence[object]
    if isinstance(expression, ListOf):
        values = [_word(ad, "parameters", item) for item in expression.items][start::step]
    else:
        values = range(start, ad.integer("parameters", SMALLEST_INTEGER), step)
    if not values:
        raise ad.refusal("parameters", "gives no job; a number is a bound, which is not reached")
    enforce(len(values[: JOBS_PER_REQUEST + 1]), JOBS_PER_REQUEST, "jobs in one request")
    return values


def _word(ad: Ad, key: str, node: Node) -> str:
    """A bare word stands for itself."""
    if isinstance(node, Name):
        return ad.written(key, node).strip("'")
    value = ad.value(key, node)
    if not isinstance(value, str | int | float):
        raise ad.refusal(key, "must hold words, strings or numbers", node)
    return value if isinstance(value, str) else ad.written(key, node)


def members(ad: Ad, files: Files) -> Iterator[Member]:
    """Yield the nodes of a collection or a DAG, with what they inherit."""
    if "nodes" not in ad:
        raise ad.refusal("type", "needs Nodes")
    expression, entries = ad.definitions["nodes"].expression, list[tuple[str, Node]]()
    if isinstance(expression, ListOf):
        entries += ((f"Node_{index}", item) for index, item in enumerate(expression.items))
    elif isinstance(expression, AdOf):
        named = expression.definitions.items()
        entries += ((each.name, each.expression) for key, each in named if key != "dependencies")
    if not entries:
        raise ad.refusal("nodes", "must be a list of jobs in { }, or named jobs in [ ]")
    enforce(len(entries), JOBS_PER_REQUEST, "jobs in one request")
    defaults = _renamed(ad, _NODE_DEFAULTS).over(ad, _INHERITED)
    for name, entry in entries:
        if not isinstance(entry, AdOf):
            raise ad.refusal("nodes", "must hold jobs, each in [ ]", entry)
        node = _node(Ad.of(entry, ad.sources["nodes"], ad), files).over(defaults)
        own_name = node.text("nodename") if isinstance(expression, ListOf) else ""
        yield Member(own_name or name, node)


def _node(entry: Ad, files: Files) -> Ad:
    if "file" in entry:
        paths = files.locate(name := entry.text("file").removeprefix("file://"), entry.home)
        if len(paths) != 1:
            raise entry.refusal("file", f"names {quoted(name)}, but there is no one such file")
        node = Ad.parse(read_source(paths[0]), entry.outer).under(entry)
    elif "description" in entry:
        description = entry.definitions["description"].expression
        if not isinstance(description, AdOf):
            raise entry.refusal("description", "must be a job in [ ]")
        node = Ad.of(description, entry.home, entry.outer).under(entry)
    else:
        node = entry
    if "node_retry_count" in node:
        node = node.under(_renamed(node, {"node_retry_count": "retrycount"}))
    return node


def _renamed(ad: Ad, names: dict[str, str]) -> Ad:
    """Return just these attributes, under their new keys."""
    keys = {new: old for old, new in names.items() if old in ad}
    definitions = {new: ad.definitions[old] for new, old in keys.items()}
    return Ad(definitions, {new: ad.sources[old] for new, old in keys.items()}, ad.home, None)


def successors(ad: Ad, names: Sequence[str]) -> dict[int, tuple[int, ...]]:
    """Return the nodes that wait for each node, all as indices into `names`."""
    holders, nodes = [ad], ad.definitions["nodes"].expression
    if isinstance(nodes, AdOf):
        holders.append(Ad.of(nodes, ad.sources["nodes"], ad))
    index_of = {fold(name): index for index, name in enumerate(names)}
    pairs: list[tuple[int, int]] = []
    found: dict[int, tuple[int, ...]] = {}
    for holder in (each for each in holders if "dependencies" in each):
        if len(index_of) < len(names):
            raise holder.refusal("dependencies", "ignore case, but two nodes differ only in that")
        pairs += islice(_pairs(holder, index_of), limits.DEPENDENCIES + 1)
        enforce(len(pairs), limits.DEPENDENCIES, "dependencies")
        groups = groupby(sorted(set(pairs)), key=lambda pair: pair[0])
        found = {before: tuple(after for _, after in group) for before, group in groups}
        if circle := find_circle(found):
            path = quoted(" > ".join(names[index] for index in circle))
            raise holder.refusal("dependencies", f"go in a circle: {path}")
    return found


def _pairs(ad: Ad, index_of: dict[str, int]) -> Iterator[tuple[int, int]]:
    def side(node: Node) -> list[int]:
        if isinstance(node, ListOf):
            return [index for item in node.items for index in side(item)]
        name = _word(ad, "dependencies", node)
        if fold(name) not in index_of:
            complaint = f"name {quoted(name)}, which is not a node{suggestion(name, index_of)}"
            raise ad.refusal("dependencies", complaint, node)
        return [index_of[fold(name)]]

    whole = ad.definitions["dependencies"].expression
    is_one_pair = isinstance(whole, ListOf) and any(
        isinstance(item, Name | Literal) for item in whole.items
    )
    for pair in whole.items if isinstance(whole, ListOf) and not is_one_pair else [whole]:
        if not (isinstance(pair, ListOf) and len(pair.items) == 2):
            raise ad.refusal("dependencies", "must be pairs, as in { {a, b}, {{a, b}, c} }", pair)
        yield from product(*map(side, pair.items))
