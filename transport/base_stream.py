"""All that links and listeners know of the system: a byte stream under trio.

Reads and writes are plain calls that never block, and waiting is separate. That saves
`trio.SocketStream`'s checkpoint on every call, and lets a callback write.
"""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

import trio

from peerbus.transport.sizes import CONNECT_RETRY

T = TypeVar("T")


class BaseStream(ABC):
    """A connected byte stream. `close` ends its waits with `trio.ClosedResourceError`."""

    @abstractmethod
    def read(self) -> bytes:
        """Some bytes, or none at the end of the stream. Raises `BlockingIOError` if it is too early."""

    @abstractmethod
    def write(self, data: bytes | bytearray) -> int:
        """How much of `data` the system took, maybe nothing. Raises `OSError` if the peer has gone."""

    @abstractmethod
    def readable(self) -> Awaitable[None]: ...

    @abstractmethod
    def writable(self) -> Awaitable[None]: ...

    @abstractmethod
    def descriptor(self) -> int | None:
        """What an asyncio loop can watch in place of `readable`, if anything."""

    @abstractmethod
    def close(self) -> None: ...

    async def read_some(self) -> bytes:
        """`read`, after waiting until there is something to read."""
        while True:
            await self.readable()
            with suppress(BlockingIOError):
                return self.read()

    async def write_all(self, data: bytes) -> None:
        while data := data[self.write(data) :]:
            await self.writable()


async def patiently(connect: Callable[[str], T | None], address: str) -> T:
    """Waits for as long as the listener's backlog is full; the caller sets the deadline."""
    while (connection := connect(address)) is None:
        await trio.sleep(CONNECT_RETRY)
    return connection
