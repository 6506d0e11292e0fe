"""`--help` and `--version` of the classic commands, which work with no server."""

import sys

from gridmill.dialects.registry import COMMANDS


def print_about(name: str, option: str) -> None:
    stdout, stderr = COMMANDS[name].about(option)
    sys.stdout.write(stdout)
    sys.stderr.write(stderr)
