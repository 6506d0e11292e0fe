"""Exit statuses as a shell gives them. Launchers import this, so it imports nothing."""

SIGNALLED = 128
"""To this is added the number of the signal that ended a program."""


def shell_status(returncode: int) -> int:
    return returncode if returncode >= 0 else SIGNALLED - returncode
