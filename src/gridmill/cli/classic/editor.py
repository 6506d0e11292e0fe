"""Editing part of the configuration: fetch its text, run the user's editor, send the result.

The server supplies the file's contents and nothing else. The program, the file's name and the
option that loads it come from the user's own environment and arguments.
"""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

_RELAY = (
    "import sys; sys.path.append(sys.argv.pop(1)); "
    "from gridmill.cli.relay import main; main('qconf')"
)


def edit(arguments: list[str]) -> int:
    """Carry out an option such as `-mp NAME`, by way of its twin `-Mp FILE`."""
    option, *names = arguments
    draft = subprocess.run(_qconf(*arguments), stdout=subprocess.PIPE, check=False)
    if draft.returncode:
        return draft.returncode
    folder, is_kept = Path(tempfile.mkdtemp(prefix="qconf-")), False
    # A configuration's host is the name of its file.
    path = folder / ((names or ["global"])[0] if option.endswith("conf") else "edited")
    try:
        if path.parent != folder or path.name == "..":
            return _fail(f"{names[0]!r} is not a host's name")
        path.write_bytes(draft.stdout)
        if status := _run_editor(path):
            return _fail(f"the editor exited with status {status}; nothing has been changed")
        if path.read_bytes() == draft.stdout:
            return _fail("configuration unchanged" if option.endswith("conf") else "file unchanged")
        loading = f"-{option[1].upper()}{option[2:]}"
        is_kept = subprocess.run(_qconf(loading, str(path)), check=False).returncode != 0
        return _fail(f"your text is kept; to try again: qconf {loading} {path}") if is_kept else 0
    except OSError as error:
        return _fail(f"qconf: {error}")
    finally:
        if not is_kept:
            shutil.rmtree(folder, ignore_errors=True)


def _qconf(*arguments: str) -> list[str]:
    return [sys.executable, "-IS", "-c", _RELAY, str(Path(__file__).parents[3]), *arguments]


def _run_editor(path: Path) -> int:
    """`$EDITOR` may have options of its own. An interrupt is for the editor to deal with."""
    command = f"{os.environ.get('EDITOR') or 'vi'} {shlex.quote(str(path))}"
    handler = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        return subprocess.run(command, shell=True, check=False).returncode
    finally:
        signal.signal(signal.SIGINT, handler)


def _fail(message: str) -> int:
    print(message, file=sys.stderr)
    return 1
