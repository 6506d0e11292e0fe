"""A job gets what it asked for, is stopped when it takes more, and is told why."""

import os
import re
import signal
import sys
from pathlib import Path

import pytest

from gridmill import Cause, State
from gridmill.model.limits import MIB
from gridmill.node.processes import inspect
from harness.contained import hold, with_one_method
from harness.waiting import eventually, wait_until_gone

FOREVER = "sleep 600"
BURN = "while :; do :; done"
CORES = "sed -n 's/^Cpus_allowed:\t//p' /proc/self/status"


def peak(node, job):
    return node.client.job(job).peak_memory_bytes / MIB


def python(program):
    return f"{sys.executable} -IS <<'END'\n{program}\nEND"


def test_status_says_how_limits_are_kept(node):
    assert f"limits by {node.method}\n" in node.ok("gridmill", "status")


def test_a_job_over_its_memory_is_killed_and_told_the_limit_and_its_peak(node):
    job = node.qsub(f"{hold(300, FOREVER)}; {FOREVER}", "-l", "mem=100mb")
    record = node.wait_until_finished(job)
    assert (record.cause, record.exit_status) == (Cause.MEMORY, -10)
    told = int(re.match(r"mem exceeded limit 100mb \(peak (\d+)mb", record.comment)[1])
    assert 100 <= told <= peak(node, job) + 1 < 310
    assert node.output(job, 1).endswith(f"=>> PBS: job killed: {record.comment}\n")
    assert " killed_for=mem_exceeded_limit_100mb_(peak_" in node.accounted_end(job)
    assert 200 <= int(re.search(r"-l mem=(\d+)mb", node.ok("gridmill", "why", job))[1]) < 400


def test_neither_address_space_nor_page_cache_nor_a_shared_page_counts_twice(node):
    gate = node.gate()
    program = f"""
import mmap, os
space = mmap.mmap(-1, 2 << 30, flags=mmap.MAP_PRIVATE | 0x4000)
shared = b"x" * (30 << 20)
with open(os.open("/var/tmp", os.O_TMPFILE | os.O_RDWR), "w+b") as file:
    for _ in range(4):
        file.write(shared)
    file.flush()
    mapped = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
mapped[::4096]
os.fork(), os.fork()
os.system('touch forked; {gate.wait_command}')
"""
    options = ("-l", "mem=80mb,vmem=80mb", "-d", node.work)
    job = node.qsub(python(program), *options)
    eventually(lambda: (node.work / "forked").exists() or node.state(job) is State.FINISHED)
    wait_for_a_look(node, job)
    gate.open()
    assert node.wait_until_finished(job).exit_status == 0
    assert 30 <= peak(node, job) < 60


def wait_for_a_look(node, job):
    before = node.client.job(job).cpu_seconds
    eventually(lambda: node.client.job(job).cpu_seconds > before or node.client.job(job).cause)


def test_memory_is_that_of_all_processes_together_and_is_shown_live(node):
    gate = node.gate()
    each = hold(40, gate.wait_command)
    fits, too_big = (node.qsub(f"{each} & {each}; wait", "-l", f"mem={n}mb") for n in (120, 60))
    assert node.wait_until_finished(too_big).cause is Cause.MEMORY
    eventually(lambda: peak(node, fits) >= 80)
    assert 80 * 1024 <= int(node.attributes(fits)["resources_used.mem"][:-2]) < 90 * 1024
    gate.open()
    assert node.wait_until_finished(fits).exit_status == 0


def test_usage_at_the_end_has_a_brief_peak_and_nothing_of_earlier_jobs(node):
    brief = node.qsub("dd if=/dev/zero of=/dev/null bs=90M count=1; times")
    minutes_and_seconds = re.findall(r"(\d+)m([\d.]+)s", node.output(brief))
    own_count = sum(60 * int(minutes) + float(rest) for minutes, rest in minutes_and_seconds)
    assert node.client.job(brief).cpu_seconds == pytest.approx(own_count, abs=0.1, rel=0.2)
    assert 85 <= peak(node, brief) < 100
    assert node.wait_until_finished(node.qsub("true")).peak_memory_bytes < 10 * MIB


@with_one_method
def test_a_queues_default_only_reserves_and_its_maximum_kills(node):
    node.qmgr("set queue batch resources_default.mem = 20mb, resources_max.mem = 100mb")
    gate = node.gate()
    over_default, over_maximum = (node.qsub(hold(n, gate.wait_command)) for n in (60, 150))
    assert "limit 100mb" in node.wait_until_finished(over_maximum).comment
    assert "allows no more than 100mb" in node.ok("gridmill", "why", over_maximum)
    eventually(lambda: peak(node, over_default) >= 60)
    gate.open()
    assert node.wait_until_finished(over_default).exit_status == 0


def test_cpu_time_counts_processes_that_have_ended(node):
    job = node.qsub("while :; do sh -c 'for i in $(seq 2000); do :; done'; done", "-l", "cput=1")
    record = node.wait_until_finished(job)
    assert (record.cause, record.exit_status) == (Cause.CPU_TIME, -12)
    assert re.fullmatch(r"cput \d exceeded limit 1", record.comment)
    assert "-l cput=00:00:02" in node.ok("gridmill", "why", job)


def test_cpu_time_counts_children_that_no_one_waits_for(node):
    program = """
import os, signal, time
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
while os.fork():
    try: os.wait()
    except ChildProcessError: pass
while time.process_time() < 0.6: pass
"""
    job = node.qsub(python(program), "-l", "cput=1")
    assert node.wait_until_finished(job).cause is Cause.CPU_TIME


def test_memory_counts_after_a_programs_first_thread_has_ended(node):
    program = """
import _thread, ctypes, time
def grow():
    while ") Z" not in open("/proc/self/stat").read(): pass
    held = b"x" * (80 << 20)
    time.sleep(600)
_thread.start_new_thread(grow, ())
ctypes.CDLL(None).pthread_exit(0)
"""
    node.exempt(node.copy_of("cat", "unused"))  # So that the kernel's cap does not do it.
    job = node.qsub(python(program), "-l", "mem=50mb")
    assert node.wait_until_finished(job).cause is Cause.MEMORY


@with_one_method
def test_limits_on_each_process_and_file_are_named(node):
    large = node.qsub("dd if=/dev/zero of=large bs=1M count=2", "-l", "file=1mb", "-d", node.work)
    busy = node.qsub(f"ulimit -c 0; {BURN}", "-l", "pcput=1")
    assert node.output(large, 1).endswith("job killed: file size exceeded limit 1mb\n")
    assert (node.work / "large").stat().st_size == MIB
    assert node.output(busy, 1).endswith("job killed: pcput of one process exceeded limit 1\n")


def grid_engine(node, script, *options):
    return node.qsub(script, "-terse", "-S", "/bin/sh", "-cwd", *options)


@with_one_method
def test_h_vmem_is_for_each_slot_and_mem_free_is_no_limit(node):
    gate = node.gate()
    script = hold(70, gate.wait_command)
    on_one = grid_engine(node, script, "-l", "h_vmem=50M")
    on_two = grid_engine(node, script, "-l", "h_vmem=50M", "-pe", "smp", "2")
    only_placed = grid_engine(node, script, "-l", "mem_free=10M")
    assert "h_vmem exceeded limit 50mb" in node.output(on_one, 1)
    assert re.search(r"failed +37 .*killed_for +h_vmem", node.ok("qacct", "-j", on_one), re.DOTALL)
    assert "-l h_vmem=100M" in node.ok("gridmill", "why", on_one)
    eventually(lambda: min(peak(node, on_two), peak(node, only_placed)) >= 70)
    gate.open()
    assert [node.wait_until_finished(job).exit_status for job in (on_two, only_placed)] == [0, 0]


def test_a_soft_limit_warns_and_the_hard_one_then_kills(node):
    trap = "ulimit -c 0; trap 'echo warned' XCPU; "
    busy = grid_engine(node, trap + BURN, "-l", "s_cpu=1,h_cpu=2")
    large = grid_engine(node, trap + hold(60, FOREVER) + "; true", "-l", "s_rss=30M")
    unprepared = grid_engine(node, "ulimit -c 0; " + hold(60, FOREVER), "-l", "s_vmem=30M")
    assert (node.output(busy), node.client.job(busy).cause) == ("warned\n", Cause.CPU_TIME)
    assert (node.output(large), node.client.job(large).exit_status) == ("warned\n", 0)
    assert "s_vmem exceeded limit 30mb" in node.output(unprepared, 1)


@with_one_method
def test_rlimits_come_from_the_job_and_from_execd_params(node):
    node.qmgr("set server configuration.execd_params = 'S_DESCRIPTORS=100,H_DESCRIPTORS=200'")
    script = "ulimit -Ss; ulimit -Hs; ulimit -Hc; ulimit -Sn; ulimit -Hn; ulimit -v"
    job = grid_engine(node, script, "-l", "s_stack=4M,h_stack=16M,h_core=0,h_vmem=1G")
    assert node.output(job).split() == ["4096", "16384", "0", "100", "200", "unlimited"]


def test_a_limit_too_small_to_start_in_fails_only_its_job(node):
    job = node.qsub(FOREVER, "-l", "mem=1kb")
    assert node.wait_until_finished(job).cause is Cause.MEMORY
    assert node.client.status().nodes[0].note == ""


def test_limits_hold_while_daemons_or_the_shepherd_are_dead(node):
    gate = node.gate()
    script = f"{gate.wait_command}; {hold(150, FOREVER)}; {FOREVER}"
    jobs = [node.qsub(script, "-l", "mem=50mb") for _ in range(2)]
    leaders = list(map(node.wait_until_running, jobs))
    shepherd = inspect(leaders[0]).parent
    os.kill(shepherd, signal.SIGKILL)
    wait_until_gone(shepherd)
    wait_for_a_look(node, jobs[0])
    with node.crashed("server", "agent", "launcher"):
        gate.open()
        wait_until_gone(*leaders)
    assert [node.wait_until_finished(job).cause for job in jobs] == [Cause.MEMORY] * 2


def test_the_next_start_removes_the_cgroups_that_a_crash_has_left(node):
    leader = inspect(node.wait_until_running(node.qsub(f"exec {FOREVER}", "-r", "n")))
    shepherd = inspect(leader.parent)
    names = Path(f"/proc/{leader.pid}/cgroup").read_text()
    left = [folder for folder in node.cgroups() if folder.name in names]
    assert bool(left) == (node.method != "polling")
    with node.crashed("server", "agent", "launcher"):
        for pid in (shepherd.parent, shepherd.pid, leader.pid):
            os.kill(pid, signal.SIGKILL)
            wait_until_gone(pid)
    assert not any(folder.exists() for folder in left)


def test_when_a_node_runs_short_the_job_over_its_reservation_goes_first(node):
    node.qmgr("set queue batch resources_default.mem = 10mb")
    gate, more = node.gate(), node.gate()
    within = node.qsub(
        f"{hold(120, gate.wait_command)} & {more.wait_command}; {hold(150, gate.wait_command)}",
        *("-l", "mem=400mb"),
    )
    over = node.qsub(hold(60, FOREVER))
    eventually(lambda: peak(node, within) >= 120 and peak(node, over) >= 60)
    with node.with_only_free(140 * MIB):
        more.open()
        eventually(lambda: peak(node, within) >= 270)
    if node.method != "polling":
        assert node.wait_until_finished(over).cause is Cause.SHORTAGE
        assert "ran out of memory (peak 6" in node.output(over, 1)
        assert "-l mem=" in node.ok("gridmill", "why", over)
    gate.open()
    assert node.wait_until_finished(within).exit_status == 0


needs_two_cores = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")


def mask(text):
    return int(text.replace(",", ""), 16)


@needs_two_cores
def test_jobs_get_cores_of_their_own_even_from_nodes_that_share_a_machine(new_node):
    node = new_node.rehearse("a np=1\nb np=1\n")
    gate = node.gate()
    escape = "" if node.method == "polling" else "taskset -p ffffffff $$ >/dev/null; "
    script = f"{escape}{CORES} > cores-$PBS_JOBID; {gate.wait_command}"
    jobs = [node.qsub(script, "-d", node.work, *more) for more in ([], ["-l", "mem=100mb"])]
    masks = [mask(node.read_when_written(f"cores-{job}")) for job in jobs]
    assert [each.bit_count() for each in masks] == [1, 1]
    assert masks[0] != masks[1]


@needs_two_cores
@pytest.mark.parametrize(("given", "slots"), [(1, 1), (2, 3)])
def test_jobs_keep_to_the_nodes_cores_and_share_them_if_it_offers_more(new_cluster, given, slots):
    cores, cluster = sorted(os.sched_getaffinity(0))[-given:], new_cluster()
    cluster.up(slots, prefix=["taskset", "-c", ",".join(map(str, cores))])
    assert mask(cluster.output(cluster.qsub(CORES))) == sum(1 << core for core in cores)
