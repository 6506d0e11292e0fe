"""`gridmill status`."""

from argparse import Namespace

from gridmill.cli.printing import print_json
from gridmill.client import Client
from gridmill.model.errors import UnreachableError
from gridmill.model.limits import MIB

NOT_RUNNING_STATUS = 3
"""What service managers expect of a stopped service."""


def status(arguments: Namespace) -> int:
    try:
        with Client(retry_seconds=0) as client:
            found = client.status()
    except UnreachableError as error:
        if arguments.json:
            print_json({"server": None, "nodes": [], "error": str(error)})
        else:
            print(error)
        return NOT_RUNNING_STATUS
    if arguments.json:
        print_json(found)
        return 0
    server = found.server
    where = f" on {server.host}" if server.host != server.name else ""
    print(f"server {server.name}: running{where} (pid {server.pid}, version {server.version})")
    if server.addresses:
        print(f"servers' addresses: {', '.join(server.addresses)}")
    for node in found.nodes:
        print(
            f"node {node.name}: {node.state}, {node.used_slots} of {node.slots} slots and "
            f"{node.used_memory_bytes // MIB:,} of {node.memory_bytes // MIB:,} MiB in use"
            + (f", limits by {node.containment}" if node.containment else "")
            + (f" ({node.note})" if node.note else "")
        )
    jobs = ", ".join(f"{count:,} {state}" for state, count in found.jobs.items() if count)
    print(f"jobs: {jobs or 'none'}")
    if found.broker:
        _show_broker(found.broker.pid)
    return 0


def _show_broker(pid: int) -> None:
    with Client() as client:
        summary = client.grid.summary()
    jobs = ", ".join(f"{count:,} {state}" for state, count in summary.jobs.items())
    print(f"broker: running (pid {pid}); JDL jobs: {jobs or 'none'}")
    for site in filter(lambda site: site.name, summary.sites):
        queues = f"{site.ces} queue{'s' * (site.ces != 1)}"
        print(f"site {site.trouble or f'{site.name}: in touch, with {queues}'}")
