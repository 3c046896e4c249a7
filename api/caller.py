"""How a handle reaches the actors: by awaiting on the host's loop, or by blocking another thread."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from peerbus.actors import messages as m
from peerbus.actors.bus import Bus
from peerbus.actors.domain import checks, ids
from peerbus.actors.domain.errors import BusError, disposed
from peerbus.actors.domain.mail import FOLLOWUP, Committed, Filter, Post, Who
from peerbus.actors.domain.records import Answer, Message, Sent
from peerbus.actors.store import forks
from peerbus.supervision import ActorCrashed, ActorRef, ActorStopped, Reply

T = TypeVar("T")


class Caller:
    """With `blocking`, no coroutine here ever suspends, so the async handles serve threads as well."""

    __slots__ = ("_waits", "blocking", "bus", "disposed")

    def __init__(self, bus: Bus, *, blocking: bool = False) -> None:
        self.bus = bus
        self.blocking = blocking
        self.disposed = False
        self._waits: dict[int, tuple[int, Reply[Any]]] = {}  # by id: the session, and the call

    def dispose(self) -> None:
        """Refuse all further calls, and end the waits that are under way."""
        self.disposed = True
        for id, wait in list(self._waits.items()):
            self.bus.ask_coordinator.tell(m.Abandon(id, *wait))

    def _check(self) -> None:
        if self.bus.root.ended:
            raise disposed()
        if os.getpid() != self.bus.pid:
            raise BusError("disposed", f"a host does not survive a fork; {forks.ADVICE}")
        if self.disposed:
            raise BusError("disposed", "this turn was cancelled or cut off, so its handles are dead; return from it")
        if self.blocking == (threading.get_ident() == self.bus.runtime.thread):
            raise checks.invalid(
                "a blocking handle would stop the host's event loop; in an async agent, await turn.session"
                if self.blocking
                else "this handle belongs to the host's event loop; in a plain agent use turn.session, "
                "and in other threads open_host_sync"
            )

    async def call(self, actor: ActorRef, message: object, reply: Reply[Any] | None = None) -> Any:
        self._check()
        try:
            return actor.call_sync(message, reply) if self.blocking else await actor.call(message, reply)
        except ActorStopped:
            raise disposed() from None
        except ActorCrashed as error:
            raise BusError("delivery-failed", f"{error}; try again") from error

    async def run(self, function: Callable[[], T]) -> T:
        """Call `function` on the host's thread."""
        self._check()
        reply: Reply[T] = Reply()

        def work() -> None:
            try:
                reply.set(function())
            except Exception as error:
                reply.fail(error)

        if not self.bus.runtime.post(work):
            raise disposed()
        return reply.get() if self.blocking else await reply.wait()

    async def send(
        self,
        who: Who,
        target: object,
        text: object,
        mode: object,
        key: object,
        supersede: object,
        *,
        by_model: bool = False,
    ) -> Sent:
        post = Post(
            self.bus.ids.next(),
            who,
            *self._letter(target, text),
            "message",
            checks.lane(mode),
            None if key is None else checks.label(key, "key"),
            checks.flag(supersede, "supersede"),
            by_model,
        )
        done: Committed = await self.call(self.bus.router, post)
        replaced = None if done.replaced is None else ids.show(done.replaced)
        return Sent(ids.show(done.id), done.target, done.state, done.pending, replaced, done.note)

    async def ask(
        self, who: Who, target: object, text: object, timeout: object, key: object, *, by_model: bool = False
    ) -> Answer:
        id = self.bus.ids.next()
        key = None if key is None else checks.label(key, "key")
        question = Post(id, who, *self._letter(target, text), "question", FOLLOWUP, key, by_model=by_model)
        answer: Answer = await self._wait(m.Ask(question, checks.timeout(timeout)), id, who)
        return answer

    async def wait(self, who: Who, wanted: Filter, timeout: float | None, *, by_model: bool = False) -> Message | None:
        id = self.bus.ids.next()
        message: Message | None = await self._wait(m.Wait(id, who, wanted, timeout, by_model), id, who)
        return message

    async def _wait(self, request: m.Ask | m.Wait, id: int, who: Who) -> Any:
        reply: Reply[Any] = Reply()
        self._waits[id] = (who.key, reply)
        try:
            result = await self.call(self.bus.ask_coordinator, request, reply)
            if self.disposed:
                self._check()
        except BaseException:
            if reply.error is None:
                self.bus.ask_coordinator.tell(m.Abandon(id, who.key, reply))
            raise
        finally:
            del self._waits[id]
        return result.value

    def _letter(self, target: object, text: object) -> tuple[str, str, int]:
        body, size = checks.body(text, self.bus.settings.max_message_bytes)
        return checks.address(target), body, size
