"""Properties of a JDL job's script and slots."""

import subprocess

from hypothesis import assume, given, settings
from hypothesis import strategies as st

from gridmill.model.attempt import Cores, Program, Work
from gridmill.model.resources import request_of
from gridmill.model.work import resources_for
from gridmill.server.brokers.script import script_for

_AWKWARD = "a '\"\n;&|<>()*#~!-"


@given(st.integers(1, 64), st.integers(0, 16), st.booleans())
def test_job_gets_exactly_its_cpus_in_the_shape_that_it_asks_for(total, size, is_host_count):
    assume(not is_host_count or size <= total)
    cores = Cores(total, hosts=size) if is_host_count else Cores(total, per_host=size)
    request = request_of(resources_for(cores))
    sizes = [chunk.slots for chunk in request.chunks for _ in range(chunk.nodes)]
    assert request.slots == total
    if size and is_host_count:
        assert len(sizes) == size
        assert max(sizes) - min(sizes) <= 1
    elif size:
        assert set(sizes[:-1]) <= {size}


@settings(max_examples=40)
@given(st.text(_AWKWARD + "$`\\", max_size=8), st.text(_AWKWARD, max_size=8))
def test_names_and_values_stay_text(tmp_path_factory, name, value):
    folder, name, value = tmp_path_factory.mktemp("job"), "f" + name, "v" + value
    program = folder / "work" / name
    program.parent.mkdir()
    program.write_text('#!/bin/sh\nprintf "%s|" "$V" "$GLITE_WMS_JOBID" "$@" >>log')
    program.chmod(0o700)
    work = Work(
        Program(name), stdout=name + "o", environment=(f"V={value}",), prologue=Program(name, name)
    )
    environment = {"GRIDMILL_SANDBOX": str(folder)}
    subprocess.run(["/bin/sh"], input=script_for(work, name), env=environment, check=True)
    assert (folder / "work/log").read_text() == f"{value}|{name}|{name}|{value}|{name}|"
    assert {each.name for each in program.parent.iterdir()} == {name, name + "o", "log"}
