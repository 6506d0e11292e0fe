"""The scheduler's configuration: those of its keys that mean something here."""

from math import log

from msgspec.structs import replace

from gridmill.dialects.gridengine.config import values
from gridmill.dialects.gridengine.config.dump import Record
from gridmill.dialects.gridengine.config.kind import Findings, put
from gridmill.dialects.gridengine.config.records import formatted
from gridmill.model.settings import UNNAMED, Settings, soft_and_hard
from gridmill.model.site import Site
from gridmill.model.units import parse_integer

_WIDTH = 34
_HOUR_SECONDS = 3600


def text(site: Site) -> str:
    settings = site.settings
    _, usual = soft_and_hard(settings.users.max_jobs.get(UNNAMED, ""))
    shown = {
        "algorithm": "default",
        "schedule_interval": "0:0:0",  # It runs whenever something changes.
        "maxujobs": str(min(filter(None, [settings.max_user_run, usual]), default=0)),
        "schedd_job_info": "true",
        "halftime": str(_half_life_hours(settings)),
        # The first waiting job of each queue is promised its nodes.
        "max_reservation": str(sum(not queue.routes for queue in site.queues.values())),
        "default_duration": values.INFINITY,
    }
    return formatted(shown, _WIDTH)


def _half_life_hours(settings: Settings) -> int:
    """0: usage does not decay."""
    decay = settings.fairshare_decay
    if decay == 1:
        return 0
    intervals = log(0.5, decay) if decay else 0
    return max(round(intervals * settings.fairshare_interval / _HOUR_SECONDS), 1)


def loaded(site: Site, record: Record, findings: Findings) -> Site:
    findings.noter(record.line)("of the scheduler's configuration, only maxujobs is kept")
    most = record.entry("maxujobs", "0").value
    if not parse_integer(most):
        return site
    return replace(site, settings=put(site.settings, "max_user_run", most))
