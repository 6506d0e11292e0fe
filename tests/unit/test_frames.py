from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gridmill.link.frames import ProtocolError, Unpacker, pack
from gridmill.link.node import ORDERS, Forget, Payload, RunId, Signal

MESSAGES = [
    Forget(RunId(1, -1, 1)),
    Payload(b"\0\xff", {b"A": b"\x80"}, (), b"", b"", 0),
    Signal(RunId(2, 3, 1), 15),
]


@given(st.lists(st.integers(0, 200)))
def test_messages_survive_being_cut_anywhere(cuts):
    data, unpacker = b"".join(map(pack, MESSAGES)), Unpacker(ORDERS)
    edges = [0, *sorted(cuts), len(data) + 200]
    pieces = (data[start:end] for start, end in pairwise(edges))
    assert [message for piece in pieces for message in unpacker.feed(piece)] == MESSAGES


def test_an_oversized_frame_is_refused_from_its_header():
    with pytest.raises(ProtocolError, match="over the limit"):
        Unpacker(ORDERS).feed(b"\xff\xff\xff\xff")
