import pytest

from gridmill import State

ORTE = "pe_name orte\nslots 3\nallocation_rule $fill_up\n"


def values(cluster, *arguments):
    lines = cluster.ok("qconf", *arguments).splitlines()
    return dict(line.split(maxsplit=1) for line in lines if " " in line)


def load(cluster, option, name, text, **options):
    (cluster.work / name).write_text(text)
    return cluster.run("qconf", option, name, **options)


def test_a_new_site_in_grid_engines_terms(shared):
    assert shared.ok("qconf", "-sql") == "batch\n"
    assert shared.ok("qconf", "-spl") == "mpi\nsmp\n"
    assert shared.ok("qconf", "-sel") == shared.ok("qconf", "-ss") == f"{shared.name}\n"
    assert shared.ok("qconf", "-sm").strip()
    assert shared.refused("qconf", "-so") == "no operator defined\n"
    assert "\nslots                 4\n" in shared.ok("qconf", "-sq", "b*")
    assert shared.ok("qconf", "-shgrp", "@allhosts").endswith(f"hostlist {shared.name}\n")
    assert shared.ok("qconf", "-sconf").startswith("#global:\nexecd_spool_dir              none\n")


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("-sp x", "x is not a parallel environment"),
        ("-sconf x", "configuration x not defined"),
        ("-mattr queue h_rt soon batch", "h_rt: 'soon' is not a time value"),
        ("-mattr queue h_rtt 1 batch", "did you mean h_rt?"),
        ("-mattr queue h_rt 1 batch@x", "cannot differ by host"),
        ("-mattr queue slots 1,[x batch", "is not [HOST=VALUE]"),
        ("-mattr pe allocation_rule 0 mpi", "$round_robin or a number"),
        ("-mattr pe slots 5 mpi nothing", "nothing is not a parallel environment"),
        ("-aattr queue user_lists x batch", "no access list 'x'"),
        ("-aattr thing slots 1 batch", "is not one of queue,"),
        ("-Ap absent", "No such file"),
        ("-sql extra", "does not take 'extra'"),
        ("-sql -mconf", "must stand alone"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(shared, arguments, complaint):
    before = shared.qmgr("print server")
    assert complaint in shared.refused("qconf", *arguments.split(), status=1)
    assert shared.qmgr("print server") == before


def test_saving_a_view_unchanged_changes_nothing(shared):
    shared.qmgr(
        "set queue batch acl_hosts = *, resources_max.walltime = 90, max_slots = 1\n"
        f"set node {shared.name} properties = fast; set server resources_available.matlab = 2"
    )
    before = shared.qmgr("print server; print node @default")
    for kind, name in (("q", "batch"), ("p", "mpi"), ("e", shared.name), ("conf", "global")):
        result = load(shared, f"-M{kind}", name, shared.ok("qconf", f"-s{kind}", name))
        assert (result.returncode, result.stderr.count("\n")) == (0, 1), result
    assert load(shared, "-Mc", "c", shared.ok("qconf", "-sc")).stderr == ""
    assert shared.qmgr("print server; print node @default") == before


def test_each_dialect_shows_what_the_other_has_set_and_print_server_has_it_all(new_cluster):
    old, new = new_cluster().up(), new_cluster().up()
    assert 'added "orte" to parallel environment list' in load(old, "-Ap", "orte", ORTE).stderr
    for command in (
        "-au ana,@lab staff",
        "-dp mpi",
        "-aattr pe user_lists staff orte",
        "-mattr pe start_proc_args /bin/true smp",
        "-dattr queue pe_list smp batch",
        "-mattr queue h_vmem 2G batch",
        "-mattr exechost complex_values matlab=4 global",
        "-ao ben",
    ):
        old.ok("qconf", *command.split())
    load(old, "-Aconf", "n01", "execd_params A=1, B=2\n")
    old.qmgr("set queue batch resources_max.walltime = 2:00:00")
    assert values(old, "-sq", "batch")["h_rt"] == "02:00:00"
    printed = old.qmgr("print server")
    assert "set queue batch resources_max.pvmem = 2gb\n" in printed
    new.ok("qmgr", stdin=printed)
    views = ["-spl", "-sp", "orte,smp", "-sq", "batch", "-su", "staff", "-sconf", "n01", "-so"]
    with old.crashed("server"):
        pass
    assert new.ok("qconf", *views) == old.ok("qconf", *views)
    assert new.qmgr("print server") == printed


def test_the_configuration_acts_where_it_can_and_says_where_it_cannot(shared):
    text = "\ufeff#global:\r\nMAX_AJ_TASKS 2\r\n\r\nmax_unheard 0:1:0\r\nexecd_params X=1\r\n"
    said = load(shared, "-Mconf", "global", text).stderr
    assert said.count("no effect") == said.count("execd_params is kept, but has no effect") == 1
    assert "node_check_rate = 60" in shared.qmgr("print server")
    assert "is 2" in shared.refused("qsub", "-t", "1-3", stdin="true")
    assert "global:1: execd_params" in load(shared, "-Mconf", "global", "execd_params =1").stderr
    load(shared, "-Mconf", "global", "max_u_jobs 9")
    shown = values(shared, "-sconf")
    assert (shown["max_aj_tasks"], shown["execd_params"], shown["max_u_jobs"]) == ("0", "none", "9")


def test_slots_are_set_on_the_hosts_and_a_second_queue_cannot_shrink_them(cluster):
    cluster.ok("qconf", "-mattr", "queue", "slots", "3", f"batch@{cluster.name}")
    load(cluster, "-Aq", "q", "qname small\nhostlist @allhosts\nslots 1\n")
    assert values(cluster, "-se", cluster.name)["complex_values"] == "slots=3"
    gate = cluster.gate()
    first, second = (cluster.qsub(gate.wait_command, "-q", "small") for _ in range(2))
    cluster.wait_until_running(first)
    assert cluster.state(second) is State.QUEUED
    assert values(cluster, "-sq", "small")["slots"] == "1"
    cluster.ok("qconf", "-mattr", "queue", "slots", "3", "small")
    cluster.wait_until_running(second)


def test_what_is_referred_to_cannot_be_deleted(shared):
    shared.ok("qconf", "-au", "ana", "staff")
    shared.ok("qconf", "-rattr", "queue", "xuser_lists", "staff", "batch")
    shared.ok("qconf", "-rattr", "queue", "pe_list", "mpi", "batch")
    for arguments in (("-dul", "staff"), ("-dp", "mpi")):
        assert 'queue "batch"' in shared.refused("qconf", *arguments)


def test_the_editor_adds_and_changes_and_a_refused_text_is_kept(shared):
    def edit(script, *arguments):
        env = {"EDITOR": f"sed -i '{script}'", "TMPDIR": str(shared.work)}
        return shared.run("qconf", *arguments, env=env)

    assert edit("/^slots/s/9.*/5/", "-ap", "orte").returncode == 0
    assert values(shared, "-sp", "orte")["slots"] == "5"
    assert edit("$a login_shells zsh", "-mconf", "n01").returncode == 0
    assert values(shared, "-sconf", "n01") == {"login_shells": "zsh"}
    assert edit("", "-mconf").stderr == "configuration unchanged\n"
    assert not list(shared.work.iterdir())
    refusal = edit("s/5/many/", "-mp", "orte")
    assert (refusal.returncode, "edited:2: slots" in refusal.stderr) == (1, True)
    assert "many" in next(shared.work.glob("qconf-*/edited")).read_text()


def test_only_a_manager_changes_and_only_the_installer_names_a_shell(site, users):
    site.ok("qconf", "-am", users.ana.name)
    site.ok("qconf", "-ao", users.ben.name)
    change = ["-mattr", "pe", "slots", "4", "smp"]
    for user in (users.ben, users.cyd):
        assert site.ok("qconf", "-spl", user=user)
        assert "only a manager" in site.refused("qconf", *change, user=user)
    assert "manager" in site.refused("qmgr", "-c", "delete environment smp", user=users.ben)
    site.ok("qconf", *change, user=users.ana)
    shell = ["-mattr", "queue", "shell", "/tmp/mine", "batch"]
    assert "only the user who started" in site.refused("qconf", *shell, user=users.ana)


def test_an_environment_made_by_qconf_binds_grid_engines_jobs(shared):
    load(shared, "-Ap", "orte", ORTE.replace("3", "1"))
    assert "1 slots in all" in shared.refused("qsub", "-pe", "orte", "2", stdin="true")
    gate, options = shared.gate(), ("-terse", "-cwd", "-pe", "orte", "1")
    first, second = (shared.qsub(gate.wait_command, *options) for _ in range(2))
    shared.wait_until_running(first)
    assert "environment orte slots = 1" in shared.ok("gridmill", "why", second)
    gate.open()
    assert shared.wait_until_finished(second).exit_status == 0


def test_quotas_and_the_schedulers_configuration_are_what_the_site_enforces(shared):
    assert shared.refused("qconf", "-srqs") == "No resource quota set found\n"
    assert shared.refused("qconf", "-srqsl") == "no resource quota set list defined\n"
    assert values(shared, "-ssconf")["maxujobs"] == "0"
    shared.qmgr(
        "set server user_max_slots.DEFAULT = 2,3, user_max_slots.ana = 0, max_user_run = 7\n"
        "set server user_max_jobs.DEFAULT = 5, fairshare_decay = 0.5; set queue batch max_slots = 2"
    )
    assert shared.ok("qconf", "-srqsl") == "queue_slots\nuser_slots\n"
    assert values(shared, "-srqs", "queue_slots")["limit"] == "queues batch to slots=2"
    assert shared.ok("qconf", "-srqs").endswith(
        "   limit        users ana to slots=9999999\n   limit        users {*} to slots=3\n}\n"
    )
    scheduler = values(shared, "-ssconf")
    assert (scheduler["maxujobs"], scheduler["halftime"]) == ("5", "12")


def test_a_queue_instance_shows_the_types_of_job_that_its_queue_takes(shared):
    def types():
        in_qhost = shared.ok("qhost", "-q").split()[-2]
        assert f" {in_qhost:5} 0/0/4" in shared.ok("qstat", "-f", "-s", "a")
        return in_qhost

    assert types() == "BIP"
    shared.ok("qconf", "-rattr", "queue", "qtype", "BATCH", "batch")
    assert types() == "BP"
    shared.ok("qconf", "-rattr", "queue", "pe_list", "NONE", "batch")
    assert types() == "B"
