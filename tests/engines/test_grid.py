"""JDL jobs in a queue that runs on Slurm."""

from gridmill.model.attempt import Program, Submitter, Verdict
from harness.attempts import Sender
from harness.waiting import eventually


def test_failures_and_cancellations_on_slurm_are_told_apart(site, ana):
    sender, on_slurm = Sender(site.home), {"by": Submitter(ana.user.uid, ana.user.name)}
    fails = Program("/bin/false")
    expected = {
        Verdict.SHALLOW: sender.attempt(prologue=fails, queue="far", **on_slurm),
        Verdict.DEEP: sender.attempt("echo ran", epilogue=fails, queue="far", **on_slurm),
        Verdict.CANCELLED: sender.attempt(site.gate().wait_command, queue="far", **on_slurm),
    }
    assert sender.submit(*expected.values()) == {}
    sender.wait_until_running(expected[Verdict.CANCELLED])
    sender.call(lambda far: far.cancel([expected[Verdict.CANCELLED].key]))
    assert [sender.ending(each).verdict for each in expected.values()] == list(expected)
    assert sender.outputs(expected[Verdict.DEEP]) == {"out": "ran\n"}
    eventually(lambda: not ana.bundles())
