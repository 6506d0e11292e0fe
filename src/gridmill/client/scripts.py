"""The requests that carry scripts, with the caller's options and surroundings."""

import os
import posix
from collections.abc import Iterable, Mapping, Sequence
from typing import TypedDict

from gridmill.link import api
from gridmill.link.locate import current_folder, request_defaults
from gridmill.model.details import Environment
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.text import printable, to_bytes

StrPath = str | os.PathLike[str]


class JobOptions(TypedDict, total=False):
    """Keyword arguments of `submit`. Like qsub's options, they override a script's directives."""

    name: str
    default_name: str
    """The name of a job that is given no other."""
    queue: str
    resources: Mapping[str, str | int]
    """Such as `{"nodes": "1:ppn=4", "mem": "8gb", "walltime": 3600}`."""
    array: str | range
    """Such as `"1-300%5"` or `range(100)`."""
    depend: str
    """Such as `f"afterok:{job_id}"`."""
    hold: bool
    priority: int
    env: Mapping[str, str]
    cwd: StrPath
    """Where the job starts, instead of the home directory."""
    stdout: StrPath
    stderr: StrPath
    options: Sequence[str]
    """Any other options of qsub, such as `["-j", "oe"]`."""
    key: str
    """Makes the submission happen once: with a key that you have used, you get the same ids."""


_LETTERS = {
    "name": "-N",
    "queue": "-q",
    "priority": "-p",
    "cwd": "-d",
    "stdout": "-o",
    "stderr": "-e",
}


def submit_request(scripts: Iterable[str | bytes], options: JobOptions) -> api.Submit:
    if unknown := options.keys() - JobOptions.__annotations__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    if "cwd" in options and not os.path.isdir(options["cwd"]):
        raise RefusedError(Fault.BAD_VALUE, f"cwd {os.fspath(options['cwd'])} is not a folder")
    return api.Submit(
        scripts=[to_bytes(each) if isinstance(each, str) else each for each in scripts],
        default_name=printable(options.get("default_name", "STDIN")),
        options=list(map(os.fsencode, options.get("options", ()))),
        keywords=list(map(os.fsencode, _as_qsub_options(options))),
        defaults=request_defaults(os.environb.get(b"HOME", b"")),
        variables={os.fsencode(k): os.fsencode(v) for k, v in options.get("env", {}).items()},
        environment=_environment(),
        folder=current_folder(),
        umask=_umask(),
        key=options.get("key"),
    )


def check_request(scripts: Iterable[tuple[str, bytes]]) -> api.Check:
    defaults = request_defaults(os.environb.get(b"HOME", b""))
    return api.Check(list(scripts), _environment(), current_folder(), defaults)


def _as_qsub_options(options: JobOptions) -> list[StrPath]:
    words: list[StrPath] = []
    for keyword, letter in _LETTERS.items():
        if (value := options.get(keyword)) is not None:
            words += [letter, value if isinstance(value, os.PathLike) else str(value)]
    for name, amount in options.get("resources", {}).items():
        words += ["-l", f"{name}={amount}"]
    if (array := options.get("array")) is not None:
        words += ["-t", array if isinstance(array, str) else _span(array)]
    if depend := options.get("depend"):
        words += ["-W", f"depend={depend}"]
    if options.get("hold"):
        words.append("-h")
    return words


def _span(indices: range) -> str:
    if not indices:
        raise RefusedError(Fault.BAD_ARRAY, f"{indices} has no index in it")
    first, last = sorted((indices[0], indices[-1]))
    return f"{first}-{last}:{abs(indices.step)}"


def _environment() -> Environment:
    """`os.environ` keeps its variables here, and takes 100 times as long to give them all."""
    return posix.environ.copy()


def _umask() -> int:
    """Read the umask without setting it, which would affect other threads."""
    with open("/proc/self/status", "rb", buffering=0) as file:
        return int(file.read(256).partition(b"Umask:")[2].split()[0], 8)
