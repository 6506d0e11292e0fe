"""A batch system that runs Torque/PBS scripts. `Client` is its Python interface."""

# Every `qsub` imports this file, so it loads nothing (not even `typing`) until a name is used.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from gridmill.broker.api import GridJob, GridState
    from gridmill.client import Client
    from gridmill.link.results import JobInfo
    from gridmill.model.errors import Fault, GridmillError, RefusedError, UnreachableError
    from gridmill.model.job import State
    from gridmill.model.outcome import Cause

__version__ = "0.4.1"
__all__ = [
    "Cause",
    "Client",
    "Fault",
    "GridJob",
    "GridState",
    "GridmillError",
    "JobInfo",
    "RefusedError",
    "State",
    "UnreachableError",
]

_MODULE_OF = {
    "Cause": "model.outcome",
    "Client": "client",
    "Fault": "model.errors",
    "GridJob": "broker.api",
    "GridState": "broker.api",
    "GridmillError": "model.errors",
    "JobInfo": "link.results",
    "RefusedError": "model.errors",
    "State": "model.job",
    "UnreachableError": "model.errors",
}


def __getattr__(name: str) -> object:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'gridmill' has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(f"gridmill.{_MODULE_OF[name]}"), name)
