"""Access lists; and the managers, operators and submit hosts, which are plain lists of names."""

from collections.abc import Collection, Iterable, Mapping
from typing import ClassVar

from msgspec.structs import replace

from gridmill.dialects.gridengine.config.kind import Kind, Note, put, refuse_if_used
from gridmill.dialects.gridengine.config.records import NONE
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.settings import Guarded
from gridmill.model.site import Site
from gridmill.model.text import quoted


class _AccessLists(Kind):
    title = "userset"
    name_key = "name"
    width = 8
    missing = 'denied: access list "{}" does not exist'
    lists: ClassVar[Mapping[str, str]] = {"entries": ","}
    template: ClassVar[Mapping[str, str]] = {
        "type": "ACL",
        "fshare": "0",
        "oticket": "0",
        "entries": NONE,
    }

    def names(self, site: Site) -> Collection[str]:
        return site.settings.access_lists

    def values(self, site: Site, name: str) -> dict[str, str]:
        return {"entries": site.settings.access_lists[name]}

    def created(self, site: Site, name: str) -> Site:
        return replace(site, settings=put(site.settings, f"access_lists.{name}", NONE))

    def deleted(self, site: Site, name: str) -> Site:
        guarded: dict[str, Guarded] = {
            "the global configuration": site.settings,
            **{f'queue "{key}"': each for key, each in site.queues.items()},
            **{f'parallel environment "{key}"': each for key, each in site.environments.items()},
        }
        refuse_if_used(
            f'userset "{name}"',
            (
                f"user list of {what}"
                for what, each in guarded.items()
                if name in each.user_lists + each.xuser_lists
            ),
        )
        others = {key: each for key, each in site.settings.access_lists.items() if key != name}
        return replace(site, settings=replace(site.settings, access_lists=others))

    def assigned(self, site: Site, name: str, key: str, value: str, note: Note) -> Site:
        if key == "entries":
            return replace(site, settings=put(site.settings, f"access_lists.{name}", value))
        if value.upper() != self.template[key]:
            note(f"{key} is not kept: there are no departments or tickets")
        return site


ACCESS_LISTS = _AccessLists()


def listed(site: Site, attribute: str) -> list[str]:
    """Return the names that `managers`, `operators` or `submit_hosts` admits, without hosts."""
    entries = (each.removeprefix("+") for each in getattr(site.settings, attribute))
    return [each.partition("@")[0] for each in entries if each and not each.startswith("-")]


def with_listed(site: Site, attribute: str, names: Iterable[str]) -> Site:
    """Grid Engine's managers act only from its administrative hosts: here, the server's."""
    suffix = "" if attribute == "submit_hosts" else "@localhost"
    known = set(listed(site, attribute))
    added = (name + suffix * ("@" not in name) for name in names if name not in known)
    entries = ",".join([*getattr(site.settings, attribute), *added])
    return replace(site, settings=put(site.settings, attribute, entries))


def without_listed(site: Site, attribute: str, names: Iterable[str]) -> Site:
    gone = set(names)
    if unknown := gone.difference(listed(site, attribute)):
        raise RefusedError(Fault.BAD_VALUE, f"{quoted(min(unknown))} is not among the {attribute}")
    entries = getattr(site.settings, attribute)
    others = (each for each in entries if each.removeprefix("+").partition("@")[0] not in gone)
    return replace(site, settings=put(site.settings, attribute, ",".join(others)))
