"""Slurm, Grid Engine and HTCondor."""

from itertools import cycle, islice
from pathlib import Path

from harness.process import Command, output
from harness.systems.base import System, oldest_process, release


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
        return oldest_process("slurmctld")

    def version(self) -> str:
        return release(self._sbatch("--version"))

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
        return oldest_process("sge_qmaster")

    def version(self) -> str:
        return release([self._BIN / "qstat", "-help"])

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
        return oldest_process("condor_schedd")

    def version(self) -> str:
        return release(["/usr/bin/condor_version"])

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
