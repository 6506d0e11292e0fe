"""What the server needs of its dialects. It is handed them, and imports none."""

from collections.abc import Awaitable, Callable, Mapping
from typing import NamedTuple

from gridmill.link.api import Check, Import, Submit
from gridmill.link.node import Hooks, Layout
from gridmill.link.results import Adoption, Checked
from gridmill.model.details import Details
from gridmill.model.job import Job
from gridmill.model.record import Record
from gridmill.model.settings import Settings
from gridmill.model.site import Site
from gridmill.server.draft import Draft
from gridmill.server.invocation import Invocation
from gridmill.server.programs import Mail
from gridmill.server.session import Session


class Dialects(NamedTuple):
    command_named: Callable[[str], Callable[[Invocation], Awaitable[int]] | None]
    """Returns what carries out a classic command and gives its exit status, if there is such."""
    layouts: Mapping[str, Callable[[Job, Details, str, int], Layout]]
    """By a job's dialect: given it, the server's name and which of its shares, decides the rest."""
    hooks: Callable[[Job, Details, Site, int], Hooks | None]
    drafter: Callable[[Submit, Session], Callable[[bytes], Awaitable[Draft]]]
    """Given a request of the Python interface, returns what reads each of its scripts."""
    check: Callable[[Check, Session | None], Awaitable[list[Checked]]]
    adopt: Callable[[Import, Session], Awaitable[Adoption]]
    accounting_line: Callable[[Record, str], str]
    mail: Callable[[Record, Site], Mail | None]
    revived: Callable[[Settings], Settings]
    """Returns stored settings with the attributes that have since been given an effect."""
