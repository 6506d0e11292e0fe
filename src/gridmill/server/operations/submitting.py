"""Submitting jobs."""

from collections.abc import Callable, Iterator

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
from gridmill.server.engine import blob_digest, digest_of
from gridmill.server.session import Session
from gridmill.server.store.bundles import Bundles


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


class Batch:
    """Jobs to be submitted together. Each is packed at once, as a draft is several times as big."""

    def __init__(self, session: Session) -> None:
        session.require(Verb.SUBMIT)
        self._session = session
        self._submissions: list[Submission] = []
        self._blobs = Bundles()

    def add(self, draft: Draft) -> None:
        self._submissions.append(_packed(self._session, draft, self._attach))

    def repeat(self, position: int) -> None:
        self._submissions.append(self._submissions[position])

    async def submit(self, key: str | None = None, fingerprint: bytes = b"") -> list[str]:
        """Submit all or none. A `key` makes that happen once for good, for one `fingerprint`."""
        if key is not None:
            limits.enforce(len(key), limits.TEXT_CHARACTERS, "characters in a key")
            if not key:
                raise RefusedError(Fault.BAD_VALUE, "the key is empty")
        submitted, ids = await self._session.once(
            lambda cluster: (fingerprint, self._admit(cluster)), tuple[bytes, list[str]], key
        )
        if submitted != fingerprint:
            raise RefusedError(
                Fault.KEY_REUSED,
                f"the key {quoted(key or '')} was used for other scripts or options: "
                f"{', '.join(ids[:3])}",
            )
        return ids

    async def submit_one(self) -> str:
        """With no job added, return the one that this request made before it was retried."""
        ids = await self.submit()
        if len(ids) != 1:
            raise RefusedError(Fault.KEY_REUSED, "another request has had this id")
        return ids[0]

    def _attach(self, data: bytes) -> bytes:
        digest = blob_digest(data, self._session.services.engine.cluster.next_number)
        self._blobs.add(digest, data)
        return digest

    def _admit(self, cluster: Cluster) -> list[str]:
        self._session.require(Verb.SUBMIT)
        jobs = admission.submit(cluster, _vetted(self._session, cluster, self._submissions))
        self._session.services.engine.attach_all(self._blobs)
        return [job.id(cluster.site.name) for job in jobs]


async def submit(session: Session, draft: Draft) -> str:
    batch = Batch(session)
    batch.add(draft)
    return await batch.submit_one()


def rehearse(session: Session, draft: Draft) -> None:
    """Make every check that `submit` makes, and change nothing."""
    session.require(Verb.SUBMIT)
    cluster = session.services.engine.cluster
    admission.checked(cluster, _vetted(session, cluster, [_packed(session, draft, digest_of)]))


def examine(session: Session, draft: Draft) -> bool:
    """Refuse a job that `submit` would. Else tell whether its nodes have room for it now."""
    session.require(Verb.SUBMIT)
    cluster, owner = session.services.engine.cluster, _owner(session, draft.group)
    spec = replace(draft.spec, submit_host=session.caller.host)
    job = admission.examined(cluster, Submission(owner, spec, b"", indices=draft.indices))
    return admission.has_room_now(cluster, job)


def check_targets(session: Session, cluster: Cluster, asked: Draft | Submission) -> None:
    """To depend on a job is to learn how it ends."""
    targets = [condition.target for condition in (*asked.depends.conditions, *asked.precedes)]
    for target in (*targets, *map(JobKey, asked.paired_arrays)):
        if job := cluster.jobs.find(target):
            session.require(Verb.LIST, job)


def _packed(session: Session, draft: Draft, attach: Callable[[bytes], bytes]) -> Submission:
    if session.caller.host:
        draft.spec = replace(draft.spec, submit_host=session.caller.host)
    return intake.submission_of(attach, draft, _owner(session, draft.group))


def _vetted(
    session: Session, cluster: Cluster, submissions: list[Submission]
) -> Iterator[Submission]:
    """Check what depends on the caller, by a site that may have changed since they were packed.

    The list is emptied on the way, so that the jobs can have its memory.
    """
    assert session.caller.account is not None
    groups = {each.owner.group for each in submissions}
    owners = {group: _owner(session, group) for group in groups}
    if any(owner.gid != session.caller.account.owner.gid for owner in owners.values()):
        session.require(Verb.CHOOSE_GROUP)
    submissions.reverse()
    checked_ties = None
    while submissions:
        each = submissions.pop()
        if (ties := (each.depends, each.precedes, each.paired_arrays)) != checked_ties:
            check_targets(session, cluster, each)
            checked_ties = ties
        owner = owners[each.owner.group]
        yield each if each.owner == owner else each._replace(owner=owner)


def _owner(session: Session, group: str) -> Owner:
    assert session.caller.account is not None
    return intake.owner_for(session.latest_site, session.caller.account, group)
