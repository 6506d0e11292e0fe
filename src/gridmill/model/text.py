"""Users' text on its way in and out.

Paths, arguments and variables are bytes to the kernel and are stored as bytes. They become
strings, without loss, only to be parsed or shown.
"""

import re

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")
_QUOTED_CHARACTERS = 80


def to_text(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def to_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def printable(text: str) -> str:
    """Escape whatever could start a new line, drive a terminal or break an XML document."""
    return text if text.isprintable() else _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def host_named(name: str, hosts: list[str]) -> str | None:
    """Return the host that someone means, who may have dropped its domain or added one."""
    short = name.partition(".")[0].lower()
    alike = (host for host in hosts if host.partition(".")[0].lower() == short)
    return name if name in hosts else next(alike, None)


def quoted(text: str) -> str:
    """Return a bad value as an error message shows it: in quotes, and not at any length."""
    if len(text) > _QUOTED_CHARACTERS:
        text = text[:_QUOTED_CHARACTERS] + "..."
    return f"'{printable(text)}'"
