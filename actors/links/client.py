"""The link to one client that is not a host, such as the command line.

It sends `["call", id, request]` and gets `["result", id, value]` or a `refused` frame. When it hangs
up, its calls are cancelled.
"""

from __future__ import annotations

import contextlib
from collections.abc import Awaitable, Callable
from typing import Any

import trio

from peerbus.actors.domain.errors import BusError
from peerbus.actors.links.frames import Frame, from_error
from peerbus.transport.errors import LinkClosed, ProtocolError, TransportError
from peerbus.transport.link import Link

Service = Callable[[Any], Awaitable[Any]]

_MAX_CALLS = 256  # at once; then the link is not read until one has ended


async def serve(link: Link, service: Service) -> None:
    calls = 0

    async def answer(id: int, request: Any) -> None:
        nonlocal calls
        with contextlib.suppress(LinkClosed):
            try:
                link.send(["result", id, await service(request)])
            except BusError as error:
                link.send(from_error(id, error))
        calls -= 1
        link.resume()

    def receive(frames: list[Frame]) -> None:
        nonlocal calls
        for frame in frames:
            if len(frame) != 3 or frame[0] != "call" or not isinstance(frame[1], int):
                raise ProtocolError("a frame that is not a call")
            calls += 1
            nursery.start_soon(answer, *frame[1:])
        if calls >= _MAX_CALLS:
            link.pause()

    async with trio.open_nursery() as nursery:
        with contextlib.suppress(TransportError):
            await link.run(receive)
        nursery.cancel_scope.cancel()
