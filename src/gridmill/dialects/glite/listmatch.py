"""What the list-match commands print. Scripts scrape it, so the fixed strings are gLite's."""

from collections.abc import Sequence
from typing import NamedTuple

from gridmill.dialects.glite.jobs import WIDTH, titled_rule
from gridmill.grid import Match
from gridmill.model.text import printable

_LEAST_ID_WIDTH = 41


class Layout(NamedTuple):
    command: str
    rule: str
    bullet: str
    has_service: bool
    """Whether the command spoke to a WMProxy, which it named, and which needed a delegation."""

    def listing(self, matches: Sequence[Match], *, with_ranks: bool) -> str:
        if not matches:
            return self._failure()
        ces = [printable(match.ce) for match in matches]
        heading, rows = "*CEId*", ces
        if with_ranks:
            width = max(_LEAST_ID_WIDTH, max(map(len, ces)) + 2)
            heading = f"{heading:{width}}*Rank*"
            rows = [f"{ce:{width}}{match.rank}" for ce, match in zip(ces, matches, strict=True)]
        lines = (
            self.rule * WIDTH,
            "\t\t     COMPUTING ELEMENT IDs LIST ",
            " The following CE(s) matching your job requirements have been found:",
            "",
            f"\t{heading}",
            *(self.bullet + row for row in rows),
            self.rule * WIDTH,
        )
        return "\n".join(lines)

    def _failure(self) -> str:
        lines = (
            titled_rule(f"{self.command} failure"),
            "No Computing Element matching your job requirements has been found!",
            "=" * WIDTH,
        )
        return "\n".join(lines)


LAYOUTS = {
    layout.command: layout
    for layout in (
        Layout("glite-wms-job-list-match", rule="=", bullet=" - ", has_service=True),
        Layout("edg-job-list-match", rule="*", bullet=" ", has_service=False),
    )
}
