"""All that is configured: `settings`, and the queues, nodes and reservations, stored alike."""

from collections.abc import Iterable

from msgspec import Struct, field

from gridmill.model import configuration
from gridmill.model.acl import matches_host
from gridmill.model.errors import Fault, RefusedError, suggestion
from gridmill.model.ids import names_host
from gridmill.model.parameters import Exemptions, exemptions_of
from gridmill.model.settings import Configurable, Guarded, Rules, Settings
from gridmill.model.text import quoted
from gridmill.model.trust import Trust

NATIVE = "native"
ENGINES = (NATIVE, "slurm")
ALL_HOSTS = "allhosts"
"""The host group that holds every node, until the site defines it."""


class Queue(Rules, frozen=True, kw_only=True):
    name: str
    routes: bool = False
    """It passes its jobs on to `route_destinations` instead of running them."""
    enabled: bool = False
    """It accepts jobs."""
    started: bool = False
    """It runs or routes them."""
    priority: int = 0
    fairshare_target: str = ""
    max_slots: int = 0
    max_queuable: int | None = None
    resources_min: dict[str, str] = field(default_factory=dict)
    acl_group_enable: bool = False
    acl_groups: tuple[str, ...] = ()
    acl_group_sloppy: bool = False
    acl_logic_or: bool = False
    acl_host_enable: bool = False
    acl_hosts: tuple[str, ...] = ()
    """With `acl_host_enable`, who may submit; without, the nodes on which its jobs may run,
    among which `@name` stands for a host group."""
    disallowed_types: tuple[str, ...] = ()
    from_route_only: bool = False
    route_destinations: tuple[str, ...] = ()
    route_held_jobs: bool = False
    route_waiting_jobs: bool = False
    keep_completed: int | None = None
    kill_delay: int | None = None
    environments: tuple[str, ...] | None = None
    """The parallel environments that its jobs may use. None: all."""
    shell: str = "/bin/bash"
    """Runs a Grid Engine job that names no shell."""
    shell_start_mode: str = ""
    """Empty: that of the configuration."""
    notify: int = 60
    """Seconds from the warning that a job has asked for to its kill."""
    engine: str = NATIVE
    engine_queue: str = ""
    """The engine's partition. Empty: its default one."""

    @property
    def is_delegated(self) -> bool:
        """Its jobs run on another batch system, and on none of the site's nodes."""
        return self.engine != NATIVE and not self.routes

    @property
    def target(self) -> tuple[str, str]:
        return self.engine, self.engine_queue


class Declaration(Struct, frozen=True, omit_defaults=True):
    """What a node's agent is told, or finds, that the node has."""

    slots: int
    gpus: int = 0
    properties: tuple[str, ...] = ()
    detected: bool = False
    """No one chose the slots: they are the node's CPUs."""
    found_gpus: tuple[int, ...] = ()
    """The numbers of the devices that it has found, if no one told it of any."""


class Node(Configurable, frozen=True, kw_only=True):
    name: str
    slots: int = 1
    memory_bytes: int = 0
    """0 until the node has reported."""
    gpus: int = 0
    properties: tuple[str, ...] = ()
    offline: bool = False
    note: str = ""
    declared: Declaration | None = None
    """What its agent said last. Only a change in that overrides what `qmgr` has set."""
    boot_id: str = ""

    @property
    def labels(self) -> tuple[str, ...]:
        """The names by which a job can ask for it."""
        return (self.name, self.name.partition(".")[0], *self.properties)

    @property
    def gpu_numbers(self) -> tuple[int, ...]:
        """The devices that it gives to jobs: those found, and any more that it is said to have."""
        found = self.declared.found_gpus if self.declared else ()
        following = max(found, default=-1) + 1
        return (*found, *range(following, following + self.gpus))[: self.gpus]


class Reservation(Struct, frozen=True, omit_defaults=True):
    """Whole nodes, set aside for a time for whoever it names: for maintenance, no one."""

    name: str
    start: float
    end: float | None
    nodes: tuple[str, ...] = ()
    """Empty: all of them."""
    users: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    accounts: tuple[str, ...] = ()
    queues: tuple[str, ...] = ()


class ParallelEnvironment(Guarded, frozen=True, kw_only=True):
    """A name under which a job asks for some number of slots, and the way they are laid out."""

    name: str
    slots: int | None = None
    """For all of its running jobs together. None: no limit."""
    allocation_rule: str = "$pe_slots"
    """`$pe_slots`: on one node; `$fill_up`, `$round_robin`: on any; a number: so many on each."""
    control_slaves: bool = True
    job_is_first_task: bool = False


STARTER_ENVIRONMENTS = {
    "smp": ParallelEnvironment(name="smp", job_is_first_task=True),
    "mpi": ParallelEnvironment(name="mpi", allocation_rule="$fill_up"),
}


class Site(Struct, frozen=True):
    name: str
    """The server's name, the last part of every job id. It stays when the host is renamed."""
    settings: Settings = Settings()
    queues: dict[str, Queue] = {}
    nodes: dict[str, Node] = {}
    reservations: dict[str, Reservation] = {}
    environments: dict[str, ParallelEnvironment] = field(default_factory=STARTER_ENVIRONMENTS.copy)
    trust: Trust = Trust()
    restored_at: float = 0.0
    """When it was last loaded from a backup. A run that began before may have ended unrecorded."""

    def queue(self, name: str) -> Queue:
        if name not in self.queues:
            hint = suggestion(name, self.queues) or f"; there is {', '.join(self.queues) or 'none'}"
            raise RefusedError(Fault.UNKNOWN_QUEUE, f"no queue is called {quoted(name)}{hint}")
        return self.queues[name]

    def local_queue(self, destination: str) -> Queue | None:
        """Return the queue that `name` or `name@server` means, if it is one of this server's."""
        name, _, host = destination.partition("@")
        return self.queues.get(name) if not host or names_host(host, self.name) else None

    def node(self, name: str) -> Node:
        """Return a node by its name, which may be written without its domain."""
        if name in self.nodes:
            return self.nodes[name]
        alike = [node for node in self.nodes.values() if node.name.partition(".")[0] == name]
        if len(alike) != 1:
            hint = suggestion(name, self.nodes)
            raise RefusedError(Fault.UNKNOWN_NODE, f"no node is called {quoted(name)}{hint}")
        return alike[0]

    def host_named(self, name: str) -> str | None:
        """Return the full name of the server's host, or of one that has joined."""
        if name in self.trust.hosts:
            return name
        hosts = (self.name, *self.trust.hosts)
        return next((host for host in hosts if matches_host(name, host)), None)

    def is_server_host(self, host: str) -> bool:
        known = self.trust.hosts.get(host)
        return known.is_server if known else host in ("", self.name)

    def names_of(self, host: str) -> tuple[str, ...]:
        """Return the names by which an access list can mean the host of a caller or a job."""
        if self.is_server_host(host):
            return (host or self.name, self.name, "localhost")
        return (host,)

    def environment(self, name: str) -> ParallelEnvironment:
        if name not in self.environments:
            known = self.environments
            hint = suggestion(name, known) or f"; there is {', '.join(known) or 'none'}"
            raise RefusedError(
                Fault.UNKNOWN_RESOURCE, f"no parallel environment is called {quoted(name)}{hint}"
            )
        return self.environments[name]

    def host_group(self, name: str) -> list[str]:
        """Return the nodes of a host group, whose name is given without its `@`."""
        members = [node.name for node in self.nodes.values() if name in node.properties]
        is_implied = name == ALL_HOSTS and not members and name not in self.settings.host_groups
        return list(self.nodes) if is_implied else members

    def without_groups(self, hosts: tuple[str, ...]) -> tuple[str, ...]:
        """Return an access list with each `@group` spelt out. An empty group admits no node."""
        entries: list[str] = []
        for entry in hosts:
            sign, at, group = entry.partition("@")
            entries += [sign + name for name in self.host_group(group)] if at else [entry]
        return tuple(entries or (["-"] if hosts else []))

    def members(self, access_lists: Iterable[str]) -> set[str]:
        """Return the users and `@groups` in some access lists."""
        lists = self.settings.access_lists
        return {each for name in access_lists for each in lists.get(name, "").split(",")}

    def configured(self, key: str, host: str = "") -> str:
        """Return an entry of the configuration: the host's own, or else the global one."""
        entries = self.settings.configuration
        names = (f"{key}@{host}", f"{key}@{host.partition('.')[0]}", key)
        default = configuration.DEFAULTS.get(key, "none")
        return next((entries[name] for name in names if name in entries), default)

    def shell_start_mode(self, queue: str, host: str) -> str:
        return self.queues[queue].shell_start_mode or self.configured("shell_start_mode", host)

    def login_shells(self, host: str) -> list[str]:
        """Return the base names of the shells that start a Grid Engine job as login shells."""
        return configuration.items_of(self.configured("login_shells", host))

    def execd_params(self, host: str) -> dict[str, str]:
        """Return a node's items. As in Grid Engine, its own entry replaces the whole global one."""
        return configuration.parameters_of(self.configured("execd_params", host))

    def exemptions(self, host: str) -> Exemptions:
        return exemptions_of(self.execd_params(host))

    def keep_completed(self, queue: str) -> int:
        own = self.queues[queue].keep_completed if queue in self.queues else None
        return self.settings.keep_completed if own is None else own

    def kill_delay(self, queue: str) -> int:
        own = self.queues[queue].kill_delay
        return self.settings.kill_delay if own is None else own


STARTER_QUEUE = Queue(name="batch", enabled=True, started=True)


def new_site(name: str) -> Site:
    return Site(name, Settings(default_queue=STARTER_QUEUE.name), {"batch": STARTER_QUEUE})
