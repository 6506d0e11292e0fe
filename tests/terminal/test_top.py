"""`gridmill top`."""

import io
import json
import termios

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from rich.console import Console

from gridmill.cli.views.topview import Snapshot, TopView
from harness.terminal import Terminal
from harness.waiting import eventually


def test_a_pipe_gets_one_view_with_no_colour_and_users_text_as_it_is(shared):
    shared.qsub("true", "-h", "-N", "a[red]:smile:")
    text = shared.ok("gridmill", "top", env={"FORCE_COLOR": "1", "TERM": "xterm"})
    assert "\x1b" not in text
    assert "0 of 4" in text
    assert "a[red]:smile:" in text
    assert "0 of 4" in shared.ok("gridmill", "top", env={"PYTHONIOENCODING": "ascii"})
    assert "did you mean batch?" in shared.refused("gridmill", "top", "-q", "bach")


def test_a_terminal_is_kept_up_to_date_through_a_restart_and_left_as_it_was(cluster):
    with Terminal(cluster, "gridmill", "top", "--interval", "0.1", env={"TERM": "xterm"}) as screen:
        screen.expect("q quit")
        gate = cluster.gate()
        cluster.qsub(gate.wait_command, "-N", "newcomer")
        screen.expect("newcomer.*\x1b\\[32mrunning")
        with cluster.crashed("server"):
            eventually(lambda: screen.type("m") or screen.shows("not running"))
        eventually(lambda: screen.type("m") or screen.shows("q quit"))
        screen.type("q")
        screen.expect("\x1b\\[\\?1049l")
        assert screen.process.wait(60) == 0
        assert termios.tcgetattr(screen.slave)[3] & termios.ECHO


def test_top_and_metrics_show_only_what_the_caller_may_see(site, users):
    site.qmgr("set server query_other_jobs = false")
    for user in (users.ana, users.ben):
        site.wait_until_finished(site.qsub(user=user))
        site.qsub("true", "-h", user=user)
    found = json.loads(site.ok("gridmill", "top", "--json", user=users.ben))
    assert [job["owner"] for job in found["jobs"]] == [users.ben.name]
    for command in (["top"], ["metrics", "--shares"]):
        assert users.ana.name in site.ok("gridmill", *command)
        assert users.ana.name not in site.ok("gridmill", *command, user=users.ben)


def test_the_view_fits_any_screen_and_no_name_can_drive_it(shared):
    shared.qsub("true", "-h")
    overview, (job,) = shared.client.overview(), shared.client.search(state="held").jobs

    @settings(max_examples=25)
    @given(st.sampled_from([1, 3, 40, 3000]), st.integers(1, 20), st.integers(16, 50), st.text())
    def check(nodes, queues, height, text):
        text += "\x1b[2J\n"
        node = replace(overview.nodes[0], note=text)
        large = replace(overview, nodes=[node] * nodes, queues=overview.queues * queues)
        console = Console(file=io.StringIO(), width=80, height=height, force_terminal=False)
        console.print(TopView(Snapshot(large, [replace(job, name=text)] * 60, 99), "q quit"))
        shown = console.file.getvalue()
        assert "\x1b" not in shown
        assert shown.count("\n") <= height
        assert shown.endswith("q quit\n")

    check()
