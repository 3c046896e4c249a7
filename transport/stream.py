"""Unix sockets under trio: all that links and listeners know of the system.

Reads and writes are plain calls that never block, and waiting is separate. That saves
`trio.SocketStream`'s checkpoint on every call, and lets a callback write.
"""

import socket
from collections.abc import Awaitable
from contextlib import suppress

import trio
from trio.lowlevel import notify_closing, wait_readable, wait_writable

from peerbus.transport import unix


class Stream:
    """A connected byte stream. `close` ends its waits with `trio.ClosedResourceError`."""

    def __init__(self, sock: socket.socket) -> None:
        self._sock = sock

    @classmethod
    async def connect(cls, address: str) -> "Stream":
        """Waits for as long as the listener's backlog is full; the caller sets the deadline."""
        while (sock := unix.connect(address)) is None:
            await trio.sleep(unix.CONNECT_RETRY)
        return cls(sock)

    def read(self) -> bytes:
        """Some bytes, or none at the end of the stream. Raises `BlockingIOError` if it is too early."""
        try:
            return self._sock.recv(unix.READ_SIZE)
        except BlockingIOError:
            raise
        except OSError:  # a peer that leaves with bytes unread ends the stream with a reset
            return b""

    def write(self, data: bytes | bytearray) -> int:
        """How much of `data` the system took, maybe nothing. Raises `OSError` if the peer has gone."""
        try:
            return self._sock.send(data, unix.SEND_FLAGS)
        except BlockingIOError:
            return 0

    def fileno(self) -> int:
        return self._sock.fileno()

    def readable(self) -> Awaitable[None]:
        return wait_readable(self._sock.fileno())

    def writable(self) -> Awaitable[None]:
        return wait_writable(self._sock.fileno())

    async def read_some(self) -> bytes:
        """`read`, after waiting until there is something to read."""
        while True:
            await self.readable()
            with suppress(BlockingIOError):
                return self.read()

    async def write_all(self, data: bytes) -> None:
        while data := data[self.write(data) :]:
            await self.writable()

    def close(self) -> None:
        # A forked child may hold a copy of the descriptor; only a shutdown tells the peer regardless.
        with suppress(OSError):
            self._sock.shutdown(socket.SHUT_RDWR)
        _close(self._sock)


class Acceptor:
    """A bound address. Needs no running trio until `accept`."""

    def __init__(self, address: str) -> None:
        self._sock = unix.listen(address)

    async def accept(self) -> Stream:
        """The next client. Raises `OSError`, or `trio.ClosedResourceError` once closed."""
        while self._sock.fileno() >= 0:
            await wait_readable(self._sock.fileno())
            with suppress(BlockingIOError, ConnectionAbortedError):
                sock, _ = self._sock.accept()
                sock.setblocking(False)
                return Stream(sock)
        raise trio.ClosedResourceError

    def close(self) -> None:
        _close(self._sock)


def _close(sock: socket.socket) -> None:
    if sock.fileno() >= 0:
        with suppress(RuntimeError):  # outside trio nobody is waiting
            notify_closing(sock.fileno())
        sock.close()
