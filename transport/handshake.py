"""The opening round trip of a link, without I/O.

    dialer:    ["peerbus", version, expected host, secret, own name]
    listener:  ["peerbus", version, "welcome", own name]  or  ["peerbus", version, "refused", reason]

Every version keeps the first two items, so that any two can tell each other why they cannot talk.
"""

from typing import Any

from peerbus.transport.codec import HEADER, decode, encode
from peerbus.transport.errors import HandshakeRefused, ProtocolError

MAGIC = "peerbus"
VERSION = 1
# All that a stranger can make us hold, prefix included. A real hello is about 150 bytes.
MAX_HANDSHAKE = 4096
# Seconds. Long for a loaded machine, short enough that silent clients give their descriptors back.
HANDSHAKE_TIMEOUT = 5.0


class _Side:
    """Reads exactly one small frame, and leaves the bytes that follow it in `rest`."""

    def __init__(self) -> None:
        self.rest = b""
        self._partial = b""
        self._over = False

    def feed(self, data: bytes) -> str | None:
        """The other side's name once it is accepted, or None while more bytes are needed.

        Raises `HandshakeRefused` or `ProtocolError`. After a name or an error, every call raises.
        """
        if self._over:
            raise ProtocolError("the handshake is over")
        data = self._partial + data
        self._partial, self._over = b"", True
        end = HEADER.size
        if len(data) >= end:
            end += HEADER.unpack_from(data)[0]
        if end > MAX_HANDSHAKE:
            raise ProtocolError(f"a handshake of {end} bytes is over the limit of {MAX_HANDSHAKE}")
        if len(data) < end:
            self._partial, self._over = data, False
            return None
        frame = decode(data[HEADER.size : end])
        if len(frame) < 2 or frame[0] != MAGIC or type(frame[1]) is not int:
            raise ProtocolError("the other side does not speak the peerbus protocol")
        peer = self._judge(frame[1], frame[2:])
        self.rest = data[end:]
        return peer

    def _judge(self, version: int, fields: list[Any]) -> str:
        raise NotImplementedError


class Dialing(_Side):
    """The dialer's side: send `hello`, then `feed` what comes back."""

    def __init__(self, host: str, secret: str, name: str) -> None:
        super().__init__()
        self._host = host
        self.hello = encode([MAGIC, VERSION, host, secret, name])
        if len(self.hello) > MAX_HANDSHAKE:
            raise ProtocolError(f"the names do not fit in a handshake of {MAX_HANDSHAKE} bytes")

    def _judge(self, version: int, fields: list[Any]) -> str:
        if version != VERSION:
            raise _refusal("version", self._host, version)
        match fields:
            case ["welcome", str(host)]:
                if host != self._host:
                    raise _refusal("host", self._host, version)
                return host
            case ["refused", ("host" | "token") as reason]:
                raise _refusal(reason, self._host, version)
        raise ProtocolError("the reply to the handshake is malformed")


class Accepting(_Side):
    """The listener's side: `feed` what arrives, then send `reply`, which a refusal sets too."""

    def __init__(self, name: str, secret: str) -> None:
        super().__init__()
        self._name = name
        self._secret = secret
        self.reply = b""

    def _judge(self, version: int, fields: list[Any]) -> str:
        from hmac import compare_digest  # loads OpenSSL, which a dialer never needs

        if version != VERSION:
            raise self._refuse("version", version)
        match fields:
            case [str(host), str(secret), str(peer)]:
                # The name first: a dialer with a predecessor's record is late, not an intruder.
                if host != self._name:
                    raise self._refuse("host", version)
                if not compare_digest(secret.encode(), self._secret.encode()):
                    raise self._refuse("token", version)
                self.reply = encode([MAGIC, VERSION, "welcome", self._name])
                return peer
        raise ProtocolError("the hello of the handshake is malformed")

    def _refuse(self, reason: str, version: int) -> HandshakeRefused:
        self.reply = encode([MAGIC, VERSION, "refused", reason])
        return _refusal(reason, self._name, version)


def _refusal(reason: str, host: str, their_version: int) -> HandshakeRefused:
    detail = {
        "version": f"the other side speaks {their_version} and this one {VERSION}; restart the older one",
        "host": "the dialer expected another host at this address; read its record again",
        "token": "the dialer's secret is not the one in this host's record",
    }[reason]
    return HandshakeRefused(f"wrong {reason} in the handshake with {host!r}: {detail}", reason)
