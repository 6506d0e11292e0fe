"""From sources to ads."""

from collections.abc import Iterable

from gridmill.grid.glue import glue1, glue2, storage
from gridmill.grid.glue.ads import CeAd
from gridmill.grid.glue.directory import Directory
from gridmill.grid.glue.report import Report
from gridmill.grid.glue.sources import Source


def load(sources: Iterable[Source], report: Report) -> list[CeAd]:
    """Return the ads of all sources, in the order of their CEs' ids."""
    directory = Directory((*glue1.NAMING_KEYS, *glue2.NAMING_KEYS, *storage.NAMING_KEYS), report)
    for source in sources:
        directory.read(source)
    elements = storage.Storage(directory)
    ads = list(glue1.ads(directory, elements))
    # A BDII publishes most CEs in both schemas, and JDL is written for 1.3.
    in_glue1 = {ad.ce for ad in ads}
    ads += (ad for ad in glue2.ads(directory, elements) if ad.ce not in in_glue1)
    return sorted(ads, key=lambda ad: ad.ce)
