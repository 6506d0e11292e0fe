"""Entries of the configuration that can differ by host, under Grid Engine's names.

`Settings.configuration` has them as text: under `KEY` for all hosts, and `KEY@HOST` for one.
"""

import re

from gridmill.model.errors import Fault, RefusedError
from gridmill.model.parameters import without_effect
from gridmill.model.text import quoted

DEFAULTS = {"shell_start_mode": "posix_compliant", "login_shells": "sh,bash,ksh,csh,tcsh"}
"""Of the entries that have an effect."""
START_MODES = ("posix_compliant", "unix_behavior", "script_from_stdin")

_SEPARATOR = re.compile(r"[\s,;]+")
_PARAMETER = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def items_of(text: str) -> list[str]:
    return [item for item in _SEPARATOR.split(text) if item and item.lower() != "none"]


def parameters_of(text: str) -> dict[str, str]:
    """Read `KEY=value` items. Keys are in upper case, and a key alone means `true`."""
    parameters = {}
    for item in items_of(text):
        key, equals, value = item.partition("=")
        if not _PARAMETER.fullmatch(key) or (equals and not value):
            raise RefusedError(
                Fault.BAD_VALUE, f"{quoted(item)} is not KEY=value, such as H_DESCRIPTORS=4096"
            )
        parameters[key.upper()] = value or "true"
    return parameters


def caveat(key: str, text: str) -> str:
    """Return how an entry falls short of what it says, if it does."""
    if (key, text.lower()) == ("shell_start_mode", "script_from_stdin"):
        return "script_from_stdin acts as posix_compliant"
    if key != "execd_params":
        return "" if key in DEFAULTS else f"{key} is kept, but has no effect"
    idle = without_effect(parameters_of(text))
    return f"{', '.join(idle)} in {key} is kept, but has no effect" if idle else ""


def start_mode(text: str) -> str:
    if text.lower() not in START_MODES:
        raise RefusedError(
            Fault.BAD_VALUE, f"{quoted(text)} is not one of {', '.join(START_MODES)}"
        )
    return text.lower()
