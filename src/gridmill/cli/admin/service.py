"""`gridmill up` and `down` where systemd runs the daemons: they ask it, as an admin would."""

import shutil
import subprocess
from argparse import Namespace

from gridmill.cli.installation import Options
from gridmill.link.systemd import NODE_UNIT, OPTIONS_FILE, SERVER_UNIT
from gridmill.model.errors import SetupError

_OPTIONS_OF_UP = ("slots", "nodes", "join", "token_file", "listen", "database", "name", "munge")


def units(options: Options) -> list[str]:
    """Return the units that run an installation: none, once they have been removed."""
    if not (options.systemd and shutil.which("systemctl")):
        return []
    if _systemctl("cat", NODE_UNIT).returncode:
        return []
    return [SERVER_UNIT, NODE_UNIT] if options.server_home else [NODE_UNIT]


def refuse_options(arguments: Namespace, names: list[str]) -> None:
    """The units' own options would override them at the next start."""
    if any(getattr(arguments, option) is not None for option in _OPTIONS_OF_UP):
        raise SetupError(
            f"systemd runs this installation; put the options in {OPTIONS_FILE}, as "
            f"SERVER_OPTIONS or NODE_OPTIONS, and run: systemctl restart {' '.join(names)}"
        )


def control(verb: str, names: list[str]) -> None:
    if (result := _systemctl(verb, *names)).returncode:
        raise SetupError(f"systemctl {verb} failed: {result.stderr.strip()}")


def _systemctl(*arguments: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(["systemctl", *arguments], capture_output=True, text=True, check=False)
