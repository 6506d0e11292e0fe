"""A broker's attempts and their files, in either database."""

from harness.attempts import Sender


def test_attempts_and_sandboxes_move_with_a_backup_into_postgresql(cluster, new_cluster, url):
    sender = Sender(cluster.home)
    ended = sender.attempt("echo before")
    sender.submit(ended)
    sender.ending(ended)
    cluster.qmgr("set queue batch started = false")
    large = sender.file("large", "x" * 300_000)
    waiting = sender.attempt("cat large", inputs=[large])
    sender.submit(waiting)
    cluster.ok("gridmill", "backup", cluster.root / "saved")

    moved = new_cluster()
    moved.ok("gridmill", "restore", cluster.root / "saved", "--database", url)
    moved.up().qmgr("set queue batch started = true")
    sender = Sender(moved.home)
    many = [sender.attempt(f"echo {number}") for number in range(13)]
    assert sender.submit(ended, *many) == {}
    sender.reports(lambda latest: sum(bool(each.ending) for each in latest.values()) == 15)
    outputs = [sender.outputs(each)["out"] for each in (ended, waiting, many[-1])]
    assert outputs == ["before\n", "x" * 300_000, "12\n"]
    sender.call(lambda site: site.release([each.key for each in (ended, waiting, *many)]))
    assert sender.reports() == {}
