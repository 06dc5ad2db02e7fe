import json
from contextlib import suppress

import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st

from warmline.base import pieces, values
from warmline.base.errors import InvalidRequest, TooLarge, WarmlineError
from warmline.rpc.codec import CLIENT_MSGPACK, JSON, MSGPACK, Envelope, encode_in_pieces
from warmline.rpc.framing import Oversized

each_codec = pytest.mark.parametrize("codec", [JSON, MSGPACK], ids=["json", "msgpack"])
numbers = st.integers() | st.integers(-(2**200), 2**200) | st.floats(allow_nan=False, allow_infinity=False)
json_values = st.recursive(
    st.none() | st.booleans() | numbers | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=10,
)


def survives(codec, data):
    assert isinstance(codec.salvage(data), Envelope)
    with suppress(WarmlineError):
        value = codec.decode(data, 50)
        text = json.dumps(value, allow_nan=False)
        assert json.dumps(values.decode(values.encode(value))) == text


@each_codec
@given(json_values)
def test_any_value_comes_back_with_its_types(codec, value):
    assert repr(codec.decode(codec.encode({"v": value}), 50)) == repr({"v": value})


@given(json_values)
def test_client_and_daemon_read_each_other(value):
    for writer, reader in ((CLIENT_MSGPACK, MSGPACK), (MSGPACK, CLIENT_MSGPACK)):
        assert repr(reader.decode(writer.encode({"v": value}), 50)) == repr({"v": value})


def outcome(decode, *args):
    try:
        return repr(decode(*args))
    except ValueError:
        return "refused"


@given(
    st.lists(json_values, max_size=12),
    st.sampled_from([None, 1]),
    st.integers(1, 40),
    st.integers(0, 200),
    st.sampled_from([b"", b"", b",", b"]", b'"', b"\xff", b"\\ud800", b"NaN"]),
)
def test_json_in_pieces_is_read_or_refused_as_it_is_whole(value, indent, piece, at, noise):
    data = json.dumps({"a": value, "b": [value, {"c": value}]}, indent=indent).encode()
    data = b" " + data[:at] + noise + data[at:]

    assert outcome(pieces.decode, data, piece) == outcome(values.decode, data)


def test_large_json_keeps_its_order_and_its_depth_limit():
    message = {"rows": [{"n": n, "big": 2**70, "tags": ["x" * (n % 50)]} for n in range(30_000)]}
    data = json.dumps(message).encode()

    assert len(data) > 4 * values.LARGE
    assert JSON.decode(data, 4) == message
    with pytest.raises(TooLarge):
        JSON.decode(data, 3)
    with pytest.raises(TooLarge):
        JSON.decode(b"[" * 2**20 + b"]" * 2**20, 50)


@each_codec
@given(st.binary())
def test_any_bytes_give_a_json_value_or_a_warmline_error(codec, data):
    survives(codec, data)


@each_codec
@given(json_values, st.integers(0, 80), st.integers(0, 3), st.binary(max_size=3))
def test_any_damaged_request_gives_a_json_value_or_a_warmline_error(codec, value, at, lost, noise):
    data = codec.encode({"id": 1, "method": "m", "params": {"v": value}})
    survives(codec, data[:at] + noise + data[at + lost :])


@each_codec
def test_depth_is_allowed_up_to_the_limit(codec):
    data = codec.encode(json.loads("[" * 20 + "]" * 20))
    codec.decode(data, 20)
    with pytest.raises(TooLarge, match=r"limits\.depth"):
        codec.decode(data, 19)


@pytest.mark.parametrize("digits", [b"", b"1_0", b" 1", b"+1", b"1.5", b"9" * 100_000], ids=len)
def test_big_integer_must_be_a_bounded_run_of_digits(digits):
    with pytest.raises(InvalidRequest):
        MSGPACK.decode(msgpack.packb(msgpack.ExtType(1, digits)), 10)


@each_codec
def test_id_among_the_parameters_is_not_taken_for_the_requests(codec):
    data = codec.encode({"method": "m", "params": {"pad": "x" * 5000, "id": 7}})
    assert codec.salvage(data).id is None
    assert codec.salvage(Oversized(data[:1024], data[-1024:])).id is None


@pytest.mark.parametrize("chosen", [JSON, MSGPACK], ids=["json", "msgpack"])
def test_encoding_in_pieces_gives_the_same_bytes(chosen):
    rows = [{"id": number, "name": "é" * (number % 9)} for number in range(70_000)]
    keyed = {f"k{number}": [number] for number in range(3000)}
    message = {"id": 1, "result": {"rows": rows, "keyed": keyed, "few": [rows[:3000], "x" * 300_000, {}, []]}}
    assert encode_in_pieces(chosen, message) == chosen.encode(message)


@each_codec
def test_result_that_is_known_to_be_light_is_encoded_as_any_other(codec):
    assert codec.encode({"result": values.Light(a=[1])}) == codec.encode({"result": {"a": [1]}})


NOT_JSON = {
    "binary": msgpack.packb(b"x"),
    "empty binary": msgpack.packb(b""),
    "empty binary with a long length": b"\xc6\x00\x00\x00\x00",
    "an extension": msgpack.packb(msgpack.ExtType(5, b"abc")),
    "an empty extension": msgpack.packb(msgpack.ExtType(5, b"")),
    "a timestamp": b"\xd6\xff\x11\x22\x33\x44",
    "NaN": b"\xcb\x7f\xf8\x11\x11\x11\x11\x11\x11",
    "a short NaN": b"\xca\x7f\xc1\x11\x11",
    "a number as a key": msgpack.packb({1: 1}),
    "binary as a key": msgpack.packb({b"k": 1}),
    "a list as a key": b"\x81\x91\x01\x01",
}


@pytest.mark.parametrize("member", NOT_JSON.values(), ids=NOT_JSON)
def test_a_small_frame_with_what_json_cannot_hold_is_refused(member):
    with pytest.raises(InvalidRequest):
        MSGPACK.decode(b"\x81\xa1v" + member, 10)


@each_codec
def test_the_shortest_message_that_is_too_deep_is_refused(codec):
    assert codec.decode(codec.encode([[[]]]), 3) == [[[]]]
    with pytest.raises(TooLarge):
        codec.decode(codec.encode([[[[]]]]), 3)
