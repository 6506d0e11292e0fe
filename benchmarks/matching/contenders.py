"""The two matchers, each from a file of ads to a ranked list of (CE, rank)."""

from operator import itemgetter
from pathlib import Path

import classad2
import htcondor2  # noqa: F401 - importing it gives classad2 evalInEachContext.
import re2
from cases import Case

from gridmill.grid import Job, Match, Snapshot
from gridmill.grid.classad import patterns


class Gridmill:
    def __init__(self, ldif: Path) -> None:
        self._snapshot = Snapshot.from_ldif(ldif)

    def match(self, case: Case) -> list[Match]:
        # Not even a compiled pattern is kept from one run to the next.
        patterns.compiled.cache_clear()
        re2.purge()
        return list(self._snapshot.match_afresh(Job(case.jdl)))


class Classad2:
    def __init__(self, classads: Path) -> None:
        # Parsing them as one list is quicker and smaller than copying separate ads into one.
        self._scope = classad2.ClassAd(
            "[ads = {" + classads.read_text()[:-1].replace("\n", ",") + "}]"
        )
        self._ids = classad2.ExprTree("evalInEachContext(GlueCEUniqueID, ads)").eval(self._scope)

    def match(self, case: Case) -> list[tuple[str, float]]:
        ranks = classad2.ExprTree(case.loop).eval(self._scope)
        pairs = zip(self._ids, ranks, strict=True)
        found = [pair for pair in pairs if type(pair[1]) in (int, float)]
        return sorted(found, key=itemgetter(1), reverse=True)
