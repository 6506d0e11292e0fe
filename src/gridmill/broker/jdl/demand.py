"""Boiling a job down to a JDL of just what matching can reach, which like jobs then share."""

from collections.abc import Iterable

from gridmill.broker.jdl.ad import Ad
from gridmill.grid.classad.syntax import AdOf, Name, walk
from gridmill.grid.job import SETTINGS
from gridmill.grid.reach import Reach
from gridmill.model.text import to_bytes

_SETTINGS = frozenset(SETTINGS) - {"type", "jobtype"}
_OUTER = "EnclosingAd"
"""A node's text has its parent's attributes in an ad of this name, which stands for `root`."""


def demand_text(ad: Ad) -> str:
    return _text(ad, _SETTINGS)


def settings_text(ad: Ad) -> str:
    """Return it without Requirements and Rank, which leaves all that can be of the wrong type."""
    return _text(ad, _SETTINGS - {"requirements", "rank"})


def _text(ad: Ad, keys: frozenset[str]) -> str:
    # A comment may be in Latin-1.
    return to_bytes(_boiled_down(ad, keys)).decode(errors="replace")


def _boiled_down(ad: Ad, keys: frozenset[str]) -> str:
    own, reach = _reached(ad, ad.definitions.keys() & keys)
    outer = ad.outer
    wanted = [key for key in outer.definitions if reach.may_read(key)] if outer else []
    wanted = [key for key in wanted if key != "nodes"]
    if outer is None or not wanted:
        return ";\n".join(map(ad.written, own)) or "Requirements = true"
    lines = [_renaming(ad, key, ("root", "parent")) for key in own]
    lines += (f"'{key}' = {_OUTER}.'{key}'" for key in wanted if key not in (*own, *SETTINGS))
    theirs = (key for key in _reached(outer, wanted)[0] if key != "nodes")
    enclosed = "; ".join(_renaming(outer, key, ("root",)) for key in theirs)
    return ";\n".join([*lines, f"{_OUTER} = [{enclosed}]"])


def _reached(ad: Ad, keys: Iterable[str]) -> tuple[list[str], Reach]:
    """Return these attributes with all that they may read."""
    reach = Reach((ad.definitions[key].expression for key in keys), AdOf(0, 0, ad.definitions))
    return sorted(reach.attributes.union(keys)), reach


def _renaming(ad: Ad, key: str, names: tuple[str, ...]) -> str:
    """Return a definition's text, with the enclosing ad in place of these names."""
    definition, text = ad.definitions[key], ad.sources[key].text
    found = [node for node in walk(definition) if isinstance(node, Name) and node.key in names]
    cuts = sorted(edge for node in (definition, *found) for edge in (node.start, node.end))
    return _OUTER.join(text[start:end] for start, end in zip(cuts[::2], cuts[1::2], strict=True))
