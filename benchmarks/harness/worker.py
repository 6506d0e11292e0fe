"""Take one measure from inside an installation: `python3 -m harness.worker SYSTEM MEASURE SIZE`."""

import json
import os
import sys
import tempfile
from pathlib import Path

from harness.measures import MEASURES
from harness.systems import SYSTEMS
from harness.trial import BenchmarkError


def main(system_name: str, measure: str, size: str) -> None:
    system = SYSTEMS[system_name]()
    os.chdir(tempfile.mkdtemp(prefix=f"{measure}-", dir=Path.cwd()))
    try:
        figures = MEASURES[measure](system, int(size))
        print(json.dumps({"figures": figures, "version": system.version()}))
    except BenchmarkError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
