"""Submits each line of its input, and answers with a line: the ids, or why there are none.

It runs as a user, who can import gridmill and nothing of the tests.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

from gridmill import Client, RefusedError

PATIENCE_SECONDS = 600


def submit(client, way, texts, options):
    if way == "jdl":
        return client.grid.submit_many(texts)
    if way != "qsub":
        return client.submit_many(texts, options=options)
    result = subprocess.run(
        [Path(sys.executable).with_name("qsub"), *options],
        input=texts[0],
        env=os.environ | {"PBS_CLIENTRETRY": str(PATIENCE_SECONDS)},
        capture_output=True,
        text=True,
        check=False,
    )
    return result.stderr if result.returncode else result.stdout.split()


def main():
    client = Client(retry_seconds=PATIENCE_SECONDS, on_notice=lambda _: None)
    for line in sys.stdin:
        try:
            answer = submit(client, **json.loads(line))
        except RefusedError as error:
            answer = str(error)
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
