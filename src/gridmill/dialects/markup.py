"""Users' text in XML, where it must stay text."""

from collections.abc import Iterable, Iterator
from typing import TypeAlias

from gridmill.model.text import printable

Element: TypeAlias = tuple[str, "str | int | list[Element]"]
"""A tag, and its text or its children."""


def xml_text(text: str) -> str:
    return printable(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def xml_attribute(text: str) -> str:
    return xml_text(text).replace('"', "&quot;").replace("'", "&apos;")


def xml_lines(elements: Iterable[Element], depth: int) -> str:
    """Return elements one to a line, indented by two blanks for each level."""
    return "".join(_lines(elements, "  " * depth))


def _lines(elements: Iterable[Element], indent: str) -> Iterator[str]:
    for tag, content in elements:
        if not isinstance(content, list):
            yield f"{indent}<{tag}>{xml_text(str(content))}</{tag}>\n"
        elif content:
            yield f"{indent}<{tag}>\n"
            yield from _lines(content, indent + "  ")
            yield f"{indent}</{tag}>\n"
