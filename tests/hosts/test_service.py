"""The server as an account of its own beside a node that is root: by hand, and under systemd."""

from contextlib import ExitStack, closing

import pytest

from gridmill.link.munge import DEFAULT_SOCKET
from gridmill.link.systemd import NODE_UNIT as NODE
from gridmill.link.systemd import SERVER_UNIT as SERVER
from harness import postgres
from harness.needs import needs
from harness.systemd import SYSTEMD, UNITS, Booted, own_cgroup
from harness.waiting import eventually, is_alive
from manual.pages import steps_of

ADDRESS = "127.0.0.1:15001"


@pytest.fixture
def pair(users, new_cluster):
    """Without systemd: cyd's server for all users, and root's node, which is returned."""
    server = new_cluster(commands=users.commands, owner=users.cyd)
    node = new_cluster(commands=users.commands)
    with ExitStack() as stack:
        for cluster, arguments in (
            (server, ["server", "--all-users"]),
            (node, ["node", "--slots", "2", "--server-home", server.home.path]),
        ):
            daemon = stack.enter_context(cluster.popen("gridmill", *arguments))
            stack.callback(daemon.terminate)
        eventually(lambda: "free" in node.run("gridmill", "status").stdout)
        node.qmgr("set server login_shell = false")
        node.server = server
        yield node


@pytest.fixture
def new_machine(users, namespaces):
    needs("ip", "nsenter", "setpriv", "pivot_root", "/usr/sbin/munged", SYSTEMD)
    if not own_cgroup():
        pytest.skip("needs a cgroup v2 hierarchy")
    with ExitStack() as stack:

        def boot(name="head", beside=None):
            machine = Booted(name, users.commands, shared=[users.ana.home.parent])
            stack.callback(machine.close)
            machine.boot(beside).shell("systemd-sysusers gridmill.conf")
            return machine

        yield boot


@pytest.fixture
def service(new_machine):
    return serve(new_machine())


def serve(machine, server_options=""):
    options = f'SERVER_OPTIONS="{server_options}"\nNODE_OPTIONS="--slots 2"\n'
    machine.write("/etc/default/gridmill", options)
    machine.shell(f"systemctl enable --now {SERVER} {NODE}")
    machine.qmgr("set server login_shell = false")
    return machine


def facts_of(machine, pid):
    lines = machine.shell(f"cat /proc/{pid}/status").splitlines()
    return {name: value.split() for name, _, value in (line.partition(":") for line in lines)}


def test_a_server_that_is_not_root_has_jobs_run_as_their_owners(pair, users):
    for user in (users.ana, users.ben):
        assert pair.output(pair.qsub("id -un", user=user)) == f"{user.name}\n"
    assert "only managers" in pair.refused("qmgr", "-c", "create queue q", user=users.ana)


def test_the_filter_and_sendmail_run_as_the_user(pair, users):
    screen = pair.program("filter", 'cat; echo "echo filtered by $(id -un)"')
    sendmail = pair.program("sendmail", f"id -un > {pair.work}/mail")
    pair.qmgr(f"set server submit_filter = {screen}, sendmail_path = {sendmail}")
    job = pair.qsub("true\n", "-m", "e", user=users.ana)
    assert pair.output(job) == f"filtered by {users.ana.name}\n"
    assert pair.read_when_written("mail") == users.ana.name


def test_what_a_program_of_the_site_leaves_running_is_no_part_of_the_next_job(pair, users):
    gate = pair.gate()
    screen = pair.program("filter", f"cat; ({gate.wait_command}) & echo $! > {pair.work}/helper")
    pair.qmgr(f"set server submit_filter = {screen}")
    pair.wait_until_finished(pair.qsub("true\n", user=users.ana))
    assert is_alive(int(pair.read_when_written("helper")))
    gate.open()


def test_the_filter_waits_for_a_node_that_is_restarting(pair, users):
    pair.qmgr(f"set server submit_filter = {pair.program('filter', 'cat')}")
    assert "another installation, and goes on" in pair.ok("gridmill", "down")
    with pair.popen("qsub", pair.program("job", "true"), user=users.ana) as qsub:
        pair.ok("gridmill", "up")
        assert qsub.wait() == 0


def test_root_backs_up_and_restores_as_the_servers_account(pair, users):
    held, server = pair.qsub("true", "-h", user=users.ana), pair.server
    pair.ok("gridmill", "backup", "saved")
    saved = (pair.work / "saved").stat()
    assert (saved.st_uid, saved.st_mode & 0o777) == (0, 0o600)
    assert "is running" in pair.refused("gridmill", "restore", "saved")

    server.ok("gridmill", "down")
    server.home.database.unlink()
    assert "no backup" in pair.refused("gridmill", "restore", "/etc/passwd")
    pair.ok("gridmill", "restore", "saved", "--paused")
    assert {path.lstat().st_uid for path in server.home.path.rglob("*")} == {users.cyd.uid}
    with server.popen("gridmill", "server") as daemon, ExitStack() as stack:
        stack.callback(daemon.terminate)
        eventually(server.home.socket.exists)
        assert pair.attributes(held)["job_state"] == "H"
        assert "scheduling = False" in pair.qmgr("list server")


def test_systemd_finds_no_fault_in_the_units(new_machine):
    result = new_machine().run("/usr/bin/systemd-analyze", "verify", SERVER, NODE)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_the_server_is_confined_and_jobs_are_not(service, users):
    server = facts_of(service, service.unit(SERVER, "MainPID"))
    assert set(server["Uid"]) == {service.shell("id -u gridmill")}
    assert {int(server[f"Cap{kind}"][0], 16) for kind in ("Prm", "Eff", "Bnd", "Amb")} == {0}

    for user in (users.ana, users.ben):
        pid = service.wait_until_running(service.qsub("exec sleep 600", user=user))
        job = facts_of(service, pid)
        assert set(job["Uid"]) == {str(user.uid)}
        assert [int(job[name][0], 16) for name in ("NoNewPrivs", "Seccomp")] == [0, 0]
        # Signals 32 and 33 are the C library's own, which `make` leaves ignored.
        assert int(job["SigIgn"][0], 16) & ~(0b11 << 31) == 0
        assert service.shell(f"readlink /proc/{pid}/ns/mnt /proc/1/ns/mnt | uniq | wc -l") == "1"
        assert "0::/gridmill.slice/" in service.shell(f"cat /proc/{pid}/cgroup")
    in_unit = service.shell(f"cat /sys/fs/cgroup{service.unit(NODE, 'ControlGroup')}/cgroup.procs")
    assert in_unit == service.unit(NODE, "MainPID")


def test_the_broker_runs_within_the_servers_sandbox(service, users):
    jdl = users.ana.home / "id.jdl"
    jdl.write_text('Executable = "/usr/bin/id"; Arguments = "-un"')
    assert service.ok("gridmill", "run", jdl, user=users.ana) == f"{users.ana.name}\n"


def test_a_job_outlives_whatever_is_done_to_the_units(service, users):
    gate = service.gate()
    job = service.qsub(f"{gate.wait_command}; exit 3", user=users.ana)
    pid = service.wait_until_running(job)
    service.shell(f"systemctl restart {NODE}; systemctl restart {SERVER}")
    service.shell(f"systemctl kill --signal=KILL {NODE} {SERVER}")
    for unit in (SERVER, NODE):
        eventually(lambda unit=unit: service.unit(unit, "NRestarts") == "1")
    assert service.wait_until_finished(service.qsub("exit 4", user=users.ben)) == (4, 1)

    service.shell(f"systemctl stop {NODE} {SERVER}; kill -0 {pid}")
    gate.open()
    eventually(lambda: service.shell(f"[ -e /proc/{pid} ] || echo gone"))
    service.shell(f"systemctl start {SERVER} {NODE}")
    assert service.wait_until_finished(job) == (3, 1)


def test_a_job_that_a_shutdown_ends_is_run_again_after_the_boot(service, users):
    script = "[ -e first ] || { echo yes > first; exec sleep 600; }"
    job = service.qsub(script, "-d", ".", user=users.ana)
    service.read_when_written("first")
    service.wait_until_finished(service.qsub())  # Which leaves a shepherd idle.
    service.shut_down()
    service.boot()
    assert service.wait_until_finished(job) == (0, 2)


def test_up_down_and_run_go_through_systemd(service):
    job = service.qsub("exec sleep 600")
    service.wait_until_running(job)
    assert "already running" in service.refused("gridmill", "node")
    assert "/etc/default/gridmill" in service.refused("gridmill", "up", "--slots", "3")
    assert "running jobs go on" in service.ok("gridmill", "down")
    assert [service.unit(unit, "ActiveState") for unit in (SERVER, NODE)] == ["inactive"] * 2
    service.ok("gridmill", "down", "--kill")

    (service.work / "hello").write_text("echo hello\n")
    assert service.ok("gridmill", "run", "hello") == "hello\n"
    assert f"(pid {service.unit(SERVER, 'MainPID')}," in service.ok("gridmill", "status")
    assert service.wait_until_finished(job) == (271, 1)


def test_an_option_that_is_removed_is_undone_unless_it_says_who_the_host_is(new_machine):
    def restart(server, node):
        head.write("/etc/default/gridmill", f'SERVER_OPTIONS="{server}"\nNODE_OPTIONS="{node}"\n')
        head.shell(f"systemctl restart {SERVER} {NODE}")

    def wait_for(text):
        eventually(lambda: text in head.ok("gridmill", "status"))

    head = new_machine()
    restart("--name chief", "--name chief --slots 77")
    wait_for("node chief: free, 0 of 77 slots")
    restart("", "")
    wait_for(f"node chief: free, 0 of {head.shell('nproc')} slots")
    for unit in (SERVER, NODE):
        eventually(lambda unit=unit: "--name has been" in head.shell(f"journalctl -u {unit}"))


@pytest.mark.parametrize("join", [f"--join {ADDRESS}", ""], ids=["alone", "with-join"])
def test_units_go_back_to_the_usual_munged_once_the_option_is_removed(new_machine, users, join):
    def restart(join, munge):
        head.write("/etc/default/gridmill", f'SERVER_OPTIONS="--listen {ADDRESS} {munge}"')
        head.shell(f"systemctl restart {SERVER} {NODE}")
        node.write("/etc/default/gridmill", f'NODE_OPTIONS="{join} {munge}"')
        node.shell(f"systemctl restart {NODE}")
        return node.qsub("true", "-h", user=users.ana)

    head = new_machine()
    node = new_machine("n1", beside=head)
    for machine in (head, node):
        machine.shell(f"systemctl start munge && ln -s {DEFAULT_SOCKET} /run/other")
    assert restart(f"--join {ADDRESS}", "--munge /run/other") == "1.head"
    for machine in (head, node):
        machine.shell("rm /run/other")
    assert restart(join, "") == "2.head"


@pytest.mark.parametrize("proof", ["", "--token-file /root/token"], ids=["munge", "token"])
def test_a_node_joins_and_does_not_return_by_itself_once_revoked(new_machine, users, proof):
    head = new_machine()
    node = new_machine("n1", beside=head)
    for machine in () if proof else (head, node):
        machine.shell("systemctl start munge")
    serve(head, f"--listen {ADDRESS}")
    node.write("/root/token", head.ok("gridmill", "token"))
    node.write("/etc/default/gridmill", f'NODE_OPTIONS="--join {ADDRESS} {proof}"')
    node.shell(f"systemctl enable --now {NODE}; rm /root/token; systemctl restart {NODE}")
    node.ok("gridmill", "up")

    job = head.qsub('[ "$(hostname)" = n1 ]', "-l", "nodes=n1", user=users.ana)
    assert head.wait_until_finished(job) == (0, 1)
    head.ok("gridmill", "revoke", "n1")
    eventually(lambda: node.unit(NODE, "ActiveState") == "failed")


def test_the_confined_server_reaches_postgresql(new_machine):
    if not postgres.programs():
        pytest.skip("needs PostgreSQL")
    head = new_machine()
    with closing(postgres.Postgres(("127.0.0.1", postgres.PORT), head.network)) as database:
        serve(head, f"--database {database.new_database()}")
        assert head.wait_until_finished(head.qsub("exit 3")) == (3, 1)
        head.ok("gridmill", "backup", "/root/saved")


def test_an_installation_moves_to_the_service_with_its_jobs_running(new_machine, users):
    head = new_machine()
    head.ok("gridmill", "up", "--listen", ADDRESS)
    head.qmgr("set server login_shell = false")
    gate = head.gate()
    job = head.qsub(f"{gate.wait_command}; exit 3", user=users.ana)
    head.wait_until_running(job)
    assert "gridmill down" in head.refused("gridmill", "node", "--systemd")
    head.ok("gridmill", "down")
    assert "gridmill backup" in head.refused("gridmill", "node", "--systemd")

    section = (UNITS.parent / "docs/service.md").read_text().partition("## Moving")[2]
    steps = "\n".join(step.command for step in steps_of(section))
    head.write("/etc/default/gridmill", f'SERVER_OPTIONS="--listen {ADDRESS}"')
    head.shell(steps, env={"PATH": f"{head.commands}:/usr/bin"})
    gate.open()
    assert head.wait_until_finished(job) == (3, 1)
    assert ADDRESS in head.ok("gridmill", "status")
