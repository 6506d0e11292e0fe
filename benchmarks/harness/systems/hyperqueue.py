"""HyperQueue, which its Python package offers through an API alone."""

import os
from collections.abc import Callable, Iterable
from importlib.metadata import version

from harness.systems.base import Executor


class HyperQueue(Executor):
    title = "HyperQueue"
    array_slots = (8, 64)  # With 512 it stalls under the limit on open files.

    def __init__(self) -> None:
        import hyperqueue  # Only its own environment has it.

        self._new_job = hyperqueue.Job
        self._client = hyperqueue.Client(os.environ["HQ_SERVER_DIR"])
        self._submitted: list[int] = []

    def submitters(self, script: str, *, hold: bool = False) -> dict[str, Callable[[], str]]:
        assert not hold, "it has no holds"
        return {"api": lambda: self._submit(script, [""])}

    def submit_array(self, script: str, tasks: int) -> str:
        return self._submit(script, (f"-{index}" for index in range(1, tasks + 1)))

    def is_idle(self) -> bool:
        # The public call would draw a progress bar.
        self._client.connection.wait_for_jobs(self._submitted, lambda _: None)
        return True

    def version(self) -> str:
        return version("hyperqueue")

    def _submit(self, script: str, suffixes: Iterable[str]) -> str:
        job = self._new_job(default_workdir=os.getcwd())
        for suffix in suffixes:
            job.program([f"./{script}"], stdout=f"{script}.o%{{JOB_ID}}{suffix}", stderr=None)
        self._submitted.append(self._client.submit(job).id)
        return str(self._submitted[-1])
