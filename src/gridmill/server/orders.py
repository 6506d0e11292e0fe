"""From a job that is to start to the orders for its node, and where that job's files are."""

from functools import lru_cache

from msgspec.structs import replace

from gridmill.link.frames import pack
from gridmill.link.node import Destination, Item, Layout, Payload, SandboxPlan, Start
from gridmill.model.details import Details, Output, StartMode
from gridmill.model.job import Job
from gridmill.model.site import Site
from gridmill.model.text import to_bytes, to_text
from gridmill.server.core.budgets import budget_of
from gridmill.server.core.cluster import run_id
from gridmill.server.core.control import kill_delay, overtime
from gridmill.server.dialect import Dialects
from gridmill.server.engine import Engine

_ON_THE_NODE = Output()
_NOWHERE = b"/dev/null"


class Orders:
    def __init__(self, engine: Engine, dialects: Dialects, own_host: str) -> None:
        self._engine = engine
        self._layouts = dialects.layouts
        self._own_host = own_host
        self.packed_payload = lru_cache(maxsize=4)(self._packed_payload)
        """An array's tasks go to many nodes, each of which needs it once."""

    def layout(self, job: Job, details: Details) -> Layout:
        layout = self._layouts[job.spec.dialect](job, details, self._engine.cluster.site.name)
        if not details.remove:
            return layout
        transient = (at for at, each in enumerate(details.streams) if each in details.remove)
        return replace(layout, transient=tuple(transient))

    def start(self, job: Job, node_host: str) -> Start:
        assert job.run is not None
        cluster, details = self._engine.cluster, self._engine.details(job.details)
        site, layout = cluster.site, self.layout(job, details)
        hosts = [
            host_of(each.output, job, site, self._own_host) if _can_travel(each) else node_host
            for each in (layout.destinations if site.trust.hosts else ())
        ]
        others = tuple("" if host == node_host else host for host in hosts)
        start_mode, shell, login_shell = _manner(site, job, details)
        return Start(
            run_id(job),
            job.owner,
            layout,
            login_shell=login_shell,
            append=layout.appends or job.run_count > 1,
            walltime_seconds=job.request.walltime_seconds,
            grace_seconds=kill_delay(cluster, job),
            overtime_seconds=overtime(cluster, job),
            output_hosts=others if any(others) else (),
            stage_in=tuple(each.on_node for each in details.stage_in),
            stage_out=tuple(each.on_node for each in details.stage_out),
            warning_seconds=job.spec.warning_seconds,
            start_mode=start_mode,
            shell=shell,
            sandbox=_sandbox_plan(job, details),
            budget=budget_of(site, job, job.run.shares[0]),
        )

    def _packed_payload(self, digest: bytes) -> bytes:
        details = self._engine.details(digest)
        payload = Payload(
            self._engine.blob(details.script),
            self._engine.environment(details),
            details.arguments,
            details.shell,
            details.start_folder,
            details.umask,
        )
        return pack(payload)


def destination_of(item: Item, details: Details, layout: Layout) -> Destination | None:
    """Return the far end of one of a job's files, if it has such a file."""
    if item.kind == "output":
        found = [each if _can_travel(each) else None for each in layout.destinations]
    else:
        staged = details.stage_in if item.kind == "stagein" else details.stage_out
        found = [Destination(each.elsewhere, b"", b"") for each in staged]
    return found[item.position] if 0 <= item.position < len(found) else None


def host_of(output: Output, job: Job, site: Site, own_host: str) -> str:
    """The server stands in for the host that it is named after, if that is not known otherwise."""
    host = output.host or job.spec.submit_host or site.name
    return own_host if host == site.name and host not in site.trust.hosts else host


def _manner(site: Site, job: Job, details: Details) -> tuple[StartMode, bytes, bool]:
    """Return how a run starts, the shell to fall back on, and whether profiles are read first."""
    mode, login_shell = details.start_mode, site.settings.login_shell
    if mode is StartMode.INTERPRETER:
        return mode, b"", login_shell
    assert job.run is not None
    queue, node = site.queues[job.spec.queue], job.run.shares[0].node
    shell = details.shell or to_bytes(queue.shell)
    is_listed = to_text(shell).rpartition("/")[2] in site.login_shells(node)
    if mode is StartMode.SHELL and site.shell_start_mode(queue.name, node) == "unix_behavior":
        mode = StartMode.INTERPRETER
    return mode, shell, login_shell and is_listed and mode is not StartMode.PROGRAM


def _sandbox_plan(job: Job, details: Details) -> SandboxPlan | None:
    assert job.run is not None
    if (sandbox := details.sandbox) is None:
        return None
    return SandboxPlan(bool(sandbox.inputs), sandbox.outputs, len(job.run.shares) > 1)


def _can_travel(destination: Destination) -> bool:
    return destination.output != _ON_THE_NODE and destination.output.path != _NOWHERE
