"""`gridmill why`."""

from argparse import Namespace

import msgspec

from gridmill.cli.printing import print_json
from gridmill.client import Client
from gridmill.model.ids import is_jdl_id
from gridmill.model.text import printable


def why(arguments: Namespace) -> int:
    with Client() as client:
        asked = client.grid if is_jdl_id(arguments.job) else client
        job, explanation = asked.job(arguments.job), asked.why(arguments.job)
    if arguments.json:
        fields = {"id": job.id, "state": job.state, **msgspec.structs.asdict(explanation)}
        print_json(fields)
    else:
        print(
            f"Job {job.id}{f' ({printable(job.name)})' * bool(job.name)} is {job.state}.",
            *map(printable, explanation.lines()),
            sep="\n",
        )
    return 0
