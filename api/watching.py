"""Following a message's events."""

from __future__ import annotations

from collections import deque

from peerbus.actors import protocol as m
from peerbus.actors.domain import checks
from peerbus.actors.domain.errors import shown
from peerbus.actors.domain.identity import Who
from peerbus.actors.domain.records import Event
from peerbus.caller import Caller


class Watch:
    """An async iterator that stops after the `end`. It holds nothing between steps, so it needs no closing."""

    def __init__(self, caller: Caller, who: Who, message_id: object, after: object) -> None:
        if isinstance(after, bool) or not isinstance(after, int) or not 0 <= after < 2**63:
            raise checks.invalid(f"after must be 0 or an event's number, not {shown(after)}")
        self._caller = caller
        self._request = m.Watch(who, checks.message_id(message_id, "message_id"), after)
        self._read: deque[Event] = deque()
        self._has_ended = False

    def __aiter__(self) -> Watch:
        return self

    async def __anext__(self) -> Event:
        if not (self._read or self._has_ended):
            self._read.extend(await self._caller.call_and_wait(self._caller.bus.reporter, self._request))
        if not self._read:
            raise StopAsyncIteration
        event = self._read.popleft()
        self._request, self._has_ended = self._request._replace(after=event.number), event.kind == "end"
        return event
