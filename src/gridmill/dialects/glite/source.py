"""A gridmill server as a source of CEs."""

from collections.abc import Callable, Iterator

from gridmill.dialects.glite import glue1
from gridmill.grid import SourceError
from gridmill.model.errors import GridmillError
from gridmill.model.offer import Offer


class LiveSite:
    """It reads what the site would publish, so a match here is the same as through a BDII."""

    has_lines = False

    def __init__(self, describe: Callable[[], Offer], name: str = "gridmill") -> None:
        """`describe` is that method of a `Client`."""
        self.name = name
        self._describe = describe

    def read(self) -> Iterator[str]:
        try:
            offer = self._describe()
        except GridmillError as error:
            raise SourceError(str(error)) from error
        yield glue1.ldif(offer)
