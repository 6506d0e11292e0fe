def test_grid_engine_loads_our_complexes(shared, real_grid_engine):
    own, ours = (real_grid_engine.root / name for name in ("own-complexes", "our-complexes"))
    own.write_text(real_grid_engine.ok("qconf", "-sc"))
    ours.write_text(shared.ok("qconf", "-sc"))
    result = real_grid_engine.run("qconf", "-Mc", ours, admin=True)
    real_grid_engine.ok("qconf", "-Mc", own, admin=True)
    assert (result.returncode, "cannot" in result.stdout + result.stderr) == (0, False), result
