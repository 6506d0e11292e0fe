"""Jobs as they are stored.

A job is a MessagePack map of its fields. But one that has no run, of which there can be a million
to read at start-up, is stored as its kind and the few fields in which like jobs differ. A kind is
itself such a map, as bytes, and so is decoded once for all of its jobs, which share its parts.
"""

from collections.abc import Hashable, Iterable, Iterator
from functools import lru_cache
from typing import TypeVar, cast

from msgspec import msgpack
from msgspec.structs import replace

from gridmill.model.ids import JobKey
from gridmill.model.job import Job

Part = TypeVar("Part", bound=Hashable)

_Member = tuple[bytes, JobKey, str, bytes, float, float | None, float | None]
"""Kind, key, name, details, and when it was submitted, changed and eligible. None: at once."""

_MOST_KINDS = 65_536
_NO_KEY = JobKey(0)

_encode = msgpack.Encoder().encode
_decode = msgpack.Decoder(Job | _Member).decode
_decode_kind = msgpack.Decoder(Job).decode


def encode_job(job: Job) -> bytes:
    if job.run or job.array:
        return _encode(job)
    kind = replace(
        job,
        key=_NO_KEY,
        spec=replace(job.spec, name=""),
        details=b"",
        submitted_at=0,
        changed_at=0,
        eligible_at=0,
    )
    at = job.submitted_at
    changed_at = None if job.changed_at == at else job.changed_at
    eligible_at = None if job.eligible_at == at else job.eligible_at
    member = (_encode(kind), job.key, job.spec.name, job.details, at, changed_at, eligible_at)
    return _encode(member)


def decode_job(record: bytes) -> Job:
    return next(decode_jobs([record]))


def decode_jobs(records: Iterable[bytes]) -> Iterator[Job]:
    """Each is made from the last of its kind, with which it shares all that is equal."""
    latest: dict[bytes, Job] = {}
    for stored in map(_decode, records):
        if not isinstance(stored, tuple):
            yield _with_shared_parts(stored)
            continue
        kind, key, name, details, at, changed_at, eligible_at = stored
        if (like := latest.get(kind)) is None:
            if len(latest) == _MOST_KINDS:
                latest.clear()
            like = _with_shared_parts(_decode_kind(kind))
        job = latest[kind] = replace(
            like,
            key=key,
            spec=like.spec if like.spec.name == name else replace(like.spec, name=name),
            details=like.details if like.details == details else details,
            submitted_at=at,
            changed_at=at if changed_at is None else changed_at,
            eligible_at=at if eligible_at is None else eligible_at,
        )
        yield job


def _with_shared_parts(job: Job) -> Job:
    spec = replace(job.spec, queue=_shared(job.spec.queue), resources=_shared(job.spec.resources))
    return replace(job, owner=_shared(job.owner), spec=spec, resources=_shared(job.resources))


def _shared(part: Part) -> Part:
    return cast(Part, _first_seen(part))


@lru_cache(maxsize=4096)
def _first_seen(part: Hashable) -> Hashable:
    return part
