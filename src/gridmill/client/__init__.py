"""The Python interface."""

import os
import time
import warnings
from collections.abc import Callable, Iterable
from types import TracebackType
from typing import TYPE_CHECKING, Self, TypeVar, Unpack

from msgspec import msgpack

from gridmill.client.connections import Connections
from gridmill.client.scripts import JobOptions, StrPath, check_request, submit_request
from gridmill.link import api, dial
from gridmill.link.locate import locate_home
from gridmill.link.overview import JobPage, JobStory, Overview, Timeline
from gridmill.link.results import (
    Adoption,
    BrokerInfo,
    Checked,
    Explanation,
    JobInfo,
    Status,
    Submitted,
    UsageRow,
    Vitals,
)
from gridmill.model import limits
from gridmill.model.job import State
from gridmill.model.offer import Offer

if TYPE_CHECKING:
    from gridmill.broker.client import GridClient
    from gridmill.link.outputs import Excerpt, Stream

Word = TypeVar("Word", bound=str)

_SUBMITTED = msgpack.Decoder(api.Reply[Submitted])
_CHECKED = msgpack.Decoder(api.Reply[list[Checked]])
_JOBS = msgpack.Decoder(api.Reply[list[JobInfo]])
_STATUS = msgpack.Decoder(api.Reply[Status])
_OVERVIEW = msgpack.Decoder(api.Reply[Overview])
_PAGE = msgpack.Decoder(api.Reply[JobPage])
_TIMELINE = msgpack.Decoder(api.Reply[Timeline])
_STORY = msgpack.Decoder(api.Reply[JobStory])
_OFFER = msgpack.Decoder(api.Reply[Offer])
_EXPLANATION = msgpack.Decoder(api.Reply[Explanation])
_USAGE = msgpack.Decoder(api.Reply[list[UsageRow]])
_ADOPTION = msgpack.Decoder(api.Reply[Adoption])
_BROKERS = msgpack.Decoder(api.Reply[list[BrokerInfo]])
_VITALS = msgpack.Decoder(api.Reply[list[Vitals]])
_FLAG = msgpack.Decoder(api.Reply[bool])
_TEXT = msgpack.Decoder(api.Reply[str])
_NOTHING = msgpack.Decoder(api.Reply[None])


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
        folder = os.path.abspath(locate_home() if home is None else os.fsencode(home))
        self._connections = Connections(folder, retry_seconds)
        self._call = self._connections.call
        self._on_notice = on_notice or _warn

    def submit(self, script: str | bytes, **options: Unpack[JobOptions]) -> str:
        """Submit the text of a script, and return its job's id once that is on disk."""
        return self.submit_many([script], **options)[0]

    def submit_many(
        self, scripts: Iterable[str | bytes], **options: Unpack[JobOptions]
    ) -> list[str]:
        """Submit all the scripts in one commit, or none of them. Return their ids, in order."""
        if isinstance(scripts, str | bytes):
            raise TypeError("submit_many takes several scripts; for one, use submit")
        (submitted,) = self._call(submit_request(scripts, options), _SUBMITTED)
        for notice in submitted.notices:
            self._on_notice(notice)
        return submitted.ids

    def check(self, scripts: Iterable[tuple[str, bytes]]) -> list[Checked]:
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
        by: api.Grouping | Iterable[api.Grouping] = "user",
        *,
        period: api.Period | None = None,
        since: float | None = None,
        until: float | None = None,
    ) -> list[UsageRow]:
        """Add up the runs that ended between two times, to the quarter of an hour."""
        return self._call(api.GetUsage(_as_list(by), period, since, until), _USAGE)[0]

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

    def brokers(self) -> list[BrokerInfo]:
        """Return the other sites' brokers that are invited or paired."""
        return self._call(api.ListBrokers(), _BROKERS)[0]

    def adopt(self, files: Iterable[api.SiteFile], *, apply: bool = False) -> Adoption:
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

    def vitals(self) -> list[Vitals]:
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
        self._connections.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self.close()


def _countdown(seconds: float | None) -> Callable[[], float | None]:
    start = time.monotonic()
    return lambda: None if seconds is None else start + seconds - time.monotonic()


def _as_list(words: Word | Iterable[Word]) -> list[Word]:
    return [words] if isinstance(words, str) else list(words)


def _warn(notice: str) -> None:
    warnings.warn(notice, stacklevel=3)
