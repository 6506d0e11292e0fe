"""`gridmill match`, and the inquiry behind it that the gLite commands share.

Only the result goes to standard output. Warnings, and why nothing matched, go to standard error.
"""

import json
import os
import sys
from argparse import Namespace
from collections.abc import Iterator
from itertools import islice

from gridmill import grid
from gridmill.client import Client
from gridmill.dialects.glite.source import LiveSite
from gridmill.grid import limits
from gridmill.link.locate import locate_home
from gridmill.model.errors import GridmillError
from gridmill.model.text import printable, to_text

_WARNINGS_SHOWN = 20
_UNRANKED_SHOWN = 3


def match(arguments: Namespace) -> int:
    matches = find_matches(arguments, sources(arguments))
    if arguments.json:
        print(as_json(matches))
    elif matches:
        rows = [("RANK", "CE"), *((str(each.rank), printable(each.ce)) for each in matches)]
        width = max(len(rank) for rank, _ in rows)
        print("\n".join(f"{rank:>{width}}  {ce}" for rank, ce in rows))
    return 0


def as_json(matches: grid.Matches) -> str:
    return json.dumps([{"ce": each.ce, "rank": each.rank} for each in matches])


def sources(arguments: Namespace) -> list[grid.Source]:
    """Return the sources that the options name. This is the one place that chooses them."""
    found: list[grid.Source] = [grid.LdifFile(path) for path in arguments.ldif]
    found += map(grid.LdapServer, arguments.ldap)
    found += map(_site, arguments.site)
    return found or [_site(os.fsdecode(locate_home())), *_known_to_the_broker()]


def _known_to_the_broker() -> list[grid.Source]:
    with Client() as client:
        publication = client.grid.publication()
    _tell(f"warning: {printable(each)}" for each in publication.troubles)
    return [grid.LdifText(to_text(text), name) for name, text in publication.texts]


def _site(folder: str) -> LiveSite:
    return LiveSite(Client(folder).describe, folder)


def find_matches(arguments: Namespace, sources: list[grid.Source]) -> grid.Matches:
    name = "standard input" if arguments.jdl == "-" else printable(arguments.jdl)
    try:
        job, _ = grid.Job(_read(arguments.jdl)).submitted_as(arguments.vo, arguments.fqan)
        snapshot = grid.Snapshot(sources, arguments.only_vo)
        _tell(_about_sources(snapshot, None if arguments.debug else _WARNINGS_SHOWN))
        _tell(f"warning: {name}: {each}" for each in grid.remarks(job, snapshot.table.columns))
        matches = snapshot.match(job, arguments.vo, arguments.fqan)
        _tell(_about_unranked(matches.unranked))
        if not matches:
            _tell(_why_not(snapshot.explain(job, arguments.vo, arguments.fqan), len(snapshot.ces)))
    except grid.JdlError as error:
        raise GridmillError(f"{name}: {error}") from error
    return matches


def _read(path: str) -> str:
    with open(0 if path == "-" else path, encoding="utf-8-sig", errors="surrogateescape") as file:
        return file.read(limits.JDL_CHARACTERS + 1)


def _tell(lines: Iterator[str]) -> None:
    for line in lines:
        print(line, file=sys.stderr)


def _about_sources(snapshot: grid.Snapshot, most: int | None) -> Iterator[str]:
    yield from (f"warning: {each}" for each in islice(snapshot.warnings, most))
    if most is not None and (hidden := len(snapshot.warnings) - most) > 0:
        yield f"warning: and {hidden:,} more, which --debug shows"
    yield from (f"warning: {each}" for each in snapshot.dropped)


def _about_unranked(ces: tuple[str, ...]) -> Iterator[str]:
    for ce in ces[:_UNRANKED_SHOWN]:
        yield f"warning: {printable(ce)} meets the requirements, but is left out: it has no rank"
    if (hidden := len(ces) - _UNRANKED_SHOWN) > 0:
        yield f"warning: and {hidden:,} more on which Rank is not a number"


def _why_not(obstacles: list[grid.Obstacle], ces: int) -> Iterator[str]:
    if not ces:
        yield "No CE matches: the sources describe none that can be used."
    elif not obstacles:
        yield "No CE matches: each clause is met by some VO's view of a CE, but none meets all."
    else:
        yield f"No CE matches. Of {ces:,}, each of these rules out:"
        width = len(f"{ces:,}")
        yield from (f"  {each.ruled_out:{width},}  {each}" for each in obstacles)
