"""`gridmill drain` and `gridmill import`."""

import sys
from argparse import Namespace
from pathlib import Path

from gridmill.cli.inputs import read_bounded
from gridmill.cli.printing import print_json
from gridmill.client import Client
from gridmill.link.api import SiteFile
from gridmill.model.errors import SetupError
from gridmill.model.text import printable


def drain(arguments: Namespace) -> int:
    with Client() as client:
        try:
            client.drain(arguments.nodes, note=printable(arguments.note), timeout=arguments.timeout)
        except TimeoutError as error:
            raise SetupError(f"{', '.join(arguments.nodes)}: {error}") from None
    print(f"offline and empty; to put back in service: pbsnodes -c {' '.join(arguments.nodes)}")
    return 0


def adopt(arguments: Namespace) -> int:
    files = [
        SiteFile(kind, printable(path), read_bounded(path))
        for kind in ("qmgr", "nodes", "maui", "qconf")
        for path in (_files_in(arguments.qconf) if kind == "qconf" else getattr(arguments, kind))
    ]
    if not files:
        raise SetupError("name at least one file, with --qmgr, --nodes, --maui or --qconf")
    with Client() as client:
        adoption = client.adopt(files, apply=arguments.apply)
    if arguments.json:
        print_json(adoption)
        return int(bool(adoption.errors))
    for title, lines in (
        ("Changes", adoption.changes),
        ("Not honoured, or worth a look", adoption.unhonoured),
    ):
        if lines:
            print(f"{title}:", *(f"  {line}" for line in lines), "", sep="\n")
    if adoption.errors:
        print(*(f"gridmill: {error}" for error in adoption.errors), sep="\n", file=sys.stderr)
        raise SetupError("nothing has been changed; correct or remove those lines")
    print(
        "Applied." if adoption.applied else "Nothing has been changed. To do all this, add --apply."
    )
    return 0


def _files_in(paths: list[str]) -> list[str]:
    """Return the paths, with each folder's files in its place, less hidden ones and backups."""
    files = []
    for path in map(Path, paths):
        inside = sorted(path.rglob("*")) if path.is_dir() else []
        wanted = [each for each in inside if each.is_file() and not _is_incidental(each, path)]
        files += wanted or [path]
    return list(map(str, files))


def _is_incidental(file: Path, folder: Path) -> bool:
    return file.name.endswith("~") or any(p.startswith(".") for p in file.relative_to(folder).parts)
