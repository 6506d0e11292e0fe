"""An array, and a job that adds up its results once every task has succeeded."""

import os
import tempfile
from pathlib import Path

from gridmill import Client

with Client() as client, tempfile.TemporaryDirectory() as folder:
    common = {"cwd": folder, "stdout": folder, "stderr": folder}
    squares = client.submit(
        "#!/bin/sh\necho $((PBS_ARRAYID * PBS_ARRAYID)) > square-$PBS_ARRAYID",
        array=range(1, 11),
        **common,
    )
    total = client.submit(
        "#!/bin/sh\nawk '{ sum += $1 } END { print sum }' square-*",
        depend=f"afterok:{squares}",
        **common,
    )
    job = client.wait(total)
    print(Path(os.fsdecode(job.outputs[0])).read_text(), end="")
