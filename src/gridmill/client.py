"""The Python interface."""

import os
import posix
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import TracebackType
from typing import TYPE_CHECKING, Self, TypedDict, TypeVar, Unpack

from msgspec import msgpack

from gridmill.link import api, dial
from gridmill.link.api import Explanation, JobInfo, Status, UsageRow
from gridmill.link.locate import current_folder, locate_home, request_defaults
from gridmill.link.overview import JobPage, JobStory, Overview, Timeline
from gridmill.model import limits
from gridmill.model.details import Environment
from gridmill.model.errors import Fault, RefusedError, UnreachableError
from gridmill.model.job import State
from gridmill.model.offer import Offer
from gridmill.model.text import printable, to_bytes

if TYPE_CHECKING:
    from gridmill.broker.client import GridClient
    from gridmill.link.outputs import Excerpt, Stream

Result = TypeVar("Result")
StrPath = str | os.PathLike[str]

_SUBMITTED = msgpack.Decoder(api.Reply[api.Submitted])
_CHECKED = msgpack.Decoder(api.Reply[list[api.Checked]])
_JOBS = msgpack.Decoder(api.Reply[list[JobInfo]])
_STATUS = msgpack.Decoder(api.Reply[Status])
_OVERVIEW = msgpack.Decoder(api.Reply[Overview])
_PAGE = msgpack.Decoder(api.Reply[JobPage])
_TIMELINE = msgpack.Decoder(api.Reply[Timeline])
_STORY = msgpack.Decoder(api.Reply[JobStory])
_OFFER = msgpack.Decoder(api.Reply[Offer])
_EXPLANATION = msgpack.Decoder(api.Reply[Explanation])
_USAGE = msgpack.Decoder(api.Reply[list[UsageRow]])
_ADOPTION = msgpack.Decoder(api.Reply[api.Adoption])
_BROKERS = msgpack.Decoder(api.Reply[list[api.BrokerInfo]])
_VITALS = msgpack.Decoder(api.Reply[list[api.Vitals]])
_FLAG = msgpack.Decoder(api.Reply[bool])
_TEXT = msgpack.Decoder(api.Reply[str])
_NOTHING = msgpack.Decoder(api.Reply[None])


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


class Client:
    """A connection to a gridmill server, which threads may share.

    A method either returns, raises `RefusedError` with nothing changed, or raises
    `UnreachableError` after `retry_seconds` with no server. A request that is retried across a
    restart of the server still takes effect once. `on_notice` is given what qsub would print on
    stderr; by default that becomes a Python warning.
    """

    def __init__(
        self,
        home: StrPath | None = None,
        *,
        retry_seconds: float = dial.PATIENCE_SECONDS,
        on_notice: Callable[[str], None] | None = None,
    ) -> None:
        self._home = os.path.abspath(locate_home() if home is None else os.fsencode(home))
        self._retry_seconds = retry_seconds
        self._on_notice = on_notice or _warn
        self._idle: list[dial.Connection] = []
        self._pid = os.getpid()
        self._lock = threading.Lock()

    def submit(self, script: str | bytes, **options: Unpack[JobOptions]) -> str:
        """Submit the text of a script, and return its job's id once that is on disk."""
        return self.submit_many([script], **options)[0]

    def submit_many(
        self, scripts: Iterable[str | bytes], **options: Unpack[JobOptions]
    ) -> list[str]:
        """Submit all the scripts in one commit, or none of them. Return their ids, in order."""
        if isinstance(scripts, str | bytes):
            raise TypeError("submit_many takes several scripts; for one, use submit")
        if unknown := options.keys() - JobOptions.__annotations__:
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        if "cwd" in options and not os.path.isdir(options["cwd"]):
            raise RefusedError(Fault.BAD_VALUE, f"cwd {os.fspath(options['cwd'])} is not a folder")
        request = api.Submit(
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
        (submitted,) = self._call(request, _SUBMITTED)
        for notice in submitted.notices:
            self._on_notice(notice)
        return submitted.ids

    def check(self, scripts: Iterable[tuple[str, bytes]]) -> list[api.Checked]:
        """Given names and scripts, say what submitting each would do. Nothing is submitted."""
        return self._call(check_request(scripts), _CHECKED)[0]

    def job(self, job_id: str) -> JobInfo:
        """Return a job, an array or a task, however long ago it finished."""
        return self.jobs([job_id])[0]

    def jobs(self, job_ids: Iterable[str] | None = None, *, tasks: bool = False) -> list[JobInfo]:
        """Return these jobs, or all that qstat lists. With `tasks`, an array gives its tasks."""
        ids = None if job_ids is None else _as_list(job_ids)
        return [job for piece in self._call(api.Query(ids, tasks), _JOBS) for job in piece]

    def wait(self, job_id: str, *, timeout: float | None = None) -> JobInfo:
        """Return a job once it has finished, or raise `TimeoutError` after `timeout` seconds."""
        return self.wait_all([job_id], timeout=timeout)[0]

    def wait_all(self, job_ids: Iterable[str], *, timeout: float | None = None) -> list[JobInfo]:
        """Return the jobs, in order, once all have finished."""
        ids, remaining = _as_list(job_ids), _countdown(timeout)
        pieces = self._call(lambda: api.Wait(ids, remaining()), _JOBS)
        jobs = [job for piece in pieces for job in piece]
        if len(jobs) < len(ids):
            raise TimeoutError(f"not finished after {timeout} s")
        return jobs

    def cancel(self, job_ids: str | Iterable[str]) -> None:
        """Delete jobs, as qdel does, except that a finished job is no error.

        Like `hold` and `release`, it deals with all the jobs that it can before it raises.
        """
        self._call(api.Cancel(_as_list(job_ids)), _NOTHING)

    def hold(self, job_ids: str | Iterable[str]) -> None:
        self._call(api.Hold(_as_list(job_ids)), _NOTHING)

    def release(self, job_ids: str | Iterable[str]) -> None:
        self._call(api.Release(_as_list(job_ids)), _NOTHING)

    def rerun(self, job_id: str, *, only_failed: bool = False, hold: bool = False) -> str | None:
        """Submit a finished job of yours again, and return the new job's id.

        With `only_failed`, that has just the tasks that did not succeed; if all did, it is None.
        """
        return next(iter(self._call(api.Rerun(job_id, only_failed, hold), _TEXT)), None)

    def why(self, job_id: str) -> Explanation:
        """Return why a job waits, or how it ended, and what would change that."""
        return self._call(api.Why(job_id), _EXPLANATION)[0]

    def output(
        self,
        job: str | JobInfo,
        stream: "Stream" = "stdout",
        *,
        offset: int = 0,
        most_bytes: int = limits.MIB,
    ) -> "Excerpt":
        """Read a job's output from an offset or, if that is negative, from so far before its end.

        This process reads it, with its own rights. If it cannot, `trouble` says why.
        """
        from gridmill.link import outputs

        found = self.job(job) if isinstance(job, str) else job
        return outputs.read(found, stream, offset, most_bytes)

    def usage(
        self,
        by: Iterable[api.Grouping] = ("user",),
        *,
        period: api.Period | None = None,
        since: float | None = None,
        until: float | None = None,
    ) -> list[UsageRow]:
        """Add up the runs that ended between two times, to the quarter of an hour."""
        return self._call(api.GetUsage(list(by), period, since, until), _USAGE)[0]

    def drain(
        self, nodes: str | Iterable[str], *, note: str = "", timeout: float | None = None
    ) -> None:
        """Take nodes offline, and return once they run no job; or raise `TimeoutError`."""
        names, remaining = _as_list(nodes), _countdown(timeout)
        if not self._call(lambda: api.Drain(names, note, remaining()), _FLAG)[0]:
            raise TimeoutError(f"offline, but not empty after {timeout} s")

    def remove_nodes(self, nodes: str | Iterable[str]) -> None:
        self._call(api.RemoveNodes(_as_list(nodes)), _NOTHING)

    def declare_lost(self, nodes: str | Iterable[str]) -> None:
        """Give up nodes that are down: requeue their rerunnable jobs, and end the others."""
        self._call(api.DeclareLost(_as_list(nodes)), _NOTHING)

    def token(self, lifetime_seconds: float = 3600) -> str:
        """Return a secret with which any number of hosts can join until it expires."""
        return self._call(api.IssueToken(lifetime_seconds), _TEXT)[0]

    def revoke(self, hosts: str | Iterable[str]) -> None:
        """Put hosts out of the cluster, give up their jobs, and withdraw all tokens."""
        self._call(api.Revoke(_as_list(hosts)), _NOTHING)

    def replace_key(self) -> None:
        """Give the server a new key, and withdraw all tokens. Every host must join again."""
        self._call(api.ReplaceKey(), _NOTHING)

    def invite_broker(self, name: str, lifetime_seconds: float = 3600) -> str:
        """Return a secret with which one other site's broker can pair, and have that name here."""
        return self._call(api.InviteBroker(name, lifetime_seconds), _TEXT)[0]

    def map_user(self, broker: str, user: str, account: str | None) -> None:
        """Run the jobs of one of a broker's users under a local account; with None, no longer."""
        self._call(api.MapToAccount(broker, "user", user, account), _NOTHING)

    def map_vo(self, broker: str, vo: str, account: str | None) -> None:
        """Do the same for those members of a VO who are not mapped by name."""
        self._call(api.MapToAccount(broker, "vo", vo, account), _NOTHING)

    def revoke_broker(self, name: str) -> None:
        """Put a broker out, cancel its jobs, and drop their output."""
        self._call(api.RevokeBroker(name), _NOTHING)

    def brokers(self) -> list[api.BrokerInfo]:
        """Return the other sites' brokers that are invited or paired."""
        return self._call(api.ListBrokers(), _BROKERS)[0]

    def adopt(self, files: Iterable[api.SiteFile], *, apply: bool = False) -> api.Adoption:
        """Return what taking over an old site's files would do and, with `apply`, do it."""
        return self._call(api.Import(list(files), apply), _ADOPTION)[0]

    def status(self) -> Status:
        """Return the server, its nodes, and how many jobs are in each state."""
        return self._call(api.GetStatus(), _STATUS)[0]

    def overview(self, *, nodes: bool = True) -> Overview:
        """Return the totals, queues, reservations, fair shares and nodes, as of one moment."""
        return self._call(api.GetOverview(nodes), _OVERVIEW)[0]

    def search(
        self,
        text: str = "",
        *,
        state: State | None = None,
        failed: bool = False,
        owner: str = "",
        queue: str = "",
        node: str = "",
        offset: int = 0,
        limit: int = 50,
    ) -> JobPage:
        """Return one page of the listed jobs that meet all the conditions, the newest first.

        Each word of `text` must be part of the job's number, name, owner or queue, in any case.
        A whole id finds its job or task even after that has left the listing.
        """
        request = api.Search(text, state, failed, owner, queue, node, offset, limit)
        return self._call(request, _PAGE)[0]

    def tasks(
        self, array_id: str, *, failed: bool = False, offset: int = 0, limit: int = 50
    ) -> JobPage:
        """Return one page of an array's tasks, or of those that failed, by ascending index."""
        return self._call(api.GetTasks(array_id, failed, offset, limit), _PAGE)[0]

    def timeline(self, limit: int = 50) -> Timeline:
        """Return up to `limit` running jobs, and up to as many of those that are to start next."""
        return self._call(api.GetTimeline(limit), _TIMELINE)[0]

    def story(self, job_id: str) -> JobStory:
        """Return a job's history, and what it asked for in numbers."""
        return self._call(api.GetStory(job_id), _STORY)[0]

    def vitals(self) -> list[api.Vitals]:
        """Return the server's clock and disk, and for an operator those of each node too."""
        return self._call(api.GetVitals(), _VITALS)[0]

    def describe(self) -> Offer:
        """Return what the site offers the grid: its queues, their nodes, limits and load."""
        return self._call(api.Describe(), _OFFER)[0]

    @property
    def grid(self) -> "GridClient":
        """The installation's broker, which takes JDL jobs."""
        from gridmill.broker.client import GridClient

        return GridClient(self._call, self._on_notice)

    def close(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.pop().close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self.close()

    def __del__(self) -> None:
        for connection in getattr(self, "_idle", ()):
            connection.close()

    def _call(
        self,
        request: api.Request | Callable[[], api.Request],
        decoder: msgpack.Decoder[api.Reply[Result]],
    ) -> list[Result]:
        """Return the pieces of the reply. A request that is a function is made anew each try."""
        request_id = dial.request_id()
        dialer = dial.Dialer(self._home, self._retry_seconds)
        while True:
            call = api.Call(request_id, request() if callable(request) else request)
            body = dial.PROTOCOL + msgpack.encode(call)
            limits.enforce(len(body), limits.REQUEST_BYTES, "bytes in one request")
            try:
                connection = self._take_idle() or dialer.connect()
            except dial.NoServerError as error:
                raise UnreachableError(str(error)) from None
            try:
                replies = _exchange(connection, body, decoder)
            except BaseException as error:
                connection.close()
                if not isinstance(error, ConnectionError):
                    raise
            else:
                self._idle.append(connection)
                if refusal := replies[-1].refusal:
                    raise RefusedError(*refusal)
                return [reply.result for reply in replies if reply.result is not None]

    def _take_idle(self) -> dial.Connection | None:
        if self._pid != os.getpid():
            # After a fork, the parent and this process must not read each other's replies.
            self._pid, self._lock = os.getpid(), threading.Lock()
            self.close()
        with self._lock:
            return self._idle.pop() if self._idle else None


def check_request(scripts: Iterable[tuple[str, bytes]]) -> api.Check:
    defaults = request_defaults(os.environb.get(b"HOME", b""))
    return api.Check(list(scripts), _environment(), current_folder(), defaults)


def _exchange(
    connection: dial.Connection, body: bytes, decoder: msgpack.Decoder[api.Reply[Result]]
) -> list[api.Reply[Result]]:
    connection.send(dial.CALL, body)
    replies: list[api.Reply[Result]] = []
    while not replies or replies[-1].more:
        kind, answer = connection.receive()
        if kind == dial.REFUSAL:
            fault, _, detail = answer.decode(errors="replace").partition(" ")
            raise RefusedError(Fault(fault), detail)
        replies.append(decoder.decode(answer))
    return replies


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


def _countdown(seconds: float | None) -> Callable[[], float | None]:
    start = time.monotonic()
    return lambda: None if seconds is None else start + seconds - time.monotonic()


def _as_list(job_ids: str | Iterable[str]) -> list[str]:
    return [job_ids] if isinstance(job_ids, str) else list(job_ids)


def _environment() -> Environment:
    """`os.environ` keeps its variables here, and takes 100 times as long to give them all."""
    return posix.environ.copy()


def _umask() -> int:
    """Read the umask without setting it, which would affect other threads."""
    with open("/proc/self/status", "rb", buffering=0) as file:
        return int(file.read(256).partition(b"Umask:")[2].split()[0], 8)


def _warn(notice: str) -> None:
    warnings.warn(notice, stacklevel=3)
