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
