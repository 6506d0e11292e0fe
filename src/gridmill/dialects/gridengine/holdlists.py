"""`-hold_jid` and `-hold_jid_ad`: which jobs a list of ids, names and patterns means."""

import re

from gridmill.dialects.gridengine.targets import Patterns
from gridmill.model import limits
from gridmill.model.ids import JobKey
from gridmill.model.job import Condition, Depends, Event, Job
from gridmill.server.access import Verb
from gridmill.server.session import Session

# Scripts pass on whatever a qsub has printed: `41.1-10:1`, or Torque's `41[].head`.
_ID = re.compile(r"([0-9]{1,15})(?:\[\])?(?:\..*)?")


def awaited(session: Session, references: list[str]) -> list[Job]:
    """Return the unfinished jobs that are meant. A name means only the caller's own."""
    limits.enforce(len(references), limits.DEPENDENCIES, "jobs to wait for")
    listed = session.services.engine.cluster.jobs.listed
    numbers = {int(found[1]) for found in map(_ID.fullmatch, references) if found}
    names = {reference for reference in references if not reference.isdecimal()}
    if names:
        meant = Patterns(names).expanded(job.spec.name for job in listed.values())
        named = [job for job in listed.values() if job.spec.name in meant]
        numbers.update(job.key.number for job in named if job.owner.uid == session.caller.uid)
    jobs = filter(None, map(listed.get, sorted(numbers)))
    unfinished = [job for job in jobs if not job.outcome]
    limits.enforce(len(unfinished), limits.DEPENDENCIES, "jobs to wait for")
    for job in unfinished:
        session.require(Verb.LIST, job)
    return unfinished


def after(jobs: list[Job]) -> Depends:
    return Depends(tuple(Condition(Event.ENDED, JobKey(job.key.number)) for job in jobs))
