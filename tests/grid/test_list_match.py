"""The commands, as users run them."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from grid.support import EXAMPLES, QUEUE, SITE, ce, hand_edited_site, memory_job

EDG, GLITE = "edg-job-list-match", "glite-wms-job-list-match"
HEADING = """\t\t     COMPUTING ELEMENT IDs LIST\x20
 The following CE(s) matching your job requirements have been found:

"""


def run(command, *arguments, jdl=None):
    program, *words = command.split()
    return subprocess.run(
        [Path(sys.executable).with_name(program), *words, *arguments],
        input=jdl,
        capture_output=True,
        text=True,
        check=False,
    )


@pytest.fixture
def edited(tmp_path):
    (path := tmp_path / "edited.ldif").write_text(hand_edited_site())
    return path


@pytest.mark.parametrize(
    ("megabytes", "sizes"), [(500, [500, 1000, 2000]), (1000, [1000, 2000]), (1500, [2000])]
)
def test_queues_by_memory_size_are_told_apart_in_a_hand_edited_file(edited, megabytes, sizes):
    done = run(EDG, "--ldif", edited, "-", jdl=memory_job(megabytes))
    rows = "".join(f" {QUEUE}{size}\n" for size in sizes)
    assert done.stdout == f"{'*' * 74}\n{HEADING}\t*CEId*\n{rows}{'*' * 74}\n"
    assert done.stderr.count(f"warning: {edited}:") == 4


def test_no_match_is_no_failure_and_is_explained_on_stderr():
    done = run(EDG, "--ldif", SITE, "-", jdl=memory_job(2001))
    assert done.returncode == 0
    assert done.stdout.splitlines()[:2] == [
        f"{'=' * 23} edg-job-list-match failure {'=' * 23}",
        "No Computing Element matching your job requirements has been found!",
    ]
    assert done.stderr == (
        "No CE matches. Of 3, each of these rules out:\n"
        f"  3  other.GlueHostMainMemoryRAMSize >= 2001: the largest is 2000, on {QUEUE}2000\n"
    )


def test_the_glite_command_has_its_layout_and_says_that_delegation_does_nothing():
    done = run(GLITE, "-a", "--rank", "--vo", "demo", "--ldif", SITE, EXAMPLES / "memory.jdl")
    assert done.stdout == (
        f"Connecting to the service {SITE}\n\n{'=' * 74}\n{HEADING}\t{'*CEId*':48}*Rank*\n"
        f" - {QUEUE}1000  -60\n - {QUEUE}2000  -600\n{'=' * 74}\n"
    )
    assert "have no effect" in done.stderr


def test_the_list_and_the_warnings_can_go_to_files(edited, tmp_path):
    result, log = tmp_path / "result", tmp_path / "log"
    options = ["--json", "-o", result, "--logfile", log, "--ldif", edited]
    done = run(GLITE, *options, "-", jdl=memory_job(1500))
    assert json.loads(result.read_text()) == [{"ce": f"{QUEUE}2000", "rank": -600}]
    assert (done.stderr, log.read_text().count("warning: ")) == ("", 4)


def test_gridmill_match_joins_its_sources_and_keeps_stdout_for_the_result(tmp_path):
    (more := tmp_path / "more.ldif").write_text(ce("a\x1b[2J", GlueHostMainMemoryRAMSize=4000))
    job = "Requirements = other.GlueHostMainMemoryRAMSize > 1000;\nRnak = 1; Excutable = 2"
    done = run("gridmill match", "-", "--ldif", SITE, "--ldif", more, jdl=job)
    assert done.stdout == f"RANK  CE\n   0  a\\x1b[2J\n-600  {QUEUE}2000\n"
    assert "line 2, column 11: 'Excutable' is unknown; did you mean Executable?" in done.stderr

    done = run("gridmill match", "-", "--ldif", SITE, "--json", "--vo", "other", jdl=job)
    assert (done.returncode, json.loads(done.stdout)) == (0, [])


@pytest.mark.parametrize("command", ["gridmill match", EDG])
def test_only_what_the_named_vos_may_use_is_loaded(tmp_path, command):
    (grid := tmp_path / "grid.ldif").write_text(
        "".join(ce(vo, GlueCEAccessControlBaseRule=f"VO:{vo}") for vo in "abc")
    )
    options = ["--json", "--ldif", grid, "--only-vo", "a", "--only-vo", "c"]
    done = run(command, "-", *options, jdl="Rank = 0")
    assert [each["ce"] for each in json.loads(done.stdout)] == ["a", "c"]


@pytest.mark.parametrize(
    ("fqan", "admitted"), [("/demo/Role=admin", ["admins", "everyone"]), ("/demo", ["everyone"])]
)
def test_an_fqan_opens_the_queues_of_its_role(tmp_path, fqan, admitted):
    (grid := tmp_path / "grid.ldif").write_text(
        ce("admins", GlueCEAccessControlBaseRule="VOMS:/demo/Role=admin")
        + ce("everyone", GlueCEAccessControlBaseRule="VO:demo")
    )
    done = run("gridmill match", "-", "--json", "--ldif", grid, "--fqan", fqan, jdl="Rank = 0")
    assert [each["ce"] for each in json.loads(done.stdout)] == admitted


@pytest.mark.parametrize(
    ("command", "jdl", "message"),
    [
        ("gridmill match - --site absent", "A = 1", "there is no installation in "),
        (f"{EDG} absent.jdl --ldif absent.ldif", None, f"{EDG}: absent.jdl: No such file"),
        (f"{GLITE} - --ldif absent.ldif", "A = 1", "absent.ldif: No such file"),
        ("gridmill match - --ldif absent.ldif", "A = ;", "standard input: line 1, column 5: "),
        (f"{GLITE} - --config glite.conf", "A = 1", "no service to choose or configure"),
    ],
)
def test_bad_input_gets_a_message_and_a_failing_status(command, jdl, message):
    done = run(command, jdl=jdl)
    assert (done.returncode > 0, done.stdout) == (True, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr


def test_the_other_commands_of_gridmill_do_not_load_numpy():
    code = "import sys, gridmill.cli.main; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_a_ce_that_is_left_out_for_want_of_a_rank_is_named(tmp_path):
    (grid := tmp_path / "grid.ldif").write_text(ce("a", GlueCEStateFreeCPUs=1) + ce("b"))
    done = run("gridmill match", "-", "--ldif", grid, jdl="Rank = other.GlueCEStateFreeCPUs")
    assert done.stderr == "warning: b meets the requirements, but is left out: it has no rank\n"
