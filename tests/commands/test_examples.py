import subprocess
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_scripts_run(shared):
    assert shared.ok("gridmill", "run", EXAMPLES / "hello.pbs").startswith("Hello from job ")
    assert "10 squared is 100\n" in shared.ok("gridmill", "run", EXAMPLES / "sweep.pbs")
    assert len(list((shared.work / "sweep").iterdir())) == 10


def test_the_pipeline_adds_up(shared):
    command, env = [sys.executable, EXAMPLES / "pipeline.py"], {"GRIDMILL_HOME": shared.home.path}
    assert subprocess.check_output(command, env=env) == b"385\n"
