"""Joining GLUE 1.3 entries into ads. Relations follow the DNs; GlueChunkKey plays no part."""

from collections.abc import Iterator

from gridmill.grid.classad.values import Record, Value, fold
from gridmill.grid.glue.ads import CeAd, by_parent, by_path, named_by
from gridmill.grid.glue.directory import Directory, Item
from gridmill.grid.glue.schema import ACCESS_RULES, CE_ID
from gridmill.grid.glue.storage import Storage
from gridmill.model.text import quoted

_CLUSTER_ID = "glueclusteruniqueid"
_SUBCLUSTER_ID = "gluesubclusteruniqueid"
_VIEW_ID = "gluevoviewlocalid"
_BIND_GROUP_ID = "gluecesebindgroupceuniqueid"
_BIND_ID = "gluecesebindseuniqueid"
_SITE_ID = "gluesiteuniqueid"
NAMING_KEYS = (CE_ID, _CLUSTER_ID, _SUBCLUSTER_ID, _VIEW_ID, _BIND_GROUP_ID, _BIND_ID)


def ads(directory: Directory, storage: Storage) -> Iterator[CeAd]:
    report, items = directory.report, directory.items
    for item in (*items[_SUBCLUSTER_ID], *items[_VIEW_ID]):
        # These are laid over a CE, and must not rename it.
        item.values.pop(CE_ID, None)
    hardware = _hardware_by_cluster(directory)
    views = by_path(items[_VIEW_ID])
    binds = by_parent(items[_BIND_ID], _BIND_GROUP_ID)
    bind_groups = {group.id.lower(): group for group in reversed(items[_BIND_GROUP_ID])}
    seen: set[str] = set()
    for ce in items[CE_ID]:
        key = ce.id.lower()
        cluster = _foreign_key(ce, _CLUSTER_ID) or ce.text("glueceinfohostname")
        if not key:
            report.drop(ce.place, "a CE", "its id is empty")
        elif key in seen:
            report.warn(ce.place, f"the CE {quoted(ce.id)} is repeated; the first is used")
        elif ce.parent.key != "mds-vo-name":
            report.drop(ce.place, ce.id, "its DN is not directly under an mds-vo-name")
        elif not cluster:
            report.drop(ce.place, ce.id, "it has no GlueForeignKey to a cluster, and no host name")
        elif cluster.lower() not in hardware:
            report.drop(ce.place, ce.id, f"its cluster {quoted(cluster)} has no usable SubCluster")
        else:
            seen.add(key)
            ce.values.update(named_by(ce.id))
            if _is_full(ce):
                ce.values["ceisfull"] = True
            ce.values.update(_close_storage(binds.get(key, []), bind_groups.get(key), storage))
            for view in _views(ce, views.get(ce.own_path, []), directory):
                yield CeAd(ce.values, hardware[cluster.lower()], view)
    published = {ce.own_path for ce in items[CE_ID]}
    for item in items[_VIEW_ID]:
        if item.path not in published:
            report.warn(item.place, f"the VOView {quoted(item.id)} is under no published CE")


def _is_full(ce: Item) -> bool:
    """Judge by the CE's own figures, which its views will hide."""
    limit, jobs = ce.values.get("gluecepolicymaxtotaljobs"), ce.values.get("gluecestatetotaljobs")
    return isinstance(limit, int) and isinstance(jobs, int) and 0 < limit <= jobs


def _foreign_key(item: Item, key: str) -> str:
    for foreign_key in item.texts("glueforeignkey"):
        name, _, value = foreign_key.partition("=")
        if name.strip().lower() == key:
            return value.strip()
    return ""


def _hardware_by_cluster(directory: Directory) -> dict[str, dict[str, Value]]:
    """Return the first SubCluster of each cluster, with the cluster's site."""
    hardware: dict[str, dict[str, Value]] = {}
    owners: dict[str, str] = {}
    for subcluster in directory.items[_SUBCLUSTER_ID]:
        cluster = subcluster.parent.value
        if subcluster.parent.key != _CLUSTER_ID:
            reason = "its DN is not under a GlueClusterUniqueID"
        elif owner := owners.get(subcluster.id.lower()):
            reason = f"the cluster {quoted(owner)} already has one of that id"
        else:
            owners[subcluster.id.lower()] = cluster
            if hardware.setdefault(cluster.lower(), subcluster.values) is subcluster.values:
                continue
            reason = f"only the first of the cluster {quoted(cluster)} is"
        detail = f"the SubCluster {quoted(subcluster.id)} is not used: {reason}"
        directory.report.warn(subcluster.place, detail)
    for item in directory.items[_CLUSTER_ID]:
        if (site := _foreign_key(item, _SITE_ID)) and item.id.lower() in hardware:
            hardware[item.id.lower()].setdefault(_SITE_ID, site)
    return hardware


def _close_storage(binds: list[Item], group: Item | None, storage: Storage) -> dict[str, Value]:
    names = group.texts("gluecesebindgroupseuniqueid") if group else []
    # Of a group that is published in several places, the first is used.
    binds = [bind for bind in binds if bind.path == (group.own_path if group else binds[0].path)]
    if not binds:
        return storage.close_to(names)
    names = list(dict.fromkeys([*names, *(bind.id for bind in binds)]))
    for bind in binds:
        bind.values.update(name=bind.id, mount=bind.text("gluecesebindceaccesspoint"))
    close = tuple(Record(bind.values) for bind in binds)
    return {**storage.close_to(names), "closestorageelements": close}


def _views(ce: Item, views: list[Item], directory: Directory) -> Iterator[dict[str, Value]]:
    """Yield each view of a CE, then the plain CE with the rules that no view has claimed."""
    claimed: set[str] = set()
    for view in views:
        if rules := view.texts(ACCESS_RULES):
            claimed.update(map(fold, rules))
            yield view.values
        else:
            detail = f"the VOView {quoted(view.id)} has no access rule, and is ignored"
            directory.report.warn(view.place, detail)
    if not claimed:
        yield {}
    elif unclaimed := [rule for rule in ce.texts(ACCESS_RULES) if fold(rule) not in claimed]:
        yield {ACCESS_RULES: directory.shared(unclaimed)}
