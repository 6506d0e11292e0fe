"""`--help` and `--version` of the classic commands, which work with no server."""

import os
import sys

from gridmill.dialects.registry import COMMANDS


def print_about(name: str, option: str) -> None:
    stdout, stderr = COMMANDS[name].of(os.environ.get("GRIDMILL_DIALECT", "").lower()).about(option)
    sys.stdout.write(stdout)
    sys.stderr.write(stderr)
