"""Tool calls whose result has yet to be written out, to a pipe that may be closed or full by then.

Mail in such a result is not received until it has been written, so every front end that writes one does so
inside `handing_over`.
"""

from __future__ import annotations

import contextlib
import copy
from collections.abc import AsyncIterator
from typing import Any

import trio

from peerbus.actors import messages as m
from peerbus.actors.bus import Bus
from peerbus.caller import Caller
from peerbus.session import Session
from peerbus.supervision import ActorRef, Reply
from peerbus.tool_arguments import Arguments
from peerbus.tools import ToolResult, run_call


class _UndoingCaller(Caller):
    """Remembers its asks and waits, so that it can abandon them even after they have returned."""

    __slots__ = ("_made",)

    def __init__(self, bus: Bus) -> None:
        super().__init__(bus)
        self._made: dict[int, tuple[int, Reply[Any]]] = {}

    async def call(self, actor: ActorRef, message: object, reply: Reply[Any] | None = None) -> Any:
        self._made.update(self._waits)
        return await super().call(actor, message, reply)

    async def put_back(self) -> None:
        for id, (session, call) in list(self._made.items()):
            # The coordinator queues its write behind the first of these, so the second returns after it.
            for _ in range(2):
                await self.call(self.bus.ask_coordinator, m.Abandon(id, session, call))


@contextlib.asynccontextmanager
async def handing_over(session: Session, name: str, arguments: Arguments | None) -> AsyncIterator[ToolResult]:
    """Run a tool call as `session`. The mail in its result goes back to the inbox unless the block ends normally."""
    acting = copy.copy(session)
    caller = acting._caller = _UndoingCaller(session._caller.bus)
    try:
        yield await run_call(acting, name, arguments)
    except BaseException:
        with trio.CancelScope(shield=True):
            await caller.put_back()
        raise
