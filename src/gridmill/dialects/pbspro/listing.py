"""Named lists of attributes, of jobs, queues, nodes or the server, in each full layout."""

from collections.abc import Callable, Iterable, Mapping

from msgspec import json

from gridmill.dialects.pbspro.attributes import Attributes, flattened
from gridmill.dialects.pbspro.command import JsonDocument, output_format
from gridmill.dialects.syntax import Arguments, Option
from gridmill.dialects.torque import render
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.text import printable
from gridmill.server.invocation import Invocation

FORMAT_OPTIONS = (
    Option("F", "json|dsv", "every attribute, as JSON or as one line each"),
    Option("D", "DELIMITER", "what separates the attributes of -F dsv, instead of |"),
)
_FREE_TEXT = ("comment", "default_queue", "route_destinations", "acl_", "managers", "operators")


class Listing:
    def __init__(
        self,
        invocation: Invocation,
        arguments: Arguments,
        collection: str,
        heading: str,
        as_text: Callable[[str, Attributes], str] | None = None,
    ) -> None:
        self._heading = heading
        self._delimiter = arguments.get("D") or "|"
        if len(self._delimiter) > 1:
            raise RefusedError(Fault.USAGE, "-D takes one character")
        name = output_format(arguments)
        self._json = JsonDocument(invocation, collection) if name == "json" else None
        self._text = render.text_renderer(None, wrap=not arguments.has("w1"))
        self.write = self._json.write if self._json else invocation.write
        self.render = {"json": JsonDocument.member, "dsv": self._as_line}.get(
            name, as_text or self._as_text
        )
        self.is_json = self._json is not None
        self.value = {"json": _in_json, "dsv": self._in_line}.get(
            name, render.value_renderer(wrap=not arguments.has("w1"))
        )
        """Takes an attribute's name and its text, and gives that text as `render` shows it."""

    def add(self, members: Mapping[str, Attributes]) -> None:
        for name, attributes in members.items():
            self.write(self.render(name, attributes))

    def close(self) -> None:
        if self._json:
            self._json.close()

    def _as_text(self, name: str, attributes: Attributes) -> str:
        return self._text(self._heading + name, flattened(attributes))

    def _as_line(self, name: str, attributes: Attributes) -> str:
        cells = (f"{key}={self._in_line(key, value)}" for key, value in flattened(attributes))
        return self._delimiter.join([self._heading + name, *cells]) + "\n"

    def _in_line(self, _: str, text: str) -> str:
        return printable(text).replace(self._delimiter, "\\" + self._delimiter)


def _in_json(_: str, text: str) -> str:
    is_plain = text.isprintable() and '"' not in text and "\\" not in text
    return text if is_plain else json.encode(text).decode()[1:-1]


def grouped(pairs: Iterable[tuple[str, str]]) -> Attributes:
    """Return a queue's or the server's attributes with `a.b` nested, and counts as numbers."""
    found: Attributes = {}
    groups: dict[str, dict[str, str | int]] = {}
    for name, text in pairs:
        is_number = text.removeprefix("-").isdecimal() and not name.startswith(_FREE_TEXT)
        value = int(text) if is_number and str(int(text)) == text else printable(text)
        group, dot, member = name.partition(".")
        if dot:
            found[group] = groups.setdefault(group, {})
            groups[group][member] = value
        else:
            found[name] = value
    return found
