"""gridmill."""

import json
import os
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path

from harness.process import Command, output
from harness.systems.base import System, job_number


class Gridmill(System):
    title = "gridmill"
    array_slots = (8, 64, 512)
    endless_tasks = 500_000

    def __init__(self) -> None:
        self._bin = Path(os.environ["VIRTUAL_ENV"], "bin")

    def submitters(self, script: str, *, hold: bool = False) -> dict[str, Callable[[], str]]:
        text, options = Path(script).read_text(), {"name": script, "options": ["-j", "oe"]}
        submit = partial(_client().submit, text, hold=hold, **options)
        return super().submitters(script, hold=hold) | {"api": lambda: job_number(submit())}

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
        return version("gridmill")

    def unfinished_rows(self, listing: str) -> list[str]:
        # As in Torque, a completed job stays in the listing for a while.
        return [row for row in super().unfinished_rows(listing) if row.split()[4] != "C"]

    def fill(self, script: str, jobs: int) -> None:
        _client().submit_many([Path(script).read_text()] * jobs, hold=True)


def _client():
    import gridmill  # Only its own environment has it.

    return gridmill.Client()
