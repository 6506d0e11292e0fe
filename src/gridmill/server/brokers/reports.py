"""What the state of a job means to its broker. There is no I/O here."""

from msgspec import Struct, msgpack

from gridmill.model.attempt import Ending, Report, Verdict
from gridmill.model.job import Job
from gridmill.model.outcome import Cause
from gridmill.model.text import printable
from gridmill.server.store.attempts import Standing

_BEFORE_THE_SCRIPT = (Cause.LAUNCH_FAILED, Cause.NO_OUTPUT, Cause.ABORTED)


class Harvest(Struct, frozen=True, omit_defaults=True):
    """What came back from a run's folder. It is stored by field name."""

    attempt: int
    pieces: int
    outputs: tuple[tuple[str, int], ...] = ()
    failure: str = ""
    shortfall: str = ""


_decode_harvest = msgpack.Decoder(Harvest).decode


def harvest_of(standing: Standing) -> Harvest | None:
    """Return that of the job's last run: an operator may have had it run again."""
    harvest = _decode_harvest(standing.harvest) if standing.harvest else None
    return harvest if harvest and standing.job and harvest.attempt == standing.job.attempt else None


def report_on(standing: Standing, server: str, now: float) -> Report:
    key, job, _ = standing
    if job is None:
        return Report(key, ending=Ending(Verdict.CANCELLED, now, reason="it never arrived"))
    ending = ending_of(job, harvest_of(standing)) if job.outcome else None
    if job.run is None:
        return Report(key, job.id(server), ending=ending)
    return Report(key, job.id(server), job.run.shares[0].node, job.run.started_at, ending)


def ending_of(job: Job, harvest: Harvest | None) -> Ending:
    assert job.outcome is not None
    verdict, reason = _judged(job, harvest)
    code = job.outcome.returncode if verdict is Verdict.DONE else None
    outputs = harvest.outputs if harvest else ()
    return Ending(verdict, job.outcome.ended_at, code, printable(reason), outputs)


def _judged(job: Job, harvest: Harvest | None) -> tuple[Verdict, str]:
    outcome = job.outcome
    assert outcome is not None
    if outcome.cause is Cause.CANCELLED:
        return Verdict.CANCELLED, outcome.detail
    not_started = Verdict.SHALLOW if job.run_count <= 1 else Verdict.DEEP
    if outcome.cause is not Cause.EXITED:
        never_ran = outcome.cause in _BEFORE_THE_SCRIPT or not job.run_count
        return not_started if never_ran else Verdict.DEEP, outcome.detail or outcome.cause
    if harvest is None:
        return Verdict.DEEP, outcome.detail or "its output was lost on the way from its node"
    if harvest.failure:
        verdict, _, reason = harvest.failure.partition(" ")
        return not_started if verdict == Verdict.SHALLOW else Verdict.DEEP, reason
    if outcome.returncode and outcome.returncode < 0:
        return Verdict.DEEP, f"it was killed by signal {-outcome.returncode}"
    return Verdict.DONE, harvest.shortfall and f"left out of its output: {harvest.shortfall}"
