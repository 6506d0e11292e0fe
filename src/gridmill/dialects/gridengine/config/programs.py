"""`prolog` and `epilog`, of a queue or of the global configuration."""

import re

from gridmill.dialects.gridengine.config.kind import Note, put
from gridmill.dialects.torque.config.edits import Target
from gridmill.model.settings import Rules

PROGRAMS = ("prolog", "epilog")

_PLAIN_PATH = re.compile(r"""/[^\s$,'"]+""")


def programs_of(rules: Rules) -> dict[str, str]:
    return {key: path for key in PROGRAMS if (path := getattr(rules, key))}


def with_program(target: Target, key: str, value: str, note: Note) -> tuple[Target, str]:
    """Return the target, and what is left to be kept without effect: the value, or `none`."""
    if _PLAIN_PATH.fullmatch(value):
        note(f"{key} {value} must be on every node, where only root may be able to change it")
        return put(target, key, value), "none"
    if value.lower() != "none":
        note(f"{key} runs only as an absolute path, with no user, arguments or hosts")
    return put(target, key, None), value
