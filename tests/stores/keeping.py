"""The stores that each version has written, in `kept`; and, run as a program, writing one.

`make kept-store` writes that of the working tree. Once its version is released, it never changes.
"""

import json
import shutil
import subprocess
import sys
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

from gridmill.link.home import Home
from harness.network import Network
from harness.users import install_publicly, public_interpreter

KEPT = Path(__file__).with_name("kept")
VERSIONS = sorted(path.stem for path in KEPT.glob("*.json"))

_WRITE_COMMANDS = """
import sys
from pathlib import Path
from gridmill import __version__
from gridmill.cli import scripts
for name in scripts.COMMANDS:
    text = scripts.portable_script(name).replace("#!python", "#!" + sys.executable)
    Path(sys.executable).with_name(name).write_text(text)
print(__version__)
"""


def unpack(version, folder):
    folder.mkdir(exist_ok=True)
    subprocess.run(["tar", "-xf", KEPT / f"{version}.tar.xz", "-C", folder], check=True)
    return Home(folder)


def expectations(version):
    return json.loads((KEPT / f"{version}.json").read_text())


def write(package):
    """Have the gridmill in a folder write its store, and say what is in it. This needs root."""
    with tempfile.TemporaryDirectory() as scratch, closing(Network()) as network:
        machine, kept = network.machine("head"), Path(scratch, "kept")

        def run(*command):
            inside = [*machine.prefix, "env", "--ignore-environment", "PATH=/usr/bin", *command]
            return subprocess.run(inside, check=True, stdout=subprocess.PIPE, text=True).stdout

        run("mount", "-t", "tmpfs", "-o", "mode=755", "none", "/mnt")
        venv, python = machine.path("/mnt/venv"), "/mnt/venv/bin/python"
        install_publicly(Path(scratch, "venv"), public_interpreter())
        run("cp", "-a", f"{scratch}/venv", "/mnt")
        (installed,) = venv.glob("lib/*/site-packages/gridmill")
        shutil.rmtree(installed)
        shutil.copytree(package, installed, ignore=shutil.ignore_patterns("__pycache__"))
        version = run(python, "-c", _WRITE_COMMANDS).strip()

        kept.mkdir()
        run("bash", KEPT / "recipe.sh", version, kept)
        with tarfile.open(KEPT / f"{version}.tar.xz", "w:xz") as archive:
            archive.add(kept, ".")
        contents = Path(__file__).with_name("contents.py")
        (KEPT / f"{version}.json").write_text(run(python, "-I", contents, kept))
    print(f"wrote {KEPT / version}.tar.xz and .json")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
