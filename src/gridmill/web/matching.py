"""The grid page's answer: what `gridmill match` finds, and what each clause rules out."""

from itertools import islice

from msgspec import Struct

from gridmill import grid
from gridmill.client import Client
from gridmill.dialects.glite.source import LiveSite
from gridmill.model.text import printable, to_text

_MATCHES_SHOWN = 200
_WARNINGS_SHOWN = 20


class Clause(Struct, frozen=True):
    text: str
    ruled_out: int
    hint: str


class Verdict(Struct, frozen=True):
    ces: int
    matched: int
    best: list[tuple[str, str]]
    """Ids and ranks. A rank is text, since JSON has no infinity."""
    clauses: list[Clause]
    warnings: list[str]


def verdict(client: Client, jdl: str, vo: str | None) -> Verdict:
    job, _ = grid.Job(jdl).submitted_as(vo, None)
    publication = client.grid.publication()
    others = [grid.LdifText(to_text(text), name) for name, text in publication.texts]
    snapshot = grid.Snapshot([LiveSite(client.describe), *others])
    matches = snapshot.match(job, vo)
    warnings = [
        *grid.remarks(job, snapshot.table.columns),
        *publication.troubles,
        *(f"{ce} meets the requirements, but has no rank" for ce in matches.unranked),
        *snapshot.dropped,
        *snapshot.warnings,
    ]
    return Verdict(
        ces=len(snapshot.ces),
        matched=len(matches),
        best=[(printable(each.ce), str(each.rank)) for each in islice(matches, _MATCHES_SHOWN)],
        clauses=[
            Clause(printable(" ".join(each.clause.split())), each.ruled_out, printable(each.hint))
            for each in snapshot.explain(job, vo)
        ],
        warnings=[printable(str(each)) for each in warnings[:_WARNINGS_SHOWN]],
    )
