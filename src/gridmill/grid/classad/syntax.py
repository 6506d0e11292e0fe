"""The tree that the parser makes. Every node knows which stretch of the text it came from."""

from collections.abc import Iterator

from msgspec import Struct

from gridmill.grid.classad.values import Value

CE_NAMES = frozenset({"other", "target"})
JOB_NAMES = frozenset({"self", "my", "parent", "root"})


class Node(Struct, frozen=True, gc=False):
    start: int
    end: int

    def children(self) -> "tuple[Node, ...]":
        return ()


class Literal(Node, frozen=True):
    value: Value


class Name(Node, frozen=True):
    key: str


class Select(Node, frozen=True):
    """`ad.name`."""

    ad: Node
    key: str

    def children(self) -> tuple[Node, ...]:
        return (self.ad,)


class Subscript(Node, frozen=True):
    container: Node
    index: Node

    def children(self) -> tuple[Node, ...]:
        return self.container, self.index


class Unary(Node, frozen=True):
    operator: str
    operand: Node

    def children(self) -> tuple[Node, ...]:
        return (self.operand,)


class Chain(Node, frozen=True):
    """Operands with operators of one precedence between them, taken from the left.

    It is flat so that a requirement that rules out a thousand sites is not a thousand levels deep.
    """

    operators: tuple[str, ...]
    operands: tuple[Node, ...]

    def children(self) -> tuple[Node, ...]:
        return self.operands


class Call(Node, frozen=True):
    """A function call. `a ? b : c` is a call of ifThenElse."""

    key: str
    arguments: tuple[Node, ...]

    def children(self) -> tuple[Node, ...]:
        return self.arguments


class ListOf(Node, frozen=True):
    items: tuple[Node, ...]

    def children(self) -> tuple[Node, ...]:
        return self.items


class Definition(Node, frozen=True):
    """`name = expression`."""

    name: str
    expression: Node

    def children(self) -> tuple[Node, ...]:
        return (self.expression,)


class AdOf(Node, frozen=True):
    definitions: dict[str, Definition]

    def children(self) -> tuple[Node, ...]:
        return tuple(self.definitions.values())


def walk(node: Node) -> Iterator[Node]:
    """Yield a node and all below it, parents first."""
    nodes = [node]
    for each in nodes:
        yield each
        nodes += each.children()


def conjuncts(node: Node) -> Iterator[Node]:
    """Yield the clauses that must all be true for `node` to be."""
    if isinstance(node, Chain) and node.operators[0] == "&&":
        for operand in node.operands:
            yield from conjuncts(operand)
    else:
        yield node
