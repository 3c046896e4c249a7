"""One open session of a client: turns its hook events into turns, and decides when to tell it of mail."""

from __future__ import annotations

import contextlib
import math
from collections.abc import AsyncIterator, Mapping
from typing import Any

import trio

from peerbus import ToolResult
from peerbus.adapter import ExternalSession, Inbox
from peerbus.agents.coding import nudges

# Seconds without a sign of life until a turn may have ended unreported, or a nudge have been dropped.
# Acting on that too early costs the model one line to read.
QUIET = 10.0
_NONE = -1  # below any `Inbox.newest`

Event = Mapping[str, Any]


class TurnTracker:
    """Each arrival is announced once, and again only after the model has taken mail or the user has spoken.

    So a model that ignores its mail is not woken in a loop.
    """

    def __init__(self, session: ExternalSession) -> None:
        self.session = session
        self._host = session.host.name
        self._turn: str | None = None  # the client's name for the turn that was last heard of
        self._heard = -math.inf
        self._on_its_way = False  # a nudge has left, and has not come back as a prompt
        self._paused = False
        self._told = self._told_in_turn = self._told_if_busy = _NONE
        self._waiting = trio.CancelScope()

    @contextlib.asynccontextmanager
    async def handing_over(self, name: str, arguments: Mapping[str, Any] | None) -> AsyncIterator[ToolResult]:
        async with self.session.handing_over(name, arguments) as result:
            if result.data.get("received"):
                self._told = self._told_in_turn = _NONE
            yield result

    async def report(self, event: Event, inbox: Inbox) -> str | None:
        """Returns what the hook should add to the model's context."""
        self._heard = trio.current_time()
        match event["event"]:
            case "UserPromptSubmit":
                await self._enter(event, inbox)
                self._paused = False
                if event["nudged"]:
                    self._on_its_way = False
                    return None
                self._told = self._told_in_turn = _NONE
                return self._in_turn(inbox)
            case "PreToolUse":
                await self._enter(event, inbox)
            case "PostToolUse" | "PostToolUseFailure":
                await self._enter(event, inbox)
                return self._in_turn(inbox)
            case "Stop":
                await self._enter(event, inbox)
                await self.session.end_turn(event["text"])
            case "StopFailure":
                await self.session.end_turn(failure="the client could not finish the turn", public=True)
            case "Interrupt":
                self._paused = True  # Codex holds its queue until the user's next prompt, and nudges would pile up
                await self.session.end_turn(cancelled=True)
        return None

    async def _enter(self, event: Event, inbox: Inbox) -> None:
        """Any event may be the first of a turn: a prompt that was typed ahead is reported in the turn before."""
        known, self._turn = self._turn, event["turn"] or self._turn
        if inbox.turn is None or known not in (None, self._turn):
            await self.session.begin_turn()

    def _in_turn(self, inbox: Inbox) -> str | None:
        if not (inbox.steers or inbox.notes) or inbox.newest == self._told_in_turn:
            return None
        self._told_in_turn = inbox.newest
        return nudges.STEER if inbox.steers else nudges.NOTE

    def _is_due(self, inbox: Inbox) -> bool:
        if inbox.owner != self._host or self._paused or not inbox.waking or inbox.newest == self._told:
            return False
        quiet = trio.current_time() - self._heard >= QUIET
        if inbox.turn is None:
            return quiet or not self._on_its_way
        return quiet and inbox.newest != self._told_if_busy

    async def nudge(self) -> str | None:
        """Wait until the client should be woken, and return with what. None if a newer call or `close` came first."""
        self.close()
        with trio.CancelScope() as self._waiting:
            while True:
                left = self._heard + QUIET - trio.current_time()
                with trio.move_on_after(left if left > 0 else QUIET):
                    inbox = await self.session.until(self._is_due)
                    self._heard, self._on_its_way = trio.current_time(), True
                    if inbox.turn is None:
                        self._told = inbox.newest
                        return nudges.WAKE
                    self._told_if_busy = inbox.newest
                    return nudges.WAKE_UNLESS_BUSY
        return None

    def close(self) -> None:
        self._waiting.cancel()
