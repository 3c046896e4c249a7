"""The parsers under test. Each target takes any bytes, and raises if a promise of its parser is broken.

It returns what the parser made of them, or `REFUSED`.
"""

import json

from peerbus.actors.domain.errors import BusError
from peerbus.actors.domain.post import Committed
from peerbus.actors.links import frames as bus
from peerbus.cli import restart as restart_command
from peerbus.cli.doctor import restarts
from peerbus.supervision.restart import policy, record
from peerbus.supervision.restart.errors import JournalError, RestartRefused
from peerbus.transport import codec
from peerbus.transport.errors import HandshakeRefused, ProtocolError
from peerbus.transport.handshake import MAX_HANDSHAKE, Accepting, Dialing
from tests.fuzz import home_targets
from tests.fuzz.verdicts import REFUSED

HOST, SECRET = "0-host", "secret"
LIMIT = 2048  # small, so that inputs reach it, and above the size from which `decode` walks a body first


def pieces(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]


def is_plain(frame):
    left = [frame]
    while left:
        value = left.pop()
        if type(value) is dict:
            left += [*value, *value.values()]
        elif type(value) is list:
            left += value
        elif type(value) not in (type(None), bool, int, float, str, bytes):
            return False
    return True


def decoded(chunks):
    """The frames, as bytes so that NaN equals itself. A failed stream must stay failed."""
    decoder, frames, failed = codec.Decoder(LIMIT), [], False
    for chunk in [*chunks, b""]:
        try:
            frames += decoder.feed(chunk)
        except ProtocolError:
            failed = True
        else:
            assert not failed
    assert all(type(frame) is list and frame and is_plain(frame) for frame in frames)
    return REFUSED if failed else [codec.encode(frame) for frame in frames]


def frames(data):
    """Only plain frames or `ProtocolError` come out, however the stream is split, and frames encode again."""
    whole = decoded([data])
    assert whole == decoded(pieces(data, 1 + len(data) // 16)) == decoded([data[:3], data[3:]])
    if whole != REFUSED:
        assert all(codec.encode(codec.decode(frame[codec.HEADER.size :])) == frame for frame in whole)
    return whole


def shaken(side, chunks):
    """The other side's name and the bytes after its greeting; None while more are needed."""
    for number, chunk in enumerate(chunks, 1):
        try:
            peer = side.feed(chunk)
        except (ProtocolError, HandshakeRefused):
            return REFUSED
        if peer is not None:
            return peer, b"".join([side.rest, *chunks[number:]])
    assert sum(map(len, chunks)) < MAX_HANDSHAKE
    return None


def handshake(data):
    """Each side accepts exactly the right greeting, however it is split, and loses none of what follows."""
    outcome = REFUSED
    for new_side, greeting in (
        (lambda: Accepting(HOST, SECRET), ["peerbus", 1, HOST, SECRET]),
        (lambda: Dialing(HOST, SECRET, "client"), ["peerbus", 1, "welcome"]),
    ):
        side = new_side()
        result = shaken(side, [data])
        assert result == shaken(new_side(), pieces(data, 1 + len(data) // 16))
        if result not in (None, REFUSED):
            peer, rest = outcome = result
            assert codec.decode(data[codec.HEADER.size : len(data) - len(rest)]) == [*greeting, peer]
        elif isinstance(side, Accepting):
            assert b"welcome" not in side.reply and SECRET.encode() not in side.reply
    return outcome


def bus_frames(data):
    """A frame's body that a link accepts turns into its record, which says all that the frame did."""
    try:
        frame = codec.decode(data)
        name = bus.check(frame)
        again = rebuilt(name, frame)
    except ProtocolError:
        return REFUSED
    assert codec.encode(again) == codec.encode(frame)
    return name


def rebuilt(name, frame):
    if name == "post":
        post = bus.to_post(frame)
        return bus.from_post(post, post.deadline)
    if name == "answer":
        ask, seq, answer, is_synced = bus.to_answer(frame)
        # Its data stays as it came, since msgpack has several spellings of one value.
        said = [answer.status, answer.sender, answer.text, answer.turn, answer.reason]
        return [name, ask, seq, *said, frame[-2], is_synced]
    if name == "committed":
        return bus.from_result(frame[1], Committed(*frame[2:]))
    if name == "refused":
        return bus.from_error(frame[1], BusError(*frame[2:]))
    return frame


def journal(data):
    """A record that is accepted can be written again, judged by the restart policy, and shown by the doctor."""
    try:
        found = record.decode(data)
    except JournalError:
        return REFUSED
    assert record.decode(record.encode(found)) == found
    try:
        policy.admit(
            [found], app=found.app, follows=found.restart_id, helper_alive=False, now=2e9, cooldown=60, max_chain=3
        )
    except RestartRefused as refusal:
        assert refusal.code in ("cooldown", "limit")
    json.dumps(restart_command.summary(found), allow_nan=False)
    restarts.line(found)
    return found


TARGETS = {target.__name__: target for target in (frames, handshake, bus_frames, journal, *home_targets.TARGETS)}
