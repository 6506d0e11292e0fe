"""One job's attributes, which may have been written in several files, and their typed values."""

import re
from collections.abc import Iterable
from typing import NamedTuple, Self

from gridmill.grid.classad.evaluator import Scope, evaluate
from gridmill.grid.classad.parser import parse_ad
from gridmill.grid.classad.syntax import AdOf, Definition, Literal, Node
from gridmill.grid.classad.values import Value, literal
from gridmill.grid.errors import JdlError, Position
from gridmill.grid.limits import JDL_CHARACTERS
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.text import quoted
from gridmill.model.units import LARGEST_COUNT

_NOT_TEXT = re.compile("[\0\ud800-\udfff]")


class Source(NamedTuple):
    name: str
    """What messages call it."""
    text: str
    folder: str = ""
    """Where its file is, if it has one."""


class Ad:
    def __init__(
        self,
        definitions: dict[str, Definition],
        sources: dict[str, Source],
        home: Source,
        outer: "Ad | None",
    ) -> None:
        self.definitions = definitions
        self.sources = sources
        """The text that each definition is in."""
        self.home = home
        self.outer = outer
        self.scope: Scope = Scope(AdOf(0, 0, definitions), outer.scope if outer else None)

    @classmethod
    def parse(cls, source: Source, outer: "Ad | None" = None, most: int = JDL_CHARACTERS) -> Self:
        try:
            return cls.of(parse_ad(source.text, most), source, outer)
        except JdlError as error:
            raise RefusedError(Fault.BAD_SCRIPT, f"{source.name}: {error}") from None

    @classmethod
    def of(cls, node: AdOf, source: Source, outer: "Ad | None") -> Self:
        return cls(node.definitions, dict.fromkeys(node.definitions, source), source, outer)

    def __contains__(self, key: str) -> bool:
        return key in self.definitions

    def over(self, other: "Ad", keys: Iterable[str] | None = None) -> "Ad":
        """Return it with those attributes of another that it lacks: all, or just these."""
        definitions, sources = dict(self.definitions), dict(self.sources)
        for key in other.definitions if keys is None else keys:
            if key in other.definitions and key not in definitions:
                definitions[key], sources[key] = other.definitions[key], other.sources[key]
        return Ad(definitions, sources, self.home, self.outer)

    def under(self, other: "Ad") -> "Ad":
        """Return it with all the attributes of another, in place of its own."""
        return Ad(
            self.definitions | other.definitions,
            self.sources | other.sources,
            self.home,
            self.outer,
        )

    def written(self, key: str, node: Node | None = None) -> str:
        """Return the text of a definition, or of a part of it."""
        node = node or self.definitions[key]
        return self.sources[key].text[node.start : node.end]

    def value(self, key: str, node: Node | None = None) -> Value:
        """Return the value of a definition, or of a part of it."""
        expression = node or self.definitions[key].expression
        if type(expression) is Literal:
            return expression.value
        try:
            return evaluate(expression, self.scope)
        except JdlError as error:
            raise self.refusal(key, f"cannot be evaluated: {error.detail}", node) from None

    def text(self, key: str) -> str:
        """Like the others below, it returns what is empty for an attribute that is absent."""
        return self._as_text(key, self.value(key), "a string") if key in self.definitions else ""

    def texts(self, key: str) -> list[str]:
        """Return a list of strings. A lone one is a list too, and lists in it are opened."""
        texts, pending = [], [self.value(key)] if key in self.definitions else []
        while pending:
            if isinstance(value := pending.pop(), tuple):
                pending += reversed(value)
            else:
                texts.append(self._as_text(key, value, "a list of strings"))
        return texts

    def integer(self, key: str, least: int, default: int = 0) -> int:
        if key not in self.definitions:
            return default
        if type(value := self.value(key)) is not int or value < least:
            raise self.mistyped(key, value, f"a whole number, at least {least}")
        return value

    def count(self, key: str) -> int:
        if (count := self.integer(key, 1)) > LARGEST_COUNT:
            raise self.mistyped(key, count, f"at most {LARGEST_COUNT:,}")
        return count

    def flag(self, key: str) -> bool:
        if not isinstance(value := key in self.definitions and self.value(key), bool):
            raise self.mistyped(key, value, "true or false")
        return value

    def refusal(self, key: str, complaint: str, node: Node | None = None) -> RefusedError:
        """The complaint follows the place and the attribute's name."""
        definition, source = self.definitions[key], self.sources[key]
        position = Position.of((node or definition).start, source.text)
        return RefusedError(
            Fault.BAD_VALUE, f"{source.name}: {position}: {definition.name} {complaint}"
        )

    def mistyped(self, key: str, value: Value, wanted: str) -> RefusedError:
        return self.refusal(key, f"has {quoted(literal(value))}, but must be {wanted}")

    def _as_text(self, key: str, value: Value, wanted: str) -> str:
        if not isinstance(value, str):
            raise self.mistyped(key, value, f"{wanted} in double quotes")
        if _NOT_TEXT.search(value):
            raise self.mistyped(key, value, "UTF-8 text, with no NUL")
        return value
