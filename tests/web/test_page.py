"""The page, as a reader uses it in Chromium."""

from pathlib import Path
from urllib.parse import quote

from selenium.webdriver.common.keys import Keys

from gridmill import Cause, State
from harness.cluster import number
from harness.waiting import eventually

MARKUP = "<img/src=x/onerror=alert(1)>"


def test_rehearsed_site_is_shown_in_every_view_theme_and_width(new_cluster, new_web, browser):
    cluster = new_cluster().rehearse("plain np=2\nlens np=4 gpus=2 vision\n")
    cluster.qmgr("create queue vision enabled=true,started=true,resources_default.neednodes=vision")
    cluster.ok("setres", "-n", "repair", "-s", "+10:00:00", "plain")
    cluster.ok("pbsnodes", "-o", "-N", MARKUP, "plain")
    wide = {"nodes": "1:ppn=3:gpus=1", "walltime": 3600}
    script, options = cluster.gate().wait_command, {"queue": "vision", "resources": wide}
    running, waiting = (cluster.client.submit(script, name=name, **options) for name in "ab")
    cluster.wait_until_running(running)
    web = new_web(cluster)
    views = {
        "": ["1 of 2 nodes in service", "75%", "Load", "Waiting time", "Fair share", "100%"],
        "nodes": ["3/4", "1/2", "Offline", "repair", "maintenance"],
        "node?name=plain": [MARKUP, "No jobs"],
        "node?name=lens": ["3 of 4", "Running"],
        "jobs": ["Running", "Queued"],
        "timeline": ["Running", "left", "Expected to start", "repair"],
        f"job?id={waiting}": ["Why it waits", "are busy", "Expected to start", running],
        "job?id=99": ["There is no job 99"],
        "grid": ["Paste a JDL"],
    }
    too_faint = Path(__file__).with_name("contrast.js").read_text()

    for view, texts in views.items():
        browser.open(web, view)
        for text in texts:
            browser.wait_for(text)
        for width, scheme in ((360, "dark"), (1280, "light")):
            browser.emulate(width=width, scheme=scheme)
            assert browser.driver.execute_script(too_faint) == [], (view, scheme)
            assert browser.driver.execute_script("return document.body.scrollWidth") <= width, view
    browser.open(web, "nodes?text=gpu-less")
    browser.wait_for("No node matches")
    browser.open(web, "nodes")
    browser.wait_for("lens", ".group:has([aria-label=locked])")
    cluster.qmgr("create node " + ",".join(f"spare{index}" for index in range(60)))
    eventually(lambda: len(browser.texts(".tile")) == 62)


def test_jobs_are_searched_and_paged_from_the_keyboard(web, shared, browser):
    needle = shared.client.submit("true", name="needle", hold=True)
    shared.client.submit_many(["true"] * 60, name="straw", hold=True)
    browser.open(web)
    browser.wait_for("Overview")

    browser.type("/straw")
    browser.wait_for("50 of 60", "footer")
    browser.find("footer a[href]").send_keys(Keys.ENTER)
    browser.wait_for("60 of 60", "footer")
    assert len(browser.texts("tbody tr")) == 10

    browser.type("/needle")
    eventually(lambda: browser.texts("tbody .job") == [f"{number(needle)}needle"])
    browser.find("tbody .job").send_keys(Keys.ENTER)
    browser.wait_for("It has a hold (user).")


def test_job_is_held_released_and_deleted_from_its_page(web, shared, browser):
    job = shared.client.submit("true", options=["-a", "203501010000"], array="1-3")
    browser.open(web, f"job?id={quote(job)}")

    browser.find("[data-action=hold]").click()
    browser.wait_for("Held (u) by", ".history")
    assert shared.state(job) is State.HELD
    browser.find("[data-action=delete]").click()
    browser.type(Keys.ENTER)  # What has the focus is "Keep it".
    browser.find("[data-action=release]").click()
    eventually(lambda: shared.state(job) is State.DEFERRED)
    browser.find("[data-action=delete]").click()
    browser.find("dialog .danger").click()

    browser.wait_for("How it ended")
    browser.wait_for("3 failed")
    eventually(lambda: browser.texts("tbody .badge") == ["Deleted"] * 3)
    assert shared.client.job(job).cause is Cause.CANCELLED


def test_an_arrays_page_can_list_only_its_failed_tasks(web, shared, browser):
    array = shared.client.submit("exit $((PBS_ARRAYID == 2))", name="sweep", array="1-3")
    browser.open(web, f"job?id={quote(shared.wait_until_finished(array).id)}")
    browser.wait_for("3 of 3", "footer")

    browser.find("a[href*='failed=true']").click()

    eventually(lambda: browser.texts("tbody .job") == [f"{number(array)}[2]sweep"])


def test_only_a_node_that_the_site_has_is_a_link(cluster, new_web, browser):
    job = cluster.wait_until_finished(cluster.qsub())
    browser.open(new_web(cluster), f"job?id={job.id}")
    browser.wait_for(cluster.name, ".legend a")

    (cluster.work / "nodes").write_text("another np=1\n")
    cluster.ok("gridmill", "up", "--nodes", "nodes")

    eventually(lambda: browser.texts(".legend a") == [])
    assert cluster.name in browser.texts(".legend span")


def test_output_is_followed_and_users_text_stays_text(web, shared, browser):
    gate = shared.gate()
    script = f"""yes $(seq 40) | head -n 500; echo '{MARKUP}'; {gate.wait_command}
        printf '10%%\\r\\033[1mdone\\033[0m\\377\\n'; echo trouble >&2; exit 3"""
    job = shared.client.submit(script, name="<b>bold", resources={"walltime": 600, "mem": "64mb"})
    browser.open(web, f"job?id={job}")
    browser.wait_for(MARKUP, "pre")

    gate.open()

    browser.wait_for(f"{MARKUP}\ndone\ufffd", "pre")
    browser.wait_for("exit status 3", ".lead")
    assert len(browser.texts("pre")[0]) < 33_000
    assert (browser.texts("h1"), browser.texts("main img, main b")) == (["<b>bold"], [])
    browser.wait_for("Memory\t64 MiB", "tr")
    browser.find("a[href*=stderr]").click()
    browser.wait_for("trouble", "pre")


def test_grid_page_shows_matches_and_what_each_clause_rules_out(web, browser):
    browser.open(web, "grid")

    def match(requirements):
        browser.paste("textarea", f'Executable = "x";\r\nRequirements = {requirements};')
        browser.find("form button").click()

    match("other.GlueCEInfoTotalCPUs > 1")
    browser.wait_for("1 of 1 CE matches")
    browser.wait_for("batch", "td")
    match("other.GlueCEInfoTotalCPUs > 1 && other.GlueCEInfoTotalCPUs > 9")
    browser.wait_for("0 of 1 CE")
    (clause,) = browser.texts(".clauses li")
    assert clause.startswith("other.GlueCEInfoTotalCPUs > 9\nrules out 1 of 1\nthe largest is 4")
    match("(")
    browser.wait_for("Line 2, column")


def test_page_says_when_the_server_is_away_and_recovers(cluster, new_web, browser):
    browser.open(new_web(cluster), "jobs")
    browser.wait_for("No jobs yet")

    with cluster.crashed("server"):
        eventually(lambda: browser.texts("#outage") != [""])
    cluster.client.submit("true", name="afterwards")

    browser.wait_for("afterwards")
    assert browser.texts("#outage") == [""]
