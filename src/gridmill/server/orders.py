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
        self._hooks = dialects.hooks
        self._own_host = own_host
        self.packed_payload = lru_cache(maxsize=4)(self._packed_payload)
        """An array's tasks go to many nodes, each of which needs it once."""

    def layout(self, job: Job, details: Details, share: int = 0) -> Layout:
        server = self._engine.cluster.site.name
        layout = self._layouts[job.spec.dialect](job, details, server, share)
        if share or job.spec.interactive:  # Its streams are those of whoever asks for a task.
            return replace(layout, destinations=(), stdin=b"")
        if not details.remove:
            return layout
        transient = (at for at, each in enumerate(details.streams) if each in details.remove)
        return replace(layout, transient=tuple(transient))

    def start(self, job: Job, node: str, node_host: str) -> Start:
        assert job.run is not None
        cluster, details = self._engine.cluster, self._engine.details(job.details)
        shares = job.run.shares
        share = [each.node for each in shares].index(node)
        site, layout = cluster.site, self.layout(job, details, share)
        most_tasks, why_no_more = _task_limit(site, job, share)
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
            walltime_seconds=job.deadline_seconds,
            grace_seconds=kill_delay(cluster, job),
            overtime_seconds=overtime(cluster, job),
            output_hosts=others if any(others) else (),
            stage_in=tuple(each.on_node for each in details.stage_in if not share),
            stage_out=tuple(each.on_node for each in details.stage_out if not share),
            warning_seconds=job.warning_seconds,
            start_mode=start_mode,
            shell=shell,
            sandbox=None if share else _sandbox_plan(job, details),
            budget=budget_of(site, job, shares[share]),
            node=node,
            role="sister" if share else "terminal" if job.spec.interactive else "script",
            has_sisters=not share and len(shares) > 1,
            most_tasks=most_tasks,
            why_no_more=why_no_more,
            hooks=self._hooks(job, details, site, share),
            is_suspended=job.is_suspended,
        )

    def _packed_payload(self, digest: bytes) -> bytes:
        return pack(self.payload(digest))

    def payload(self, digest: bytes) -> Payload:
        details = self._engine.details(digest)
        return Payload(
            self._engine.blob(details.script),
            self._engine.environment(details),
            details.arguments,
            details.shell,
            details.start_folder,
            details.umask,
        )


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
    if mode is StartMode.INTERPRETER or job.spec.interactive:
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
    is_in_home = len(job.run.shares) > 1
    return SandboxPlan(bool(sandbox.inputs), sandbox.outputs, is_in_home, sandbox.streams)


def _task_limit(site: Site, job: Job, share: int) -> tuple[int | None, str]:
    """A parallel environment allows a task for each slot, of which the script may take one."""
    assert job.run is not None
    environment = site.environments.get(job.spec.environment)
    if environment is None:
        return None, ""
    if not environment.control_slaves:
        return 0, f"the parallel environment {environment.name} has control_slaves FALSE"
    slots = len(job.run.shares[share].slots)
    if environment.job_is_first_task and not share:
        return slots - 1, f"the job has {slots} slots there, and job_is_first_task takes one"
    return slots, f"each of the job's {slots} slots there has a task"


def _can_travel(destination: Destination) -> bool:
    return destination.output != _ON_THE_NODE and destination.output.path != _NOWHERE
