"""Two installations on machines of their own, one of which is the other's site."""

from harness.jdl import outputs, shell, submit, until_state
from harness.waiting import eventually


def test_job_at_a_site_that_is_cut_off_comes_back_once(lab, users):
    hub, far = lab.server("hub"), lab.server("far", slots=1)
    far.qmgr("set server login_shell = false")
    hub.qmgr("set queue batch enabled = false")
    token = far.client.invite_broker("hub")
    hub.ok("gridmill", "sites", "pair", "far", far.address, "--token-file", "-", stdin=token)
    far.client.map_user("hub", "root", users.ben.name)
    gate = far.gate()
    job = submit(hub, shell(f"{gate.wait_command}; echo $(id -un) $(uname -n)"))
    until_state(hub, job, "Running")
    with lab.network.cut_off(far.machine):
        gate.open()
        far.wait_until_finished("1")
    assert outputs(hub, job)["out"] == f"{users.ben.name} far\n"
    assert eventually(lambda: "far: reachable" in hub.ok("gridmill", "sites"))
