import re


def test_grid_engine_loads_our_complexes(shared, real_grid_engine):
    own, ours = (real_grid_engine.root / name for name in ("own-complexes", "our-complexes"))
    own.write_text(real_grid_engine.ok("qconf", "-sc"))
    ours.write_text(shared.ok("qconf", "-sc"))
    result = real_grid_engine.run("qconf", "-Mc", ours, admin=True)
    real_grid_engine.ok("qconf", "-Mc", own, admin=True)
    assert (result.returncode, "cannot" in result.stdout + result.stderr) == (0, False), result


def test_quotas_pass_through_grid_engine_and_back(shared, real_grid_engine):
    shared.qmgr("set server user_max_slots.DEFAULT = 300, user_max_slots.ana = 0")
    shared.qmgr("set queue batch max_slots = 200")
    ours, file = shared.ok("qconf", "-srqs"), real_grid_engine.root / "quotas"
    file.write_text(ours)
    real_grid_engine.ok("qconf", "-Arqs", file, admin=True)
    theirs = real_grid_engine.ok("qconf", "-srqs")
    real_grid_engine.ok("qconf", "-drqs", "user_slots,queue_slots", admin=True)
    assert theirs == ours

    shared.qmgr("unset server user_max_slots; unset queue batch max_slots")
    scheduler = re.sub(r"maxujobs +0", "maxujobs 7", real_grid_engine.ok("qconf", "-ssconf"))
    (shared.work / "rest").write_text(theirs + scheduler)
    shared.ok("gridmill", "import", "--qconf", "rest", "--apply")
    assert shared.ok("qconf", "-srqs") == ours
    assert "max_user_run = 7" in shared.qmgr("print server")
