"""Unix sockets under trio."""

import socket
import sys
from collections.abc import Awaitable
from contextlib import suppress
from typing import TYPE_CHECKING, Self

import trio
from trio.lowlevel import notify_closing, wait_readable, wait_writable

from peerbus.transport import unix
from peerbus.transport.base_stream import BaseStream, patiently
from peerbus.transport.sizes import READ_SIZE

assert sys.platform != "win32" or not TYPE_CHECKING


class Stream(BaseStream):
    def __init__(self, sock: socket.socket) -> None:
        self._sock = sock

    @classmethod
    async def connect(cls, address: str) -> Self:
        return cls(await patiently(unix.connect, address))

    def read(self) -> bytes:
        try:
            return self._sock.recv(READ_SIZE)
        except BlockingIOError:
            raise
        except OSError:  # a peer that leaves with bytes unread ends the stream with a reset
            return b""

    def write(self, data: bytes | bytearray) -> int:
        try:
            return self._sock.send(data, unix.SEND_FLAGS)
        except BlockingIOError:
            return 0

    def descriptor(self) -> int:
        return self._sock.fileno()

    def readable(self) -> Awaitable[None]:
        return wait_readable(self._sock.fileno())

    def writable(self) -> Awaitable[None]:
        return wait_writable(self._sock.fileno())

    def close(self) -> None:
        # A child that C code forked may hold a copy of the descriptor; only a shutdown tells the peer regardless.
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
                return Stream(unix.accept(self._sock))
        raise trio.ClosedResourceError

    def close(self) -> None:
        _close(self._sock)


def _close(sock: socket.socket) -> None:
    if sock.fileno() >= 0:
        with suppress(RuntimeError):  # outside trio nobody is waiting
            notify_closing(sock.fileno())
        sock.close()
