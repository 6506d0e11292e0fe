"""What the measures need of a system."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import ClassVar

from harness.process import Command, output
from harness.trial import BenchmarkError

# Enough to keep a server busy while the queue is filled, which is not timed.
FILLING_CLIENTS = 8


class Executor(ABC):
    """What can run jobs, as seen from inside its installation.

    Every job writes one file in the current directory, named as Torque would: `SCRIPT.oNUMBER`, or
    `SCRIPT.oNUMBER-INDEX` for an array's task.
    """

    title: ClassVar[str]
    array_slots: ClassVar[tuple[int, ...]] = (64, 512)

    @abstractmethod
    def submitters(self, script: str, *, hold: bool = False) -> dict[str, Callable[[], str]]:
        """Return, by "command" or by "api", what submits one job and returns its number."""

    @abstractmethod
    def submit_array(self, script: str, tasks: int) -> str:
        """Submit an array with indices from 1, and return its number."""

    @abstractmethod
    def is_idle(self) -> bool:
        """Return whether every job has finished."""

    @abstractmethod
    def version(self) -> str:
        """Return the release that is running."""


class System(Executor):
    """A batch system with commands.

    They are named by path, so that none pays for a search and no `qsub` is mistaken for another.
    """

    name_option: ClassVar[str] = "-N"
    endless_tasks: ClassVar[int] = 60_000
    """More than it runs in a minute."""

    @abstractmethod
    def submit_command(self, script: str, *, hold: bool = False) -> Command:
        """Submit one job. The first number that the command prints is the job's."""

    @abstractmethod
    def array_command(self, script: str, tasks: int) -> Command:
        """Submit an array with indices from 1."""

    @abstractmethod
    def status_command(self, job: str) -> Command:
        """Show the job that has this number."""

    @abstractmethod
    def list_command(self) -> Command:
        """List the queue, one row to a job."""

    @abstractmethod
    def server_pid(self) -> int:
        """Return the process that holds the queue."""

    def submitters(self, script: str, *, hold: bool = False) -> dict[str, Callable[[], str]]:
        command = self.submit_command(script, hold=hold)
        return {"command": lambda: job_number(output(command))}

    def submit_array(self, script: str, tasks: int) -> str:
        return job_number(output(self.array_command(script, tasks)))

    def is_idle(self) -> bool:
        return not self.unfinished_rows(output(self.list_command()))

    def full_listings(self) -> dict[str, tuple[Command, str]]:
        """Return the listings of every attribute, each with a text that it has once for a job."""
        raise BenchmarkError(f"{self.title} has no full listing here")

    def submit_with_sandbox(self, script: str, data: str, jobs: int) -> str:
        """Submit jobs that are each sent two files and given their index, and return an id."""
        raise BenchmarkError(f"{self.title} transfers no files")

    def fetch_sandboxes(self, job: str) -> bool:
        """If they have all ended, see that each one's `*.out` is in or below this folder."""
        return not self.unfinished_rows(output(self.status_command(job)))

    def polled_listings(self) -> dict[str, Command]:
        """Return the listings that clients are made to poll. Each has a line or more for a job."""
        return {"default": self.list_command()}

    def grid_engine_command(self, name: str) -> Path:
        """Return a command, which from now on is in Grid Engine's dialect."""
        raise BenchmarkError(f"{self.title} has no {name}")

    def parallel_job(self, script: str, slots: int) -> tuple[Command, str]:
        """Return what submits a job of many slots, and what in it runs a program on each."""
        raise BenchmarkError(f"{self.title} has no launcher of tasks here")

    def unfinished_rows(self, listing: str) -> list[str]:
        """Return the rows of a listing that show a waiting or running job."""
        return re.findall(r"^ *\d.*", listing, re.MULTILINE)

    def fill_named(self, script: str, jobs: int) -> None:
        """Queue held jobs by the submit command, each under a name of its own."""
        *command, _ = self.submit_command(script, hold=True)
        named = ([*command, self.name_option, f"job{index}", script] for index in range(jobs))
        with ThreadPoolExecutor(FILLING_CLIENTS) as pool:
            list(pool.map(output, named))

    def fill(self, script: str, jobs: int) -> None:
        """Queue separate held jobs, by the quickest means."""
        with ThreadPoolExecutor(FILLING_CLIENTS) as pool:
            list(pool.map(output, [self.submit_command(script, hold=True)] * jobs))


def job_number(text: str) -> str:
    if not (match := re.match(r"\s*(\d+)", text)):
        raise BenchmarkError(f"expected a job id, got {text!r}")
    return match[1]


def oldest_process(name: str) -> int:
    # Only this installation's processes are visible. Oldest, because servers fork workers.
    return int(output(["pgrep", "--oldest", "--exact", name]))


def release(command: Command) -> str:
    text = output(command)
    if not (match := re.search(r"\d+(\.\d+)+", text)):
        raise BenchmarkError(f"expected a version number, got {text!r}")
    return match[0]
