"""`--help` and `--version` of the classic commands, which work with no server."""

import sys

from gridmill.dialects.torque import COMMANDS


def print_about(name: str, arguments: list[str]) -> None:
    command = next(command for command in COMMANDS if command.syntax.name == name)
    stdout, stderr = command.about(arguments)
    sys.stdout.write(stdout)
    sys.stderr.write(stderr)
