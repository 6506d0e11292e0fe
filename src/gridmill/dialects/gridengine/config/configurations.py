"""The global configuration, and each host's own."""

from collections.abc import Collection, Iterable, Mapping
from typing import ClassVar

from msgspec.structs import replace

from gridmill.dialects.gridengine.config import values
from gridmill.dialects.gridengine.config.hosts import GLOBAL
from gridmill.dialects.gridengine.config.kind import GUARDS, Findings, Kind, Note, guarded, put
from gridmill.dialects.gridengine.config.programs import PROGRAMS, programs_of, with_program
from gridmill.dialects.gridengine.config.records import Entry, formatted
from gridmill.dialects.torque.config.fields import node_label
from gridmill.model.configuration import DEFAULTS, caveat
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.site import Site
from gridmill.model.units import format_duration, parse_integer

_TIMES = {"max_unheard": "node_check_rate", "reschedule_unknown": "node_lost_time"}
_COUNTS = {
    "max_aj_instances": "max_slot_limit",
    "max_aj_tasks": "max_job_array_size",
    "max_u_jobs": "max_user_queuable",
}
"""These and `_TIMES` are attributes of the server. A count of 0 is no limit."""
_NONE = "none"
_SHOWN_IF_SET = ("max_advance_reservations", "libjvm_path", "additional_jvm_args")


def _unset(keys: str) -> dict[str, str]:
    return dict.fromkeys(keys.split(), _NONE)


class _Configurations(Kind):
    title = "configuration"
    name_key = ""
    """The name is that of the file."""
    width = 29
    missing = "configuration {} not defined"
    template: ClassVar[Mapping[str, str]] = {
        **_unset("execd_spool_dir mailer xterm load_sensor prolog epilog"),
        **DEFAULTS,
        "min_uid": "0",
        "min_gid": "0",
        **_unset("user_lists xuser_lists projects xprojects"),
        "enforce_project": "false",
        "enforce_user": "auto",
        "load_report_time": "00:00:40",
        "max_unheard": "00:00:10",
        "reschedule_unknown": "00:00:00",
        "loglevel": "log_warning",
        **_unset("administrator_mail set_token_cmd pag_cmd token_extend_time shepherd_cmd"),
        **_unset("qmaster_params execd_params reporting_params"),
        "finished_jobs": "100",
        "gid_range": _NONE,
        **{
            f"{program}_{end}": "builtin"
            for program in ("qlogin", "rlogin", "rsh")
            for end in ("command", "daemon")
        },
        **dict.fromkeys((*_COUNTS, "max_jobs", "max_advance_reservations"), "0"),
        **dict.fromkeys(("auto_user_oticket", "auto_user_fshare"), "0"),
        "auto_user_default_project": _NONE,
        "auto_user_delete_time": "86400",
        "delegated_file_staging": "false",
        "reprioritize": "0",
        "jsv_url": _NONE,
        "jsv_allowed_mod": "ac,h,i,e,o,j,M,N,p,w",
        **_unset("libjvm_path additional_jvm_args"),
    }

    def names(self, site: Site) -> Collection[str]:
        return {key.partition("@")[2] for key in site.settings.configuration} - {""}

    def find(self, site: Site, name: str) -> str | None:
        known = {GLOBAL, *self.names(site)}
        return next((each for each in (name, name.partition(".")[0]) if each in known), None)

    def values(self, site: Site, name: str) -> dict[str, str]:
        settings, wanted = site.settings, "" if name == GLOBAL else name
        parts = ((key.partition("@"), value) for key, value in settings.configuration.items())
        found = {key: value for (key, _, host), value in parts if host == wanted}
        if name == GLOBAL:
            found |= {key: format_duration(getattr(settings, own)) for key, own in _TIMES.items()}
            found |= {key: str(getattr(settings, own) or 0) for key, own in _COUNTS.items()}
            found |= {key: " ".join(getattr(settings, key)) or _NONE for key in GUARDS}
            found |= programs_of(settings)
        return found

    def shown(self, site: Site, name: str) -> dict[str, str]:
        usual = {key: value for key, value in self.template.items() if key not in _SHOWN_IF_SET}
        return (usual if name == GLOBAL else {}) | self.values(site, name)

    def text(self, site: Site, name: str) -> str:
        return f"#{name}:\n{formatted(self.shown(site, name), self.width)}\n"

    def created(self, site: Site, name: str) -> Site:
        node_label(name)
        return site  # It exists once it has an entry.

    def deleted(self, site: Site, name: str) -> Site:
        if name == GLOBAL:
            raise RefusedError(Fault.BAD_VALUE, """can't delete configuration "global" from list""")
        return _without(site, {f"{key}@{name}" for key in self.values(site, name)})

    def loaded(self, site: Site, name: str, entries: Iterable[Entry], findings: Findings) -> Site:
        """A file is the whole of a configuration: what it leaves out is unset."""
        given = list(entries)
        omitted = self.values(site, name).keys() - {entry.key for entry in given}
        if name == GLOBAL:
            given += [Entry(0, key, self.template[key]) for key in omitted & self.template.keys()]
        else:
            site = _without(site, {f"{key}@{name}" for key in omitted})
        return super().loaded(site, name, given, findings)

    def assigned(self, site: Site, name: str, key: str, value: str, note: Note) -> Site:
        settings, is_global = site.settings, name == GLOBAL
        if is_global and key in PROGRAMS:
            settings, value = with_program(settings, key, value, note)
        if is_global and key in _TIMES:
            settings = put(settings, _TIMES[key], values.seconds(value))
        elif is_global and key in _COUNTS:
            settings = put(settings, _COUNTS[key], value if parse_integer(value) else None)
        elif is_global and key in GUARDS:
            settings = guarded(site, settings, key, value)
        elif is_global and value.lower() == self.template[key].lower():
            settings = put(settings, f"configuration.{key}", None)
        else:
            settings = put(settings, f"configuration.{key}{f'@{name}' * (not is_global)}", value)
            if remark := caveat(key, value):
                note(remark)
        return replace(site, settings=settings)


def _without(site: Site, keys: set[str]) -> Site:
    others = {key: value for key, value in site.settings.configuration.items() if key not in keys}
    return replace(site, settings=replace(site.settings, configuration=others))


CONFIGURATIONS = _Configurations()
