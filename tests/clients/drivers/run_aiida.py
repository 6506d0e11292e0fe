"""A scheduler plugin writes scripts, submits, lists and kills them, over the local transport."""

import getpass

from aiida.common.datastructures import CodeRunMode
from aiida.plugins import SchedulerFactory
from aiida.schedulers.datastructures import JobState, JobTemplate, JobTemplateCodeInfo
from aiida.transports.plugins.local import LocalTransport
from common import FOREVER, HERE, VARIANT, eventually

IS_SGE = VARIANT == "core.sge"
scheduler = SchedulerFactory(VARIANT)()


def submit(name, command, *, held=False):
    resources = (
        {"parallel_env": "smp", "tot_num_mpiprocs": 2}
        if IS_SGE
        else {"num_machines": 1, "num_mpiprocs_per_machine": 2}
    )
    template = JobTemplate()
    template.update(
        shebang="#!/bin/bash",
        job_name=name,
        submit_as_hold=held,
        rerunnable=False,
        import_sys_environment=True,
        sched_output_path=f"{name}.out",
        sched_error_path=f"{name}.err",
        job_resource=scheduler.create_job_resource(**resources),
        max_wallclock_seconds=900,
        codes_info=[JobTemplateCodeInfo(cmdline_params=["sh", "-c", command])],
        codes_run_mode=CodeRunMode.SERIAL,
    )
    template.codes_info[0].use_double_quotes = [False, False]
    (HERE / name).write_text(scheduler.get_submit_script(template))
    return scheduler.submit_job(str(HERE), name)


def listed(job):
    """Return what AiiDA knows of a job that it takes for unfinished."""
    asked = {"user": getpass.getuser()} if IS_SGE else {"jobs": [job]}
    info = scheduler.get_jobs(**asked, as_dict=True).get(job)
    return info if info and info.job_state != JobState.DONE else None


with LocalTransport() as transport:
    scheduler.set_transport(transport)
    good, bad = submit("good", "echo 42"), submit("bad", "exit 3")
    eventually(lambda: not (listed(good) or listed(bad)))
    assert (HERE / "good.out").read_text() == "42\n"
    details = scheduler.get_detailed_job_info(bad)
    assert details["retval"] == 0, details
    assert "exit_status=3" in "=".join(details["stdout"].lower().split()), details

    long = submit("long", FOREVER)
    eventually(lambda: listed(long).job_state == JobState.RUNNING)
    info = listed(long)
    assert (info.title, info.job_owner) == ("long", getpass.getuser()), info
    assert info.queue_name.startswith("batch"), info
    # It looks for PBS Pro's stime, which Torque calls start_time.
    assert info.dispatch_time or VARIANT == "core.torque", info
    if not IS_SGE:
        assert info.requested_wallclock_time == 900, info
        assert {each.name for each in info.allocated_machines} == {"head"}, info
    held = submit("held", "true", held=True)
    assert listed(held).job_state == JobState.QUEUED_HELD
    assert scheduler.kill_job(held)
    assert scheduler.kill_job(long)
    eventually(lambda: not listed(long))
