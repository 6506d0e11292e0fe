"""gridmill's own launchers are exempt without being listed."""

import fcntl

from gridmill.model.limits import MIB
from harness.contained import with_one_method
from harness.waiting import eventually

LIMIT_BYTES = 100 * MIB


def test_a_hundred_qrsh_tasks_live_within_a_limit_that_their_launchers_exceed(new_node):
    node = new_node.up(slots=100)
    script = f"""
        for each in $(seq 100); do
            qrsh -inherit {node.name} 'echo >> ready; exec flock -s lock true' &
            launchers="$launchers $!"
        done
        for each in $launchers; do wait $each || exit; done
    """
    options = ("-terse", "-cwd", "-S", "/bin/sh", "-pe", "mpi", "100")
    ready = node.work / "ready"
    ready.touch()
    with (node.work / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        job = node.qsub(script, *options, "-l", "h_vmem=1M")

        def is_decided():
            found = node.client.job(job)
            has_all = ready.stat().st_size == 100
            return found.cause or (has_all and found.exempt_memory_bytes > LIMIT_BYTES)

        eventually(is_decided, seconds=90)
    record = node.wait_until_finished(job)
    assert record.exit_status == 0, node.output(job, 1)[:500]
    assert record.peak_memory_bytes < LIMIT_BYTES < record.exempt_memory_bytes


@with_one_method
def test_listing_them_is_accepted(node):
    assert node.exempt("qrsh", node.commands / "qrsh", node.home.commands / "pbsdsh") == ""
