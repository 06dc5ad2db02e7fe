from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from warmline.rpc.framing import EDGE, Frames, Lines, Oversized

LIMIT = 1500
framings = st.sampled_from([Lines, Frames])
cuts = st.lists(st.integers(0, 12) | st.integers(0, 8000), max_size=20)
sizes = st.sampled_from([1, 2, 50, LIMIT - 1, LIMIT, LIMIT + 1, 3000])


def fed(framing, stream, cuts):
    pieces = (stream[a:b] for a, b in pairwise([0, *sorted(cuts), None]))
    return [message for piece in pieces for message in framing.feed(piece)]


@given(framings, st.lists(sizes, max_size=6), cuts)
def test_any_chunking_gives_the_messages_that_were_sent(kind, sizes, cuts):
    sent = [bytes(33 + (size + n) % 90 for n in range(size)) for size in sizes]
    stream = b"".join(map(kind(LIMIT).wrap, sent))
    expected = [m if len(m) <= LIMIT else Oversized(m[:EDGE], m[-EDGE:]) for m in sent]
    assert fed(kind(LIMIT), stream, cuts) == expected


@given(framings, st.lists(st.sampled_from([b"\0\0\0", b"\n", b" "]) | st.binary(max_size=9)), cuts)
def test_any_bytes_are_cut_the_same_way_however_they_arrive(kind, parts, cuts):
    stream = b"".join(parts)
    assert fed(kind(8), stream, cuts) == kind(8).feed(stream)


def test_oversized_frame_that_was_given_up_on_is_reported_once_and_still_skipped():
    frames = Frames(4)
    assert frames.feed(b"\0\0\0\x06ab") == []
    assert frames.give_up() == [Oversized(b"ab", b"ab")]
    assert frames.feed(b"cdef" + frames.wrap(b"next")) == [b"next"]
    assert frames.give_up() == []
