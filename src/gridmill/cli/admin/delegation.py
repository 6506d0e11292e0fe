"""Commands that work in the server's folder, which may belong to an account of the server's own."""

import os
import pwd
import subprocess
import sys
from pathlib import Path
from typing import BinaryIO

from gridmill.cli.installation import remembered
from gridmill.link.home import Home
from gridmill.link.systemd import SERVER_HOME
from gridmill.model.errors import SetupError


def server_home(purpose: str) -> Home:
    """Return the folder of this installation's server, if the caller may act on it."""
    home = Home.locate()
    if not (is_ours(home) or (os.geteuid() == 0 and home.path == SERVER_HOME)):
        raise SetupError(
            f"{home.path} belongs to user {home.path.stat().st_uid}; only its owner can {purpose}"
        )
    if is_ours(home) and home.options.exists() and (folder := remembered(home).server_home):
        home = Home(Path(folder))
        if not home.path.is_dir():
            raise SetupError(f"there is no {folder}; start this node's server once, to make it")
    return home


def is_ours(home: Home) -> bool:
    return not home.path.exists() or home.path.stat().st_uid == os.geteuid()


def delegate(
    home: Home,
    command: str,
    *options: str,
    stdin: BinaryIO | None = None,
    stdout: BinaryIO | None = None,
) -> None:
    """Run a command as the folder's owner, who could steer root to any file by a link in there.

    It also gets the owner's access to PostgreSQL, and leaves no file that the server cannot open.
    """
    uid = home.path.stat().st_uid
    try:
        owner = pwd.getpwuid(uid)
    except KeyError:
        raise SetupError(f"{home.path} belongs to user {uid}, who has no account") from None
    result = subprocess.run(
        [sys.executable, "-I", "-m", "gridmill", command, *options],
        stdin=stdin or subprocess.DEVNULL,
        stdout=stdout,
        stderr=subprocess.PIPE,
        cwd="/",
        env={"GRIDMILL_HOME": str(home.path), "HOME": owner.pw_dir},
        user=uid,
        group=owner.pw_gid,
        extra_groups=os.getgrouplist(owner.pw_name, owner.pw_gid),
        start_new_session=True,  # Away from root's terminal.
        check=False,
    )
    if result.returncode:
        said = result.stderr.decode(errors="replace").strip().removeprefix("gridmill: ")
        raise SetupError(said or f"gridmill {command} ended with status {result.returncode}")
