"""Named lists of attributes, of jobs, queues, nodes or the server, in each full layout."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import starmap

from gridmill.dialects.full.listing import FullListing
from gridmill.dialects.pbspro.attributes import job_attributes
from gridmill.dialects.pbspro.command import VERSION, output_format
from gridmill.dialects.pbspro.layouts import Json, Lines, indented
from gridmill.dialects.syntax import Arguments, Option
from gridmill.dialects.torque import render
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.text import printable
from gridmill.server.invocation import Invocation

Attributes = dict[str, str | int | list[str] | Mapping[str, str | int]]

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
        self._invocation = invocation
        self._heading = heading
        self._delimiter = arguments.get("D") or "|"
        if len(self._delimiter) > 1:
            raise RefusedError(Fault.USAGE, "-D takes one character")
        self._format, self._wrap = output_format(arguments), not arguments.has("w1")
        self._as_text = as_text
        self._lines = Lines(heading, self._delimiter)
        if self._format == "json":
            envelope = {
                "timestamp": int(time.time()),
                "pbs_version": VERSION,
                "pbs_server": invocation.session.server_name,
                collection: {},
            }
            invocation.write(indented(envelope, 0).removesuffix("}\n}"))

    def of_jobs(self) -> FullListing:
        text = render.Text(self._heading, wrap=self._wrap)
        return FullListing(
            self._invocation,
            partial(job_attributes, typed=self._format == "json"),
            {"json": Json(), "dsv": self._lines}.get(self._format, text),
            ("pbspro -f", self._format, self._delimiter, self._wrap),
        )

    def show(self, members: Mapping[str, Attributes]) -> None:
        separator = Json.separator if self._format == "json" else ""
        self._invocation.write(separator.join(starmap(self._rendered, members.items())))

    def close(self) -> None:
        if self._format == "json":
            self._invocation.write("\n    }\n}\n")

    def _rendered(self, name: str, attributes: Attributes) -> str:
        if self._format == "json":
            return Json.member(name, attributes)
        if self._format == "dsv":
            return self._lines.line(name, flattened(attributes))
        if self._as_text:
            return self._as_text(name, attributes)
        return render.as_text(self._heading + name, flattened(attributes), wrap=self._wrap)


def flattened(attributes: Attributes) -> Iterator[tuple[str, str]]:
    """Yield the attributes as the text layouts name them."""
    for name, value in attributes.items():
        if isinstance(value, str | int):
            yield name, str(value)
        elif isinstance(value, list):
            yield name, ", ".join(value)
        else:
            yield from ((f"{name}.{key}", str(each)) for key, each in value.items())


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
