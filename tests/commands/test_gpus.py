"""GPUs: found through a stand-in for NVIDIA's library, or declared."""

import subprocess

import pytest

from harness.waiting import eventually

_NVML = """
#include <stdio.h>
enum { GPU_IS_LOST = 15 };
int nvmlInitWithFlags(int flags) { return 0; }
int nvmlShutdown(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 4; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned number, long *device) {
    *device = number + 1;
    return number == 1 ? GPU_IS_LOST : 0;
}
int nvmlDeviceGetUUID(long device, char *uuid, unsigned size) {
    snprintf(uuid, size, "GPU-%ld0000000-5e6f", device - 1);
    return 0;
}
"""
_SHOW = 'echo "[${CUDA_VISIBLE_DEVICES-unset}]"'


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    """The environment of a machine with four GPUs, of which number 1 has failed."""
    folder = tmp_path_factory.mktemp("driver")
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", folder / "libnvidia-ml.so.1"]
    subprocess.run(command, input=_NVML, text=True, check=True)
    return {"LD_LIBRARY_PATH": str(folder)}


@pytest.mark.needs("cc")
def test_a_node_finds_its_working_gpus_and_gives_each_to_one_job(new_cluster, driver):
    cluster = new_cluster().up(8, env=driver)
    assert "gpus = 3" in cluster.ok("pbsnodes")
    gates = [cluster.gate() for _ in range(2)]
    two = cluster.qsub(
        f"{_SHOW}; echo $CUDA_DEVICE_ORDER; cat $PBS_GPUFILE; {gates[0].wait_command}",
        "-lnodes=1:gpus=2",
    )
    one = cluster.qsub(f"{_SHOW}; {gates[1].wait_command}", "-lselect=1:ngpus=1")
    last = cluster.qsub(f"#$ -cwd -l gpu=1\n{_SHOW}", "-terse")
    cluster.wait_until_running(one)
    assert "GPU" in cluster.ok("gridmill", "why", last)

    gates[1].open()
    assert cluster.output(last) == cluster.output(one) == "[3]\n"
    gates[0].open()
    assert cluster.output(two) == f"[0,2]\nPCI_BUS_ID\n{cluster.name}-gpu0\n{cluster.name}-gpu2\n"


def test_a_gpu_mode_has_no_effect_unless_a_node_has_it_as_a_property(new_cluster):
    cluster = new_cluster().rehearse("lens np=4 gpus=2 vision\nprism np=4 gpus=2 shared\n")
    asked = "nodes=1:gpus=1:exclusive_process:reseterr:vision+1:gpus=1:shared"
    result = cluster.run("qsub", "-l", asked, stdin="cat $PBS_GPUFILE")
    assert result.stderr.splitlines() == [
        f"qsub: the GPU mode {mode} has no effect" for mode in ("exclusive_process", "reseterr")
    ]
    job = result.stdout.strip()
    assert cluster.output(job) == "lens-gpu0\nprism-gpu0\n"
    assert cluster.attributes(job)["Resource_List.nodes"] == "1:gpus=1:vision+1:gpus=1:shared"
    assert "property default" in cluster.refused("qsub", "-l", "nodes=1:default", stdin="true")


def test_a_nodes_short_name_is_not_taken_for_a_gpu_mode(new_cluster):
    cluster = new_cluster().rehearse("lens np=4 gpus=2\nshared.example.org np=4 gpus=2\n")
    job = cluster.qsub("cat $PBS_GPUFILE", "-l", "nodes=1:gpus=1:shared")
    assert cluster.output(job) == "shared.example.org-gpu0\n"


def test_a_job_that_asks_for_no_gpu_sees_none_whatever_it_brings(shared):
    brought = {"CUDA_VISIBLE_DEVICES": "0", "PBS_GPUFILE": "/old"}
    job = shared.qsub(f"{_SHOW}; echo ${{PBS_GPUFILE-unset}}", "-V", env=brought)
    assert shared.output(job) == "[]\nunset\n"


@pytest.mark.needs("cc")
def test_a_node_offers_only_the_gpus_that_it_was_given(new_cluster, driver):
    cluster = new_cluster().up(8, env=driver | {"CUDA_VISIBLE_DEVICES": "GPU-3000, 2"})
    assert cluster.output(cluster.qsub(_SHOW, "-lgpus=2")) == "[2,3]\n"
    assert "at most 2" in cluster.refused("qsub", "-lgpus=3", stdin="true")


@pytest.mark.needs("cc")
def test_a_gpu_in_use_is_not_given_again_when_the_node_finds_others(new_cluster, driver):
    cluster = new_cluster().up(8, env=driver | {"CUDA_VISIBLE_DEVICES": "2"})
    gate = cluster.gate()
    first = cluster.qsub(f"{_SHOW}; {gate.wait_command}", "-lgpus=1")
    cluster.wait_until_running(first)

    cluster.ok("gridmill", "down")
    cluster.ok("gridmill", "up", env=driver)

    assert cluster.output(cluster.qsub(_SHOW, "-lgpus=2")) == "[0,3]\n"
    gate.open()
    assert cluster.output(first) == "[2]\n"


@pytest.mark.needs("cc")
def test_a_managers_count_outlasts_what_the_node_finds(new_cluster, driver):
    cluster = new_cluster().up(8, env={"CUDA_VISIBLE_DEVICES": ""})
    cluster.qmgr(f"set node {cluster.name} gpus = 1")
    cluster.ok("gridmill", "down")
    cluster.ok("gridmill", "up", env=driver)
    eventually(lambda: "state = free" in cluster.ok("pbsnodes"))
    assert "gpus = 1" in cluster.ok("pbsnodes")
