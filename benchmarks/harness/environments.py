"""Install the checkout into virtual environments, as users of pip and of uv would."""

from pathlib import Path

from harness.process import output

CHECKOUT = Path(__file__).resolve().parents[2]
# The distribution's own, because the user who runs the jobs can read it.
PYTHON = "/usr/bin/python3"


def install_by_pip(venv: Path) -> None:
    output([PYTHON, "-m", "venv", venv])
    output([venv / "bin/pip", "install", CHECKOUT])


def install_by_uv(venv: Path, pip_venv: Path) -> None:
    """Install by a uv that is itself fetched into `pip_venv`."""
    output([pip_venv / "bin/pip", "install", "uv"])
    # uv's cache could supply an earlier build of the checkout.
    uv = (pip_venv / "bin/uv", "--no-cache")
    output([*uv, "venv", "--no-project", "--python", PYTHON, venv])
    output([*uv, "pip", "install", "--python", venv / "bin/python", CHECKOUT])
