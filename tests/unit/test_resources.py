import pytest
from hypothesis import given
from hypothesis import strategies as st

from gridmill import Fault, RefusedError
from gridmill.dialects.torque.values import parse_resources
from gridmill.model.chunks import Chunk
from gridmill.model.resources import merged, request_of
from gridmill.model.units import format_duration, format_size, parse_duration, parse_size

MB, GB = 2**20, 2**30


def request(text):
    return request_of(merged(parse_resources(text)))


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("45", 45),
        ("10:00", 600),
        ("2::5", 7205),
        ("120:00:00", 432_000),
        ("2.5:00:00", 9000),
        ("0:10:0", 600),
        ("1:02:00:00", 93_600),
        ("00:00:01.500", 2),
    ],
)
def test_walltime_is_read_as_torque_reads_it(text, seconds):
    assert request(f"walltime={text}").walltime_seconds == seconds


@pytest.mark.parametrize("text", ["-1", "soon", "", ":", "1:2:3:4:5", "1e3", "\u0663", "9" * 30])
def test_bad_walltime_is_refused_with_the_accepted_forms(text):
    with pytest.raises(RefusedError, match="HH:MM:SS"):
        request(f"walltime={text}")


@pytest.mark.parametrize(
    ("text", "size", "shown"),
    [
        ("2G", 2 * GB, "2gb"),
        ("477MB", 477 * MB, "477mb"),
        ("1.5gb", 1536 * MB, "1536mb"),
        ("1000K", 1000 * 1024, "1000kb"),
        ("2048mb", 2 * GB, "2048mb"),
        ("4GiB", 4 * GB, "4gb"),
        ("1mw", 8 * MB, "8mb"),
        ("1000000000", 10**9, "1000000000b"),
    ],
)
def test_memory_is_read_as_people_mean_it(text, size, shown):
    assert parse_resources(f"MEM={text}") == (("mem", shown),)
    assert request(f"mem={text}").chunks[0].memory_bytes == size


@pytest.mark.parametrize(("text", "hint"), [("4", "4gb"), ("4096", "4096mb")])
def test_a_few_bytes_of_memory_are_refused_with_the_likely_unit(text, hint):
    with pytest.raises(RefusedError, match=f"did you mean {hint}"):
        request(f"mem={text}")


def test_nodes_are_read_part_by_part():
    assert request("nodes=2:ppn=4:fast+n07:ppn=2:gpus=1:mem=1gb").chunks == (
        Chunk(2, 4, labels=frozenset({"fast"})),
        Chunk(1, 2, gpus=1, memory_bytes=GB, labels=frozenset({"n07"})),
    )


def test_mem_is_for_the_whole_job_and_pmem_for_each_slot():
    by_job = request("nodes=1:ppn=3+1:ppn=1,mem=4gb")
    assert [chunk.memory_bytes for chunk in by_job.chunks] == [3 * GB, GB]
    assert request("ncpus=4,pmem=1gb,mem=1gb").chunks[0].memory_bytes == 4 * GB
    assert request("procs=4,vmem=2gb").loose_slot_memory_bytes == 512 * MB


@pytest.mark.parametrize(
    ("text", "fault", "words"),
    [
        ("waltime=5", Fault.UNKNOWN_RESOURCE, "did you mean walltime"),
        ("nodes=1,ppn=2", Fault.UNKNOWN_RESOURCE, "nodes=1:ppn=N"),
        ("nodes=1,ncpus=2", Fault.CONFLICTING_RESOURCES, "not for both"),
        ("nodes=0", Fault.BAD_VALUE, "1 or more"),
        ("nodes=1:ppn=many", Fault.BAD_VALUE, "'many'"),
        ("nodes=1:cores=2", Fault.BAD_VALUE, "'cores=2'"),
        ("walltime=0", Fault.BAD_VALUE, "0 seconds"),
    ],
)
def test_mistakes_are_named(text, fault, words):
    with pytest.raises(RefusedError, match=words) as caught:
        request(text)
    assert caught.value.fault is fault


@given(st.integers(0, 2**31 - 1), st.integers(0, 2**62))
def test_what_is_printed_reads_back(seconds, size):
    assert parse_duration(format_duration(seconds)) == seconds
    assert parse_size(format_size(size)) == size


@given(
    st.sampled_from(["nodes", "mem", "walltime", "procs", "feature", "cput"]),
    st.text("0123456789:+.=-gmbk ppn\u00b2\u0663", max_size=12),
)
def test_any_value_is_refused_or_kept_in_a_stable_spelling(name, value):
    try:
        resources = parse_resources(f"{name}={value}")
    except RefusedError:
        return
    assert parse_resources("{}={}".format(*resources[0])) == resources
    assert request_of(resources).slots >= 1
