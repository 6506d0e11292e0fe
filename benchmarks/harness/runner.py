"""Give each trial an installation of its own, and stop it whatever happens."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from harness.environments import install_by_pip, install_by_uv
from harness.plan import SETTINGS
from harness.process import output
from harness.systems import SUBJECT
from harness.trial import BenchmarkError, Result, Trial, Variant

HARNESS = Path(__file__).resolve().parent
PEERS = HARNESS.parent / "peers"
TRIAL_LIMIT_S = 600


class Runner:
    """Runs trials in a work folder that the unprivileged user can read."""

    def __init__(self, work: Path) -> None:
        self._work = work
        self._pip_venv = work / "venv-pip"
        self._uv_venv = work / "venv-uv"

    def prepare(self, trials: Sequence[Trial]) -> None:
        """Install all that these trials need, so that nothing is installed between them."""
        # The checkout may be where only root can read it. Its modes are not copied either.
        for module in HARNESS.rglob("*.py"):
            copy = self._work / module.relative_to(HARNESS.parent)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(module, copy)
        systems = {trial.system for trial in trials}
        for system in sorted(systems):
            output([PEERS / system, "install"])
        if SUBJECT in systems:
            install_by_pip(self._pip_venv)
        if any(trial.variant is Variant.UV for trial in trials):
            install_by_uv(self._uv_venv, self._pip_venv)

    def run(self, trial: Trial) -> Result:
        """Return the trial's result. A failure is a result too: it must not cost the others."""
        name = SETTINGS[trial.measure].subject_script if trial.system == SUBJECT else trial.system
        script, folder = PEERS / name, self._work / trial.name
        worker = [
            *("timeout", "--verbose", str(TRIAL_LIMIT_S), "env", f"PYTHONPATH={self._work}"),
            *("python3", "-m", "harness.worker", trial.system, trial.measure, str(trial.size)),
        ]
        try:
            with _started(script, folder, self._settings(trial)):
                os.sync()  # Or this system's syncs would pay for the last one's writes.
                reply = output([script, "exec", folder, *worker])
        except BenchmarkError as error:
            return Result(trial, error=str(error))
        return Result(trial, **json.loads(reply))

    def _settings(self, trial: Trial) -> dict[str, str]:
        venv = self._uv_venv if trial.variant is Variant.UV else self._pip_venv
        return {
            "PEER_SLOTS": str(trial.slots),
            # Slurm holds several for each task of a step.
            "PEER_OPEN_FILES": "4096" if trial.measure == "tasks" else "1024",
            "PEER_GRIDMILL_VENV": str(venv),
            "PEER_GRIDMILL_LOGIN_SHELL": str(trial.variant is Variant.LOGIN_SHELL).lower(),
        }


@contextmanager
def _started(script: Path, folder: Path, settings: dict[str, str]) -> Iterator[None]:
    # Both scripts are kept from Ctrl-C and left to finish: a start that was cut short might not
    # have recorded the process that `stop` has to end.
    start = subprocess.Popen(
        [script, "start", folder],
        env=os.environ | settings,
        stdout=sys.stderr,
        start_new_session=True,
    )
    try:
        if start.wait():
            raise BenchmarkError(f"{script.name} did not start; its logs are in {folder}")
        yield
    finally:
        start.wait()
        if subprocess.Popen([script, "stop", folder], start_new_session=True).wait():
            raise BenchmarkError(f"{script.name} did not stop in {folder}")
