"""Standard input and output for the SDK, on the event loop.

The SDK's own go through a thread for each read, write and flush. That is much of a call's cost, and
a read cannot be cancelled, so a signal would have to wait for the client's next line.
"""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any

import trio


async def _lines(stream: trio.abc.ReceiveStream) -> AsyncGenerator[str, None]:
    begun = bytearray()
    async for chunk in stream:
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            yield (begun + end).decode(errors="replace")
            begun.clear()
        begun += rest
    if begun:
        yield begun.decode(errors="replace")


class _Output:
    def __init__(self, stream: trio.abc.SendStream) -> None:
        self._stream = stream

    async def write(self, text: str) -> None:
        await self._stream.send_all(text.encode())

    async def flush(self) -> None:
        pass


@contextlib.asynccontextmanager
async def files() -> AsyncIterator[tuple[Any, ...]]:
    """The arguments for the SDK's `stdio_server`."""
    if sys.platform == "win32":  # its inherited pipes can only be read by a thread
        yield ()
        return
    async with (
        trio.lowlevel.FdStream(os.dup(0)) as incoming,
        trio.lowlevel.FdStream(os.dup(1)) as outgoing,
        contextlib.aclosing(_lines(incoming)) as lines,
    ):
        yield lines, _Output(outgoing)
