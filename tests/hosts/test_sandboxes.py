"""JDL jobs on hosts other than the server's."""

from gridmill.model.attempt import Cores, Submitter, Verdict
from harness.attempts import Sender
from harness.waiting import eventually


def test_sandboxes_reach_a_node_that_shares_nothing_and_wait_out_a_cut(lab, head, users):
    node, sender = lab.host("n1"), Sender(head.home)
    node.ok("gridmill", "up", *lab.joining(node), env={"TMPDIR": str(lab.local)})
    ana, large, gate = Submitter(users.ana.uid, users.ana.name), "x" * 2_000_000, head.gate()
    attempt = sender.attempt(
        f"touch {head.work}/up; {gate.wait_command}; hostname; id -un; pwd",
        by=ana,
        inputs=[sender.file("large", large)],
        outputs=("out", "large"),
    )
    sender.submit(attempt)
    eventually((head.work / "up").exists)
    with lab.network.cut_off(node.machine):
        gate.open()
        eventually(lambda: list(node.home.undelivered.glob("*/stageout-0")))
    assert sender.ending(attempt).verdict is Verdict.DONE
    outputs = sender.outputs(attempt)
    host, user, folder = outputs.pop("out").split()
    assert (host, user, outputs) == ("n1", ana.name, {"large": large})
    assert folder.startswith(str(lab.local))

    # A job of several hosts runs where all of them can see it.
    lab.member("n2")
    _, outputs = sender.run("pwd; uniq $PBS_NODEFILE", by=ana, cores=Cores(2, hosts=2))
    folder, *hosts = outputs["out"].split()
    assert folder.startswith(f"{users.ana.home}/.gridmill-")
    assert sorted(hosts) == ["n1", "n2"]
    eventually(lambda: not list(users.ana.home.glob(".gridmill-*")))
