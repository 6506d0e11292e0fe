"""Scripts, the resource lists in them, and Grid Engine's files of options."""

import asyncio

import pytest

from gridmill.dialects.registry import CHECKER
from gridmill.link import api
from gridmill.model.text import to_bytes
from harness import samples, trials
from harness.embedded import ENVIRONMENT, FOLDER
from harness.fuzzing import MARKS, NUMBERS, damaged

PBS_NAMES = "nodes select place procs ncpus mem pvmem walltime cput gpus feature host matlab gres"
SGE_NAMES = "h_rt s_rt h_vmem mf h_cpu s_core s_rss gpu slots h q excl num_proc fast matlab"
WORDS = "ppn gpus ncpus mem ngpus mpiprocs ompthreads host n01 fast pack scatter excl true gb k"


def resource_list(random, names):
    """Values are made of the grammar's own words and signs, in no order that it expects."""

    def piece():
        return random.choice(random.choice(("1248", "1248", WORDS.split(), NUMBERS, MARKS)))

    def value():
        more = (random.choice(":=+:=.") + piece() for _ in range(random.choice((0, 0, 1, 2, 4))))
        return piece() + "".join(more)

    return ",".join(
        f"{name}={value()}" for name in random.sample(names.split(), random.randint(1, 2))
    )


def submit(server, **given):
    with server.trial():
        answer = server.run("qsub", **given)
        assert bool(answer.status) != server.has_changed or "verification" in answer.stdout, answer
        if server.has_changed:
            trials.list_jobs(server)


def test_any_script_is_submitted_or_refused(fuzz, server):
    fuzz(lambda random: damaged(random, samples.SCRIPTS), lambda it: submit(server, stdin=it), 80)


@pytest.mark.parametrize(("prefix", "names"), [("#PBS", PBS_NAMES), ("#$", SGE_NAMES)], ids="PS")
def test_any_resource_list_is_submitted_or_refused(fuzz, server, prefix, names):
    fuzz(
        lambda random: f"{prefix} -l {resource_list(random, names)}\ntrue\n",
        lambda script: submit(server, stdin=script),
        150,
    )


def test_any_file_of_default_options_is_used_or_refused(fuzz, server):
    files = [f"# Mine.\n{options}\n" for options in samples.SGE_OPTIONS]
    fuzz(
        lambda random: damaged(random, files),
        lambda text: submit(server, dialect="sge", stdin="true", defaults=text),
        50,
    )


def test_any_script_can_be_checked_with_a_site_and_without(fuzz, server):
    def check(script):
        request = api.Check([("job.sh", to_bytes(script))], ENVIRONMENT, FOLDER, b"")
        with server.trial():
            assert len(server.call(request)) == len(asyncio.run(CHECKER(request, None))) == 1
            assert not server.has_changed

    fuzz(lambda random: damaged(random, samples.SCRIPTS), check, 150)
