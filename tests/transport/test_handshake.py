import pytest
from hypothesis import given
from hypothesis import strategies as st

from peerbus.transport.codec import HEADER, encode
from peerbus.transport.errors import HandshakeRefused, ProtocolError
from peerbus.transport.handshake import MAGIC, MAX_HANDSHAKE, VERSION, Accepting, Dialing
from tests.transport.support import cuts, frames, prefixed, seeded, split

sides = st.sampled_from([lambda: Accepting("host", "secret"), lambda: Dialing("host", "secret", "me")])


def finish(side, pieces):
    """The peer's name, and every byte that the handshake left for the link."""
    pieces = iter(pieces)
    for piece in pieces:
        if (peer := side.feed(piece)) is not None:
            return peer, side.rest + b"".join(pieces)
    raise AssertionError("the handshake did not end")


@seeded
@given(st.text(), st.text(), st.text(), st.binary() | st.just(b"\xff" * 9000), cuts)
def test_any_split_gives_the_same_names_and_keeps_what_follows(host, secret, name, after, places):
    dialing, accepting = Dialing(host, secret, name), Accepting(host, secret)
    assert finish(accepting, split(dialing.hello + after, places)) == (name, after)
    assert finish(dialing, split(accepting.reply + after, places)) == (host, after)


@seeded
@given(
    sides,
    st.binary()
    | st.binary().map(prefixed)
    | frames.map(encode)
    | frames.map(lambda fields: encode([MAGIC, VERSION, None, *fields])),
    cuts,
)
def test_any_rubbish_is_one_protocol_error_within_the_byte_limit(make, rubbish, places):
    side = make()
    with pytest.raises(ProtocolError):
        for piece in split(rubbish.ljust(MAX_HANDSHAKE, b"\xc1")[:MAX_HANDSHAKE], places):
            assert side.feed(piece) is None
    with pytest.raises(ProtocolError, match="is over"):
        side.feed(Dialing("host", "secret", "me").hello)


@pytest.mark.parametrize(
    ("host", "secret", "reason"),
    [("host", "wrong", "token"), ("host", "", "token"), ("host", "sécret", "token"), ("old", "old", "host")],
)
def test_both_sides_learn_why_a_hello_was_refused(host, secret, reason):
    dialing, accepting = Dialing(host, secret, "me"), Accepting("host", "s3cr3t")
    with pytest.raises(HandshakeRefused, match=f"wrong {reason}") as here:
        accepting.feed(dialing.hello)
    with pytest.raises(HandshakeRefused, match=f"wrong {reason}") as there:
        dialing.feed(accepting.reply)
    assert here.value.reason == there.value.reason == reason
    assert b"s3cr3t" not in accepting.reply + str(here.value).encode()


@pytest.mark.parametrize("side", [Accepting("host", "secret"), Dialing("host", "secret", "me")])
def test_another_version_is_named_whatever_else_it_says(side):
    with pytest.raises(HandshakeRefused, match=f"wrong version.*speaks {VERSION + 1}"):
        side.feed(encode([MAGIC, VERSION + 1, {"new": "shape"}]))


def test_a_welcome_from_another_host_is_refused():
    with pytest.raises(HandshakeRefused, match="wrong host"):
        Dialing("host", "secret", "me").feed(encode([MAGIC, VERSION, "welcome", "other"]))


def test_the_byte_limit_counts_the_prefix():
    assert Accepting("host", "secret").feed(HEADER.pack(MAX_HANDSHAKE - 4)) is None
    with pytest.raises(ProtocolError, match="over the limit"):
        Accepting("host", "secret").feed(HEADER.pack(MAX_HANDSHAKE - 3))


def test_a_name_that_cannot_fit_is_refused_before_dialing():
    with pytest.raises(ProtocolError, match="do not fit"):
        Dialing("host", "secret", "x" * MAX_HANDSHAKE)
