"""The real server inside the test's own process, where its CPU time and its exceptions can be seen.

Its nodes say hello and then only listen, and it starts no program: whatever a request names, none
of it is ever run.
"""

import asyncio
import gc
import logging
import shutil
import tempfile
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import NamedTuple
from unittest.mock import AsyncMock, patch

from msgspec import msgpack

from gridmill.dialects.registry import DIALECTS
from gridmill.link import api, dial
from gridmill.link.frames import pack
from gridmill.link.home import Home
from gridmill.link.node import NODE_PROTOCOL, Hello, Ran
from gridmill.model.site import Declaration, new_site
from gridmill.model.text import to_bytes, to_text
from gridmill.server import daemon
from gridmill.server.nodelink import NodeLinks
from gridmill.server.role import Role
from gridmill.server.store.sqlite import open_file

NAME = "head"
NODES = {"n01": Declaration(8, 2, ("fast",)), "n02": Declaration(8)}
ENVIRONMENT = {b"HOME": b"/home/ana", b"PATH": b"/bin", b"A": b"1,2"}
FOLDER = b"/home/ana/work"


class Answer(NamedTuple):
    status: int
    stdout: str
    stderr: str


class Embedded(logging.Handler):
    """Each method raises whatever exception the server has met meanwhile."""

    def __init__(self):
        super().__init__(logging.ERROR)
        self._root = Path(tempfile.mkdtemp(prefix="gm-embedded-", dir="/dev/shm"))
        self._home, self._saved = Home(self._root / "home"), self._root / "saved"
        self._home.state.mkdir(parents=True)
        self._home.accounting.mkdir()
        self._faults = []
        self._open()

    def close(self):
        self._stack.close()
        shutil.rmtree(self._root)

    def save(self):
        """Make the present state the one that every `trial` starts from."""
        self._stack.close()
        shutil.copytree(self._home.path, self._saved, ignore=self._sockets)
        self._open()

    @contextmanager
    def trial(self):
        try:
            yield
        except BaseException:
            self._restore()
            raise
        if self.has_changed:
            self._restore()

    @property
    def has_changed(self):
        return self._state() != self._first_state

    def run(self, name, *arguments, dialect="", stdin="", files=None, defaults=""):
        """Carry out a classic command, answering the server as its relay would."""
        answers = {(dial.ASK_FILE, to_bytes(k)): to_bytes(v) for k, v in (files or {}).items()}
        answers[dial.ASK_STDIN, b""] = to_bytes(stdin)
        answers[dial.ASK_DEFAULTS, b""] = b"\0" + to_bytes(defaults).replace(b"\0", b"")
        answers[dial.ASK_ENVIRONMENT, b""] = b"\0".join(map(b"=".join, ENVIRONMENT.items()))
        fields = [name, FOLDER.decode(), "18", "0", dialect, "", *arguments]
        request = b"\0".join([dial.request_id(), *map(to_bytes, fields)])
        return self._complete(self._converse(dial.COMMAND, request, answers))

    def call(self, request):
        """Return the result of a request of the Python interface, or None if it is refused."""
        call = msgpack.encode(api.Call(dial.request_id(), request))
        return self._complete(self._converse(dial.CALL, call, {}))

    def emit(self, record):
        self._faults.append(record.exc_info[1] if record.exc_info else OSError(record.getMessage()))

    async def _converse(self, kind, request, answers):
        reader, writer = await asyncio.open_unix_connection(self._home.socket)
        with closing(writer):
            writer.write(dial.frame(kind, dial.PROTOCOL + request))
            stdout, stderr = [], []
            while True:
                size = int.from_bytes(await reader.readexactly(dial.LENGTH_BYTES))
                kind, body = await reader.readexactly(1), await reader.readexactly(size - 1)
                if kind == dial.REPLY:
                    return msgpack.decode(body).get("result")
                if kind in (dial.STDOUT, dial.ROWS):
                    stdout += dial.expanded(body) if kind == dial.ROWS else [body]
                elif kind == dial.STDERR:
                    stderr.append(body)
                elif kind in (dial.EXIT, dial.REFUSAL, dial.FOLLOW, dial.ATTACH):
                    status = body[0] if kind == dial.EXIT else int(kind == dial.REFUSAL)
                    stderr += [body] * (kind == dial.REFUSAL)
                    return Answer(status, to_text(b"".join(stdout)), to_text(b"".join(stderr)))
                elif (kind, body) in answers or kind == dial.ASK_IS_FOLDER:
                    writer.write(dial.frame(dial.ANSWER, answers.get((kind, body), b"")))
                else:
                    writer.write(dial.frame(dial.FAILURE, b"No such file or directory"))

    def _complete(self, coroutine):
        try:
            return self._loop.run_until_complete(coroutine)
        finally:
            if self._faults:
                raise self._faults[0]

    def _open(self):
        self._stack = stack = ExitStack()
        self._faults.clear()
        logging.getLogger().addHandler(self)
        stack.callback(logging.getLogger().removeHandler, self)
        stack.callback(gc.unfreeze)
        stack.enter_context(patch.object(NodeLinks, "ask", AsyncMock(return_value=None)))
        stack.enter_context(patch("asyncio.to_thread", _in_this_thread))
        self._loop = stack.enter_context(asyncio.Runner()).get_loop()
        self._loop.set_task_factory(self._watched_task)
        self._complete(self._start(stack))
        self._first_state = self._state()

    async def _start(self, stack):
        store = stack.enter_context(closing(open_file(self._home.database, new_site(NAME))))
        role = Role(NAME, for_all_users=False)
        links, programs = await daemon._open(self._home, role, store, DIALECTS, stack)
        self._engine, programs.run = links.engine, _echo
        for name, declared in NODES.items():
            _, writer = await asyncio.open_unix_connection(self._home.node_socket)
            stack.callback(writer.transport.abort)
            writer.write(pack(Hello(NODE_PROTOCOL, name, declared, 2**36, [])))
            while name not in links.named:
                await asyncio.sleep(0)

    def _restore(self):
        self._stack.close()
        shutil.rmtree(self._home.path)
        shutil.copytree(self._saved, self._home.path)
        self._open()

    def _state(self):
        cluster = self._engine.view()
        return cluster.site, list(cluster.jobs)

    def _watched_task(self, loop, coroutine, **options):
        def note_fault(task):
            if not task.cancelled() and task.exception():
                self._faults.append(task.exception())

        task = asyncio.Task(coroutine, loop=loop, **options)
        task.add_done_callback(note_fault)
        return task

    @staticmethod
    def _sockets(folder, names):
        return [name for name in names if Path(folder, name).is_socket()]


async def _echo(_owner, _command, stdin):
    return Ran(0, stdin, [])


async def _in_this_thread(function, *arguments):
    """Only the main thread can be interrupted."""
    return function(*arguments)
