"""How a handle reaches the actors: by awaiting on the host's loop, or by blocking another thread."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from peerbus.actors import messages as m
from peerbus.actors.ask_coordinator import Abandon, Keep
from peerbus.actors.domain import checks, ids
from peerbus.actors.domain.errors import BusError, disposed
from peerbus.actors.domain.identity import Who
from peerbus.actors.domain.post import FOLLOWUP, Committed, Post
from peerbus.actors.domain.records import Answer, Kind, Message, Sent
from peerbus.actors.domain.wait import ANY_MESSAGE, ANY_SENDER, WaitRow
from peerbus.actors.store import forks
from peerbus.actors.tree import Tree
from peerbus.actors.turn_limiter import Ticket
from peerbus.actors.waiters import Waiter
from peerbus.supervision import ActorCrashed, ActorRef, ActorStopped, Reply

T = TypeVar("T")


class Block:
    """Code that deals with what its asks and waits return. That mail is theirs only once the block is kept."""

    def __init__(self, *, borrows_answers: bool = False) -> None:
        self.waiters: list[Waiter] = []
        self.borrows_answers = borrows_answers  # even then an ask's answer is the turn's, as a wait's message is


class Manner(NamedTuple):
    """How a handle makes its calls."""

    turn: int | None = None  # the one that it belongs to
    by_model: bool = False  # then the default rate and wait limits bind it
    block: Block | None = None
    durable: bool = False  # its posts are synced, even if this host's durability is not "power"


PLAIN = Manner()


class Caller:
    """With `blocking`, no coroutine here ever suspends, so the async handles serve threads as well."""

    __slots__ = ("_ticket", "_waiters", "blocking", "bus", "disposed")

    def __init__(self, bus: Tree, *, blocking: bool = False, ticket: Ticket | None = None) -> None:
        self.bus = bus
        self.blocking = blocking
        self.disposed = False
        self._ticket = ticket  # of the turn whose calls these are
        self._waiters: set[Waiter] = set()

    def dispose(self) -> None:
        """Refuse all further calls, and end the waits that are under way."""
        self.disposed = True
        for waiter in list(self._waiters):
            self.bus.ask_coordinator.tell(Abandon(waiter))

    def proxy(self, who: Who) -> ActorRef | None:
        self._check()
        return self.bus.live.by_serial.get(who.serial)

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

    def _post(self, who: Who, manner: Manner, target: object, text: object, kind: Kind, lane: int, key: object) -> Post:
        bus = self.bus
        body, size = checks.body(text, bus.settings.max_message_bytes)
        key = None if key is None else checks.label(key, "key")
        post = Post(bus.host.ids.next(), who, checks.address(target), body, size, kind, lane, key)
        post.by_model, post.durable = manner.by_model, manner.durable or bus.settings.durability == "power"
        return post

    async def send(
        self, who: Who, manner: Manner, target: object, text: object, mode: object, key: object, supersede: object
    ) -> Sent:
        post = self._post(who, manner, target, text, "message", checks.lane(mode), key)
        post.supersede = checks.flag(supersede, "supersede")
        done: Committed = await self.call(self.bus.router, post)
        replaced = None if done.replaced is None else ids.show(done.replaced)
        return Sent(ids.show(done.id), done.target, done.state, done.pending, replaced, done.note)

    async def ask(self, who: Who, manner: Manner, target: object, text: object, timeout: object, key: object) -> Answer:
        question = self._post(who, manner, target, text, "question", FOLLOWUP, key)
        question.waiter = self.bus.host.name
        turn = manner.turn if manner.block and manner.block.borrows_answers else None
        row = WaitRow(who.serial, question.id, ANY_SENDER, question.id, question.waiter, turn)
        answer: Answer = await self._wait(who, manner, row, checks.timeout(timeout), question)
        return answer

    async def wait(
        self, who: Who, manner: Manner, sender: str | None, question: int | None, timeout: float | None
    ) -> Message | None:
        host = self.bus.host
        row = WaitRow(
            who.serial, question or ANY_MESSAGE, sender or ANY_SENDER, host.ids.next(), host.name, manner.turn
        )
        message: Message | None = await self._wait(who, manner, row, timeout, None)
        return message

    async def _wait(self, who: Who, manner: Manner, row: WaitRow, timeout: float | None, question: Post | None) -> Any:
        waiter = Waiter(who, row, question, timeout, manner.by_model, manner.block is not None, self._ticket)
        self._waiters.add(waiter)
        if manner.block is not None:
            manner.block.waiters.append(waiter)
        try:
            result = await self.call(self.bus.ask_coordinator, waiter, waiter.reply)
            if self.disposed:
                self._check()
        except BaseException:
            if waiter.reply.error is None:
                self.bus.ask_coordinator.tell(Abandon(waiter))
            raise
        finally:
            self._waiters.discard(waiter)
        return result

    async def leave_block(self, block: Block, *, keep: bool) -> None:
        """Returns once the store has it. That happens even if this call is cancelled."""
        taken = [waiter for waiter in block.waiters if waiter.taken is not None]
        for waiter in taken:
            self.bus.ask_coordinator.tell(Keep(waiter) if keep and not self.disposed else Abandon(waiter))
        if taken and not self.disposed:
            await self.call(self.bus.ask_coordinator, m.ConfirmAnswers())  # it is written behind them
