"""`gridmill web` in Chromium, on a server with a thousand nodes and 100,000 jobs."""

import statistics
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from lab import Lab, Row, from_outside
from nodes import LASTING, simulated

from harness.hosts import Host
from harness.waiting import eventually
from harness.web import Browser, Web

_NODES, _JOBS, _KINDS = 1000, 100_000, 20
_LOADS = 3
_SETTLING_SECONDS, _WATCHED_SECONDS = 5, 12
_MOST_LOAD_SECONDS, _MOST_SHARE = 1, 0.02
_VIEWS = {
    "the overview": ("", ".tile", _NODES),
    "all jobs": ("jobs", "tbody tr", 50),
    "a search by name": ("jobs?text=sample-7", "tbody tr", 50),
    "the timeline": ("timeline", ".lane i", 60),
    "a waiting job": ("job?id=500", ".points", 1),
}
"""Each with its address, and how many of which elements show that it is usable."""
_WHEN_DRAWN = """
const [selector, count, done] = arguments;
const look = () => document.querySelectorAll(selector).length >= count
    ? setTimeout(() => done(performance.now() / 1000)) : requestAnimationFrame(look);
requestAnimationFrame(look);
"""


def measure(lab: Lab) -> Iterator[Row]:
    head = lab.server("head")
    with simulated(_NODES, head.address, head.client.token()) as tally:
        eventually(lambda: tally.greeted >= _NODES, 120)
        head.client.submit(LASTING, array=range(2 * _NODES), resources={"walltime": 3600})
        eventually(lambda: tally.started == 2 * _NODES, 60)  # Each node's first job ends.
        for kind in range(_KINDS):
            options = {"name": f"sample-{kind}", "resources": {"walltime": 600 + kind}}
            head.client.submit_many([LASTING] * (_JOBS // _KINDS), **options)
        yield from _measure_views(head)


def _measure_views(head: Host) -> Iterator[Row]:
    server = head.pid_of("server")
    idle = _share_of_a_cpu(server)
    with closing(Web(from_outside(head))) as web, closing(Browser()) as browser:
        for title, (view, *sign) in _VIEWS.items():
            seconds = statistics.median(_load(browser, web, view, sign) for _ in range(_LOADS))
            yield Row(
                f"Page: {title}, from its link until it is drawn",
                f"{1000 * seconds:.0f} ms",
                target=f"at most {_MOST_LOAD_SECONDS} s",
                is_met=seconds <= _MOST_LOAD_SECONDS,
            )
            share = _share_of_a_cpu(server) - idle
            yield Row(
                f"Page: {title}, left open",
                f"{share:.2%} more of the server's time",
                f"{idle:.2%} with no page",
                target=f"under {_MOST_SHARE:.0%}",
                is_met=share < _MOST_SHARE,
            )
        assert not browser.complaints()


def _load(browser: Browser, web: Web, view: str, sign: list[object]) -> float:
    browser.driver.get("about:blank")
    browser.open(web, view)
    return browser.driver.execute_async_script(_WHEN_DRAWN, *sign)


def _share_of_a_cpu(pid: int) -> float:
    """One thread runs the server's loop. What a page takes of that, jobs cannot have."""

    def cpu_seconds() -> float:
        return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9

    time.sleep(_SETTLING_SECONDS)
    before = cpu_seconds()
    time.sleep(_WATCHED_SECONDS)
    return (cpu_seconds() - before) / _WATCHED_SECONDS
