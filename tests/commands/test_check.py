import json

import pytest

TORQUE = "#!/bin/sh\n#PBS -N old\n#PBS -l nodes=1:ppn=2,walltime=1:00:00\n#PBS -t 1-3\ntrue\n"
PBSPRO = "#PBS -q batch\n#PBS -l select=1:ncpus=2\ntrue\n"
SGE = "#$ -pe smp 2\n#$ -l h_rt=60\n#$ -P lab\ntrue\n"


def write(cluster, scripts):
    names = [f"{position}.sh" for position in range(len(scripts))]
    for name, text in zip(names, scripts, strict=True):
        (cluster.work / name).write_bytes(text.encode())
    return names


def check(cluster, *scripts, **options):
    result = cluster.run("gridmill", "check", "--json", *write(cluster, scripts), **options)
    files = json.loads(result.stdout)["files"]
    assert result.returncode == any(each["can_run"] is False for each in files)
    return files


def lines(remarks):
    return [each["line"] for each in remarks]


@pytest.fixture(params=["with a server", "with none"])
def anywhere(request, shared):
    return {} if request.param == "with a server" else {"GRIDMILL_HOME": str(shared.work / "no")}


def test_check_says_each_scripts_dialect_and_wishes_and_submits_nothing(shared):
    before = shared.qsub()

    assert shared.ok("gridmill", "check", *write(shared, [TORQUE, PBSPRO, SGE])).splitlines() == [
        "0.sh (Torque): can run",
        "  asks for: nodes=1:ppn=2, walltime=01:00:00, an array of 3",
        "1.sh (PBS Pro): can run",
        "  asks for: queue batch, select=1:ncpus=2",
        "2.sh (Grid Engine): can run",
        "  asks for: parallel environment smp, slots=2, walltime=00:01:00, account lab",
        "",
        "Can run: 3.",
    ]
    assert int(shared.qsub().partition(".")[0]) == int(before.partition(".")[0]) + 1


@pytest.mark.parametrize(
    "directive",
    [
        "#PBS -l nodes=1:ppn=64",
        "#PBS -q nowhere",
        "#PBS -l licences=1",
        "#PBS -W depend=afterok:999999",
        "#PBS -W group_list=nonesuch",
        "#PBS -D /root",
        "#PBS -l select=9:ncpus=4",
        "#$ -pe orte 2",
        "#$ -pe smp 64",
        "#$ -q all.q",
    ],
)
def test_check_gives_the_reason_that_qsub_would(shared, directive):
    (result,) = check(shared, f"{directive}\ntrue\n")

    assert result["can_run"] is False
    assert result["asks"]
    assert result["problems"][0]["text"] in shared.refused("qsub", "0.sh")


def test_check_finds_that_the_start_folder_is_missing(shared):
    missing, present = check(shared, "#PBS -d gone\n", "#PBS -d .\n")

    assert (missing["can_run"], present["can_run"]) == (False, True)


def test_check_points_out_a_folder_or_shell_that_the_job_would_miss(shared):
    results = check(shared, "#$ -wd /gone\n", "#$ -S /gone\n", "#PBS -S /gone\n")

    assert all(each["can_run"] and "/gone here" in each["remarks"][0]["text"] for each in results)


def test_check_has_nothing_to_say_of_options_that_make_qsub_wait(shared):
    results = check(shared, "#$ -sync y -now y\n", "#PBS -W block=true\n")

    assert [(each["can_run"], each["remarks"]) for each in results] == [(True, [])] * 2


def test_check_names_options_that_count_only_on_the_command_line(shared):
    results = check(shared, "#$ -C x\n#$ -help\n", "#PBS -C x\n#PBS --help\n")

    assert [lines(each["remarks"]) for each in results] == [[1, 2]] * 2


def test_check_lists_grid_engines_bad_lines_in_order(shared, anywhere):
    (result,) = check(shared, "#$ -l h_rt=1:00 \\\n#$ -j maybe\n#$ -pe smp\n", env=anywhere)

    assert lines(result["problems"]) == [1, 2, 3]


def test_check_reads_what_the_submit_filter_makes_of_a_script(shared):
    program = shared.program("filter", "sed s/nowhere/batch/")
    shared.qmgr(f"set server submit_filter = {program}")

    assert check(shared, "#PBS -q nowhere\ntrue\n")[0]["can_run"]


def test_check_lists_every_bad_line_and_not_just_the_first(shared, anywhere):
    text = "#PBS -l walltime=soon,\\\nmem=1gb\n#PBS -l mem=2gb\n#PBS -Z\n"
    (result,) = check(shared, text, env=anywhere)

    assert lines(result["problems"]) == [1, 4]
    assert result["asks"]["resources"] == {"mem": "2gb"}


def test_check_names_the_lines_that_are_ignored_or_have_no_effect(shared, anywhere):
    pbs = "#PBS -N a\n#PBS -c enabled\n#$ -cwd\n#SBATCH -n 1\n#pbs -q a\ntrue\n#PBS -q late\n"
    sge = "#$ -cwd\n#$ -ckpt x\n  #$ -N indented\n#PBS -j oe\n#$ -ckpt x\n"
    results = check(shared, pbs, sge, env=anywhere)

    assert [lines(each["remarks"]) for each in results] == [[2, 3, 4, 5, 7], [2, 3, 4, 5]]


def test_check_says_that_grid_engine_would_not_use_the_shell_of_the_first_line(shared):
    ignored, named = check(shared, "#!/bin/sh\n#$ -cwd\n", "#!/bin/sh\n#$ -S /bin/sh\n")

    assert (lines(ignored["remarks"]), named["remarks"]) == ([1], [])


def test_check_says_that_an_interactive_job_runs_no_script(shared):
    assert "not run" in check(shared, "#PBS -I\ntrue\n")[0]["remarks"][0]["text"]


def test_check_points_out_an_empty_file(shared):
    assert check(shared, "")[0]["remarks"] == [{"line": None, "text": "the script is empty"}]


def test_check_without_a_server_says_so_and_leaves_open_what_only_a_site_knows(shared):
    away = {"GRIDMILL_HOME": str(shared.work / "no")}
    scripts = [TORQUE, "#PBS -l licences=1\n", "#$ -q all.q\n#$ -pe orte 64\n#$ -hold_jid a\n"]
    results = check(shared, *scripts, env=away)

    assert [each["can_run"] for each in results] == [None] * 3
    assert results[2]["asks"]["queue"] == "all.q"
    assert "The site was not asked" in shared.ok("gridmill", "check", "0.sh", env=away)


def test_check_goes_on_after_a_file_that_is_no_script(shared, anywhere):
    names = ["missing", ".", *write(shared, ["\0\1", TORQUE])]
    result = shared.run("gridmill", "check", "--json", *names, env=anywhere)

    refused = [each["can_run"] is False for each in json.loads(result.stdout)["files"]]
    assert (result.returncode, refused) == (1, [True, True, True, False])


@pytest.mark.parametrize("script", [TORQUE, PBSPRO, SGE], ids=["torque", "pbspro", "sge"])
def test_check_reads_a_script_from_windows_as_the_clean_one(shared, script):
    clean, saved = check(shared, script, "\ufeff" + script.replace("\n", "\r\n"))

    assert saved["asks"] | {"name": ""} == clean["asks"] | {"name": ""}
    assert (saved["dialect"], saved["can_run"]) == (clean["dialect"], True)


def test_check_keeps_the_order_of_more_files_than_one_request_takes(shared):
    results = check(shared, *(f"#PBS -N n{number}\n" for number in range(1100)))

    assert [each["asks"]["name"] for each in results] == [f"n{number}" for number in range(1100)]


def test_check_shows_a_resource_whose_bytes_are_no_text(shared, anywhere):
    (shared.work / "odd.sh").write_bytes(b"#$ -l hostname=n\xff\ntrue\n")
    result = shared.run("gridmill", "check", "odd.sh", env=anywhere)
    assert "host=n\\udcff" in result.stdout
