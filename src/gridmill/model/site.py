"""What an administrator configures: the server, its queues and its nodes. Stored by field name."""

from msgspec import Struct, field

from gridmill.model.errors import Fault, RefusedError, suggestion
from gridmill.model.text import quoted


class Settings(Struct, frozen=True, omit_defaults=True):
    default_queue: str = ""
    keep_completed: int = 300
    """Seconds for which a finished job stays in listings."""
    kill_delay: int = 2
    """Seconds from SIGTERM to SIGKILL."""
    login_shell: bool = True
    query_other_jobs: bool = True
    scheduling: bool = True


class Queue(Struct, frozen=True, omit_defaults=True):
    name: str
    enabled: bool = False
    """It accepts jobs."""
    started: bool = False
    """It runs them."""


class Node(Struct, frozen=True, omit_defaults=True):
    name: str
    slots: int
    memory_bytes: int
    gpus: int = 0
    properties: tuple[str, ...] = ()


class Site(Struct, frozen=True):
    """The dictionaries are never changed in place."""

    name: str
    """The server's name, the last part of every job id. It stays when the host is renamed."""
    settings: Settings = Settings()
    queues: dict[str, Queue] = field(default_factory=dict)
    nodes: dict[str, Node] = field(default_factory=dict)

    def queue(self, name: str) -> Queue:
        if name not in self.queues:
            hint = suggestion(name, self.queues) or f"; there is {', '.join(self.queues) or 'none'}"
            raise RefusedError(Fault.UNKNOWN_QUEUE, f"no queue is called {quoted(name)}{hint}")
        return self.queues[name]


def new_site(name: str) -> Site:
    batch = Queue("batch", enabled=True, started=True)
    return Site(name, Settings(default_queue=batch.name), {batch.name: batch})
