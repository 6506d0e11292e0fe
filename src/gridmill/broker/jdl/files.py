"""The user's files that a JDL names: other JDLs, and input sandboxes."""

import glob
import os
import re
import stat
from collections.abc import Iterable, Iterator
from urllib.parse import unquote

from gridmill.broker import limits
from gridmill.broker.api import CHUNK_BYTES, InputChunk
from gridmill.broker.jdl.ad import Ad, Source
from gridmill.grid.classad.syntax import Node, Select, walk
from gridmill.model.attempt import InputFile, new_digest
from gridmill.model.errors import Fault, RefusedError
from gridmill.model.limits import PATH_BYTES, SANDBOX_BYTES, SANDBOX_FILES
from gridmill.model.text import printable, quoted

URI = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://")
_FILE_URI = re.compile(r"file://(?:localhost(?=/))?", re.IGNORECASE)
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)\})")
_DEEPEST_PATH = 200
"""`glob` recurses for each folder of a pattern."""


def source_of(jdl: str | os.PathLike[str], name: str) -> Source:
    """A `str` is the text itself."""
    return Source(name, jdl) if isinstance(jdl, str) else read_source(os.fspath(jdl))


def read_source(path: str) -> Source:
    try:
        with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
            text = file.read(limits.COMPOUND_CHARACTERS + 1)
    except OSError as error:
        raise RefusedError(Fault.BAD_SCRIPT, f"{path}: {error.strerror}") from None
    return Source(printable(path), text, os.path.dirname(os.path.abspath(path)))


class Files:
    """Each is read once, however many jobs name it."""

    def __init__(self) -> None:
        self.paths: dict[bytes, tuple[str, int]] = {}
        """The path and size of each input file, by its digest."""
        self._entries: dict[tuple[str, str], list[InputFile]] = {}
        self._files: dict[str, InputFile] = {}

    def locate(self, name: str, beside: Source) -> list[str]:
        """Return what a path or a glob stands for: in the current folder, else beside the JDL."""
        if "\0" in name or len(name) > PATH_BYTES or name.count(os.sep) > _DEEPEST_PATH:
            return []
        name = os.path.expanduser(name)
        for folder in (os.curdir, beside.folder or os.curdir):
            if os.path.lexists(path := _joined(folder, name)):
                return [path]
            if found := glob.glob(name, root_dir=folder):
                return sorted(_joined(folder, each) for each in found)
        return []

    def sandbox(self, ad: Ad) -> tuple[InputFile, ...]:
        if ad.outer and "inputsandbox" in ad and _reads_nodes(ad.definitions["inputsandbox"]):
            raise ad.refusal(
                "inputsandbox", "names another node's files; pass them on in a shared folder"
            )
        base, files = ad.text("inputsandboxbaseuri").rstrip("/"), []
        for entry in ad.texts("inputsandbox"):
            is_based = base and not (URI.match(entry) or entry.startswith("/"))
            name = f"{base}/{entry}" if is_based else entry
            key = name, ad.sources["inputsandbox"].folder
            if key not in self._entries:
                self._entries[key] = self._expand(ad, name)
            files += self._entries[key]
        return tuple(dict.fromkeys(files))

    def chunks(self, digests: Iterable[bytes]) -> Iterator[list[InputChunk]]:
        """Yield these files for upload, small ones together."""
        chunks, room_bytes = [], CHUNK_BYTES
        for digest in digests:
            path, size = self.paths[digest]
            with open(path, "rb") as file:
                for offset in range(0, max(size, 1), CHUNK_BYTES):
                    length = min(CHUNK_BYTES, size - offset)
                    if len(data := file.read(length)) < length:
                        raise RefusedError(Fault.BAD_VALUE, f"{path} changed while it was read")
                    chunks.append(InputChunk(digest, size, offset, data))
                    if (room_bytes := room_bytes - length) <= 0:
                        yield chunks
                        chunks, room_bytes = [], CHUNK_BYTES
        if chunks:
            yield chunks

    def _expand(self, ad: Ad, entry: str) -> list[InputFile]:
        def refusal(what: str, why: str) -> RefusedError:
            return ad.refusal("inputsandbox", f"names {quoted(what)}: {why}")

        if found := _FILE_URI.match(entry):
            name = unquote(entry[found.end() :])
        elif URI.match(entry):
            raise refusal(entry, "gridmill cannot fetch that; give a local path or a file:// URI")
        else:
            name = entry
        name = _VARIABLE.sub(lambda each: os.environ.get(each[1] or each[2], each[0]), name)
        paths = self.locate(name, ad.sources["inputsandbox"]) if name else []
        if glob.escape(name) != name:
            paths = [path for path in paths if not os.path.isdir(path)]
        if not paths:
            raise refusal(entry, "there is no such file")
        if len(paths) > SANDBOX_FILES:
            raise refusal(entry, f"over the limit of {SANDBOX_FILES:,} files in a sandbox")
        for path in paths:
            try:
                if path not in self._files:
                    self._files[path] = self._read(path)
            except OSError as error:
                raise refusal(path, error.strerror or str(error)) from None
        return [self._files[path] for path in paths]

    def _read(self, path: str) -> InputFile:
        found, name = os.stat(path), os.path.basename(path)
        if not stat.S_ISREG(found.st_mode):
            raise OSError("it is not a plain file; a folder's files are named as in folder/*")
        if name != printable(name):
            raise OSError("its name is not printable UTF-8 text")
        digest, size = new_digest(), 0
        with open(path, "rb") as file:
            while max(size, found.st_size) <= SANDBOX_BYTES and (data := file.read(CHUNK_BYTES)):
                digest.update(data)
                size += len(data)
        if max(size, found.st_size) > SANDBOX_BYTES:
            raise OSError(f"over the limit of {SANDBOX_BYTES:,} bytes in a sandbox")
        self.paths[digest.digest()] = path, size
        return InputFile(name, digest.digest(), size, bool(found.st_mode & stat.S_IXUSR))


def _reads_nodes(node: Node) -> bool:
    return any(isinstance(each, Select) and each.key == "nodes" for each in walk(node))


def _joined(folder: str, name: str) -> str:
    return name if folder == os.curdir else os.path.join(folder, name)
