import tracemalloc

import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st

from peerbus.transport.codec import HEADER, MAX_FRAME, Decoder, encode
from peerbus.transport.errors import ProtocolError
from tests.transport.support import cuts, frames, prefixed, seeded, split


def feed_all(decoder, pieces):
    return [frame for piece in pieces for frame in decoder.feed(piece)]


def test_the_bytes_are_a_big_endian_length_and_a_msgpack_array():
    assert encode(("hi", 1)) == b"\x00\x00\x00\x05\x92\xa2hi\x01"


@seeded
@given(st.lists(frames, max_size=4), cuts)
def test_any_split_gives_the_same_frames(sent, places):
    data = b"".join(map(encode, sent))
    assert feed_all(Decoder(MAX_FRAME), split(data, places)) == sent
    assert feed_all(Decoder(MAX_FRAME), (data[i : i + 1] for i in range(len(data)))) == sent


@seeded
@given(st.lists(st.binary() | st.binary().map(prefixed) | frames.map(encode), max_size=4), cuts)
def test_any_rubbish_ends_in_a_protocol_error_and_nothing_after_it_is_a_frame(parts, places):
    # Whatever came before, the tail finishes any open frame and then announces an impossible one.
    data = b"".join(parts) + b"\xff" * (4096 + 8)
    decoder = Decoder(4096)
    with pytest.raises(ProtocolError):
        for piece in split(data, places):
            assert all(type(frame) is list and frame for frame in decoder.feed(piece))
    with pytest.raises(ProtocolError, match="already failed"):
        decoder.feed(encode(["sound"]))


@seeded
@given(frames, st.lists(st.tuples(st.integers(0), st.binary(min_size=1, max_size=5)), min_size=1))
def test_a_damaged_body_costs_bounded_memory(frame, damage):
    body = bytearray(msgpack.packb(frame))
    for place, noise in damage:
        body[place % len(body) : place % len(body) + 1] = noise
    assert peak_memory(prefixed(bytes(body))) < 4 * 2**20


def peak_memory(data):
    tracemalloc.start()
    try:
        try:
            Decoder(MAX_FRAME).feed(data)
        except ProtocolError as error:
            assert len(str(error)) < 100
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("size", [1024, 1025, 4096, 60_000])
def test_nested_arrays_that_lie_about_their_length_cost_bounded_memory(size):
    lie = b"\xdc" + size.to_bytes(2)
    assert peak_memory(prefixed((lie * 1000).ljust(size, b"\x00")[:size])) < 4 * 2**20


@pytest.mark.parametrize(
    "body",
    [
        pytest.param(b"", id="nothing"),
        pytest.param(b"\x90", id="empty array"),
        pytest.param(b"\x81\x01\x01", id="map"),
        pytest.param(b"\x92\x01", id="cut short"),
        pytest.param(b"\x91\x01\x91\x01", id="two arrays"),
        pytest.param(b"\x91\xc1", id="reserved byte"),
        pytest.param(b"\x91\xa1\xff", id="bad UTF-8"),
        pytest.param(b"\x91\x81\x90\x01", id="array as key"),
        pytest.param(b"\x91\xc7\x00\x05", id="empty extension"),
        pytest.param(b"\x91\xd6\xff\x00\x00\x00\x00", id="timestamp"),
        pytest.param(b"\x91" * 5000 + b"\x01", id="deep"),
    ],
)
def test_a_body_that_is_no_frame_is_refused(body):
    with pytest.raises(ProtocolError):
        Decoder(MAX_FRAME).feed(prefixed(body))


def test_a_length_over_the_limit_is_refused_before_its_body():
    assert Decoder(10).feed(HEADER.pack(10)) == []
    with pytest.raises(ProtocolError, match="over the limit"):
        Decoder(10).feed(HEADER.pack(11))


def test_the_largest_frame_passes_in_small_pieces_and_one_byte_more_does_not_encode():
    # Copying the buffer for each of these pieces would move two terabytes.
    frame = [b"x" * (MAX_FRAME - 6)]
    data = encode(frame)
    assert feed_all(Decoder(MAX_FRAME), (data[i : i + 64] for i in range(0, len(data), 64))) == [frame]
    with pytest.raises(ProtocolError, match="over the limit"):
        encode([frame[0] + b"x"])


def test_a_listing_of_200_000_rows_passes():
    frame = ["rows", [[f"session-{n}", None, True] for n in range(200_000)]]
    assert Decoder(MAX_FRAME).feed(encode(frame)) == [frame]


@pytest.mark.parametrize("frame", [[], "text", b"bytes", [object()], [2**64], ["\ud800"]])
def test_what_is_not_plain_data_does_not_encode(frame):
    with pytest.raises(ProtocolError):
        encode(frame)
