"""What a host does for a client that is not a host itself, such as the command line."""

from __future__ import annotations

from typing import Any

from peerbus.actors import messages as m
from peerbus.actors.bus import Bus
from peerbus.actors.domain import checks
from peerbus.caller import Caller
from peerbus.session import Session


async def attach(caller: Caller, id: str, *, create: bool) -> Session:
    """A handle that does not own its session. With `create`, an unknown id becomes a mailbox of no application."""
    return Session(caller, await caller.call(caller.bus.router, m.Attach(checks.session_id(id), create)))


async def handle(bus: Bus, request: Any) -> Any:
    session = await attach(Caller(bus), request["as"], create=True)
    result = await session.call_tool(request["tool"], request["arguments"])
    return {"text": result.text, "data": result.data, "error": result.error}
