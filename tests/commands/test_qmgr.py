def test_a_setting_acts_at_once_and_is_durable(cluster):
    cluster.qmgr("s s scheduling=false")
    job = cluster.qsub()
    with cluster.crashed("server"):
        pass
    assert "\tscheduling = False\n" in cluster.qmgr("list server")
    assert cluster.attributes(job)["job_state"] == "Q"
    cluster.ok("qmgr", stdin="# a comment\r\nunset server scheduling\r\n")
    assert cluster.wait_until_finished(job).exit_status == 0


def test_a_misspelt_attribute_gets_a_suggestion(shared):
    assert "did you mean login_shell" in shared.refused(
        "qmgr", "-c", "set server login_shel = true"
    )
