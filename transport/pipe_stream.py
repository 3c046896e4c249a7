"""Named pipes under trio, which has no public way to wait for one: a thread does each wait, and nothing else."""

import math
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Self

import trio

from peerbus.transport import pipe
from peerbus.transport.base_stream import BaseStream, patiently

assert sys.platform == "win32" or not TYPE_CHECKING


class _Waiting:
    _closed = False

    async def _wait(self, wait: pipe.Wait) -> None:
        if wait(0):
            await trio.lowlevel.checkpoint()
        else:
            # Idle links would use up trio's shared limit of 40 threads. An abandoned thread ends with the close.
            unlimited = trio.CapacityLimiter(math.inf)
            await trio.to_thread.run_sync(wait, None, abandon_on_cancel=True, limiter=unlimited)
        if self._closed:
            raise trio.ClosedResourceError


class Stream(_Waiting, BaseStream):
    def __init__(self, end: pipe.Pipe) -> None:
        self._pipe = end

    @classmethod
    async def connect(cls, address: str) -> Self:
        return cls(await patiently(pipe.connect, address))

    def read(self) -> bytes:
        return self._pipe.read()

    def write(self, data: bytes | bytearray) -> int:
        return self._pipe.write(data)

    async def readable(self) -> None:
        await self._wait(self._pipe.readable())

    async def writable(self) -> None:
        await self._wait(self._pipe.writable())

    def descriptor(self) -> None:
        """No asyncio loop can watch a pipe, and Windows's default loop can watch nothing."""

    def close(self) -> None:
        self._closed = True
        self._pipe.close()


class Acceptor(_Waiting):
    """A pipe's name, held. Needs no running trio until `accept`."""

    def __init__(self, address: str) -> None:
        self._server = pipe.Server(address)

    async def accept(self) -> Stream:
        """The next client. Raises `OSError`, or `trio.ClosedResourceError` once closed."""
        while True:
            await self._wait(self._server.acceptable())
            with suppress(BlockingIOError):
                return Stream(self._server.accept())

    def close(self) -> None:
        self._closed = True
        self._server.close()
