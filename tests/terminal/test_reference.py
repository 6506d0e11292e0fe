"""`--help`, manual pages, completion and `--json`."""

import json
import re
import shutil
import subprocess

import pytest

from gridmill.cli import scripts
from gridmill.dialects.registry import COMMANDS

_OPTION = re.compile(r"^  (--?\w[\w-]*)", re.MULTILINE)


@pytest.mark.needs("groff")
def test_every_command_has_a_page_with_every_option_of_its_help(shared):
    shared.ok("gridmill", "man", "--install", shared.work)
    pages = {path.stem: path for path in (shared.work / "man1").iterdir()}
    assert pages.keys() > {*scripts.COMMANDS, "gridmill-top", "gridmill-sites-pair"}

    def rendered(*paths):
        command = ["groff", "-man", "-Tascii", "-P-cbou", "-rLL=500n", "-ww", *paths]
        result = subprocess.run(command, capture_output=True, text=True, check=True)
        assert result.stderr == ""
        return result.stdout

    assert rendered(*pages.values()).count("\nNAME\n") == len(pages)
    helps = {
        "qsub": "".join(each.about("--help")[0] for each in COMMANDS["qsub"].commands.values()),
        "qconf": shared.ok("qconf", "--help"),
        "gridmill-up": shared.ok("gridmill", "up", "--help"),
        "glite-wms-job-submit": shared.ok("glite-wms-job-submit", "--help"),
    }
    for name, text in helps.items():
        listed = re.findall(r"^ +(--?\w[\w-]*)", rendered(pages[name]), re.MULTILINE)
        assert set(listed) >= set(_OPTION.findall(text)) != set()
    assert shared.ok("gridmill", "man", "top") == pages["gridmill-top"].read_text()
    assert "did you mean qsub?" in shared.refused("gridmill", "man", "qsup")


@pytest.mark.needs("man")
def test_man_finds_the_pages_that_are_installed_beside_the_commands(shared):
    commands = shared.work / "bin"  # As with `pip install --user`, Python is elsewhere.
    commands.mkdir()
    shutil.copy(shared.commands / "gridmill", commands)
    shared.ok("python", commands / "gridmill", "man", "--install")
    found = subprocess.check_output(["man", "-w", "qsub"], env={"PATH": f"{commands}:/usr/bin"})
    assert found.decode().strip() == f"{shared.work}/share/man/man1/qsub.1"


def test_bash_completes_commands_options_and_files(shared):
    (shared.work / "completion").write_text(shared.ok("gridmill", "completion", "bash"))
    (shared.work / "sweep.pbs").touch()

    def offers(*words):
        script = (
            'source completion; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); '
            '$(complete -p "$1" | sed "s/.*-F //; s/ .*//"); echo "${COMPREPLY[@]}"'
        )
        command = ["bash", "-c", script, "bash", *words]
        return subprocess.check_output(command, cwd=shared.work, text=True).split()

    assert offers("gridmill", "doc") == ["doctor"]
    assert offers("gridmill", "rerun", "--f") == ["--failed"]
    assert offers("gridmill", "run", "sw") == offers("qsub", "-q", "x", "sw") == ["sweep.pbs"]
    assert {"-hold_jid", "-h"} <= set(offers("qsub", "-h"))
    assert offers("glite-wms-job-submit", "--coll") == ["--collection"]


@pytest.mark.parametrize(
    ("shell", "check"),
    [
        ("tcsh", "source completion; complete qsub"),
        ("zsh", 'eval "$(<completion)"; print -- $_shtab_qsub_options'),
    ],
)
@pytest.mark.needs("tcsh", "zsh")
def test_other_shells_accept_their_completions(shared, shell, check):
    (shared.work / "completion").write_text(shared.ok("gridmill", "completion", shell))
    place = {"cwd": shared.work, "env": {"HOME": shared.work, "PATH": "/usr/bin:/bin"}}
    result = subprocess.run([shell, "-c", check], capture_output=True, check=True, **place)
    assert result.stderr == b""
    assert b"hold_jid" in result.stdout


def test_every_listing_can_be_had_as_json(shared):
    job = shared.qsub()
    (shared.work / "nodes").write_text("n1 np=2\n")
    listings = ["status", "top", "usage", "sites", "glue", "metrics", "import --nodes nodes"]
    for listing in [*listings, f"wait {job}", f"why {job}"]:
        assert json.loads(shared.ok("gridmill", *listing.split(), "--json"))


@pytest.mark.parametrize("command", ["--help", "status"])
def test_the_quick_commands_load_no_large_library(shared, command):
    prefix = [shared.commands / "python", "-X", "importtime"]
    imports = shared.run("gridmill", command, prefix=prefix).stderr
    assert "gridmill.cli.main" in imports
    assert not re.search(r"\b(rich|prometheus_client|shtab|numpy|zmq|asyncio)\b", imports)


def test_a_classic_command_loads_only_the_relay(shared):
    def loaded(*arguments):
        command = [shared.commands / "python", "-IS", "-X", "importtime", *arguments]
        env = {"GRIDMILL_HOME": shared.home.path}
        lines = subprocess.run(command, env=env, capture_output=True, text=True, check=True).stderr
        return {line.split()[-1] for line in lines.splitlines()}

    more = loaded(shared.commands / "qstat") - loaded("-c", "pass")
    assert {name.removeprefix("gridmill.") for name in more} - {"_socket"} == {
        *("gridmill", "cli", "cli.relay", "link", "link.dial", "link.locate")
    }
