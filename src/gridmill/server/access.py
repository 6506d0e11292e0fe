"""Who may do what. Every request is decided here, and nowhere else."""

from collections.abc import Mapping
from enum import Enum, auto
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from msgspec.structs import replace

from gridmill.link.accounts import Account, is_system_account
from gridmill.link.broker import Standing
from gridmill.model import acl
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.job import Job
from gridmill.model.site import STARTER_QUEUE, Node, Queue, Site
from gridmill.model.text import quoted
from gridmill.model.trust import LocalAccount, PairedBroker

if TYPE_CHECKING:
    from gridmill.model.attempt import Submitter

Part = TypeVar("Part", Queue, Node)


class Proof(Enum):
    """How a caller's uid is known."""

    KERNEL = auto()
    """From the socket, on a server's host."""
    MUNGE = auto()
    VOUCHED = auto()
    """A host that joined with a token says so."""
    MAPPED = auto()
    """A paired broker speaks for one of its users, to whom this site has given an account."""


class Caller(NamedTuple):
    uid: int
    account: Account | None
    """None if the uid has no account on this host."""
    host: str = ""
    """As `Spec.submit_host` has it."""
    proof: Proof = Proof.KERNEL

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
    LIST_OWN = auto()
    """See what has been used under the caller's own name."""
    INSPECT = auto()
    """See a job's script, environment, arguments and paths."""
    CONTROL = auto()
    """Cancel, hold, release, signal, rerun, move or alter a job."""
    REWRITE = auto()
    """Change a job's shell, environment or paths, which is as good as running code as its owner."""
    RESUBMIT = auto()
    """Submit a job again. It then runs as the caller, so this is not even for an installer."""
    OPERATE = auto()
    """Open and close queues and nodes, reserve nodes, and override what binds users."""
    MANAGE = auto()
    """Change the site's configuration."""
    INSTALL = auto()
    """Name the programs that the server runs as its users, or its nodes as root."""
    ADMIT = auto()
    """Let hosts join, each of which may then be given any user's jobs."""
    PAIR = auto()
    """Let other sites' brokers in, and choose the accounts under which their jobs run."""


_REASONS = {
    Verb.CONNECT: "the server's acl_users does not admit you",
    Verb.CHOOSE_GROUP: "only an installation that root started can change a job's group",
    Verb.REWRITE: "only its owner may change how a job is run",
    Verb.RESUBMIT: "only its owner may submit it again",
    Verb.OPERATE: "only an operator may do that",
    Verb.MANAGE: "only a manager may do that",
    Verb.INSTALL: "only the user who started gridmill may name what it is to run or read",
    Verb.ADMIT: "only the user who started gridmill may let hosts join, on the server's host",
    Verb.PAIR: "only the user who started gridmill may deal with brokers, on the server's host",
}
_PATHS = ("submit_filter", "sendmail_path", "node_check_script", "prologue_folder", "grid_sources")
_QUEUE_PROGRAMS = ("shell", "prolog", "epilog")
_FOR_OPERATORS = frozenset({Verb.CONNECT, Verb.LIST, Verb.INSPECT, Verb.CONTROL, Verb.OPERATE})


class Access:
    def __init__(self, installer_uid: int, *, for_all_users: bool) -> None:
        """If it serves all users, root counts as one of its installers."""
        self._for_all_users = for_all_users
        self.installers = {installer_uid, 0} if for_all_users else {installer_uid}

    def admits(self, uid: int) -> bool:
        return self._for_all_users or uid in self.installers

    def permits(self, caller: Caller, verb: Verb, site: Site, job: Job | None = None) -> bool:
        settings = site.settings
        if verb is Verb.CHOOSE_GROUP:
            return self._for_all_users
        if verb is Verb.SUBMIT:
            return not self._objection_to_submitting(caller, site)
        if verb is Verb.LIST_OWN:
            return not self._doubt(caller, site)
        if verb is Verb.RESUBMIT and not (job and job.owner.uid == caller.uid):
            return False
        if self._is_installer(caller):
            return True
        if verb is Verb.CONNECT and not _is_host_admitted(caller, site):
            return False
        if verb is Verb.CONNECT and (
            not settings.acl_user_enable or _is_listed(caller, site, settings.acl_users)
        ):
            return True
        if verb is Verb.LIST and settings.query_other_jobs:
            return True
        if job is not None and job.owner.uid == caller.uid and not self._doubt(caller, site):
            return True
        if caller.proof is Proof.VOUCHED:
            return False
        if verb in _FOR_OPERATORS and _is_listed(caller, site, settings.operators):
            return True
        is_managerial = verb is Verb.MANAGE or verb in _FOR_OPERATORS
        return is_managerial and _is_listed(caller, site, settings.managers)

    def require(self, caller: Caller, verb: Verb, site: Site, job: Job | None = None) -> None:
        if self.permits(caller, verb, site, job):
            return
        if verb is Verb.SUBMIT:
            raise RefusedError(Fault.BAD_USER, self._objection_to_submitting(caller, site))
        if verb is Verb.CONNECT and not _is_host_admitted(caller, site):
            raise RefusedError(Fault.BAD_HOST, f"the server's acl_hosts lacks {caller.host}")
        reason = _REASONS.get(verb, "the job belongs to another user")
        if job and job.owner.uid == caller.uid:
            reason = self._doubt(caller, site)
        elif caller.proof is Proof.VOUCHED and verb in (Verb.OPERATE, Verb.MANAGE):
            reason += f", and no one is that on {caller.host}, which has no MUNGE"
        raise RefusedError(Fault.UNAUTHORIZED, reason)

    def _is_installer(self, caller: Caller) -> bool:
        """Root on another host is not; but someone's own installation is theirs from anywhere."""
        if caller.uid not in self.installers or caller.proof is Proof.VOUCHED:
            return False
        return caller.proof is Proof.KERNEL or not self._for_all_users

    def _doubt(self, caller: Caller, site: Site) -> str:
        """Return why a caller is not taken for the owner of its uid's jobs, if it is not."""
        if caller.proof is Proof.VOUCHED:
            if is_system_account(caller.uid) or (
                self._for_all_users and caller.uid in self.installers
            ):
                return f"{caller.host} has no MUNGE, and cannot vouch for a system account"
            return _objection_to_host(caller, site)
        if caller.proof is Proof.MAPPED:
            return self.objection_to_mapping(caller.uid)
        is_foreign_root = caller.uid in self.installers and not self._is_installer(caller)
        if is_foreign_root and not _is_listed(caller, site, site.settings.acl_roots):
            return (
                f"{caller.name} on another host may not submit until a manager runs: "
                f'qmgr -c "set server acl_roots += {caller.name}@{caller.host}"'
            )
        return ""

    def objection_to_mapping(self, uid: int) -> str:
        """Return why another site's users may not be given this account, if they may not."""
        if not self.admits(uid):
            return "this installation serves only its owner"
        if uid == 0 or (self._for_all_users and (uid in self.installers or is_system_account(uid))):
            return "another site's jobs never run as root or as a system account"
        return ""

    def _objection_to_submitting(self, caller: Caller, site: Site) -> str:
        if caller.account is None:
            return f"uid {caller.uid} has no account on the server's host"
        return self._doubt(caller, site) or _objection_to_host(caller, site)

    def standing(self, caller: Caller, site: Site) -> Standing:
        """Return what a caller may do at the broker, which has jobs of its own."""
        groups, vos = caller.account.groups if caller.account else {}, site.settings.vo_groups
        own_vos = (vo for vo, text in vos.items() if not groups.keys().isdisjoint(text.split(",")))
        return Standing(
            caller.uid,
            caller.name,
            caller.host,
            objection=self._objection_to_submitting(caller, site),
            is_trusted=not self._doubt(caller, site),
            is_operator=self.permits(caller, Verb.CONTROL, site),
            vos=tuple(sorted(own_vos)) if vos else None,
        )

    def visible(self, caller: Caller, site: Site, jobs: list[Job]) -> list[Job]:
        """Return the jobs that the caller may list, less whatever of them it may not inspect."""
        if self.permits(caller, Verb.INSPECT, site):
            return jobs
        uid = None if self._doubt(caller, site) else caller.uid
        if not self.permits(caller, Verb.LIST, site):
            return [job for job in jobs if job.owner.uid == uid]
        return [job if job.owner.uid == uid else _summary(job) for job in jobs]


def _is_listed(caller: Caller, site: Site, entries: tuple[str, ...]) -> bool:
    return acl.allows_user(entries, caller.name, site.names_of(caller.host))


def _is_host_admitted(caller: Caller, site: Site) -> bool:
    settings = site.settings
    if caller.proof is Proof.KERNEL or not settings.acl_host_enable:
        return True
    return acl.allows_host(settings.acl_hosts, [caller.host])


def _objection_to_host(caller: Caller, site: Site) -> str:
    if caller.proof in (Proof.KERNEL, Proof.MAPPED):
        return ""
    settings, host = site.settings, site.trust.hosts.get(caller.host)
    nodes_may = settings.allow_node_submit
    if host and (host.submit_only or (host.uses_munge if nodes_may is None else nodes_may)):
        return ""
    if acl.allows_host(settings.submit_hosts, [caller.host]):
        return ""
    return (
        f"{caller.host} is not a submit host; a manager can make it one with: "
        f'qmgr -c "set server submit_hosts += {caller.host}"'
    )


def submit_hosts(site: Site) -> list[str]:
    """Return the hosts of the cluster whose users may submit."""
    callers = (Caller(0, None, host, Proof.MUNGE) for host in site.trust.hosts)
    return [site.name, *(each.host for each in callers if not _objection_to_host(each, site))]


def mapped(site: Site, broker: str, submitter: "Submitter") -> LocalAccount | None:
    """Return the account for a paired broker's user: that user's own, or else that of the VO."""
    known = site.trust.brokers.get(broker, PairedBroker())
    of_vo = known.vos.get(submitter.vo.lower()) if submitter.is_member else None
    return known.users.get(submitter.name, of_vo)


def require_mapping(site: Site, broker: str, submitter: "Submitter", found: Account | None) -> None:
    local = mapped(site, broker, submitter)
    if local is None:
        reason = f"{site.name} has given no account to {quoted(submitter.name)} of {broker}"
        raise RefusedError(Fault.BAD_USER, reason)
    if found is None or local != LocalAccount(found.owner.name, found.owner.uid):
        raise RefusedError(Fault.BAD_USER, f"the account {local.name} is gone from {site.name}")


def group_for_vo(site: Site, account: Account, vo: str) -> str:
    """Return the group that makes an account a member of a VO; none if there is none to check."""
    vos = {name.lower(): groups.split(",") for name, groups in site.settings.vo_groups.items()}
    if not (vos and vo):
        return ""
    for group in (account.owner.group, *account.groups):
        if group in vos.get(vo.lower(), ()):
            return group
    reason = f"{account.owner.name} is not a member of the VO {quoted(vo)} at {site.name}"
    raise RefusedError(Fault.UNAUTHORIZED, reason)


def verb_for_holds(holds: set[str]) -> Verb | None:
    """Return what it takes, beyond control of the job, to set or lift these holds."""
    return Verb.MANAGE if "s" in holds else Verb.OPERATE if "o" in holds else None


def verb_for_change(before: Site, after: Site) -> Verb:
    """Judge a change to the site by what it does, however it was asked for."""
    old, new = before.settings, after.settings
    if any(getattr(old, name) != getattr(new, name) for name in (*_PATHS, "prolog", "epilog")):
        return Verb.INSTALL
    for name, queue in after.queues.items():
        allowed = (STARTER_QUEUE, before.queues.get(name, STARTER_QUEUE))
        for key in _QUEUE_PROGRAMS if queue is not allowed[1] else ():
            if all(getattr(queue, key) != getattr(each, key) for each in allowed):
                return Verb.INSTALL
    operational = (
        replace(old, scheduling=new.scheduling, explicit=new.explicit) == new
        and before.environments == after.environments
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
    if (run := job.run) and (run.outputs or run.ending):
        ending = run.ending and replace(run.ending, detail="")
        job = replace(
            job, run=replace(run, outputs=(), output_starts=(), ending=ending, undelivered="")
        )
    if job.outcome and job.outcome.detail:
        job = replace(job, outcome=replace(job.outcome, detail=""))
    if job.array and job.array.first_failure:
        job = replace(job, array=replace(job.array, first_failure=None))
    if job.error:
        job = replace(job, error="the reason is shown to its owner")
    return replace(job, history=()) if job.history else job
