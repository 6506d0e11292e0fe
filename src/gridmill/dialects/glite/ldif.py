"""Writing LDIF, so that no value can be taken for syntax."""

import re
import unicodedata
from base64 import b64encode
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple, TypeAlias

Values: TypeAlias = str | int | Iterable[str] | None
"""None and the empty string, which a directory would refuse, leave an attribute out."""

_SAFE = re.compile(r"(?![ :<])[ -~]*(?<! )")
_SPECIAL_IN_DN = re.compile(r'[\\,+"<>;=#\0]|^ | $')


class Entry(NamedTuple):
    dn: str
    attributes: Mapping[str, Values]

    def child(self, key: str, name: str, classes: str, **attributes: Values) -> "Entry":
        """Return an entry below this one, whose attribute `key` is `name`."""
        escaped = _SPECIAL_IN_DN.sub(lambda found: f"\\{ord(found[0]):02x}", name)
        own = {"objectClass": classes.split(), key: name}
        return Entry(f"{key}={escaped},{self.dn}", own | attributes)


def organization(name: str) -> Entry:
    return Entry(f"o={name}", {"objectClass": "organization", "o": name})


def prefixed(prefix: str, **attributes: Values) -> dict[str, Values]:
    return {prefix + name: values for name, values in attributes.items()}


def written(entries: Iterable[Entry], spelling: Callable[[str], str] = str) -> str:
    lines = []
    for dn, attributes in entries:
        for name, values in {"dn": dn, **attributes}.items():
            texts = [str(values)] if isinstance(values, str | int) else values or ()
            lines += [_line(name, text) for text in map(spelling, texts) if text]
        lines.append("\n")
    return "".join(lines)


def in_ascii(text: str) -> str:
    """Spell a text for GLUE 1.3: accents are dropped, and other characters escaped."""
    if text.isascii():
        return text
    letters = (
        each for each in unicodedata.normalize("NFD", text) if not unicodedata.combining(each)
    )
    return "".join(letters).encode("ascii", "backslashreplace").decode()


def _line(name: str, text: str) -> str:
    if _SAFE.fullmatch(text):
        return f"{name}: {text}\n"
    return f"{name}:: {b64encode(text.encode()).decode()}\n"
