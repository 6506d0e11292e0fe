"""What a job that was ended for what it used should ask for next time."""

from gridmill.model.budget import Bound
from gridmill.model.job import Job
from gridmill.model.limits import MIB
from gridmill.model.outcome import Cause, Outcome
from gridmill.model.resources import magnitude
from gridmill.model.site import Site
from gridmill.model.units import format_duration
from gridmill.server.core.budgets import budget_of, maxima_of

_FOR_THE_JOB = ("mem", "vmem")
_MARGIN = 1.25


def remedy(site: Site, job: Job, outcome: Outcome) -> str:
    """It was stopped on its way up, so no one knows what it needs: twice as much is a guess."""
    if job.run is None or (found := _suggestion(site, job, outcome)) is None:
        return ""
    name, amount = found
    is_grid_engine, is_time = job.spec.dialect == "sge", outcome.cause is Cause.CPU_TIME
    spelt = format_duration(amount) if is_time else _size(amount, is_grid_engine)
    if "select" in dict(job.resources) and name == "mem":
        advice = f"submit it again with more mem in its select, such as {spelt} in all"
    else:
        advice = f"submit it again with a higher limit, such as -l {name}={spelt}"
    stored_name = "pvmem" if name == "h_vmem" else name
    most = maxima_of(site, job).get(stored_name)
    if most and amount > (magnitude(stored_name, most) or 0):
        advice += f"; queue {job.spec.queue} allows no more than {most}"
    return advice


def _suggestion(site: Site, job: Job, outcome: Outcome) -> Bound | None:
    assert job.run is not None
    budget, slots = budget_of(site, job, job.run.shares[0]), job.request.slots
    is_grid_engine, words = job.spec.dialect == "sge", outcome.detail.split()
    needed_bytes = int(job.run.usage.peak_memory_bytes * _MARGIN)
    rlimits = {each.resource: each.soft or 0 for each in budget.rlimits}

    def passed(*bounds: Bound | None) -> Bound | None:
        return next((each for each in bounds if each and each.name in words), bounds[0])

    match outcome.cause:
        case Cause.MEMORY if bound := passed(budget.memory, budget.soft_memory):
            total = max(needed_bytes, 2 * bound.amount * slots // budget.slots)
            return Bound(bound.name, total if bound.name in _FOR_THE_JOB else total // slots)
        case Cause.SHORTAGE if needed_bytes > job.request.memory_bytes:
            return (
                Bound("h_vmem", needed_bytes // slots)
                if is_grid_engine
                else Bound("mem", needed_bytes)
            )
        case Cause.CPU_TIME if "pcput" in words:
            return Bound("pcput", 2 * rlimits.get("CPU", 0))
        case Cause.CPU_TIME if bound := passed(budget.cpu, budget.soft_cpu):
            return Bound(
                bound.name, 2 * bound.amount // (1 if bound.name == "cput" else budget.slots)
            )
        case Cause.FILE_SIZE:
            return Bound("h_fsize" if is_grid_engine else "file", 2 * rlimits.get("FSIZE", 0))
    return None


def _size(size_bytes: int, is_grid_engine: bool) -> str:
    """Round up to what a person would type."""
    amount, prefix = -(-size_bytes // MIB), "m"
    if amount >= 4096 or amount % 1024 == 0:
        amount, prefix = -(-amount // 1024), "g"
    return f"{amount}{prefix.upper()}" if is_grid_engine else f"{amount}{prefix}b"
