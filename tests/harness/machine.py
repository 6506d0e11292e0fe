"""An emulated machine that has only cgroup v2, and this Python, gridmill and tests at their paths.

It has no network. Its files are in its initial RAM disk, but for an empty disk at /var/tmp.
"""

import compileall
import importlib.util
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path

KERNEL = Path("/var/cache/gridmill/vmlinuz")
"""Debian's cloud kernel, which `.ci/run` unpacks here."""
QEMU = "qemu-system-x86_64"
TESTS = Path(__file__).parents[1]

_PROGRAMS = "busybox dash dd md5sum sleep taskset timeout unshare"
_PACKAGES = (
    "gridmill msgspec sortedcontainers _pytest pytest pluggy iniconfig packaging pygments py pynvml"
)
_UNUSED = {"test", "idlelib", "tkinter", "ensurepip", "lib2to3", "site-packages", "grid"}
_INIT = """#!/usr/bin/busybox sh
export PATH=/usr/bin:/bin HOME=/root PYTEST_DISABLE_PLUGIN_AUTOLOAD=1
busybox ln -s dash /usr/bin/sh; /usr/bin/busybox --install -s /usr/bin
mkdir -p /proc /sys /dev /tmp /var/tmp /etc /root; chmod 1777 /tmp; chmod 755 /
mount -t proc none /proc; mount -t sysfs none /sys; mount -t devtmpfs none /dev
mount -t cgroup2 none /sys/fs/cgroup; echo +memory +cpuset >/sys/fs/cgroup/cgroup.subtree_control
echo root:x:0:0::/root:/bin/sh >/etc/passwd; echo root:x:0: >/etc/group; hostname guest
until [ -e /dev/nvme0n1 ]; do sleep 0.1; done; mount -t ext4 /dev/nvme0n1 /var/tmp
{command}
echo "exit status $?"; poweroff -f
"""


def run_pytest(folder, *arguments, seconds):
    """Return what the machine's console has shown."""
    options = ["-q", "--tb=short", "--color=no", "--no-header", "-c/dev/null", "-pno:cacheprovider"]
    command = ["env", f"PYTHONPATH={TESTS}", sys.executable, "-m", "pytest", *options, *arguments]
    init = folder / "init"
    init.write_text(_INIT.format(command=shlex.join(map(str, command))))
    init.chmod(0o755)
    subprocess.run(["/sbin/mke2fs", "-q", "-t", "ext4", folder / "disk", "300M"], check=True)
    with (folder / "initrd").open("wb") as initrd:
        for root, paths in (("/", _files()), (folder, ["init"])):
            listing = "\n".join(map(str, paths)).encode()
            archive = ["busybox", "cpio", "-o", "-H", "newc"]
            subprocess.run(archive, input=listing, stdout=initrd, cwd=root, check=True)
    machine = [QEMU, "-accel", "tcg", "-m", "2G", "-smp", "2", "-nodefaults", "-no-reboot"]
    machine += [
        "-display",
        "none",
        "-serial",
        f"file:{folder}/console",
        "-kernel",
        KERNEL,
        "-initrd",
        initrd.name,
    ]
    machine += ["-drive", f"file={folder}/disk,format=raw,if=none,id=disk,cache=unsafe"]
    machine += ["-device", "nvme,drive=disk,serial=1"]
    machine += ["-append", "console=ttyS0 loglevel=1 panic=-1 mitigations=off init_on_alloc=0"]
    with suppress(subprocess.TimeoutExpired):  # The console tells how far it got.
        subprocess.run(machine, stdin=subprocess.DEVNULL, timeout=seconds, check=True)
    for name in ("disk", "initrd"):
        (folder / name).unlink()
    return (folder / "console").read_text(errors="replace")


def _files():
    library = Path(sysconfig.get_path("stdlib"))
    specs = list(map(importlib.util.find_spec, _PACKAGES.split()))
    trees = [library, TESTS / "harness", TESTS / "limits", sysconfig.get_path("scripts")]
    trees += [each for spec in specs for each in spec.submodule_search_locations or ()]
    for tree in (TESTS / "harness", *specs[0].submodule_search_locations):
        compileall.compile_dir(tree, quiet=1)  # The emulator would take a minute over it.
    files = [
        Path(sys.prefix, "pyvenv.cfg"),
        *Path(sysconfig.get_path("purelib")).glob("*gridmill*.pth"),
    ]
    files += [Path(spec.origin) for spec in specs]
    for tree in trees:
        for folder, inner, names in os.walk(tree):
            inner[:] = [each for each in inner if each not in _UNUSED and "config-" not in each]
            files += [Path(folder, name) for name in names]
    files = [each for each in files if each.exists() and each.name != "ruff"]
    programs = [sys.executable, *map(shutil.which, _PROGRAMS.split())]
    linked = [*programs, *(each for each in files if each.suffix == ".so")]
    needs = subprocess.run(["ldd", *linked], capture_output=True, text=True, check=False).stdout
    found = {}
    for path in (*files, *programs, *re.findall(r"(/\S+) \(0x", needs), "/bin"):
        _add(Path(path), found)
    return [path.relative_to("/") for path in found]


def _add(path, found):
    """Note a file after all the folders and links that lead to it."""
    if path == path.parent or path in found:
        return
    _add(path.parent, found)
    path = path.parent.resolve() / path.name
    found[path] = None
    if path.is_symlink():
        _add(Path(os.path.normpath(path.parent / path.readlink())), found)
