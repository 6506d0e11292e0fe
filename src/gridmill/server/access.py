"""Who may do what. Every request is decided here, and nowhere else."""

from enum import Enum, auto
from typing import NamedTuple

from msgspec.structs import replace

from gridmill.model.errors import Fault, RefusedError
from gridmill.model.job import Job
from gridmill.model.site import Site
from gridmill.server.accounts import Account


class Caller(NamedTuple):
    uid: int
    """As the kernel reported it for the connection."""
    account: Account | None
    """None if the uid has no account on this host."""

    @property
    def name(self) -> str:
        return self.account.owner.name if self.account else str(self.uid)


class Verb(Enum):
    SUBMIT = auto()
    CHOOSE_GROUP = auto()
    """Have a job run under another of the caller's groups, which takes a node run by root."""
    LIST = auto()
    """See a job's summary."""
    INSPECT = auto()
    """See a job's script, environment, arguments and paths."""
    CONTROL = auto()
    """Cancel, hold, release, signal, rerun or alter a job."""
    OPERATE = auto()
    """Override what binds users: operator and system holds, `-r n`, a running job's walltime."""
    MANAGE = auto()
    """Change the site's configuration."""


class Access:
    def __init__(self, installer_uid: int) -> None:
        self._installer_uid = installer_uid

    def admits(self, uid: int) -> bool:
        """An installation that root started serves everyone; any other, its owner alone."""
        return self._installer_uid in (0, uid)

    def admits_node(self, uid: int) -> bool:
        return uid == self._installer_uid

    def permits(self, caller: Caller, verb: Verb, site: Site, job: Job | None = None) -> bool:
        if verb is Verb.SUBMIT:
            return caller.account is not None
        if verb is Verb.CHOOSE_GROUP:
            return self._installer_uid == 0
        if caller.uid == self._installer_uid:
            return True
        if verb in (Verb.OPERATE, Verb.MANAGE):
            return False
        if verb is Verb.LIST and site.settings.query_other_jobs:
            return True
        return job is not None and job.owner.uid == caller.uid

    def require(self, caller: Caller, verb: Verb, site: Site, job: Job | None = None) -> None:
        if self.permits(caller, verb, site, job):
            return
        if verb is Verb.SUBMIT:
            raise RefusedError(Fault.BAD_USER, f"uid {caller.uid} has no account on this host")
        reason = {
            Verb.CHOOSE_GROUP: "only an installation that root started can change a job's group",
            Verb.OPERATE: "only an operator may do that",
            Verb.MANAGE: "only a manager may do that",
        }.get(verb, "the job belongs to another user")
        raise RefusedError(Fault.UNAUTHORIZED, reason)

    def visible(self, caller: Caller, site: Site, jobs: list[Job]) -> list[Job]:
        """Return the jobs that the caller may list, less whatever of them it may not inspect."""
        if self.permits(caller, Verb.INSPECT, site):
            return jobs
        uid = caller.uid
        if not self.permits(caller, Verb.LIST, site):
            return [job for job in jobs if job.owner.uid == uid]
        return [job if job.owner.uid == uid else _summary(job) for job in jobs]


def _summary(job: Job) -> Job:
    if job.run and job.run.outputs:
        job = replace(job, run=replace(job.run, outputs=()))
    if job.outcome and job.outcome.detail:
        job = replace(job, outcome=replace(job.outcome, detail=""))
    if job.array and job.array.first_failure:
        job = replace(job, array=replace(job.array, first_failure=None))
    return job
