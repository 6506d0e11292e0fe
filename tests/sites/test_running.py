"""How a JDL job runs at a site."""

import pytest

from gridmill.model import limits
from gridmill.model.attempt import Cores, InputFile, Program, Verdict
from harness.attempts import Sender


@pytest.fixture
def sender(shared):
    return Sender(shared.home)


def test_job_finds_its_inputs_and_its_outputs_come_back(sender):
    large = "0123456789" * 300_000
    inputs = [sender.file("in put", "text\n"), sender.file("large", large), sender.file("nil", "")]
    ending, outputs = sender.run(
        "cat; echo oops >&2; mkdir d; cp large d/a.dat; cp nil d/b.dat; ls >d/other; exit 7",
        inputs=inputs,
        stdin="in put",
        stderr="err",
        outputs=("out", "err", "d/*.dat", "o*"),
    )
    assert (ending.verdict, ending.exit_code, ending.reason) == (Verdict.DONE, 7, "")
    assert outputs == {"out": "text\n", "err": "oops\n", "a.dat": large, "b.dat": ""}
    assert dict(ending.outputs) == {name: len(text) for name, text in outputs.items()}


def test_arguments_and_environment_go_through_the_shell(sender):
    environment = ("A=two words", "B=$A; more", "C='$A'", 'D=say "it\'s" \\', "PATH=/x:$PATH")
    _, outputs = sender.run(
        'printf "%s\\n" "$@" "$B" "$C" "$D" "${PATH%%:*}" "${GLITE_WMS_JOBID%/*}"',
        "'a b' \"$A\" | tr t T",
        environment=environment,
    )
    expected = ["a b", "Two words", "Two words; more", "$A", 'say "iT\'s" \\', "/x"]
    assert outputs["out"].splitlines() == [*expected, "hTTps://broker:9000"]


def test_streams_that_share_a_file_do_not_overwrite_each_other(sender):
    _, outputs = sender.run("echo one; echo two >&2; echo three", stderr="./out")
    assert outputs == {"out": "one\ntwo\nthree\n"}


def test_prologue_and_epilogue_run_around_the_program_with_one_argument(sender):
    _, outputs = sender.run(
        "echo program >>log",
        inputs=[sender.file("note", '#!/bin/sh\necho "$# $1" >>log; echo noise')],
        prologue=Program("note", "a $b"),
        epilogue=Program("note"),
        outputs=("log", "out"),
    )
    assert outputs == {"log": "1 a $b\nprogram\n0 \n", "out": ""}


@pytest.mark.parametrize(
    ("work", "verdict", "reason"),
    [
        ({"prologue": Program("/bin/false")}, "shallow", "its prologue exited with status 1"),
        ({"program": Program("/no/such")}, "shallow", "/no/such is missing or not executable"),
        ({"stdin": "absent"}, "shallow", "cannot open its StdInput"),
        ({"environment": ("A=$(",)}, "shallow", "cannot set A"),
        ({"epilogue": Program("/bin/false")}, "deep", "its epilogue exited with status 1"),
        ({"arguments": "; kill -9 $$"}, "deep", "it was killed by signal 9"),
    ],
)
def test_failure_is_shallow_only_if_the_program_never_started(sender, work, verdict, reason):
    ending, outputs = sender.run("echo ran", **work)
    assert (ending.verdict, ending.exit_code, ending.reason) == (verdict, None, reason)
    assert ("ran" in outputs.get("out", "")) == (verdict == "deep")


def test_outputs_cannot_come_from_outside_the_folder(sender):
    ending, outputs = sender.run(
        "echo ok >real; ln -s real near; ln -s /etc/passwd far; ln -s /etc d; mkfifo pipe",
        outputs=("near", "far", "d/pass*d", "pipe", "absent", "no*match"),
    )
    assert outputs == {"near": "ok\n"}
    assert ending.reason == (
        "left out of its output: far: it leads out of the job's folder; "
        "d/passwd: it leads out of the job's folder; pipe: it is not a plain file; "
        "absent: No such file or directory"
    )


def test_output_over_the_limit_is_left_out_and_the_rest_comes_back(sender):
    ending, outputs = sender.run(
        f"truncate -s {limits.SANDBOX_BYTES + 1} huge; echo done", outputs=("huge", "out")
    )
    assert outputs == {"out": "done\n"}
    assert "huge: over the limit of 104,857,600 bytes" in ending.reason


def test_folder_is_private_and_removed(sender):
    _, outputs = sender.run("stat -c %a . job.sh; pwd")
    *modes, folder = outputs["out"].split()
    assert modes == ["700", "700"]
    assert sender.run(f"test -e {folder}")[0].exit_code == 1


def test_multi_core_job_gets_its_slots(sender):
    _, outputs = sender.run('wc -l <"$PBS_NODEFILE"', cores=Cores(total=3))
    assert outputs == {"out": "3\n"}
    assert "cannot locate feasible nodes" in sender.refusal(cores=Cores(total=2, hosts=2))


@pytest.mark.parametrize(
    ("work", "reason"),
    [
        ({"outputs": ("../x",)}, "not within the job's folder"),
        ({"outputs": ("/etc/passwd",)}, "not within the job's folder"),
        ({"inputs": [InputFile("../x", b"", 0)]}, "not a plain file name"),
        ({"inputs": [InputFile("job.sh", b"", 0)]}, "two files are called 'job.sh'"),
        ({"inputs": [InputFile("x", b"", limits.SANDBOX_BYTES)]}, "bytes in an InputSandbox"),
        ({"environment": ("no value",)}, "is not NAME=value"),
        ({"arguments": "\0"}, "NUL"),
        ({"queue": "batsh"}, "did you mean batch?"),
    ],
)
def test_bad_attempt_is_refused_with_the_reason(sender, work, reason):
    assert reason in sender.refusal(**work)


@pytest.mark.needs("mpirun")
def test_mpich_job_has_a_process_for_each_slot(sender):
    as_root = ("OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1")
    _, outputs = sender.run("echo rank", cores=Cores(3), uses_mpirun=True, environment=as_root)
    assert outputs == {"out": "rank\n" * 3}


def test_inputs_past_a_brokers_room_are_refused_without_being_sent(sender):
    size = limits.SANDBOX_BYTES - 1000
    files = [
        InputFile("a", sender.file("a", str(n)).digest, size)
        for n in range(limits.INPUT_BYTES_PER_BROKER // size + 1)
    ]
    *_, last = attempts = [sender.attempt(inputs=[file]) for file in files]
    small = sender.attempt("echo fits")
    refusals = sender.submit(*attempts, small)
    assert "keeps at most 21,474,836,480 bytes" in refusals[last.key].reason
    assert [sender.reads[file.digest] for file in files[-2:]] == [1, 0]
    assert sender.ending(small).verdict is Verdict.DONE
