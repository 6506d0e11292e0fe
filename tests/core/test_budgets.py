"""What each host of a job is told to enforce."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from gridmill.model.budget import Bound, Budget
from gridmill.model.ids import JobKey
from gridmill.model.job import Job, Owner, Run, Share, Spec
from gridmill.model.limits import MIB
from gridmill.model.outcome import Cause
from gridmill.model.site import new_site
from gridmill.node.containment.judge import Judge
from gridmill.node.processes import Sample
from gridmill.server.core.budgets import budget_of


def budget(asked, share, *, defaults="", site=None):
    def pairs(text):
        return tuple(sorted(tuple(each.split("=", 1)) for each in text.split()))

    spec, owner = Spec("job", "batch", pairs(asked)), Owner(1, "ana", 1, "lab")
    job = Job(JobKey(1), owner, spec, b"", 0, 0, pairs(f"{asked} {defaults}"), run=Run(0, (share,)))
    return budget_of(site or new_site("head"), job, share)


@pytest.mark.parametrize(
    ("asked", "name", "megabytes"),
    [
        ("procs=8 mem=800mb", "mem", 200),
        ("procs=8 mem=800mb pmem=150mb", "pmem", 300),
        ("procs=8 mem=800mb vmem=400mb", "vmem", 100),
        ("procs=8 pvmem=10mb h_rss=20mb", "pvmem", 20),
        ("select=4:ncpus=2:mem=70mb", "mem", 70),
    ],
)
def test_a_host_allows_its_share_of_the_memory(asked, name, megabytes):
    assert budget(asked, Share("n1", (0, 1), 70 * MIB)).memory == Bound(name, megabytes * MIB)


def test_cput_is_for_the_job_h_cpu_for_each_slot_and_defaults_of_them_are_limits():
    share = Share("n1", (0, 1))
    found = budget("procs=8", share, defaults="cput=00:01:40 mem=1gb")
    assert (found.cpu, found.memory) == (Bound("cput", 100), None)
    assert budget("procs=8 h_cpu=00:00:10", share).cpu == Bound("h_cpu", 20)


def with_maxima(**maxima):
    site = new_site("head")
    return replace(site, settings=replace(site.settings, resources_max=maxima))


def test_asking_for_a_size_of_zero_does_not_lift_a_maximum():
    site = with_maxima(cput="00:00:09", file="1mb", mem="9mb", h_core="1mb")
    found = budget("file=0b mem=0b h_core=0b", Share("n1", (0,)), site=site)
    assert (found.cpu, found.memory) == (Bound("cput", 9), Bound("mem", 9 * MIB))
    assert found.rlimits == (("CORE", 0, 0), ("FSIZE", MIB, MIB))


def test_another_name_for_memory_does_not_lift_a_maximum_but_what_is_reserved_is_allowed():
    site = with_maxima(mem="100mb")
    assert budget("h_rss=9gb", Share("n1", (0,)), site=site).memory == Bound("mem", 100 * MIB)
    uneven = budget("select=1:mem=91mb+9:mem=1mb", Share("n1", (0,), 91 * MIB), site=site)
    assert uneven.memory == Bound("mem", 91 * MIB)
    large = budget("mem=90mb", Share("n1", (0,), 90 * MIB), site=with_maxima(pvmem="9mb"))
    assert large.memory == Bound("pvmem", 9 * MIB)


def test_stored_parameters_that_would_now_be_refused_are_passed_over():
    site, stored = (
        new_site("head"),
        "EXEMPT_PROGRAMS=a:b,EXEMPT_MEMORY=lots,H_MAXPROC=x,S_MAXPROC=9",
    )
    site = replace(site, settings=replace(site.settings, configuration={"execd_params": stored}))
    assert site.exemptions("n1") == new_site("head").exemptions("n1")
    assert budget("", Share("n1", (0,)), site=site).site_rlimits == (("NPROC", 9, 9),)


@given(st.lists(st.tuples(st.floats(0, 20), st.integers(0, 2000), st.integers(0, 10**6))))
def test_a_run_is_ended_exactly_when_what_counts_has_passed_a_limit(looks):
    judge = Judge(Budget(1, memory=Bound("mem", 1000), cpu=Bound("cput", 10)))
    expected = None
    for age, (cpu_seconds, size, exempt) in enumerate(looks, 1):
        judge.weigh(age, Sample(cpu_seconds, size), Sample(exempt, exempt))
        passed = Cause.MEMORY if size > 1000 else Cause.CPU_TIME if cpu_seconds > 10 else None
        expected = expected or passed
        assert (judge.breach and judge.breach.cause) == expected
        assert 0 < judge.pause_seconds(age, 0.001, is_capped=False) <= 10
    judge.conclude(Sample(99, 9999), 0, 0)
    assert (judge.breach and judge.breach.cause) == expected
