"""A site in GLUE 1.3.

A broker reads only the first SubCluster of a cluster, so each node set is a Cluster of its own.
"""

from collections.abc import Iterator

from gridmill.dialects.glite import terms
from gridmill.dialects.glite.ldif import Entry, Values, in_ascii, organization, prefixed, written
from gridmill.dialects.glite.terms import NO_LIMIT, PRODUCT, Contact
from gridmill.model.limits import MIB
from gridmill.model.offer import Load, NodeSet, Offer, QueueOffer

_ROOT = organization("grid")
_BASE = _ROOT.child("Mds-Vo-name", "resource", "MDS")
_SECONDS_PER_MINUTE = 60


def ldif(offer: Offer) -> str:
    return written(_entries(offer), in_ascii)


def _entries(offer: Offer) -> Iterator[Entry]:
    yield from (_ROOT, _BASE, _site(offer))
    for node_set in offer.node_sets:
        yield from _cluster(offer, node_set)
    for queue in offer.queues:
        yield from _ce(offer, queue)


def _site(offer: Offer) -> Entry:
    details = offer.details
    attributes = prefixed(
        "GlueSite",
        Name=details.name,
        Description=details.description,
        Location=details.location,
        Latitude=details.latitude,
        Longitude=details.longitude,
        Web=details.web,
        EmailContact=details.email and f"mailto:{details.email}",
    )
    return _entry(_BASE, "GlueSiteUniqueID", details.name, "GlueSite", **attributes)


def _cluster(offer: Offer, node_set: NodeSet) -> Iterator[Entry]:
    name = _cluster_id(offer, node_set.name)
    ces = [offer.ce_prefix + each.name for each in offer.queues if each.node_set == node_set.name]
    cluster = _entry(
        _BASE,
        "GlueClusterUniqueID",
        name,
        "GlueClusterTop GlueCluster",
        GlueClusterName=name,
        GlueClusterService=ces,
        GlueForeignKey=[
            f"GlueSiteUniqueID={offer.details.name}",
            *(f"GlueCEUniqueID={ce}" for ce in ces),
        ],
    )
    yield cluster
    yield _entry(
        cluster,
        "GlueSubClusterUniqueID",
        name,
        "GlueClusterTop GlueSubCluster GlueHostApplicationSoftware GlueHostArchitecture "
        "GlueHostMainMemory",
        GlueChunkKey=f"GlueClusterUniqueID={name}",
        GlueSubClusterName=name,
        GlueSubClusterLogicalCPUs=node_set.counted_slots,
        GlueHostMainMemoryRAMSize=node_set.memory_bytes // MIB,
        GlueHostArchitectureSMPSize=node_set.slots_per_node,
        GlueHostArchitecturePlatformType=offer.machine,
        GlueHostApplicationSoftwareRunTimeEnvironment=node_set.software_tags,
    )


def _ce(offer: Offer, queue: QueueOffer) -> Iterator[Entry]:
    name, contact, rules = offer.ce_prefix + queue.name, Contact.of(offer), terms.rules(queue)
    ce = _entry(
        _BASE,
        "GlueCEUniqueID",
        name,
        "GlueCETop GlueCE GlueCEInfo GlueCEPolicy GlueCEState"
        + (" GlueCEAccessControlBase" if rules else ""),
        GlueForeignKey=f"GlueClusterUniqueID={_cluster_id(offer, queue.node_set)}",
        **prefixed(
            "GlueCE",
            Name=queue.name,
            HostingCluster=contact.host,
            ImplementationName=PRODUCT,
            ImplementationVersion=offer.version,
            AccessControlBaseRule=rules,
        ),
        **prefixed(
            "GlueCEInfo",
            HostName=contact.host,
            GatekeeperPort=contact.port,
            ContactString=name,
            JobManager=contact.lrms,
            LRMSType=PRODUCT,
            LRMSVersion=offer.version,
            TotalCPUs=queue.slots,
        ),
        GlueCEStateStatus=terms.status(queue),
        **_state(queue.load),
        **_policy(queue),
    )
    yield ce
    for vo, load in queue.vos.items():
        yield _entry(
            ce,
            "GlueVOViewLocalID",
            vo,
            "GlueCETop GlueVOView GlueCEAccessControlBase GlueCEState",
            GlueChunkKey=f"GlueCEUniqueID={name}",
            GlueCEAccessControlBaseRule=f"VO:{vo}",
            **_state(load),
        )


def _state(load: Load) -> dict[str, Values]:
    expected, worst = terms.response_times(load.wait)
    return prefixed(
        "GlueCEState",
        RunningJobs=load.running_jobs,
        WaitingJobs=load.waiting_jobs,
        TotalJobs=load.running_jobs + load.waiting_jobs,
        FreeCPUs=load.free_slots,
        FreeJobSlots=load.free_slots,
        EstimatedResponseTime=expected,
        WorstResponseTime=worst,
    )


def _policy(queue: QueueOffer) -> dict[str, Values]:
    return prefixed(
        "GlueCEPolicy",
        MaxWallClockTime=_minutes(queue.default_walltime_seconds),
        MaxObtainableWallClockTime=_minutes(queue.max_walltime_seconds),
        MaxCPUTime=NO_LIMIT,
        MaxObtainableCPUTime=NO_LIMIT,
        MaxRunningJobs=terms.limit(queue.max_running_jobs),
        MaxWaitingJobs=terms.limit(queue.max_jobs),
        MaxTotalJobs=terms.limit(queue.max_jobs),
        MaxSlotsPerJob=queue.max_slots_per_job,
        AssignedJobSlots=queue.slots,
        Priority=queue.priority,
    )


def _entry(parent: Entry, key: str, name: str, classes: str, **attributes: Values) -> Entry:
    version = prefixed("GlueSchemaVersion", Major=1, Minor=3)
    return parent.child(key, name, f"{classes} GlueKey GlueSchemaVersion", **attributes, **version)


def _cluster_id(offer: Offer, node_set: str) -> str:
    """A node set has the name of one of its queues, so this is as unique as a CE's id."""
    return offer.ce_prefix + node_set


def _minutes(seconds: int | None) -> int:
    """Round down, but never to 0, which brokers take for no limit."""
    return terms.limit(seconds and max(seconds // _SECONDS_PER_MINUTE, 1))
