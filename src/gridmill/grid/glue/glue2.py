"""Joining GLUE 2.0 entries into ads, one for each share and execution environment.

Relations are foreign keys, and ids have case. Each ad holds the entries as they were published,
under `GLUE2`, and the same facts under their 1.3 names and in 1.3's units.
"""

import re
from collections.abc import Iterator, Mapping

from gridmill.grid.classad.values import Record, Value
from gridmill.grid.glue.ads import CE_ID_FORM, CeAd, grouped, named_by
from gridmill.grid.glue.directory import Directory, Item
from gridmill.grid.glue.ldif import Rdn
from gridmill.grid.glue.report import Place
from gridmill.grid.glue.schema import ACCESS_RULES
from gridmill.grid.glue.storage import Storage

_CLASSES = (
    "share",
    "service",
    "endpoint",
    "manager",
    "resource",
    "policy",
    "applicationenvironment",
    "tostorageservice",
)
NAMING_KEYS = tuple(f"glue2{name}id" for name in _CLASSES)

_ABSENT = Item("", "", Rdn("", ""), "", {}, Place("", None))
_CLASS_PREFIX = re.compile(
    rf"glue2(?:computing)?(?:entity|executionenvironment|{'|'.join(_CLASSES)})"
)
_AUTHORITY = re.compile(r"(?:\w+://)?([^:/]+)(?::([0-9]+))?")
_DEFAULT_PORT = "443"
_SECONDS_PER_MINUTE = 60
_NO_LIMIT = (999_999_999, 2_147_483_647)

# Each 1.3 name, then the 2.0 names that may supply it, in order of preference.
_FROM_SHARE = (
    "GlueCEName MappingQueue",
    "GlueCEInfoDefaultSE DefaultStorageService",
    "GlueCEStateRunningJobs RunningJobs",
    "GlueCEStateWaitingJobs WaitingJobs",
    "GlueCEStateTotalJobs TotalJobs",
    "GlueCEStateFreeJobSlots FreeSlots",
    "GlueCEStateFreeCPUs FreeSlots",
    "GlueCEStateEstimatedResponseTime EstimatedAverageWaitingTime",
    "GlueCEStateWorstResponseTime EstimatedWorstWaitingTime",
    "GlueCEPolicyMaxRunningJobs MaxRunningJobs",
    "GlueCEPolicyMaxWaitingJobs MaxWaitingJobs",
    "GlueCEPolicyMaxTotalJobs MaxTotalJobs",
    "GlueCEPolicyMaxSlotsPerJob MaxSlotsPerJob",
)
_FROM_SHARE_IN_MINUTES = (
    "GlueCEPolicyMaxWallClockTime MaxWallTime",
    "GlueCEPolicyMaxCPUTime MaxCPUTime",
    "GlueCEPolicyMaxObtainableWallClockTime MaxWallTime",
    "GlueCEPolicyMaxObtainableCPUTime MaxCPUTime",
)
_FROM_ENDPOINT = (
    "GlueCEImplementationName ImplementationName",
    "GlueCEImplementationVersion ImplementationVersion",
)
_FROM_MANAGER = (
    "GlueCEInfoLRMSType ProductName",
    "GlueCEInfoLRMSVersion ProductVersion",
    "GlueCEInfoTotalCPUs TotalLogicalCPUs TotalSlots",
    "GlueCEInfoApplicationDir ApplicationDir",
)
_FROM_ENVIRONMENT = (
    "GlueSubClusterUniqueID ID",
    "GlueHostMainMemoryRAMSize MainMemorySize",
    "GlueHostMainMemoryVirtualSize VirtualMemorySize",
    "GlueHostArchitecturePlatformType Platform",
    "GlueHostArchitectureSMPSize LogicalCPUs",
    "GlueHostOperatingSystemName OSName",
    "GlueHostOperatingSystemRelease OSVersion",
    "GlueHostProcessorVendor CPUVendor",
    "GlueHostProcessorModel CPUModel",
    "GlueHostProcessorClockSpeed CPUClockSpeed",
    "GlueHostNetworkAdapterInboundIP ConnectivityIn",
    "GlueHostNetworkAdapterOutboundIP ConnectivityOut",
)


def ads(directory: Directory, storage: Storage) -> Iterator[CeAd]:
    join = _Join(directory, storage)
    for share in directory.items["glue2shareid"]:
        # Storage has shares too.
        if any(key.startswith("glue2computingshare") for key in share.values):
            yield from join.ads_of(share)


class _Join:
    def __init__(self, directory: Directory, storage: Storage) -> None:
        self._directory = directory
        self._storage = storage
        self._by_id = {
            name: {item.id: item for item in reversed(directory.items[f"glue2{name}id"])}
            for name in ("service", "endpoint", "resource")
        }
        self._managers = self._referring("manager", "service")
        self._share_policies = self._referring("policy", "share")
        self._endpoint_policies = self._referring("policy", "endpoint")
        self._applications = self._referring("applicationenvironment", "manager")
        self._storage_links = self._referring("tostorageservice", "computingservice")
        self._records: dict[int, Record] = {}
        self._hardware: dict[str, tuple[dict[str, Value], Record]] = {}

    def ads_of(self, share: Item) -> Iterator[CeAd]:
        service_id = next(iter(_references(share, "service")), "")
        service = self._by_id["service"].get(service_id, _ABSENT)
        endpoint = next(iter(self._referred_to(share, "endpoint")), _ABSENT)
        manager = self._managers.get(service_id, [_ABSENT])[0]
        ce = _ce_id(share, endpoint, manager)
        environments = self._referred_to(share, "resource", "executionenvironment")
        if not ce:
            self._directory.report.drop(share.place, "a CE", "its share's id is empty")
            return
        if not environments:
            reason = "its share refers to no ExecutionEnvironment that is published"
            self._directory.report.drop(share.place, ce, reason)
            return
        entities = {"service": service, "endpoint": endpoint, "manager": manager, "share": share}
        computing = {name: self._record(item) for name, item in entities.items()}
        queue = named_by(ce) | _as_glue1(computing) | self._close_storage(service_id)
        policies = self._share_policies.get(share.id) or self._endpoint_policies.get(
            endpoint.id, []
        )
        rules = (rule for policy in policies for rule in policy.texts("glue2policyrule"))
        queue[ACCESS_RULES] = self._directory.shared(rules)
        if host := _AUTHORITY.match(endpoint.text("glue2endpointurl")):
            queue["glueceinfohostname"] = host[1]
        if sites := _references(service, "admindomain"):
            queue["gluesiteuniqueid"] = sites[0]
        for environment in environments:
            hardware, applications = self._hardware_of(environment)
            nested = {
                "computing": Record(computing),
                "executionenvironment": self._record(environment),
                "applicationenvironment": applications,
            }
            yield CeAd(queue, hardware, {"glue2": Record(nested)})

    def _referring(self, name: str, to: str) -> dict[str, list[Item]]:
        return grouped(self._directory.items[f"glue2{name}id"], lambda item: _references(item, to))

    def _referred_to(self, item: Item, name: str, *other_names: str) -> list[Item]:
        known = self._by_id[name]
        return [known[each] for each in _references(item, name, *other_names) if each in known]

    def _record(self, item: Item) -> Record:
        """Return an entry with the names of classes taken off its attributes."""
        if id(item) not in self._records:
            values = {_CLASS_PREFIX.sub("", key): value for key, value in item.values.items()}
            self._records[id(item)] = Record(values)
        return self._records[id(item)]

    def _hardware_of(self, environment: Item) -> tuple[dict[str, Value], Record]:
        if environment.id not in self._hardware:
            tags = self._directory.shared(
                application.text("glue2applicationenvironmentappname")
                for manager in _references(environment, "manager")
                for application in self._applications.get(manager, [])
                if environment.id
                in (_references(application, "executionenvironment") or [environment.id])
            )
            values = _renamed(self._record(environment), _FROM_ENVIRONMENT)
            values["gluehostapplicationsoftwareruntimeenvironment"] = tags
            self._hardware[environment.id] = values, Record({"appname": tags})
        return self._hardware[environment.id]

    def _close_storage(self, service_id: str) -> dict[str, Value]:
        mounts = {
            name: link.text("glue2tostorageservicelocalpath")
            for link in self._storage_links.get(service_id, [])
            for name in _references(link, "storageservice")
        }
        close = tuple(Record({"name": name, "mount": mount}) for name, mount in mounts.items())
        return {**self._storage.close_to(list(mounts)), "closestorageelements": close}


def _references(item: Item, *classes: str) -> list[str]:
    """Return the ids of entries of these classes that an entry's foreign keys name."""
    endings = tuple(f"{name}foreignkey" for name in classes)
    keys = (key for key in item.values if key.endswith(endings))
    return list(dict.fromkeys(each for key in keys for each in item.texts(key)))


def _ce_id(share: Item, endpoint: Item, manager: Item) -> str:
    """Return the id under which a share's queue is known to GLUE 1.3 and to users."""
    for info in share.texts("glue2entityotherinfo"):
        name, _, value = info.partition("=")
        if name == "CREAMCEId" and value:
            return value
    authority = _AUTHORITY.match(endpoint.text("glue2endpointurl"))
    words = (
        endpoint.text("glue2endpointinterfacename").rpartition(".")[2].lower(),
        manager.text("glue2managerproductname").lower(),
        share.text("glue2computingsharemappingqueue"),
    )
    if CE_ID_FORM.fullmatch(share.id) or not (authority and all(words)):
        return share.id
    return f"{authority[1]}:{authority[2] or _DEFAULT_PORT}/{'-'.join(words)}"


def _as_glue1(computing: Mapping[str, Record]) -> dict[str, Value]:
    share = computing["share"]
    values = (
        _renamed(share, _FROM_SHARE)
        | _renamed(computing["endpoint"], _FROM_ENDPOINT)
        | _renamed(computing["manager"], _FROM_MANAGER)
    )
    for key, seconds in _renamed(share, _FROM_SHARE_IN_MINUTES).items():
        if type(seconds) is int:
            # Rounding down promises no time that is not there, but 0 would mean no limit.
            minutes = seconds // _SECONDS_PER_MINUTE or min(seconds, 1)
            values[key] = seconds if seconds in _NO_LIMIT else minutes
    if isinstance(state := share.values.get("servingstate"), str):
        values["gluecestatestatus"] = state.capitalize()
    return values


def _renamed(record: Record, table: tuple[str, ...]) -> dict[str, Value]:
    return {
        key: record.values[source]
        for key, *sources in (row.lower().split() for row in table)
        for source in reversed(sources)
        if source in record.values
    }
