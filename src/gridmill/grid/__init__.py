"""Matching JDL jobs to the computing elements (CEs) that sites publish.

    for match in Snapshot.from_ldif("grid.ldif").match(jdl_text, vo="demo"):
        print(match.ce, match.rank)

This package loads NumPy, so no daemon of the batch system imports it.
"""

from gridmill.grid.errors import JdlError, RankError, SourceError
from gridmill.grid.explain import Obstacle
from gridmill.grid.glue.ldap import LdapServer
from gridmill.grid.glue.sources import LdifFile, LdifText, Source
from gridmill.grid.job import Job
from gridmill.grid.lint import remarks
from gridmill.grid.live import LiveSnapshot
from gridmill.grid.matches import Match, Matches
from gridmill.grid.snapshot import Snapshot

__all__ = [
    "JdlError",
    "Job",
    "LdapServer",
    "LdifFile",
    "LdifText",
    "LiveSnapshot",
    "Match",
    "Matches",
    "Obstacle",
    "RankError",
    "Snapshot",
    "Source",
    "SourceError",
    "remarks",
]
