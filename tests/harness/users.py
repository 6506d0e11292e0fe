"""Throwaway accounts, and a copy of gridmill that they can run."""

import importlib.util
import os
import pwd
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import NamedTuple

from gridmill.cli import scripts

_PACKAGES = ("gridmill", "msgspec", "sortedcontainers", "zmq", "psycopg", "psycopg_binary")
_PACKAGES += ("numpy", "re2", "starlette", "anyio", "uvicorn", "click", "h11")
_PACKAGES += ("prometheus_client", "rich", "shtab")
_BESIDE_THEM = (
    "numpy.libs",
    "pynvml.py",
    "pyzmq.libs",
    "psycopg_binary.libs",
    "typing_extensions.py",
)


class User(NamedTuple):
    name: str
    uid: int
    gid: int
    home: Path


def administer(*command):
    """Run useradd or one of its kin, taking turns with the other test processes."""
    subprocess.run(["flock", "/etc", *command], check=True, capture_output=True)


def add_user(name, home, *options):
    administer(
        "useradd", "--home-dir", home, "--no-log-init", "--shell", "/bin/bash", *options, name
    )
    entry = pwd.getpwnam(name)
    home.mkdir(0o700)
    os.chown(home, entry.pw_uid, entry.pw_gid)
    return User(name, entry.pw_uid, entry.pw_gid, home)


def public_interpreter():
    """Return a Python of this version that every user can run, if there is one."""
    version = f"python{sys.version_info.major}.{sys.version_info.minor}"
    candidates = (Path(sys.executable).resolve(), Path("/usr/bin", version))
    return next(
        (path for path in candidates if path.exists() and not scripts.closed_to_others(path)), None
    )


def install_publicly(folder, interpreter):
    """Install the gridmill under test in `folder`, and return the folder of its commands."""
    subprocess.run([interpreter, "-m", "venv", "--without-pip", folder], check=True, umask=0o022)
    (site_packages,) = folder.glob("lib/python*/site-packages")
    for name in _PACKAGES:
        (source,) = importlib.util.find_spec(name).submodule_search_locations
        # Another test process may be compiling, and its drafts come and go.
        unwanted = shutil.ignore_patterns("*.pyc.*", "tests")
        shutil.copytree(source, site_packages / name, ignore=unwanted)
    for name in _BESIDE_THEM:
        subprocess.run(
            ["cp", "-r", Path(sysconfig.get_path("purelib"), name), site_packages], check=True
        )
    for name in scripts.COMMANDS:
        script = scripts.portable_script(name).replace("#!python", f"#!{folder}/bin/python")
        (folder / "bin" / name).write_text(script)
        (folder / "bin" / name).chmod(0o755)
    subprocess.run(["chmod", "-R", "a+rX", folder], check=True)
    return folder / "bin"
