import pytest
from hypothesis import given
from hypothesis import strategies as st

from gridmill.dialects.gridengine.config.adoption import Adopter
from gridmill.dialects.gridengine.config.records import ByHost, by_host, entries
from gridmill.model.site import new_site

WORDS = st.text("abc019.@_$", min_size=1, max_size=6)


def adopted(text):
    adopter = Adopter(new_site("head"))
    adopter.read("file", text)
    adopter.adopt(adopter.site)
    return adopter


@given(WORDS, st.dictionaries(WORDS, WORDS), st.sampled_from(["\n", "\r\n", "\r"]))
def test_a_value_survives_continuation_lines(default, overrides, newline):
    value = ByHost(default, overrides)
    text = f"{newline}SLOTS\t" + str(value).replace(",", f", \\{newline}     ")
    ((line, key, read),) = entries(text)
    assert (line, key, by_host(read)) == (2, "slots", value)


def test_queues_slots_add_up_as_far_as_the_host_allows():
    text = (
        "qname one\nhostlist a b c d\nslots 8,[d=0]\nqname two\nhostlist a b c d\nslots 8\n"
        "hostname a\nprocessors 32\nhostname b\nprocessors 32\ncomplex_values slots=12\n"
    )
    site = adopted(text).site
    assert [node.slots for node in site.nodes.values()] == [16, 12, 8, 8]
    assert site.queues["one"].max_slots == 24
    assert "-d" in site.queues["one"].acl_hosts


def test_a_hosts_access_list_and_consumables_are_not_lost():
    text = (
        "qname q\nhostlist a b\nname own\nentries ana\nscratch scratch INT <= YES YES 0 0\n"
        "hostname a\ncomplex_values scratch=2\n"
        "hostname b\nuser_lists own\ncomplex_values scratch=3\n"
    )
    site = adopted(text).site
    parts = [site.queues[name] for name in site.queues["q"].route_destinations]
    assert [(q.acl_hosts, q.user_lists) for q in parts] == [(("b",), ("own",)), (("a",), ())]
    assert site.settings.resources_available == {"scratch": "5"}


def quota_sets(*sets):
    rules = ("".join(f"limit {rule}\n" for rule in each.split("; ")) for each in sets)
    text = "".join(f"{{\nname s{n}\nenabled TRUE\n{each}}}\n" for n, each in enumerate(rules))
    lists = "name lab\nentries ana,ben\nname wide\nentries ana,@staff\n"
    return adopted(f"qname one\nhostlist a\nslots 2\nqname two\nhostlist a\nslots 8\n{lists}{text}")


@pytest.mark.parametrize(
    ("sets", "users", "queues"),
    [
        (["name first users ana to slots=9; users {*} hosts * to slots=4"], "DEFAULT=4 ana=9", ""),
        (["users {*} to slots=4; users ana to slots=9"], "DEFAULT=4", ""),
        (["users {@lab} to slots=9; users {ana, cyd} to slots=2"], "ana=9 ben=9 cyd=2", ""),
        (
            ["users {ana,ben} to slots=9", "users ben to slots=20; users {*} to slots=4"],
            "DEFAULT=4 ana=4 ben=9",
            "",
        ),
        (["users ana to slots=9999999; users {*} to slots=4"], "DEFAULT=4 ana=0", ""),
        (["users * queues two to slots=5"], "", "one=2 two=5"),
        (["queues two to slots=5; queues {*} to slots=1"], "", "one=1 two=5"),
        (["queues {*} to slots=6"], "", "one=2 two=6"),
    ],
)
def test_the_first_rule_of_a_quota_set_decides_and_the_lowest_set(sets, users, queues):
    adopter = quota_sets(*sets)
    limits = adopter.site.settings.users.max_slots
    held = (f"{name}={adopter.site.queues[name].max_slots}" for name in ("one", "two"))
    assert " ".join(sorted(map("=".join, limits.items()))) == users
    assert " ".join(held) == (queues or "one=2 two=0")
    assert [*adopter.errors, *(note for note in adopter.notes if "quota" in note.text)] == []


@pytest.mark.parametrize(
    "rule",
    [
        "users * to slots=4",
        "users ana,ben to slots=4",
        "users @lab to slots=4",
        "users {@wide} to slots=4",
        "users {@absent} to slots=4",
        "users {!ana} to slots=4",
        "users ana to slots=0",
        "users {*} queues one to slots=4",
        "users {*} to slots=4,gpu=1",
        "hosts {*} to slots=$num_proc",
        "queues one to slots=1",
    ],
)
def test_a_quota_set_is_kept_only_up_to_a_rule_that_could_hide_later_ones(rule):
    adopter = quota_sets(f"users cyd to slots=1; {rule}; users {{*}} to slots=8")
    assert adopter.site.settings.users.max_slots == {"cyd": "1"}
    assert [note.line for note in adopter.notes if "from this rule on" in note.text] == [15]


def test_a_quota_set_that_is_not_enabled_limits_no_one():
    adopter = adopted("{\nname off\nenabled FALSE\nlimit users {*} to slots=1\n}\n")
    assert adopter.site.settings.users.max_slots == {}
    assert "off is not enabled" in adopter.notes[0].text


@pytest.mark.parametrize("rest", ["qname long\nslots 4", "limt users {*} to slots=1\n}", "{\n}"])
def test_a_quota_set_that_is_left_open_or_misspelt_swallows_nothing(rest):
    (error,) = adopted(f"{{\nname set\nenabled TRUE\n{rest}\n").errors
    assert (error.line, "is in a quota set" in error.text) == (4, True)


def test_what_governs_an_environments_tasks_is_not_said_to_have_no_effect():
    adopter = adopted("pe_name orte\ncontrol_slaves TRUE\njob_is_first_task FALSE\n")
    orte = adopter.site.environments["orte"]
    assert (orte.control_slaves, orte.job_is_first_task, adopter.notes) == (True, False, [])
