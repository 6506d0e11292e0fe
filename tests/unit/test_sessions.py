"""A session delivers each frame once and in order, wherever its lines break."""

from contextlib import suppress

from hypothesis import given
from hypothesis import strategies as st

from gridmill.cli.classic.terminal import Escapes
from gridmill.link import sessions
from gridmill.link.sessions import Conversation, Request

words = st.binary(max_size=6).map(lambda word: word.replace(b"\0", b""))
steps = st.tuples(
    st.sampled_from(["post", "carry", "carry", "break"]), st.booleans(), st.integers(1, 40)
)


@given(st.lists(steps, max_size=60))
def test_frames_arrive_once_and_in_order_over_lines_that_break_at_any_byte(script):
    sides, posted, received = (Conversation(), Conversation()), ([], []), ([], [])

    def carry(sender, size):
        sides[sender].confirm()
        data = bytes(sides[sender].unsent[:size])
        del sides[sender].unsent[:size]
        received[sender].extend(body for _, body in sides[not sender].receive(data))

    for step, sender, size in script:
        if step == "post":
            posted[sender].append(b"%d" % len(posted[sender]) * size)
            sides[sender].post(sessions.STDIN, posted[sender][-1])
        elif step == "carry":
            carry(sender, size)
        else:
            for side in sides:
                side.restart()
    for sender in [False, True] * 3:
        carry(sender, 10**6)
    assert received == posted
    assert all(side.is_settled for side in sides)


@given(
    st.lists(words), st.lists(words), st.lists(st.lists(words), min_size=1), st.binary(max_size=8)
)
def test_a_request_arrives_as_it_was_made(arguments, passed_on, tasks, winsize):
    request = Request(b"name")
    request.arguments, request.passed_on, request.tasks = arguments, passed_on, tasks
    request.winsize, request.has_stdin = winsize, bool(arguments)
    assert vars(Request.unpacked(request.packed())) == vars(request)


@given(st.lists(st.sampled_from([b"", b"t", b"v", b"a", b"00"]) | st.binary(max_size=4)))
def test_other_bytes_raise_only_what_a_shepherd_expects(fields):
    with suppress(ValueError):
        Request.unpacked(b"\0".join(fields))
    with suppress(ValueError):
        Conversation().receive(b"\0".join(fields))


def test_a_tilde_is_special_only_at_the_start_of_a_line():
    escapes = Escapes()
    typed = [b"~", b"/bin a~.\r~~.\r~", b"\r"]
    assert [escapes.passed(keys) for keys in typed] == [b"", b"~/bin a~.\r~.\r", b"~\r"]
