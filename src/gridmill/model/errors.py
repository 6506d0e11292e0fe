"""The ways in which a request can fail."""

from collections.abc import Iterable
from enum import StrEnum

from gridmill.model.text import printable


class Fault(StrEnum):
    """Why a request was refused. Each dialect maps these to its own messages and exit codes."""

    USAGE = "usage"
    BAD_SCRIPT = "bad_script"
    BAD_VALUE = "bad_value"
    BAD_ARRAY = "bad_array"
    BAD_DEPENDENCY = "bad_dependency"
    BAD_USER = "bad_user"
    BAD_ATTRIBUTE = "bad_attribute"
    BAD_HOST = "bad_host"
    CONFLICTING_RESOURCES = "conflicting_resources"
    UNKNOWN_ATTRIBUTE = "unknown_attribute"
    UNKNOWN_JOB = "unknown_job"
    UNKNOWN_NODE = "unknown_node"
    UNKNOWN_QUEUE = "unknown_queue"
    UNKNOWN_RESOURCE = "unknown_resource"
    UNKNOWN_SIGNAL = "unknown_signal"
    NO_DEFAULT_QUEUE = "no_default_queue"
    QUEUE_DISABLED = "queue_disabled"
    QUEUE_DENIED = "queue_denied"
    QUEUE_EXISTS = "queue_exists"
    QUEUE_BUSY = "queue_busy"
    QUEUE_FULL = "queue_full"
    QUEUE_FULL_FOR_USER = "queue_full_for_user"
    NO_ROUTE = "no_route"
    NODE_EXISTS = "node_exists"
    UNAVAILABLE = "unavailable"
    FILTERED = "filtered"
    UNAUTHORIZED = "unauthorized"
    UNSATISFIABLE = "unsatisfiable"
    WRONG_STATE = "wrong_state"
    JOB_RUNNING = "job_running"
    NOT_RERUNNABLE = "not_rerunnable"
    KEY_REUSED = "key_reused"
    OVER_LIMIT = "over_limit"
    SYSTEM = "system"


class GridmillError(Exception):
    """Base of every error that gridmill raises on purpose."""


class RefusedError(GridmillError):
    """The request was understood and turned down. Nothing was changed."""

    def __init__(self, fault: Fault, detail: str) -> None:
        super().__init__(fault, detail)
        self.fault = fault
        self.detail = printable(detail)

    def __str__(self) -> str:
        return self.detail


class UnreachableError(GridmillError):
    """No server answered, even after retrying."""


class SetupError(GridmillError):
    """A daemon cannot start, or go on, on this machine as it is set up."""


def suggestion(word: str, known: Iterable[str], closeness: float = 0.6) -> str:
    """Return "; did you mean X?" if `word` is a near miss of something known, else nothing."""
    from difflib import get_close_matches  # Most processes never need it.

    matches = get_close_matches(word[:100], known, n=1, cutoff=closeness)
    return f"; did you mean {matches[0]}?" if matches else ""
