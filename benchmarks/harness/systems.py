"""How a user speaks to each batch system. Nothing here takes a time."""

import json
import os
import re
import sys
from abc import ABC, abstractmethod
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice
from pathlib import Path
from typing import ClassVar

from harness.process import Command, output
from harness.trial import BenchmarkError

# Enough to keep a server busy while the queue is filled, which is not timed.
FILLING_CLIENTS = 8


class System(ABC):
    """A batch system, as seen from inside its installation.

    Commands are named by path, so that none pays for a search and no `qsub` is mistaken for
    another. Every job joins its output and errors in one file in the current directory, named
    as Torque would: `SCRIPT.oNUMBER`, or `SCRIPT.oNUMBER-INDEX` for an array's task.
    """

    title: ClassVar[str]
    name_option: ClassVar[str] = "-N"
    array_slots: ClassVar[tuple[int, ...]] = (64, 512)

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

    @abstractmethod
    def version(self) -> str:
        """Return the release that is running."""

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

    def python(self) -> Path:
        """Return the interpreter whose bare start the commands are compared with."""
        return Path(sys.executable)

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


class Slurm(System):
    title = "Slurm"
    name_option = "-J"

    def submit_command(self, script: str, *, hold: bool = False) -> Command:
        return self._sbatch("--output=%x.o%j", *(["--hold"] if hold else []), script)

    def array_command(self, script: str, tasks: int) -> Command:
        return self._sbatch("--output=%x.o%A-%a", f"--array=1-{tasks}", script)

    def status_command(self, job: str) -> Command:
        return ["/usr/bin/squeue", "--job", job]

    def list_command(self) -> Command:
        return ["/usr/bin/squeue"]

    def full_listings(self) -> dict[str, tuple[Command, str]]:
        return {"full": (["/usr/bin/scontrol", "show", "job"], " JobName=")}

    def parallel_job(self, script: str, slots: int) -> tuple[Command, str]:
        return self._sbatch("--output=%x.o%j", f"--ntasks={slots}", script), "/usr/bin/srun"

    def server_pid(self) -> int:
        return _oldest_process("slurmctld")

    def version(self) -> str:
        return _release(self._sbatch("--version"))

    def _sbatch(self, *arguments: str) -> Command:
        return ["/usr/bin/sbatch", "--parsable", *arguments]


class GridEngine(System):
    title = "Grid Engine"
    # The commands in /usr/bin are shell wrappers, which would add to every call.
    _BIN = Path("/usr/lib/gridengine")

    def submit_command(self, script: str, *, hold: bool = False) -> Command:
        return self._qsub(*(["-h"] if hold else []), script)

    def array_command(self, script: str, tasks: int) -> Command:
        return self._qsub("-o", "$JOB_NAME.o$JOB_ID-$TASK_ID", "-t", f"1-{tasks}", script)

    def status_command(self, job: str) -> Command:
        return [self._BIN / "qstat", "-j", job]

    def list_command(self) -> Command:
        return [self._BIN / "qstat"]

    def full_listings(self) -> dict[str, tuple[Command, str]]:
        return {"full": ([self._BIN / "qstat", "-xml", "-r"], "<full_job_name>")}

    def grid_engine_command(self, name: str) -> Path:
        return self._BIN / name

    def server_pid(self) -> int:
        return _oldest_process("sge_qmaster")

    def version(self) -> str:
        return _release([self._BIN / "qstat", "-help"])

    def _qsub(self, *arguments: str) -> Command:
        return [self._BIN / "qsub", "-terse", "-cwd", "-j", "y", *arguments]


class HTCondor(System):
    title = "HTCondor"
    # With 512 it is several times slower: condor_procd spends the CPU on tracking processes.
    array_slots = (64,)
    _SUBMIT = ("/usr/bin/condor_submit", "-terse")
    _FILL_BATCH = 100

    def submit_command(self, script: str, *, hold: bool = False) -> Command:
        return [*self._SUBMIT, *self._description(script), f"hold={hold}", "-queue", "1"]

    def array_command(self, script: str, tasks: int) -> Command:
        description = self._description(script, suffix="-$INT(index)")
        return [*self._SUBMIT, "index=$(Process)+1", *description, "-queue", str(tasks)]

    def status_command(self, job: str) -> Command:
        return [*self.list_command(), job]

    def list_command(self) -> Command:
        return ["/usr/bin/condor_q", "-nobatch"]

    def server_pid(self) -> int:
        return _oldest_process("condor_schedd")

    def version(self) -> str:
        return _release(["/usr/bin/condor_version"])

    def fill(self, script: str, jobs: int) -> None:
        # A command for each job takes minutes, and one for all nearly doubles the server's memory.
        # A change of executable starts a new cluster, which is what a separate submission makes.
        for queued in range(0, jobs, self._FILL_BATCH):
            spellings = islice(cycle([script, f"./{script}"]), min(self._FILL_BATCH, jobs - queued))
            queues = [f"executable={spelling}\nqueue" for spelling in spellings]
            lines = [*self._description(script), "hold=True", *queues]
            output([*self._SUBMIT, "-"], stdin="\n".join(lines) + "\n")

    def submit_with_sandbox(self, script: str, data: str, jobs: int) -> str:
        description = [
            *(f"executable={script}", "arguments=$(Process)", "output=$(Process).out"),
            *("should_transfer_files=YES", f"transfer_input_files={data}"),
        ]
        return output([*self._SUBMIT, *description, "-queue", str(jobs)]).partition(".")[0]

    def _description(self, script: str, suffix: str = "") -> list[str]:
        log = f"{script}.o$(Cluster){suffix}"
        # Like the others, run in place on a shared file system.
        return [f"executable={script}", f"output={log}", f"error={log}", "should_transfer_files=NO"]


class Gridmill(System):
    title = "gridmill"
    array_slots = (8, 64, 512)

    def __init__(self) -> None:
        self._bin = Path(os.environ["VIRTUAL_ENV"], "bin")

    def submit_command(self, script: str, *, hold: bool = False) -> Command:
        return [self._bin / "qsub", "-j", "oe", *(["-h"] if hold else []), script]

    def array_command(self, script: str, tasks: int) -> Command:
        return [self._bin / "qsub", "-j", "oe", "-t", f"1-{tasks}", script]

    def status_command(self, job: str) -> Command:
        return [self._bin / "qstat", job]

    def list_command(self) -> Command:
        return [self._bin / "qstat"]

    def full_listings(self) -> dict[str, tuple[Command, str]]:
        qstat = self._bin / "qstat"
        return {
            "full": ([qstat, "-f"], "Job Id: "),
            "torque_xml": ([qstat, "-x"], "<Job_Id>"),
            "sge_xml": ([qstat, "-xml", "-r"], "<full_job_name>"),
            "json": ([qstat, "-f", "-F", "json"], '"Job_Name"'),
        }

    def polled_listings(self) -> dict[str, Command]:
        qstat = self._bin / "qstat"
        return {
            "default": [qstat],
            "sge": [qstat, "-s", "a"],  # As plain `qstat` is with GRIDMILL_DIALECT=sge.
            "sge_xml": [qstat, "-xml", "-r"],
            "full": [qstat, "-f"],
            "json": [qstat, "-f", "-F", "json"],
        }

    def parallel_job(self, script: str, slots: int) -> tuple[Command, str]:
        submit: Command = [self._bin / "qsub", "-j", "oe", "-l", f"procs={slots}", script]
        return submit, str(self._bin / "pbsdsh")

    def submit_with_sandbox(self, script: str, data: str, jobs: int) -> str:
        Path("job.jdl").write_text(
            f'JobType = "parametric"; Parameters = {jobs}; Executable = "{script}";'
            f'Arguments = "_PARAM_"; InputSandbox = {{"{script}", "{data}"}};'
            'StdOutput = "_PARAM_.out"; OutputSandbox = {"_PARAM_.out"};'
        )
        return output([self._bin / "glite-wms-job-submit", "--nomsg", "job.jdl"]).strip()

    def fetch_sandboxes(self, job: str) -> bool:
        if "Done" not in output([self._bin / "glite-wms-job-status", "--nonodes", job]):
            return False
        output([self._bin / "glite-wms-job-output", "--noint", "--dir", "fetched", job])
        return True

    def grid_engine_command(self, name: str) -> Path:
        os.environ["GRIDMILL_DIALECT"] = "sge"
        return self._bin / name

    def server_pid(self) -> int:
        return int(
            json.loads(output([self._bin / "gridmill", "status", "--json"]))["server"]["pid"]
        )

    def version(self) -> str:
        program = "from importlib.metadata import version; print(version('gridmill'))"
        return output([self.python(), "-c", program]).strip()

    def python(self) -> Path:
        return self._bin / "python"

    def unfinished_rows(self, listing: str) -> list[str]:
        # As in Torque, a completed job stays in the listing for a while.
        return [row for row in super().unfinished_rows(listing) if row.split()[4] != "C"]

    def fill(self, script: str, jobs: int) -> None:
        program = (
            "import sys, gridmill;"
            f"gridmill.Client().submit_many([sys.stdin.read()] * {jobs}, hold=True)"
        )
        output([self.python(), "-c", program], stdin=Path(script).read_text())


# Each key is also the name of the script in ../peers that installs and starts the system.
SYSTEMS: dict[str, type[System]] = {
    "slurm": Slurm,
    "gridengine": GridEngine,
    "htcondor": HTCondor,
    "gridmill": Gridmill,
}
SUBJECT = "gridmill"


def _oldest_process(name: str) -> int:
    # Only this installation's processes are visible. Oldest, because servers fork workers.
    return int(output(["pgrep", "--oldest", "--exact", name]))


def _release(command: Command) -> str:
    text = output(command)
    if not (match := re.search(r"\d+(\.\d+)+", text)):
        raise BenchmarkError(f"expected a version number, got {text!r}")
    return match[0]
