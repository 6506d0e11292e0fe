"""Parallel environments."""

from collections.abc import Collection, Mapping
from typing import ClassVar

from msgspec.structs import replace

from gridmill.dialects.gridengine.config.kind import (
    GUARDS,
    Kind,
    Note,
    guarded,
    guards_of,
    kept,
    put,
    refuse_if_used,
    truth,
)
from gridmill.dialects.gridengine.config.records import NONE
from gridmill.dialects.gridengine.config.values import UNLIMITED_SLOTS
from gridmill.dialects.torque.config.fields import node_label
from gridmill.model.site import ParallelEnvironment, Site

_UNLIMITED = str(UNLIMITED_SLOTS)


class _Environments(Kind):
    title = "parallel environment"
    name_key = "pe_name"
    width = 19
    missing = "{} is not a parallel environment"
    lists: ClassVar[Mapping[str, str]] = dict.fromkeys(GUARDS, " ")
    template: ClassVar[Mapping[str, str]] = {
        "slots": _UNLIMITED,
        **dict.fromkeys((*GUARDS, "start_proc_args", "stop_proc_args"), NONE),
        "allocation_rule": "$pe_slots",
        "control_slaves": "FALSE",
        "job_is_first_task": "TRUE",
        "urgency_slots": "min",
        "accounting_summary": "FALSE",
        "qsort_args": NONE,
    }

    def names(self, site: Site) -> Collection[str]:
        return site.environments

    def values(self, site: Site, name: str) -> dict[str, str]:
        environment = site.environments[name]
        return {
            **kept(environment),
            **guards_of(environment),
            "slots": _UNLIMITED if environment.slots is None else str(environment.slots),
            "allocation_rule": environment.allocation_rule,
            "control_slaves": truth(environment.control_slaves),
            "job_is_first_task": truth(environment.job_is_first_task),
        }

    def created(self, site: Site, name: str) -> Site:
        new = ParallelEnvironment(
            name=node_label(name), control_slaves=False, job_is_first_task=True
        )
        return replace(site, environments=site.environments | {name: new})

    def deleted(self, site: Site, name: str) -> Site:
        queues = (queue for queue in site.queues.values() if name in (queue.environments or ()))
        refuse_if_used(f'Parallel environment "{name}"', (f'queue "{q.name}".' for q in queues))
        others = {key: each for key, each in site.environments.items() if key != name}
        return replace(site, environments=others)

    def assigned(self, site: Site, name: str, key: str, value: str, note: Note) -> Site:
        environment = site.environments[name]
        if key in GUARDS:
            environment = guarded(site, environment, key, value)
        elif key == "slots":
            environment = put(environment, key, None if value == _UNLIMITED else value)
            if environment.slots == 0:
                note(f"no job can use {name} while it has 0 slots")
        elif key in ("allocation_rule", "control_slaves", "job_is_first_task"):
            environment = put(environment, key, value.lower())
        else:
            environment = self.keeping(environment, key, value, note)
        return replace(site, environments=site.environments | {name: environment})


ENVIRONMENTS = _Environments()
