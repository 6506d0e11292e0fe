"""Rendering a long queue of like jobs for less, whatever the layout."""

from collections.abc import Callable, Iterable, Iterator

from msgspec.structs import replace

from gridmill.model.job import Job

_MOST_DRAFTS = 32


def stencilled(render: Callable[[Job], str], jobs: Iterable[Job]) -> Iterator[str]:
    """Yield `render(job)` for each job. It may show times to the second, and no finer.

    A long queue is mostly jobs that differ only in their numbers. Once two of them have come out
    the same around their numbers, that text is a stencil for the rest.
    """
    drafts: dict[Job, list[str]] = {}
    stencils: dict[Job, list[str]] = {}
    latest = (b"", 0)
    for job in jobs:
        # Only jobs that were submitted together are worth comparing.
        submission = (job.details, int(job.submitted_at))
        is_new, latest = submission != latest, submission
        if is_new or job.run or job.array or job.depends.gang_size:
            yield render(job)
            continue
        number = str(job.key.number)
        likeness = replace(
            job,
            key=(len(number), job.key.task),
            submitted_at=int(job.submitted_at),
            changed_at=int(job.changed_at),
            eligible_at=int(job.eligible_at),
        )
        if stencil := stencils.get(likeness):
            yield number.join(stencil)
            continue
        yield (text := render(job))
        parts = text.split(number)
        kept = stencils if drafts.get(likeness) == parts else drafts
        if len(kept) == _MOST_DRAFTS:
            kept.clear()
        kept[likeness] = parts
