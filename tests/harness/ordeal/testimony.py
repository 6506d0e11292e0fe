"""Gathering what the oracle judges."""

import re

from gridmill import GridState, State
from harness.ordeal import orders
from harness.ordeal.oracle import UNKNOWN_STATUS, Ending, Entry, Mark, Promise


def of_users(receipts, client, hosts_for):
    """Return by name what they were promised, and how they are now told that it has ended."""
    promises, endings = {}, {}
    for number, order, user, ids, _ in (receipt for receipt in receipts if receipt.ids):
        found = _grid_endings(client, ids) if order.way == "jdl" else _endings(client, ids)
        for name, ending in zip(orders.names(number, order), found, strict=True):
            hosts = hosts_for(user, order)
            promises[name] = Promise(user.uid, order.slots, hosts, orders.status_of(name))
            if ending:
                endings[name] = ending
    return promises, endings


def _endings(client, ids):
    return [
        Ending(job.id, "+".join(job.hosts), job.exit_status)
        if job.state is State.FINISHED
        else None
        for job in client.jobs(ids, tasks=True)
    ]


def _grid_endings(client, ids):
    """The broker must have the site's word: the same status, or a failure if that is unknown."""
    for node in client.grid.nodes(*ids):
        (ending,) = _endings(client, [node.id_at_site]) if node.id_at_site else [None]
        told = UNKNOWN_STATUS if node.state is GridState.ABORTED else node.exit_code
        yield ending if ending and ending.status == told else None


def of_jobs(log):
    lines = map(str.split, log.read_text().splitlines())
    return [Mark(sign, name, host, int(uid)) for sign, name, host, uid in lines]


def of_accounting(folder):
    entries = []
    for day in sorted(folder.iterdir()):
        for line in day.read_text().splitlines():
            _, kind, job, fields = line.split(";")
            status = re.search(r"Exit_status=(\S+)", fields)
            entries.append(Entry(kind, job, status and int(status[1])))
    return entries
