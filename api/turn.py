"""What an agent is given for one turn."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from peerbus.actors import messages as m
from peerbus.actors.domain import checks, framing
from peerbus.actors.domain.attempt import Attempt
from peerbus.actors.domain.identity import Profile
from peerbus.actors.domain.records import Message, Replied
from peerbus.caller import Caller
from peerbus.session import Session


class TurnData:
    """The part of a turn that needs no call to the bus."""

    def __init__(self, caller: Caller, profile: Profile, attempt: Attempt) -> None:
        self.number = attempt.turn.number
        self.attempt = attempt.turn.attempt
        self._caller = caller
        self._profile = profile
        self._given = attempt
        self._saved: bytes | None = None

    @cached_property
    def messages(self) -> tuple[Message, ...]:
        return tuple(envelope.as_message() for envelope in self._given.mail)

    @property
    def text(self) -> str:
        """The bare bodies, a blank line apart."""
        return "\n\n".join([envelope.body for envelope in self._given.mail])

    @property
    def prompt(self) -> str:
        """The messages framed for a model: who wrote each, and how a question is answered."""
        return framing.prompt(self.messages, self.attempt)

    @cached_property
    def settings(self) -> Any:
        return {} if self._given.settings is None else checks.unpack(self._given.settings)

    @cached_property
    def state(self) -> Any:
        """What was last saved, or None. Changing it stores nothing: call `save`."""
        return None if self._given.state is None else checks.unpack(self._given.state)

    def save(self, state: Any) -> None:
        """Keep plain data for later turns. It is committed with this turn's end, unless that is cut off."""
        self._saved = checks.pack(state, "state", checks.MAX_STATE_BYTES)
        self.state = state


class Turn(TurnData):
    """One run of an agent. What the agent returns answers the turn's question, if it has one."""

    @cached_property
    def session(self) -> Session:
        return Session(self._caller, self._profile, self.number)

    async def reply(self, text: str) -> Replied:
        """Answer this turn's question now, and go on working."""
        return await self.session.reply(text)

    async def take_steering(self) -> list[Message]:
        """The steers that have come since the last call. Returns at once."""
        proxy = self._caller.proxy(self._profile.who)
        return (proxy and await self._caller.call(proxy, m.TakeSteering(self.number))) or []
