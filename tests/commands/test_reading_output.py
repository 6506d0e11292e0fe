"""`Client.output` and `gridmill logs`."""

import os
from pathlib import Path

from harness.cluster import task


def test_output_is_read_from_an_offset_or_from_the_end(shared):
    job = shared.qsub("printf 0123456789; printf oops >&2")
    shared.wait_until_finished(job)
    first = shared.client.output(job, most_bytes=4)
    assert (first.data, first.end, first.size, first.trouble) == (b"0123", 4, 10, "")
    assert shared.client.output(job, offset=first.end).data == b"456789"
    assert shared.client.output(job, offset=-3).data == b"789"
    assert shared.client.output(job, "stderr", offset=-99).data == b"oops"


def test_what_other_jobs_left_in_the_file_is_not_the_jobs_output(shared):
    (shared.work / "log").write_text("earlier\n")
    job = shared.qsub("#$ -cwd -o log -j y -terse\necho mine")
    shared.wait_until_finished(job)
    assert shared.client.output(job).data == shared.client.output(job, offset=-99).data == b"mine\n"


def test_output_that_cannot_be_read_says_why(shared):
    held, array, done = shared.qsub("true", "-h"), shared.qsub("true", "-t", "1"), shared.qsub()
    assert shared.client.output(held).trouble == "it has not started"
    assert "tasks has its own" in shared.client.output(array).trouble
    shared.wait_until_finished(array)
    assert not shared.client.output(task(array, 1)).trouble
    path = Path(os.fsdecode(shared.wait_until_finished(done).outputs[0]))
    path.unlink()
    assert "No such file" in shared.client.output(done).trouble
    os.mkfifo(path)
    assert "not a plain file" in shared.client.output(done).trouble


def test_an_operator_is_shown_only_files_that_belong_to_the_jobs_owner(site, users):
    job = site.qsub("echo hers", user=users.ana)
    path = Path(os.fsdecode(site.wait_until_finished(job).outputs[0]))
    assert site.client.output(job).data == b"hers\n"
    (site.root / "roots").write_text("not hers")
    path.unlink()
    path.symlink_to(site.root / "roots")
    found = site.client.output(job)
    assert (found.data, found.trouble) == (b"", f"{path}: it does not belong to {users.ana.name}")
