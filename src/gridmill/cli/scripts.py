"""The text of the installed commands, and making them fast and proof against `module load`.

The build writes them with a plain `#!python` line, because installers drop any flags from it.
Starting an installation adds `-I`, so that a foreign PYTHONHOME or PYTHONPATH cannot break
them, and `-S`, which saves more time than a command takes. The build runs this file by itself,
so it imports nothing from the package.
"""

import os
import shlex
import stat
import sys
from contextlib import suppress
from pathlib import Path

_TORQUE_COMMANDS = """pbsnodes qalter qdel qdisable qenable qhold qmgr qmove qorder qrerun qrls qrun
    qselect qsig qstart qstat qstop qsub tracejob"""
_MAUI_COMMANDS = "checkjob diagnose releaseres setres showq showres showstart"
_GRID_ENGINE_COMMANDS = "qacct qconf qhost qlogin qmod qrsh"
CLASSIC_COMMANDS = tuple(f"{_TORQUE_COMMANDS} {_MAUI_COMMANDS} {_GRID_ENGINE_COMMANDS}".split())
TASK_COMMANDS = ("pbs_tmrsh", "pbsdsh")
"""These ask their job's own shepherd, and not the server."""
GLITE_COMMANDS = ("edg-job-list-match", "glite-wms-job-list-match")
GLITE_JOB_COMMANDS = {
    "glite-wms-job-submit": "submit",
    "glite-wms-job-status": "status",
    "glite-wms-job-output": "output",
    "glite-wms-job-cancel": "cancel",
    "glite-wms-job-logging-info": "logging_info",
    "glite-wms-job-delegate-proxy": "delegate",
    "edg-job-submit": "submit",
    "edg-job-status": "status",
    "edg-job-get-output": "output",
    "edg-job-cancel": "cancel",
    "edg-job-get-logging-info": "logging_info",
}
_MODULE_OF = {
    **dict.fromkeys(CLASSIC_COMMANDS, "relay"),
    **{name: f"classic.{name}" for name in ("qconf", "qrsh", *TASK_COMMANDS)},
    **dict.fromkeys(GLITE_COMMANDS, "grid.listmatch"),
    **dict.fromkeys(GLITE_JOB_COMMANDS, "grid.jobs"),
    "gridmill-bdii-provider": "grid.glue",
}
COMMANDS = ("gridmill", *_MODULE_OF)
_LONGEST_INTERPRETER_LINE = 127


def portable_script(name: str) -> str:
    return "#!python\n" + _call(name)


def _call(name: str) -> str:
    if name == "gridmill":
        return "from gridmill.cli.main import main\nmain()\n"
    return f'from gridmill.cli.{_MODULE_OF[name]} import main\nmain("{name}")\n'


def hardened_script(name: str, interpreter: str, package_parent: str) -> str:
    flags = "-IS" if name in CLASSIC_COMMANDS + TASK_COMMANDS else "-I"
    start = f"#!{interpreter} {flags}\n"
    if len(os.fsencode(start)) > _LONGEST_INTERPRETER_LINE or len(interpreter.split()) > 1:
        # The kernel cannot take this path. To Python, the shell's two lines are a string.
        command = f'{shlex.quote(interpreter)} {flags} "$0" "$@"'
        start = f"#!/bin/sh\n''':'\nexec {command}\n'''\n"
    return f"{start}import sys\nsys.path.append({package_parent!a})\n{_call(name)}"


def harden(folder: Path, package: Path) -> None:
    """Rewrite our commands in `folder`, and compile what they import, wherever that is allowed."""
    for name in COMMANDS:
        path = folder / name
        with suppress(OSError):
            present, found = path.read_bytes(), path.lstat()
            wanted = os.fsencode(hardened_script(name, sys.executable, str(package.parent)))
            is_ours = present.endswith(_call(name).encode()) and stat.S_ISREG(found.st_mode)
            if is_ours and present != wanted and found.st_uid == os.geteuid():
                draft = folder / f".{name}.{os.getpid()}"
                draft.write_bytes(wanted)
                draft.chmod(stat.S_IMODE(found.st_mode))
                draft.replace(path)
    # uv installs no bytecode, and other users cannot write it: each qsub would compile anew.
    if package.stat().st_uid == os.geteuid():
        import compileall  # The daemons import this module, and are measured by their memory.

        umask = os.umask(0o022)
        compileall.compile_dir(package, quiet=2)
        os.umask(umask)


def closed_to_others(path: Path) -> Path | None:
    """Return the folder that keeps other users from reaching `path`, if there is one."""
    folders = reversed(path.resolve().parents)
    return next((folder for folder in folders if not folder.stat().st_mode & stat.S_IXOTH), None)
