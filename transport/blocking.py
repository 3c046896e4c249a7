"""A link for a process without an event loop, such as the command line."""

import sys
import time
from collections import deque
from collections.abc import Sequence
from typing import Any, Self

from peerbus.transport.codec import MAX_FRAME, Decoder, encode
from peerbus.transport.endpoints import Endpoint
from peerbus.transport.errors import LinkClosed, ProtocolError, TransportError
from peerbus.transport.handshake import HANDSHAKE_TIMEOUT, Dialing
from peerbus.transport.sizes import CONNECT_RETRY

if sys.platform == "win32":
    from peerbus.transport import pipe as system
else:
    from peerbus.transport import unix as system

# Seconds, 23 days. Longer limits are cut to this, since `poll` counts milliseconds in 31 bits.
_LONGEST = 2e6


class Connection:
    """Connects and shakes hands on construction. Not for several threads at once.

    `timeout` bounds the construction, and each `send`. Every failure to connect is a `TransportError`,
    a timeout too: no frame has left by then.
    """

    def __init__(self, endpoint: Endpoint, name: str, timeout: float) -> None:
        self.peer = endpoint.name
        self._timeout = min(timeout, _LONGEST)
        self._decoder = Decoder(MAX_FRAME)
        self._frames: deque[list[Any]] = deque()
        handshake = Dialing(endpoint.name, endpoint.secret, name)
        deadline = time.monotonic() + min(timeout, HANDSHAKE_TIMEOUT)
        try:
            while (channel := system.connect(endpoint.address)) is None:
                if time.monotonic() >= deadline:
                    raise TimeoutError("it is not accepting clients")
                time.sleep(CONNECT_RETRY)
            self._channel = channel
            try:
                self._write(handshake.hello)
                while handshake.feed(self._read(deadline)) is None:
                    pass
                self._frames += self._decoder.feed(handshake.rest)
            except BaseException:
                self.close()
                raise
        except OSError as error:
            raise TransportError(f"cannot reach {self.peer!r} at {endpoint.address}: {error}") from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def send(self, frame: Sequence[Any]) -> None:
        """Write the whole frame. Raises `LinkClosed`, or `TimeoutError`, which closes the connection."""
        self._write(encode(frame))

    def receive(self, timeout: float | None) -> list[Any]:
        """The next frame. Raises `TimeoutError`, which loses nothing, `LinkClosed` or `ProtocolError`."""
        deadline = None if timeout is None else time.monotonic() + min(timeout, _LONGEST)
        try:
            while not self._frames:
                self._frames += self._decoder.feed(self._read(deadline))
        except ProtocolError:
            self.close()
            raise
        return self._frames.popleft()

    def close(self) -> None:
        self._channel.close()

    def _write(self, data: bytes) -> None:
        try:
            system.send_all(self._channel, data, self._timeout)
        except (TimeoutError, BlockingIOError):
            self.close()  # half a frame may have left, and nothing can follow that
            raise TimeoutError(f"{self.peer!r} is not reading") from None
        except OSError as error:  # stay open: the peer's last frames can still be received
            raise LinkClosed(f"the link to {self.peer!r} is closed") from error

    def _read(self, deadline: float | None) -> bytes:
        try:
            data = system.receive(self._channel, None if deadline is None else deadline - time.monotonic())
        except (TimeoutError, BlockingIOError):
            raise TimeoutError(f"{self.peer!r} did not answer in time") from None
        except OSError:
            data = b""
        if not data:
            raise LinkClosed(f"the link to {self.peer!r} is closed")
        return data
