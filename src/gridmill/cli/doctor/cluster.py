"""Judging what the server says of the cluster."""

from gridmill.cli.doctor.finding import Finding
from gridmill.link.overview import Overview, QueueView
from gridmill.link.results import Status, Vitals
from gridmill.model.limits import MIB
from gridmill.model.offer import Offer
from gridmill.server.core.wording import some_of

_MOST_SKEW_SECONDS = 5
_LEAST_FREE_BYTES = 500 * MIB


def nodes(overview: Overview, vitals: list[Vitals]) -> Finding:
    down = [node.name for node in overview.nodes if "down" in node.state]
    if silent := down + [each.host for each in vitals if each.free_bytes is None]:
        cure = "on each, run: gridmill up; for one that will not return: gridmill lost NODE"
        return Finding("nodes", "fault", f"no answer from {_some(silent)}", cure)
    return Finding("nodes", "ok", "no node is down")


def cgroups(status: Status) -> Finding:
    if polling := [node.name for node in status.nodes if node.containment == "polling"]:
        return Finding(
            "cgroups",
            "warning",
            f"there are no cgroups for jobs on {_some(polling)}, so limits are kept by polling, "
            "and a job can pass them between two looks",
            "start it as root with /sys/fs/cgroup writable, or in a cgroup of its own: "
            "systemd-run --user --scope -p Delegate=yes gridmill up; launcher.log has the cause",
        )
    if methods := sorted({node.containment for node in status.nodes} - {""}):
        return Finding("cgroups", "ok", f"jobs are contained by {' and '.join(methods)}")
    return Finding("cgroups", "skipped", "no node has said how it contains jobs")


def clocks(vitals: list[Vitals]) -> Finding:
    """A host may be there twice, as a node and as the one on which the doctor runs."""
    skews = {each.host: each.skew_seconds for each in sorted(vitals, key=_size_of_skew)}
    if wrong := [
        f"{host} is {abs(skew):,.0f} s {'ahead' if skew > 0 else 'behind'}"
        for host, skew in skews.items()
        if abs(skew) > _MOST_SKEW_SECONDS
    ]:
        cure = "synchronise the clocks, on the server's host too: timedatectl set-ntp true"
        return Finding("clock", "fault", f"by the server's clock, {_some(wrong)}", cure)
    return Finding("clock", "ok", f"no skew on {_some(list(skews))}")


def _size_of_skew(vitals: Vitals) -> float:
    return abs(vitals.skew_seconds)


def disks(vitals: list[Vitals]) -> Finding:
    known = [(each.free_bytes, each.host) for each in vitals if each.free_bytes is not None]
    free = {host: size for size, host in sorted(known, reverse=True)}
    said = {host: f"{size // MIB:,} MiB on {host}" for host, size in free.items()}
    if short := [said[host] for host, size in free.items() if size < _LEAST_FREE_BYTES]:
        return Finding(
            "disk",
            "fault",
            f"the installation's folder has room for only {_some(short)}",
            "free some space there, such as old files in accounting/ and spool/undelivered/; "
            "a full server refuses changes, and a full node starts no job",
        )
    return Finding("disk", "ok", f"the least free space is {said[min(known)[1]]}")


def queues(overview: Overview, offer: Offer) -> list[Finding]:
    """Only the offer knows of the nodes of a queue that routes, or runs on Slurm."""
    slots = {queue.name: queue.slots for queue in offer.queues}
    enabled = [each for each in overview.queues if each.enabled]
    unserved = [each for each in enabled if not slots.get(each.name, each.slots)]
    found = [
        Finding("queues", "fault", f"no node serves the queue {each.name}", _cure(each, overview))
        for each in unserved
    ]
    return found or [Finding("queues", "ok", "every queue that takes jobs has nodes")]


def _cure(queue: QueueView, overview: Overview) -> str:
    if queue.routes_to is not None:
        return (
            "have it route to a queue that has nodes: "
            f'qmgr -c "set queue {queue.name} route_destinations += QUEUE"'
        )
    if queue.engine != "native":
        return "see whether sinfo shows nodes in the partition that is its engine_queue"
    own = [
        node.name for node in overview.nodes if queue.name in node.queues and node.capacity.slots
    ]
    if own:
        return f"bring back {_some(own)}: gridmill up if it is down, pbsnodes -c if it is offline"
    if queue.is_locked:
        return (
            f'qmgr -c "list queue {queue.name}" shows what it needs of a node; give one that with '
            f'qmgr -c "set node NODE properties += PROPERTY", or close it: qdisable {queue.name}'
        )
    return "add a node: gridmill up --slots N here, or gridmill up --join on another host"


def _some(names: list[str]) -> str:
    return some_of(names, len(names))
