"""Which prologues and epilogues a job of any dialect has, and what they are told of it."""

import os

from gridmill.dialects.torque.attributes import resource_list
from gridmill.dialects.torque.environment import job_name
from gridmill.link.node import Hooks
from gridmill.model.details import Details
from gridmill.model.job import Job
from gridmill.model.resources import HOOKS
from gridmill.model.site import Site
from gridmill.model.text import to_bytes


def hooks_of(job: Job, details: Details, site: Site, share: int) -> Hooks | None:
    assert job.run is not None
    own = {
        name: os.path.join(details.submit_folder, to_bytes(path))
        for name, path in job.spec.resources
        if name in HOOKS and not share
    }
    queue, settings = site.queues[job.spec.queue], site.settings
    programs = (queue.prolog or settings.prolog, queue.epilog or settings.epilog)
    of_queue = {
        name: to_bytes(path)
        for name, path in zip(HOOKS, programs, strict=True)
        if path and not share
    }
    if not (own or of_queue or settings.prologue_folder):
        return None
    return Hooks(
        to_bytes(settings.prologue_folder),
        own,
        settings.prologalarm,
        share,
        job.run.shares[0].node,
        job.id(site.name),
        job_name(job),
        dict(resource_list(job.resources)),
        job.spec.queue,
        job.spec.account,
        of_queue,
    )
