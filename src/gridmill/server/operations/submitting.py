"""Submitting jobs."""

from collections.abc import Sequence

from msgspec.structs import replace

from gridmill.model import limits
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.ids import JobKey
from gridmill.model.job import Owner
from gridmill.model.text import quoted
from gridmill.server import intake
from gridmill.server.access import Verb
from gridmill.server.core import admission
from gridmill.server.core.admission import Submission
from gridmill.server.core.cluster import Cluster
from gridmill.server.draft import Draft
from gridmill.server.session import Session


async def filtered(
    session: Session, script: bytes, arguments: list[bytes], folder: bytes
) -> tuple[bytes, list[str]]:
    """Return a script as the site's submit filter leaves it, and what the filter says."""
    program = session.latest_site.settings.submit_filter
    if not program:
        return script, []
    session.require(Verb.SUBMIT)
    assert session.caller.account is not None
    owner = session.caller.account.owner
    return await session.services.programs.filter_script(program, owner, script, arguments, folder)


async def submit(
    session: Session, drafts: Sequence[Draft], key: str | None = None, fingerprint: bytes = b""
) -> list[str]:
    """Submit all or none. A `key` makes that happen once for good, for one `fingerprint`."""
    session.require(Verb.SUBMIT)
    if key is not None:
        limits.enforce(len(key), limits.TEXT_CHARACTERS, "characters in a key")
        if not key:
            raise RefusedError(Fault.BAD_VALUE, "the key is empty")

    def act(cluster: Cluster) -> tuple[bytes, list[str]]:
        distinct = {id(draft): draft for draft in drafts}
        prepared = {name: _prepare(session, cluster, draft) for name, draft in distinct.items()}
        jobs = admission.submit(cluster, [prepared[id(draft)] for draft in drafts])
        return fingerprint, [job.id(cluster.site.name) for job in jobs]

    submitted, ids = await session.once(act, tuple[bytes, list[str]], key)
    if submitted != fingerprint:
        raise RefusedError(
            Fault.KEY_REUSED,
            f"the key {quoted(key or '')} was used for other scripts or options: "
            f"{', '.join(ids[:3])}",
        )
    return ids


def rehearse(session: Session, draft: Draft) -> None:
    """Make every check that `submit` makes, and change nothing."""
    session.require(Verb.SUBMIT)
    cluster = session.services.engine.cluster
    owner = _vetted(session, cluster, draft)
    admission.checked(cluster, [intake.trial_of(draft, owner)])


def examine(session: Session, draft: Draft) -> bool:
    """Refuse a job that `submit` would. Else tell whether its nodes have room for it now."""
    session.require(Verb.SUBMIT)
    assert session.caller.account is not None
    cluster = session.services.engine.cluster
    owner = intake.owner_for(cluster.site, session.caller.account, draft.group)
    spec = replace(draft.spec, submit_host=session.caller.host)
    job = admission.examined(cluster, Submission(owner, spec, b"", indices=draft.indices))
    return admission.has_room_now(cluster, job)


def check_targets(session: Session, cluster: Cluster, draft: Draft) -> None:
    """To depend on a job is to learn how it ends."""
    targets = [condition.target for condition in (*draft.depends.conditions, *draft.precedes)]
    for target in (*targets, *map(JobKey, draft.paired_arrays)):
        if job := cluster.jobs.find(target):
            session.require(Verb.LIST, job)


def _prepare(session: Session, cluster: Cluster, draft: Draft) -> Submission:
    owner = _vetted(session, cluster, draft)
    return intake.submission_of(session.services.engine, draft, owner)


def _vetted(session: Session, cluster: Cluster, draft: Draft) -> Owner:
    """Check what depends on the caller, note its host, and return who the job is to run as."""
    account = session.caller.account
    assert account is not None
    owner = intake.owner_for(cluster.site, account, draft.group)
    if owner.gid != account.owner.gid:
        session.require(Verb.CHOOSE_GROUP)
    check_targets(session, cluster, draft)
    if session.caller.host:
        draft.spec = replace(draft.spec, submit_host=session.caller.host)
    return owner
