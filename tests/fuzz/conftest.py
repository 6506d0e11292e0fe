from contextlib import closing, suppress
from random import Random

import pytest

from harness import trials
from harness.fuzzing import Hang, cpu_limit


def pytest_addoption(parser):
    parser.addoption("--fuzz-times", type=int, default=1, help="try this many times the cases")
    parser.addoption("--fuzz-seed", type=int, default=0, help="another seed gives other cases")


@pytest.fixture
def server():
    with closing(trials.small_site()) as embedded:
        yield embedded


@pytest.fixture
def fuzz(request):
    """`fuzz(make, check, cases)` calls `check(make(random))` on that many seeded cases.

    A case fails by raising anything but `refusals`, or by using more than `cpu_s` of CPU time.
    The failure shows the shortest case for each place in the code that raised.
    """
    seed, times = (request.config.getoption(name) for name in ("--fuzz-seed", "--fuzz-times"))

    def run(make, check, cases, *, refusals=(), cpu_s=5):
        faults = {}
        for number in range(cases * times):
            case = make(Random(f"{request.node.name} {seed} {number}"))
            try:
                _check_in_time(check, case, cpu_s)
            except refusals:
                pass
            except (Exception, Hang) as fault:
                fault.add_note(f"case {number} of seed {seed}: {_abridged(ascii(case))}")
                found = (len(ascii(case)), number, fault)
                faults[_origin(fault)] = min(found, faults.get(_origin(fault), found))
        if faults:
            raise BaseExceptionGroup("faults found", [fault for _, _, fault in faults.values()])

    return run


def _check_in_time(check, case, cpu_s):
    """The first try may pay for collecting what earlier tests have left."""
    with suppress(Hang), cpu_limit(cpu_s):
        return check(case)
    with cpu_limit(cpu_s):
        return check(case)


def _origin(fault):
    trace = fault.__traceback__
    while trace.tb_next and trace.tb_next.tb_frame.f_code.co_name != "expire":
        trace = trace.tb_next
    return type(fault), trace.tb_frame.f_code, trace.tb_lineno


def _abridged(text):
    return text if len(text) < 600 else f"{text[:400]} ... {text[-200:]} ({len(text)} characters)"
