"""Describe the machine that the figures came from."""

import os
import platform
import re
from pathlib import Path

from harness.environments import PYTHON
from harness.process import output


def file_system(folder: Path) -> str:
    """Return the type of the file system that holds a folder."""
    # Where mounts are stacked, the last is the one in use.
    return output(["findmnt", "--noheadings", "--output=FSTYPE", "--target", folder]).split()[-1]


def describe(folder: Path) -> str:
    """Return one line on the hardware and the software beneath the systems."""
    model = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    memory_gib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    parts = [
        f"{len(os.sched_getaffinity(0))} CPUs ({model[1] if model else platform.machine()})",
        f"{memory_gib:.0f} GiB",
        file_system(folder),
        platform.freedesktop_os_release()["PRETTY_NAME"],
        f"Linux {platform.release()}",
        output([PYTHON, "--version"]).strip(),
    ]
    return ", ".join(parts)
