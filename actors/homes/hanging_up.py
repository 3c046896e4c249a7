"""Ending a connection to a hub that may never answer again."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nats.aio.client import Client


async def hang_up(client: Client, patience: float, last_words: Callable[[], Awaitable[object]] | None = None) -> None:
    """Takes at most `patience` seconds, and never fails."""
    with contextlib.suppress(Exception):
        try:
            async with asyncio.timeout(patience):
                if last_words is not None and client.is_connected:
                    await last_words()
                await client.close()
        finally:
            _drop(client)


def _drop(client: Client) -> None:
    """End whatever is left of a connection, without waiting. nats-py has no public way to do that.

    Its `close` waits for the hub, to write what is left and to end TLS. If that wait fails or is cut short, the socket
    and the tasks that it had yet to cancel would stay.
    """
    for task in (client._reading_task, client._ping_interval_task, client._flusher_task):
        if task is not None:
            task.cancel()
    for subscription in client._subs.values():
        subscription._stop_processing()
    transport: Any = client._transport
    if transport:
        transport.close()
        transport._bare_io_writer.transport.abort()
