"""The seam for adapters whose agents run elsewhere: in another program, with turns of its own.

An external session's turns are reported, not run. There are two ways for its mail to get there:

- With an agent (a `per_session` one, whose factory loads and unloads the other half, and whose turn
  function is never called), the adapter `hand`s mail to the client and `confirm`s it once a turn has it.
- Without one, the session is a mailbox: the adapter nudges the client, and the model calls `bus_wait`.

Until then a receipt says `queued`. A turn that is cut off fails, and is not run again.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any

from peerbus.actors import messages as m
from peerbus.actors.domain import checks, failures, ids
from peerbus.actors.domain.attempt import Ending
from peerbus.actors.domain.records import Message
from peerbus.actors.session_proxy import not_reported
from peerbus.actors.store.client_turns import Inbox
from peerbus.caller import Caller
from peerbus.handover import handing_over
from peerbus.session import Session
from peerbus.supervision import Reply
from peerbus.tools import ToolResult

if TYPE_CHECKING:
    from peerbus.actors.domain.identity import Details
    from peerbus.host import Host

_CATALOGUE_BATCH = 200  # sessions per commit: a few milliseconds of the loop and of the store's lock


class ExternalSession(Session):
    """What it takes with `wait` belongs to the turn that is running."""

    __slots__ = ()

    @classmethod
    async def open(cls, host: Host, id: str, details: Details) -> ExternalSession:
        """Create or open the session, and keep it live in this host until it is released."""
        opened = await host._open(id, details._replace(external=True))
        return cls(opened._caller, opened._profile, 0)

    @classmethod
    async def attach(cls, caller: Caller, id: str) -> ExternalSession:
        """Act for a session that exists, whoever owns it."""
        return cls(caller, await caller.call(caller.bus.session_manager, m.Attach(checks.session_id(id), False)), 0)

    @classmethod
    def of(cls, session: Session) -> ExternalSession:
        """From the handle that a `per_session` factory was given."""
        return cls(session._caller, session._profile, 0)

    async def _report(self, report: m.ClientReport) -> Any:
        proxy = self._caller.proxy(self._profile.who)
        if proxy is None:
            await self.inbox()  # which says so if it was deleted
            raise not_reported(self.id)
        return await self._caller.call(proxy, report)

    def handing_over(
        self, name: str, arguments: Mapping[str, Any] | None, *, borrows_answers: bool = False
    ) -> AbstractAsyncContextManager[ToolResult]:
        """Like `call_tool`, for a block that writes the result out to the client. See `peerbus.handover`.

        With `borrows_answers`, an ask's answer is like a wait's message: it queues again unless it is confirmed.
        """
        return handing_over(self._as_model(), name, arguments, borrows_answers=borrows_answers)

    async def inbox(self) -> Inbox:
        inbox: Inbox = await self._caller.call(self._caller.bus.session_manager, m.ReadInbox(self._profile.who))
        return inbox

    async def until(self, ready: Callable[[Inbox], object]) -> Inbox:
        """Wait until the inbox is `ready`. Only the host that owns the session hears of its changes."""
        watchers, key = self._caller.bus.live.watchers, self._profile.who.serial
        while True:
            changed: Reply[None] = Reply()
            watchers.setdefault(key, []).append(changed)
            try:
                if ready(inbox := await self.inbox()):
                    return inbox
                await changed.wait()
            finally:
                if not changed.done:
                    watchers[key].remove(changed)
                    if not watchers[key]:
                        del watchers[key]

    async def begin_turn(self, number: int | None = None) -> int:
        """Under the client's own number, if it has one. A turn that was still running has failed."""
        turn: int = await self._report(m.BeginTurn(None if number is None else checks.count(number, "turn")))
        return turn

    async def end_turn(
        self, text: str | None = None, *, failure: str | None = None, public: bool = False, cancelled: bool = False
    ) -> None:
        """`text` answers the turn's question, if that is its only open one.

        A peer reads `failure` only if it is `public`, since a client's own error text can hold secrets.
        """
        if failure and not public:
            failure = f"{failures.IN_CLIENT}: {failure}"
        failure = failure or ("cancelled" if cancelled else None)
        await self._report(m.EndTurn(Ending(text, failure and failures.storable(failure)), cancelled))

    async def reserve(self) -> tuple[Message, ...]:
        """Reserve what the client should get now: steers in mid-turn, else one turn's mail, else nothing."""
        messages: tuple[Message, ...] = await self._report(m.Reserve())
        return messages

    async def confirm(self, message_ids: Iterable[str], turn: int) -> bool:
        """The client's turn has these, handed or from a wait. False, and no turn begins, if that was known."""
        numbers = [ids.parse(id) for id in message_ids]
        return bool(await self._report(m.Confirm(numbers, checks.count(turn, "turn"))))

    async def give_back(self, message_ids: Iterable[str] | None = None, *, discard: str | None = None) -> None:
        """The client does not have these (None: any) after all. They queue again, or go with a `discard` reason."""
        numbers = None if message_ids is None else [ids.parse(id) for id in message_ids]
        await self._report(m.GiveBack(numbers, discard))

    async def discard_waiting(self, reason: str) -> None:
        """The client cannot be given what is queued, now or later. Those who asked are told."""
        await self._report(m.DiscardQueued(reason))

    @property
    def binding(self) -> Any:
        """What was last given to `bind` when this handle was made, or None."""
        return None if self._profile.binding is None else checks.unpack(self._profile.binding)

    async def bind(self, value: Any) -> None:
        """Store at once, unlike a turn's state, what finds the session's other half. For any session."""
        packed = checks.pack(value, "binding", checks.MAX_SETTINGS_BYTES)
        await self._caller.call(self._caller.bus.session_manager, m.Bind(self._profile.who, packed))


async def catalogue(host: Host, entries: Iterable[m.Entry]) -> list[str]:
    """Put a client's sessions on the roster without loading them. Returns the ids that another application has."""
    marked = [
        m.Entry(checks.session_id(id), details._replace(external=True), archived) for id, details, archived in entries
    ]
    foreign: list[str] = []
    for start in range(0, len(marked), _CATALOGUE_BATCH):
        foreign += await host._caller.call(
            host._bus.session_manager, m.Catalogue(marked[start : start + _CATALOGUE_BATCH])
        )
    return foreign
