"""All that an installation has stored, opened as its daemons would, as plain values.

The version that writes a kept store runs this as a program, and so says what its bytes mean.
"""

import json
import sys
from contextlib import closing
from enum import Enum
from pathlib import Path

from msgspec import msgpack

from gridmill.link.home import Home
from gridmill.model.details import Details
from gridmill.model.indices import IndexSet
from gridmill.model.site import new_site
from gridmill.node.journal import Journal
from gridmill.server.accounting import AccountingLog
from gridmill.server.store.sqlite import open_file

_ANA = 5001
_MANY = 1000


def of_installation(home):
    with closing(open_file(home.database, new_site("new"))) as store:
        AccountingLog(home.accounting, store)
        found = of_server(store)
    for path in home.state.glob("broker.db"):
        found |= of_broker(path)
    for run, record in Journal(home.nodes / "head" / "journal").runs.items():
        found[f"journal {run.number} {run.task} {run.attempt}"] = plain(record)
    # A copied folder is another's, and so is given again the lines that were not yet final.
    lines = (line for day in sorted(home.accounting.iterdir()) for line in day.open())
    return found | {f"accounting {at}": line for at, line in enumerate(dict.fromkeys(lines))}


def of_server(store):
    found = {
        "site": store.site(),
        "next number": store.next_number(),
        "receipt": store.receipt(b"konce", _ANA),
        "usage": sorted(used for day in store.usage(0, None) for used in day),
    }
    for job in (job for jobs in store.all_jobs(_MANY) for job in jobs):
        found[f"job {job.key.number} {job.key.task}"] = job
        details = msgpack.decode(store.blob(job.details), type=Details)
        script, environment = store.blob(details.script), store.blob(details.environment)
        found[f"details {job.key.number}"] = details, script, msgpack.decode(environment)
        for each in getattr(getattr(details, "sandbox", None), "inputs", ()):
            found[f"input {job.key.number} {each.name}"] = store.attempts.piece(each.stored_as, 0)
    for broker in store.attempts.brokers() if hasattr(store, "attempts") else ():
        standings = (each for some in store.attempts.standings(broker, _MANY) for each in some)
        found[f"attempts {broker}"] = [(key, job.key, harvest) for key, job, harvest in standings]
    return plain(found)


def of_broker(path):
    from gridmill.broker.sandboxes import Inputs, Outputs
    from gridmill.broker.store import open_store

    store = open_store(path)
    with closing(store.database):
        found = {"broker": store.identity}
        for batch in store.batches_of(_ANA):
            found[f"broker batch {batch.first}"] = batch
            for job in store.jobs(batch.numbers):
                output = Outputs(store.database).read([job.number], 0)
                found[f"broker job {job.number}"] = job, output
        for batch, wants, jobs in store.unended():
            found[f"broker wants {batch.first}"] = wants
            for job in (job for job in jobs if not (job.nodes or job.has_ended)):
                work, read = store.work(job.number), Inputs(store.database).read
                files = [b"".join(read(batch.uid, each.digest)) for each in work.inputs]
                found[f"broker work {job.number}"] = work, files
    return plain(found)


def plain(value):
    """Every field is spelt out, since a default that changes alters what was stored."""
    if isinstance(value, IndexSet):
        return list(value)
    if fields := getattr(value, "__struct_fields__", None) or getattr(value, "_fields", None):
        return {name: plain(getattr(value, name)) for name in fields}
    match value:
        case Enum():
            return value.value
        case bytes():
            return value.decode() if value.isascii() else value.hex()
        case dict():
            return {plain(key): plain(each) for key, each in value.items()}
        case frozenset():
            return sorted(map(plain, value))
        case list() | tuple():
            return list(map(plain, value))
    return value


if __name__ == "__main__":
    entries = of_installation(Home(Path(sys.argv[1]))).items()
    lines = (
        f"{json.dumps(name)}:{json.dumps(value, separators=(',', ':'))}" for name, value in entries
    )
    print("{", ",\n".join(lines), "}", sep="\n")
