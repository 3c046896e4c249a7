"""Standard input and output for the SDK, on the event loop.

The SDK's own go through a thread for each read, write and flush. That is much of a call's cost, and
a read cannot be cancelled, so a signal would have to wait for the client's next line.
"""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from typing import Any

import trio

from peerbus.transport.lines import LineDecoder


async def _lines(stream: trio.abc.ReceiveStream) -> AsyncGenerator[str, None]:
    decoder = LineDecoder()
    async for chunk in stream:
        for line in filter(None, decoder.feed(chunk)):
            yield line.decode(errors="replace")
    if last := decoder.take_rest():
        yield last.decode(errors="replace")


class _Output:
    def __init__(self, send: Callable[[bytes], Awaitable[None]], on_written: Callable[[str], None]) -> None:
        self._send = send
        self._on_written = on_written

    async def write(self, line: str) -> None:
        await self._send(line.encode())
        self._on_written(line)

    async def flush(self) -> None:
        pass


def _write_blocking(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


@contextlib.asynccontextmanager
async def files(on_written: Callable[[str], None]) -> AsyncIterator[tuple[Any, Any]]:
    """The arguments for the SDK's `stdio_server`. `on_written` gets each line that has left whole."""
    if sys.platform == "win32":  # its inherited pipes can only be used by a thread, so the SDK does the reading
        yield None, _Output(lambda data: trio.to_thread.run_sync(_write_blocking, data), on_written)
        return
    async with (
        trio.lowlevel.FdStream(os.dup(0)) as incoming,
        trio.lowlevel.FdStream(os.dup(1)) as outgoing,
        contextlib.aclosing(_lines(incoming)) as lines,
    ):
        yield lines, _Output(outgoing.send_all, on_written)
