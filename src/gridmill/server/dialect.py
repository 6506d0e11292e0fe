"""What the server needs of a dialect. It is handed its dialects, and imports none."""

from collections.abc import Awaitable, Callable, Mapping
from typing import NamedTuple

from gridmill.link.api import Submit
from gridmill.link.node import Layout
from gridmill.model.details import Details
from gridmill.model.job import Job
from gridmill.server.draft import Draft
from gridmill.server.invocation import Invocation
from gridmill.server.session import Session

Command = Callable[[Invocation], Awaitable[int]]
"""Carries out one classic command, and returns its exit status."""


class Dialect(NamedTuple):
    name: str
    commands: Mapping[str, Command]
    drafter: Callable[[Submit, Session], Callable[[bytes], Draft]]
    """Given a request of the Python interface, returns what reads each of its scripts."""
    layout: Callable[[Job, Details, str], Layout]
    """Given a job that is starting and the server's name, decides its variables and files."""
