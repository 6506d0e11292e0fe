"""Who may do what. Every request is decided here, and nowhere else."""

from collections.abc import Mapping
from enum import Enum, auto
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from gridmill.model import acl
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.job import Job
from gridmill.model.site import Node, Queue, Site
from gridmill.server.accounts import Account

Part = TypeVar("Part", Queue, Node)


class Caller(NamedTuple):
    uid: int
    """As the kernel reported it for the connection."""
    account: Account | None
    """None if the uid has no account on this host."""

    @property
    def name(self) -> str:
        return self.account.owner.name if self.account else str(self.uid)


class Verb(Enum):
    CONNECT = auto()
    SUBMIT = auto()
    CHOOSE_GROUP = auto()
    """Have a job run under another of the caller's groups, which takes a node run by root."""
    LIST = auto()
    """See a job's summary or, with no job, everyone's."""
    INSPECT = auto()
    """See a job's script, environment, arguments and paths."""
    CONTROL = auto()
    """Cancel, hold, release, signal, rerun, move or alter a job."""
    REWRITE = auto()
    """Change a job's shell, environment or paths, which is as good as running code as its owner."""
    OPERATE = auto()
    """Open and close queues and nodes, reserve nodes, and override what binds users."""
    MANAGE = auto()
    """Change the site's configuration."""
    INSTALL = auto()
    """Name the programs that the server runs as its users."""


_REASONS = {
    Verb.CONNECT: "the server's acl_users does not admit you",
    Verb.CHOOSE_GROUP: "only an installation that root started can change a job's group",
    Verb.REWRITE: "only its owner may change how a job is run",
    Verb.OPERATE: "only an operator may do that",
    Verb.MANAGE: "only a manager may do that",
    Verb.INSTALL: "only the user who started gridmill may name a program for it to run",
}
_FOR_OPERATORS = frozenset({Verb.CONNECT, Verb.LIST, Verb.INSPECT, Verb.CONTROL, Verb.OPERATE})


class Access:
    def __init__(self, installer_uid: int) -> None:
        self._installer_uid = installer_uid

    def admits(self, uid: int) -> bool:
        """An installation that root started serves everyone; any other, its owner alone."""
        return self._installer_uid in (0, uid)

    def admits_node(self, uid: int) -> bool:
        return uid == self._installer_uid

    def permits(self, caller: Caller, verb: Verb, site: Site, job: Job | None = None) -> bool:
        settings = site.settings
        if verb is Verb.SUBMIT:
            return caller.account is not None
        if verb is Verb.CHOOSE_GROUP:
            return self._installer_uid == 0
        if caller.uid == self._installer_uid:
            return True
        if verb is Verb.CONNECT and (
            not settings.acl_user_enable
            or acl.allows_user(settings.acl_users, caller.name, site.name)
        ):
            return True
        if verb is Verb.LIST and settings.query_other_jobs:
            return True
        if job is not None and job.owner.uid == caller.uid:
            return True
        if verb is Verb.MANAGE or verb in _FOR_OPERATORS:
            lists = (
                (settings.managers,)
                if verb is Verb.MANAGE
                else (settings.managers, settings.operators)
            )
            return any(acl.allows_user(entries, caller.name, site.name) for entries in lists)
        return False

    def require(self, caller: Caller, verb: Verb, site: Site, job: Job | None = None) -> None:
        if self.permits(caller, verb, site, job):
            return
        if verb is Verb.SUBMIT:
            raise RefusedError(Fault.BAD_USER, f"uid {caller.uid} has no account on this host")
        raise RefusedError(
            Fault.UNAUTHORIZED, _REASONS.get(verb, "the job belongs to another user")
        )

    def visible(self, caller: Caller, site: Site, jobs: list[Job]) -> list[Job]:
        """Return the jobs that the caller may list, less whatever of them it may not inspect."""
        if self.permits(caller, Verb.INSPECT, site):
            return jobs
        uid = caller.uid
        if not self.permits(caller, Verb.LIST, site):
            return [job for job in jobs if job.owner.uid == uid]
        return [job if job.owner.uid == uid else _summary(job) for job in jobs]


def verb_for_holds(holds: set[str]) -> Verb | None:
    """Return what it takes, beyond control of the job, to set or lift these holds."""
    return Verb.MANAGE if "s" in holds else Verb.OPERATE if "o" in holds else None


def verb_for_change(before: Site, after: Site) -> Verb:
    """Judge a change to the site by what it does, however it was asked for."""
    old, new = before.settings, after.settings
    if (old.submit_filter, old.sendmail_path) != (new.submit_filter, new.sendmail_path):
        return Verb.INSTALL
    operational = (
        replace(old, scheduling=new.scheduling, explicit=new.explicit) == new
        and _differ_only_in(before.queues, after.queues, "enabled", "started")
        and _differ_only_in(before.nodes, after.nodes, "offline", "note")
    )
    return Verb.OPERATE if operational else Verb.MANAGE


def _differ_only_in(before: Mapping[str, Part], after: Mapping[str, Part], *fields: str) -> bool:
    def stripped(part: Part) -> Part:
        return replace(part, **dict.fromkeys((*fields, "explicit")))

    return before is after or (
        before.keys() == after.keys()
        and all(
            old is after[name] or stripped(old) == stripped(after[name])
            for name, old in before.items()
        )
    )


def _summary(job: Job) -> Job:
    if job.run and job.run.outputs:
        job = replace(job, run=replace(job.run, outputs=()))
    if job.outcome and job.outcome.detail:
        job = replace(job, outcome=replace(job.outcome, detail=""))
    if job.array and job.array.first_failure:
        job = replace(job, array=replace(job.array, first_failure=None))
    return replace(job, history=()) if job.history else job
